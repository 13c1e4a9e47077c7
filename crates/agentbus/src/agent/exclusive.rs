//! Erases the types of a handler that has the agent to itself.

use std::any::Any;
use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll, ready};

use pin_project_lite::pin_project;

use super::handlers::{Exclusive, begin};
use super::instance::Instance;
use crate::cell::{HandlerResult, Polled};
use crate::context::{Context, Guard};
use crate::envelope::Envelope;
use crate::erased::{Lent, lend, pin_pooled, recycle};
use crate::error::{Error, Result};
use crate::payload::{Payload, TypeInfo};
use crate::send_fn::SendFn;
use crate::unwind::{catch_panic, discard};

/// `take` gets the handler's message from a payload. `conclude` gets its output and whether that is
/// for a request, and gives the reply or else another outcome.
pub(crate) fn exclusive<A, M, R, O, H>(
    handler: H,
    take: impl Fn(&mut Payload) -> Result<M> + Send + Sync + 'static,
    conclude: impl Fn(O, bool) -> Result<R, Box<HandlerResult>> + Copy + Send + Sync + 'static,
) -> Exclusive
where
    A: Any + Send,
    M: Send + 'static,
    R: Any + Send,
    O: 'static,
    H: for<'a> SendFn<(&'a mut A, M, &'a Context), O> + Clone + Send + Sync + 'static,
{
    Arc::new(move |instance, mut envelope, batch, waker| {
        let cx = &mut task::Context::from_waker(waker);
        Polled::catch(|| {
            let (own, message) = match prepare(&handler, &take, envelope) {
                Ok(both) => both,
                Err(error) => return refuse(instance, envelope, error),
            };
            let mut turn = pin_pooled(|| Turn {
                call: lend(instance, Instance::split::<A>, own, message),
                guard: Guard::default(),
                conclude,
                agent: TypeInfo::of::<A>,
            });
            let polled = loop {
                let (mut instance, reply) = match turn.as_mut().poll_handler(cx, || ()) {
                    Poll::Ready(Ok(replied)) => replied,
                    Poll::Ready(Err(ended)) => break ended,
                    Poll::Pending => return Polled::waiting(turn),
                };
                if instance.ctx.is_request {
                    break replied(instance, reply, envelope);
                }
                drop(reply);
                instance.ctx.finish();
                // The rest of a batch is for this handler too, so there is no need to choose again.
                let Some(next) = batch.next_if(|it| it.header.is_live()) else {
                    break Polled::Done(instance);
                };
                envelope = next;
                begin(&mut instance.ctx, envelope, false);
                let call = turn.as_mut().project().call;
                match prepare(&handler, &take, envelope) {
                    Ok((own, message)) => {
                        call.fill(lend(instance, Instance::split::<A>, own, message))
                    }
                    Err(error) => break refuse(instance, envelope, error),
                }
            };
            recycle(turn);
            polled
        })
    })
}

/// A copy of the handler, and its message.
#[inline(always)]
fn prepare<H: Clone, M>(
    handler: &H,
    take: &impl Fn(&mut Payload) -> Result<M>,
    envelope: &mut Envelope,
) -> Result<(H, M)> {
    Ok((catch_panic(|| handler.clone())?, take(&mut envelope.payload)?))
}

#[cold]
fn refuse(instance: Box<Instance>, envelope: &mut Envelope, error: Error) -> Polled {
    discard(envelope.payload.take_out());
    Polled::ended(Some(instance), HandlerResult::Failed(error))
}

/// A handler that has not crashed gives no output only if the agent has another type.
#[cold]
fn without_output(instance: Box<Instance>, crash: Option<Error>, agent: &TypeInfo) -> Polled {
    let wrong_type = || HandlerResult::Failed(Instance::wrong_type(&instance.ctx.cell, agent));
    let outcome = crash.map_or_else(wrong_type, HandlerResult::cut_short);
    Polled::ended(Some(instance), outcome)
}

pin_project! {
    /// One call of a handler, which has the instance until it ends.
    struct Turn<F, K, I> {
        #[pin]
        call: Lent<Instance, Context, F>,
        guard: Guard,
        conclude: K,
        agent: I,
    }
}

impl<O, R, F, K, I> Turn<F, K, I>
where
    F: Future<Output = Option<O>>,
    K: Fn(O, bool) -> Result<R, Box<HandlerResult>>,
    I: Fn() -> &'static TypeInfo,
{
    /// Gives the instance and the reply, or else how the turn has ended. Each caller has its own type
    /// of `_site`, and so its own copy of the guard, which the compiler then inlines.
    #[inline(always)]
    fn poll_handler(
        self: Pin<&mut Self>,
        cx: &mut task::Context<'_>,
        _site: impl Fn(),
    ) -> Poll<Result<(Box<Instance>, R), Polled>> {
        let mut this = self.project();
        let Some((ctx, call)) = this.call.as_mut().parts() else { return Poll::Pending };
        let output = ready!(this.guard.poll(ctx, cx, |cx| call(cx)));
        let Some(instance) = this.call.take_owner() else { return Poll::Pending };
        Poll::Ready(match output {
            Ok(Some(output)) => match (this.conclude)(output, instance.ctx.is_request) {
                Ok(reply) => Ok((instance, reply)),
                Err(outcome) => Err(Polled::ended(Some(instance), *outcome)),
            },
            Ok(None) => Err(without_output(instance, None, (this.agent)())),
            Err(crash) => Err(without_output(instance, Some(crash), (this.agent)())),
        })
    }
}

impl<O, R: Any + Send, F, K, I> Future for Turn<F, K, I>
where
    F: Future<Output = Option<O>>,
    K: Fn(O, bool) -> Result<R, Box<HandlerResult>>,
    I: Fn() -> &'static TypeInfo,
{
    type Output = Polled;

    fn poll(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Polled> {
        Poll::Ready(match ready!(self.poll_handler(cx, || ())) {
            Ok((instance, reply)) if instance.ctx.is_request => {
                Polled::ended(Some(instance), HandlerResult::Replied(Payload::new(reply)))
            }
            Ok((mut instance, _)) => {
                instance.ctx.finish();
                Polled::Done(instance)
            }
            Err(ended) => ended,
        })
    }
}

/// Leaves a reply in the envelope, with the header of its request.
#[inline(always)]
fn replied(mut instance: Box<Instance>, reply: impl Any + Send, envelope: &mut Envelope) -> Polled {
    // The message and its header have been taken, so there is nothing to drop.
    envelope.payload.fill(reply);
    mem::forget(mem::replace(&mut envelope.header, instance.ctx.close()));
    Polled::Replied(instance)
}
