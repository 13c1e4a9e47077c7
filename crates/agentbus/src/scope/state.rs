//! A scope's work, its failures and its end.

use std::sync::{Arc, OnceLock, Weak};
use std::task::{Wake, Waker};

use tokio_util::sync::CancellationToken;

use super::event_queue::EventQueue;
use super::limit::{Hop, MessageLimit};
use super::settings::ScopeSettings;
use crate::error::{Error, ErrorKind, Result};
use crate::failures::Failures;
use crate::host;
use crate::lifecycle::Mode;
use crate::scheduler::{Deadline, Deadlines, next_serial};
use crate::sharded::LocalArc;
use crate::shared::Shared;
use crate::sync::Ordering::{Relaxed, SeqCst};
use crate::sync::{AtomicBool, AtomicUsize, Mutex};
use crate::values::ScopeValue;
use crate::wait_list::{WaitKey, WaitList};

/// Each message is counted in all the scopes around it, so they may lie only this deep.
const MAX_DEPTH: usize = 64;

const DROPPED: &str = "the scope was dropped before its work was done; keep it and await \
                       `scope.idle()`, or call `scope.detach()`";

pub(crate) struct ScopeState {
    shared: LocalArc<Shared>,
    /// The scope of the handler that opened this one. It covers all that this one does.
    parent: Option<Arc<Self>>,
    pub(crate) key: u64,
    pub(crate) settings: ScopeSettings,
    limit: MessageLimit,
    has_ended: AtomicBool,
    /// Whether this scope or an ancestor has a recorder.
    is_recorded: bool,
    /// See [`successor`](Self::successor).
    is_successor: bool,
    /// Whether its holder has ever waited for its work.
    is_awaited: AtomicBool,
    handles: AtomicUsize,
    tickets: AtomicUsize,
    pub(super) end_waiters: WaitList,
    /// They are woken at the end too.
    idle_waiters: WaitList,
    pub(super) events: OnceLock<Box<EventQueue>>,
    inner: Mutex<Inner>,
}

#[derive(Default)]
struct Inner {
    /// `Ok` if the scope ran to its end, or why it was cut short.
    ending: Option<Result<()>>,
    /// Whether anybody has been told of `ending`.
    is_reported: bool,
    is_detached: bool,
    /// It was cancelled by dropping a handle that nobody had waited on, which may be a slip.
    is_abandoned: bool,
    failures: Failures,
    /// The timeout and the parent each hold the scope as a waker, until it ends.
    deadline: Option<Deadline>,
    key_in_parent: WaitKey,
    token: Option<CancellationToken>,
    successor: Weak<ScopeState>,
}

impl ScopeState {
    /// Opens a scope that has one handle.
    pub(crate) fn open(
        shared: LocalArc<Shared>,
        parent: Option<Arc<Self>>,
        settings: ScopeSettings,
        deadlines: &Deadlines,
    ) -> Arc<Self> {
        let scope = Arc::new(Self::new(shared, parent, settings));
        if scope.parent.is_none() && scope.settings.timeout.is_none() {
            return scope;
        }
        let mut inner = scope.inner.lock();
        if let Some(parent) = &scope.parent {
            parent.end_waiters.register(&mut inner.key_in_parent, &Waker::from(scope.clone()));
        }
        inner.deadline = (scope.settings.timeout)
            .map(|timeout| deadlines.insert(host::after(timeout), Waker::from(scope.clone())));
        drop(inner);
        if scope.lineage().count() > MAX_DEPTH {
            let text = format!("scopes lie more than {MAX_DEPTH} deep; open this one `unscoped`");
            scope.end(Err(Error::new(ErrorKind::LimitExceeded, text)));
        }
        scope.inherit_ending();
        scope
    }

    #[inline]
    fn new(shared: LocalArc<Shared>, parent: Option<Arc<Self>>, settings: ScopeSettings) -> Self {
        Self {
            shared,
            is_recorded: settings.recorder.is_some()
                || parent.as_ref().is_some_and(|it| it.is_recorded),
            parent,
            key: next_serial(),
            limit: MessageLimit::new(settings.message_limit),
            settings,
            has_ended: AtomicBool::new(false),
            is_successor: false,
            is_awaited: AtomicBool::new(false),
            handles: AtomicUsize::new(1),
            tickets: AtomicUsize::new(0),
            end_waiters: WaitList::default(),
            idle_waiters: WaitList::default(),
            events: OnceLock::new(),
            inner: Mutex::default(),
        }
    }

