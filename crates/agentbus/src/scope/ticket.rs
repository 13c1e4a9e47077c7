//! The two ways to hold a scope: as work of it, and as somebody whom its end concerns.

use std::sync::Arc;
use std::task::Waker;

use super::state::ScopeState;
use crate::wait_list::WaitKey;

/// Keeps a scope, and its ancestors, from being idle.
pub(crate) struct Ticket(Arc<ScopeState>);

impl Ticket {
    #[inline]
    pub(crate) fn new(scope: &Arc<ScopeState>) -> Self {
        scope.begin_work();
        Self(scope.clone())
    }

    #[inline]
    pub(crate) fn scope(&self) -> &Arc<ScopeState> {
        &self.0
    }
}

impl Clone for Ticket {
    fn clone(&self) -> Self {
        Self::new(&self.0)
    }
}

impl Drop for Ticket {
    #[inline]
    fn drop(&mut self) {
        self.0.end_work();
    }
}

/// Has a waker woken when a scope ends, for as long as this exists.
pub(crate) struct EndWatch {
    scope: Arc<ScopeState>,
    key: WaitKey,
}

impl EndWatch {
    pub(crate) fn new(scope: &Arc<ScopeState>) -> Self {
        Self { scope: scope.clone(), key: WaitKey::default() }
    }

    pub(crate) fn scope(&self) -> &Arc<ScopeState> {
        &self.scope
    }

    /// Look at the scope afterwards, as it may have ended before.
    pub(crate) fn register(&mut self, waker: &Waker) {
        self.scope.end_waiters.register(&mut self.key, waker);
    }
}

impl Drop for EndWatch {
    fn drop(&mut self) {
        self.scope.end_waiters.remove(&mut self.key);
    }
}
