//! Tracks all that one request causes.

mod events;
mod limit;

use std::any::Any;
use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use self::events::Reader;
use super::context::Context;
use super::core::Core;
use crate::error::{Error, ErrorKind, Result};
use crate::failures::Failures;
use crate::feed::Feed;
use crate::host;
use crate::packet::Key;
use crate::payload::Payload;
use crate::recorder::Recorder;
use crate::scheduler::{Weight, next_serial};
use crate::sync::Ordering::{Relaxed, SeqCst};
use crate::sync::{AtomicBool, AtomicU64, AtomicUsize, Mutex, until};

/// Each message is counted in all the scopes around it, so they may lie only this deep.
const DEEPEST: usize = 64;

pub(crate) struct ScopeSettings {
    pub(crate) timeout: Option<Duration>,
    pub(crate) message_limit: u64,
    pub(crate) event_capacity: usize,
    pub(crate) values: Vec<Box<dyn Any + Send + Sync>>,
    pub(crate) recorder: Option<Recorder>,
    /// The scope in another runtime whose work this one covers here.
    pub(crate) stands_for: Option<Key>,
}

impl Default for ScopeSettings {
    fn default() -> Self {
        let (timeout, values, recorder, stands_for) = Default::default();
        Self {
            timeout,
            message_limit: u64::MAX,
            event_capacity: 1024,
            values,
            recorder,
            stands_for,
        }
    }
}

pub(crate) struct ScopeState {
    pub(crate) core: Arc<Core>,
    /// The scope of the handler that opened this one. It covers all that this one does.
    parent: Option<Arc<Self>>,
    pub(super) key: u64,
    pub(super) settings: ScopeSettings,
    /// Cancelled after `has_ended` is set here or in an ancestor.
    token: CancellationToken,
    has_ended: AtomicBool,
    /// The number of tickets.
    pending: AtomicUsize,
    admitted: AtomicU64,
    changed: Notify,
    events: OnceLock<(Reader, Feed<Payload>)>,
    inner: Mutex<Inner>,
}

#[derive(Default)]
struct Inner {
    /// `Ok` if the scope ran to its end, or why it was cut short.
    ending: Option<Result<()>>,
    /// Whether anybody has been told of `ending`.
    reported: bool,
    failures: Failures,
    /// No handle is left to send with.
    sealed: bool,
    detached: bool,
    last_messages: BTreeSet<String>,
}

/// Keeps a scope, and its ancestors, from being idle.
pub(crate) struct Ticket(Arc<ScopeState>);

impl Ticket {
    pub(super) fn new(scope: &Arc<ScopeState>) -> Self {
        for scope in scope.lineage() {
            scope.pending.fetch_add(1, SeqCst);
        }
        Self(scope.clone())
    }

    #[inline]
    pub(super) fn scope(&self) -> &Arc<ScopeState> {
        &self.0
    }
}

impl Clone for Ticket {
    fn clone(&self) -> Self {
        Self::new(&self.0)
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let core = &self.0.core;
        for scope in self.0.lineage() {
            // Work that ends this late has been cut short.
            if core.lifecycle.mode().is_closed() {
                scope.end(Err(Error::closed()));
            }
            if scope.pending.fetch_sub(1, SeqCst) == 1 {
                scope.finish_if_sealed();
                scope.changed.notify_waiters();
            }
        }
    }
}

impl ScopeState {
    pub(crate) fn open(
        core: &Arc<Core>,
        parent: Option<Arc<Self>>,
        settings: ScopeSettings,
    ) -> Arc<Self> {
        core.scopes.fetch_add(1, Relaxed);
        let too_deep = parent.as_ref().is_some_and(|it| it.lineage().count() >= DEEPEST);
        let scope = Arc::new(Self {
            core: core.clone(),
            token: parent.as_ref().map_or_else(CancellationToken::new, |it| it.token.child_token()),
            parent,
            key: next_serial(),
            settings,
            has_ended: AtomicBool::new(false),
            pending: AtomicUsize::new(0),
            admitted: AtomicU64::new(0),
            changed: Notify::new(),
            events: OnceLock::new(),
            inner: Mutex::default(),
        });
        if too_deep {
            let text = format!("scopes lie more than {DEEPEST} deep; open this one `unscoped`");
            scope.end(Err(Error::new(ErrorKind::LimitExceeded, text)));
        } else if let Some(timeout) = scope.settings.timeout
            && let Err(error) = scope.start_deadline(timeout)
        {
            scope.end(Err(error));
        }
        scope
    }

    fn start_deadline(self: &Arc<Self>, timeout: Duration) -> Result<()> {
        let (scope, due) = (Arc::downgrade(self), host::after(timeout));
        let ended = self.token.clone().cancelled_owned();
        self.core.spawn(Weight::Nothing, async move {
            tokio::select! {
                biased;
                () = ended => return,
                () = async { tokio::time::sleep_until(due).await } => {}
            }
            let text = format!("the scope ran past its timeout of {timeout:?}");
            scope.upgrade().inspect(|scope| scope.end(Err(Error::new(ErrorKind::Timeout, text))));
        })
    }