    #[inline]
    pub(crate) fn shared(&self) -> &Shared {
        &self.shared
    }

    /// This scope and its ancestors.
    #[inline]
    pub(crate) fn lineage(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |scope| scope.parent.as_deref())
    }

    #[inline]
    pub(crate) fn is_recorded(&self) -> bool {
        self.is_recorded
    }

    /// The innermost first.
    pub(crate) fn values(&self) -> impl Iterator<Item = &ScopeValue> {
        self.lineage().flat_map(|scope| scope.settings.values.iter().rev())
    }

    /// A token that is cancelled when the scope ends.
    pub(crate) fn child_token(&self) -> CancellationToken {
        let mut inner = self.inner.lock();
        let token = inner.token.get_or_insert_default().child_token();
        if inner.ending.is_some() {
            token.cancel();
        }
        token
    }

    /// Counts a new message, or refuses it.
    #[inline]
    pub(crate) fn admit(&self, hop: &Hop) -> Result<()> {
        self.check_live()?;
        for scope in self.lineage() {
            if let Err(reason) = scope.limit.count(hop) {
                scope.end(Err(reason));
            }
        }
        self.check_live()
    }

    /// Stops counting a message that was admitted, and then not sent.
    pub(crate) fn take_back_message(&self) {
        self.lineage().for_each(|scope| scope.limit.take_back());
    }

    pub(crate) fn messages_left(&self) -> u64 {
        self.lineage().map(|scope| scope.limit.left()).min().unwrap_or(u64::MAX)
    }

    /// Ends the scope that has the fewest messages left, as another runtime has used those up.
    pub(crate) fn end_at_limit(&self, reason: Error) {
        let left = self.messages_left();
        let outermost = self.lineage().filter(|scope| scope.messages_left() == left).last();
        let scope = outermost.unwrap_or(self);
        scope.end(Err(scope.limit.restate(&reason)));
    }

    #[inline]
    pub(super) fn begin_work(&self) {
        for scope in self.lineage() {
            scope.tickets.fetch_add(1, SeqCst);
        }
    }

    #[inline]
    pub(super) fn end_work(&self) {
        for scope in self.lineage() {
            // Work that ends this late has been cut short.
            if self.shared.lifecycle.is_closed() {
                scope.end(Err(Error::closed()));
            }
            if scope.tickets.fetch_sub(1, SeqCst) == 1 {
                if scope.handles.load(SeqCst) == 0 {
                    scope.finish_if_idle();
                }
                scope.idle_waiters.wake_all();
            }
        }
    }

    pub(crate) fn tickets(&self) -> usize {
        self.tickets.load(SeqCst)
    }

    #[inline]
    pub(crate) fn is_idle(&self) -> bool {
        self.tickets.load(SeqCst) == 0
    }

    #[inline]
    pub(crate) fn has_ended(&self) -> bool {
        self.has_ended.load(SeqCst)
    }

    /// How the scope ended, if it has.
    #[inline]
    pub(super) fn ending(&self) -> Option<Result<()>> {
        if self.has_ended() { self.inner.lock().ending.clone() } else { None }
    }

    #[inline]
    pub(crate) fn check_live(&self) -> Result<()> {
        if self.has_ended() { Err(self.end_reason()) } else { Ok(()) }
    }

    /// The error for whatever the scope's end cuts short.
    #[cold]
    fn end_reason(&self) -> Error {
        let reason = self.ending().and_then(Result::err);
        reason.unwrap_or_else(|| Error::new(ErrorKind::Cancelled, "the scope has ended"))
    }

    /// Waits for the scope to end, and gives the error for whatever that cuts short.
    pub(crate) async fn ended(&self) -> Error {
        self.end_waiters.until(|| self.check_live().err()).await
    }

    /// Only the first ending counts.
    pub(crate) fn end(&self, ending: Result<()>) {
        self.end_with(ending, |_| {});
    }

    fn end_with(&self, ending: Result<()>, note: impl FnOnce(&mut Inner)) {
        let mut inner = self.inner.lock();
        if inner.ending.is_some() {
            return;
        }
        inner.ending = Some(ending);
        note(&mut inner);
        self.has_ended.store(true, SeqCst);
        let (deadline, token) = (inner.deadline.take(), inner.token.take());
        let mut key_in_parent = std::mem::take(&mut inner.key_in_parent);
        drop(inner);
        drop(deadline);
        self.parent.iter().for_each(|parent| parent.end_waiters.remove(&mut key_in_parent));
        token.inspect(CancellationToken::cancel);
        self.end_waiters.wake_all();
        self.idle_waiters.wake_all();
    }

    /// Ends as the parent has, if it has. Returns whether it has.
    fn inherit_ending(&self) -> bool {
        let ending = self.parent.as_ref().and_then(|parent| parent.ending());
        // It is for the parent to report.
        ending.map(|ending| self.end_with(ending, |inner| inner.is_reported = true)).is_some()
    }

    pub(crate) fn cancel(&self) {
        self.end(Err(Error::new(ErrorKind::Cancelled, "the scope was cancelled")));
    }

    /// Cancels a scope that nobody has waited for. What then fails in it is still reported.
    pub(crate) fn abandon(&self) {
        self.end_with(Err(Error::new(ErrorKind::Cancelled, DROPPED)), |inner| {
            inner.is_abandoned = true
        });
    }

    /// Whether it has been [abandoned](Self::abandon).
    pub(crate) fn is_abandoned(&self) -> bool {
        self.inner.lock().is_abandoned
    }

    /// Ends a proxy whose scope has timed out.
    pub(crate) fn time_out(&self) {
        self.end(Err(Error::new(ErrorKind::Timeout, "the scope ran past its timeout")));
    }

    /// Ends a proxy whose scope has gone with its runtime.
    pub(crate) fn lose(&self) {
        let text = "the worker that had the scope has been lost";
        self.end(Err(Error::new(ErrorKind::WorkerLost, text)));
        self.inner.lock().is_reported = true;
    }

    /// Whether the scope has ended in a way that durable work outlasts. Only the message limit
    /// still holds, or it could not stop a loop.
    #[inline]
    pub(crate) fn is_outlasted(&self) -> bool {
        self.check_live().is_err_and(|reason| reason.kind() != ErrorKind::LimitExceeded)
    }

    /// The scope in which durable work goes on once it has [outlasted](Self::is_outlasted) this one.
    /// It has this one's values and what was left of its message limit, and nothing else: nobody
    /// can cancel it or wait for it, and its failures are the runtime's.
    pub(crate) fn successor(&self) -> Option<Arc<Self>> {
        let is_lost = self.end_reason().kind() == ErrorKind::WorkerLost;
        let message_limit = if is_lost { u64::MAX } else { self.messages_left() };
        let mut values = Vec::new();
        for scope in self.lineage() {
            values.splice(..0, scope.settings.values.iter().cloned());
        }
        if message_limit == u64::MAX && values.is_empty() {
            return None;
        }
        let mut inner = self.inner.lock();
        Some(inner.successor.upgrade().unwrap_or_else(|| {
            let settings = ScopeSettings { message_limit, values, ..ScopeSettings::default() };
            let mut successor = Self::new(self.shared.clone(), None, settings);
            (successor.is_successor, successor.inner.lock().is_reported) = (true, true);
            let successor = Arc::new(successor);
            inner.successor = Arc::downgrade(&successor);
            successor
        }))
    }

    pub(crate) fn add_handle(&self) {
        self.handles.fetch_add(1, SeqCst);
    }

    /// Unless the scope was detached, dropping its last handle cancels what is left.
    pub(crate) fn drop_handle(&self) {
        if self.handles.fetch_sub(1, SeqCst) > 1 {
            return;
        }
        if !self.is_idle() && !self.inner.lock().is_detached {
            if self.is_awaited.load(Relaxed) || self.events.get().is_some() {
                self.cancel();
            } else {
                self.abandon();
            }
        }
        self.finish_if_idle();
    }

    pub(crate) fn detach(&self) {
        self.inner.lock().is_detached = true;
    }

    #[inline]
    pub(crate) fn set_awaited(&self) {
        self.is_awaited.store(true, Relaxed);
    }

    /// For a scope that has no handle left.
    fn finish_if_idle(&self) {
        // The count is read again, as a handle may have sent more before it went.
        if self.is_idle() {
            self.end(Ok(()));
            if self.events.get().is_none() {
                self.hand_on(&mut self.inner.lock());
            }
        }
    }

    /// Gives the failures that nobody can collect here any more to the parent or the runtime.
    fn hand_on(&self, inner: &mut Inner) {
        let mut failures = std::mem::take(&mut inner.failures);
        if !std::mem::replace(&mut inner.is_reported, true)
            && let Some(Err(reason)) = &inner.ending
        {
            match reason.kind() {
                ErrorKind::Cancelled | ErrorKind::Closed => {}
                // Whoever held the scope has met these in their own calls.
                ErrorKind::Timeout | ErrorKind::LimitExceeded if !inner.is_detached => {}
                _ => failures.push(reason.clone()),
            }
        }
        if !failures.is_empty() {
            match &self.parent {
                Some(parent) => parent.inner.lock().failures.append(failures),
                None => self.shared.failures.uncollected.lock().append(failures),
            }
        }
    }

    /// Keeps a failure, or with `is_fatal` ends the scope with it. It gives the failure back if it is
    /// the runtime's.
    pub(crate) fn collect(&self, failure: Error, is_fatal: bool) -> Option<Error> {
        if self.is_successor {
            return Some(failure);
        }
        if is_fatal && !self.has_ended() {
            self.end(Err(failure));
            return None;
        }
        let mut inner = self.inner.lock();
        // Once the scope has ended, failures are only the echo of an end that its holder knows of.
        if inner.ending.is_none() || inner.is_abandoned {
            inner.failures.push(failure);
        }
        None
    }

    /// Adds the failures that a proxy has only counted.
    pub(crate) fn count_failures(&self, count: u64) {
        self.inner.lock().failures.count_more(count);
    }

    /// Why the scope was cut short, or else the failures since this was last asked.
    pub(crate) fn take_result(&self) -> Result<()> {
        let mut inner = self.inner.lock();
        inner.is_reported |= inner.ending.is_some();
        match (inner.failures.take(), &inner.ending) {
            (Err(failures), Some(Err(reason))) => Err(reason.clone().with_failures_of(&failures)),
            (Ok(()), Some(Err(reason))) => Err(reason.clone()),
            (failures, _) => failures,
        }
    }

    /// Whether it is idle, or has ended.
    #[inline]
    pub(crate) fn is_settled(&self) -> bool {
        self.is_idle() || self.has_ended()
    }

    /// Waits until the scope is settled. It fails if the runtime does not run.
    pub(crate) async fn settled(&self) -> Result<()> {
        if self.is_settled() {
            return Ok(());
        }
        tokio::select! {
            biased;
            () = self.idle_waiters.until(|| self.is_settled().then_some(())) => Ok(()),
            reason = self.shared.lifecycle.stalled() => Err(reason),
        }
    }

    /// As [`settled`](Self::settled), but it waits for a runtime that has only stopped.
    pub(crate) async fn settled_unless_closed(&self) -> Result<()> {
        tokio::select! {
            biased;
            () = self.idle_waiters.until(|| self.is_settled().then_some(())) => Ok(()),
            () = self.shared.lifecycle.reaches(Mode::is_closed) => Err(Error::closed()),
        }
    }
}

/// A scope is woken by its parent's end, or by its deadline.
impl Wake for ScopeState {
    fn wake(self: Arc<Self>) {
        if !self.inherit_ending()
            && let Some(timeout) = self.settings.timeout
        {
            let text = format!("the scope ran past its timeout of {timeout:?}");
            self.end(Err(Error::new(ErrorKind::Timeout, text)));
        }
    }
}

impl Drop for ScopeState {
    fn drop(&mut self) {
        let mut inner = std::mem::take(self.inner.get_mut());
        self.hand_on(&mut inner);
    }
}
