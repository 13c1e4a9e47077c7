//! A reply that an agent gives from a later handler.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::deferred::{Deferred, Replier};
use crate::codec::Codec;
use crate::context::Context;
use crate::durable::deferred;
use crate::error::{BoxError, Error, Result};
use crate::id::{AgentId, MessageId};
use crate::wire::Content;

/// Gives the reply that [`Context::defer`] has put off. It is part of its agent's state. If it
/// leaves that unused, the request fails with [`Dropped`](crate::ErrorKind::Dropped). It must be a part
/// of the state's JSON, and not be encoded within a string.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
#[must_use = "keep it in the agent's state"]
pub struct StoredReplier<R> {
    agent: AgentId,
    /// Repliers are found in a state by this name.
    #[serde(rename = "$reply_to")]
    request: MessageId,
    /// That of an agent which is not durable, until its state is read again.
    #[serde(skip)]
    live: Option<Replier<R>>,
}

impl<R: Serialize + DeserializeOwned + Send + 'static> StoredReplier<R> {
    pub(super) fn new(ctx: &Context) -> Result<(Self, Deferred<R>)> {
        let agent = ctx.id().clone();
        if !ctx.is_durable() {
            let (live, deferred) = Deferred::channel();
            return Ok((Self { agent, request: ctx.message_id(), live: Some(live) }, deferred));
        }
        let (request, work) = deferred::defer(ctx)?;
        Ok((Self { agent, request, live: None }, Deferred::of(work)))
    }

    /// Answers the request, as part of the commit of the handler whose context this is. That must be
    /// a handler of the same agent.
    pub fn reply(self, ctx: &Context, reply: R) -> Result<()> {
        if !ctx.is_durable() {
            if let Some(live) = self.live {
                live.reply(reply);
            }
            return Ok(());
        }
        let reply = Content::new(Codec::Json, Codec::Json.encode(&reply)?);
        deferred::answer(ctx, &self.agent, self.request, Ok(reply))
    }

    /// As [`reply`](Self::reply), but it fails the request. Each repeat of its id gets the same error.
    pub fn fail(self, ctx: &Context, error: impl Into<BoxError> + 'static) -> Result<()> {
        if !ctx.is_durable() {
            if let Some(live) = self.live {
                live.fail(error);
            }
            return Ok(());
        }
        let error = Error::other(error).raised_by(&self.agent, "a deferred reply");
        deferred::answer(ctx, &self.agent, self.request, Err(error))
    }
}

super::opaque_debug!(StoredReplier<R>);