    /// This scope and its ancestors.
    #[inline]
    fn lineage(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |scope| scope.parent.as_deref())
    }

    pub(super) fn recorders(&self) -> impl Iterator<Item = &Recorder> {
        self.lineage().filter_map(|scope| scope.settings.recorder.as_ref())
    }

    /// Whether a message of this scope may begin with no more ado.
    #[inline]
    pub(super) fn is_plain(&self) -> bool {
        self.lineage().all(|it| !it.has_ended.load(SeqCst) && it.settings.recorder.is_none())
    }

    pub(crate) fn value<T: Any>(&self) -> Option<&T> {
        let mut values = self.lineage().flat_map(|scope| scope.settings.values.iter().rev());
        values.find_map(|value| value.downcast_ref())
    }

    pub(crate) fn child_token(&self) -> CancellationToken {
        self.token.child_token()
    }

    /// How this scope or an ancestor ended, if one has.
    #[inline]
    fn ending(&self) -> Option<Result<()>> {
        self.lineage().find(|scope| scope.has_ended.load(SeqCst))?.inner.lock().ending.clone()
    }

    #[inline]
    pub(crate) fn check_live(&self) -> Result<()> {
        match self.ending() {
            None => Ok(()),
            Some(ending) => {
                ending.and(Err(Error::new(ErrorKind::Cancelled, "the scope has ended")))
            }
        }
    }

    /// Waits for the scope to end, and gives the error for whatever that cuts short.
    pub(super) async fn ended(&self) -> Error {
        self.token.cancelled().await;
        self.check_live().err().unwrap_or_else(cancelled)
    }

    /// Only the first ending counts.
    fn end(&self, ending: Result<()>) {
        let mut inner = self.inner.lock();
        if inner.ending.is_some() {
            return;
        }
        inner.ending = Some(ending);
        self.has_ended.store(true, SeqCst);
        drop(inner);
        self.token.cancel();
    }

    pub(crate) fn cancel(&self) {
        self.end(Err(cancelled()));
    }

    /// Ends a stand-in whose scope has gone. Unlike a cancel, that is no reason for a durable handler
    /// to give its message up.
    pub(super) fn lose(&self) {
        self.end(Err(Error::new(
            ErrorKind::WorkerLost,
            "the worker that had the scope has been lost",
        )));
        self.inner.lock().reported = true;
    }

    /// Notes that the last handle is gone. Unless it was detached, that cancels what is left.
    pub(crate) fn seal(&self) {
        let mut inner = self.inner.lock();
        inner.sealed = true;
        let detached = inner.detached;
        drop(inner);
        if !detached && self.pending.load(SeqCst) > 0 {
            self.cancel();
        }
        self.finish_if_sealed();
    }

    pub(crate) fn detach(&self) {
        self.inner.lock().detached = true;
    }

    fn finish_if_sealed(&self) {
        // The count is read again, as a handle may have sent more before it went.
        if self.inner.lock().sealed && self.pending.load(SeqCst) == 0 {
            self.end(Ok(()));
            if self.events.get().is_none() {
                self.hand_on_failures();
            }
        }
    }

    /// Gives the failures that nobody can collect here any more to the parent or the runtime.
    fn hand_on_failures(&self) {
        let mut inner = self.inner.lock();
        let mut failures = std::mem::take(&mut inner.failures);
        if !std::mem::replace(&mut inner.reported, true)
            && let Some(Err(reason)) = &inner.ending
        {
            match reason.kind() {
                ErrorKind::Cancelled | ErrorKind::Closed => {}
                // Whoever held the scope has met these in their own calls.
                ErrorKind::Timeout | ErrorKind::LimitExceeded if !inner.detached => {}
                _ => failures.push(reason.clone()),
            }
        }
        drop(inner);
        if !failures.is_empty() {
            match &self.parent {
                Some(parent) => parent.inner.lock().failures.append(failures),
                None => self.core.ledger.failures.lock().append(failures),
            }
        }
    }

    /// Keeps a failure. Once the scope has ended, failures are only its echo.
    pub(super) fn collect(&self, failure: Error, stop: bool) {
        if self.ending().is_some() {
            return;
        }
        match stop {
            true => self.end(Err(failure)),
            false => self.inner.lock().failures.push(failure),
        }
    }

    /// Why the scope was cut short, or else the failures since this was last asked.
    pub(crate) fn take_result(&self) -> Result<()> {
        let ending = self.ending();
        let mut inner = self.inner.lock();
        inner.reported |= ending.is_some();
        let failures = inner.failures.take();
        match (ending, failures) {
            (Some(Err(reason)), Err(failures)) => Err(reason.with_failures_of(&failures)),
            (Some(Err(reason)), Ok(())) => Err(reason),
            (_, failures) => failures,
        }
    }

    /// Refuses to let a handler wait for a scope that it is itself part of.
    pub(crate) fn check_outside(&self, handler: Option<&Context>) -> Result<()> {
        let own = handler.and_then(|ctx| ctx.header.scope());
        if own.is_some_and(|own| own.lineage().any(|scope| scope.key == self.key)) {
            let text = "a handler cannot wait for its own scope to be idle";
            return Err(Error::new(ErrorKind::Deadlock, text));
        }
        Ok(())
    }

    pub(crate) async fn idle(&self) -> Result<()> {
        self.settled().await?;
        self.take_result()
    }

    /// Whether it is idle, or has ended.
    pub(super) fn is_settled(&self) -> bool {
        self.pending.load(SeqCst) == 0 || self.token.is_cancelled()
    }

    pub(super) async fn settled(&self) -> Result<()> {
        if !self.is_settled() {
            tokio::select! {
                biased;
                () = until(&self.changed, || self.is_settled().then_some(())) => {}
                () = self.token.cancelled() => {}
                reason = self.core.lifecycle.stalled() => return Err(reason),
            }
        }
        Ok(())
    }
}

impl Drop for ScopeState {
    fn drop(&mut self) {
        self.core.scopes.fetch_sub(1, Relaxed);
        self.hand_on_failures();
    }
}

fn cancelled() -> Error {
    Error::new(ErrorKind::Cancelled, "the scope was cancelled")
}
