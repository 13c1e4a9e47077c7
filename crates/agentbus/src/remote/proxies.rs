//! The scopes and tokens that span runtimes.

use std::sync::{Arc, Weak};

use ahash::HashMap;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::envelope::Token;
use crate::error::Result;
use crate::packet::{Key, ScopeTerms};
use crate::router::Router;
use crate::scope::{Reader, ScopeSettings, ScopeState, Ticket, events};
use crate::sync::Mutex;

#[derive(Default)]
pub(super) struct Proxies {
    /// Proxies, and this runtime's own scopes while they have work elsewhere. Each has the number
    /// of its [`Listing`]s.
    scopes: Mutex<HashMap<Key, (Arc<ScopeState>, usize)>>,
    tokens: Mutex<HashMap<Key, Weak<Token>>>,
}

/// Lets the messages of a scope that come from elsewhere find it.
pub(super) struct Listing {
    proxies: Arc<Proxies>,
    key: Key,
    pub(super) scope: Arc<ScopeState>,
    is_listed: bool,
}

/// Part of a proxy token, so that its sender hears when nothing has that any more.
pub(super) struct TokenGuard {
    proxies: Arc<Proxies>,
    key: Key,
    _unused: DropGuard,
}

impl Proxies {
    /// For a message of `scope` that leaves.
    pub(super) fn list(self: &Arc<Self>, scope: &Arc<ScopeState>) -> Listing {
        let is_listed = scope.settings.proxy_for.is_none();
        let key = scope.settings.proxy_for.unwrap_or((scope.shared().nonce, scope.key));
        if is_listed {
            self.scopes.lock().entry(key).or_insert_with(|| (scope.clone(), 0)).1 += 1;
        }
        Listing { proxies: self.clone(), key, scope: scope.clone(), is_listed }
    }

    /// For a message that arrives. If it is the first of its scope here, it gets the listing, and
    /// must report when the proxy is idle.
    pub(super) fn join_scope(
        self: &Arc<Self>,
        router: &Router,
        ScopeTerms { key, messages_left, events: wanted }: ScopeTerms,
    ) -> (Ticket, Option<Listing>) {
        let mut scopes = self.scopes.lock();
        if let Some((scope, _)) = scopes.get(&key) {
            return (Ticket::new(scope), None);
        }
        let settings = ScopeSettings {
            message_limit: messages_left,
            proxy_for: Some(key),
            ..Default::default()
        };
        let scope = router.open_scope(None, settings);
        if !wanted.is_empty() {
            events::open(&scope, Reader::Remote(wanted));
        }
        scopes.insert(key, (scope.clone(), 1));
        (Ticket::new(&scope), Some(Listing { proxies: self.clone(), key, scope, is_listed: true }))
    }

    /// As [`join_scope`](Self::join_scope). The first gets a token that is cancelled once the proxy
    /// is unused.
    pub(super) fn join_token(
        self: &Arc<Self>,
        key: Key,
    ) -> (Arc<Token>, Option<CancellationToken>) {
        let mut tokens = self.tokens.lock();
        if let Some(token) = tokens.get(&key).and_then(Weak::upgrade) {
            return (token, None);
        }
        let unused = CancellationToken::new();
        let guard = TokenGuard { proxies: self.clone(), key, _unused: unused.clone().drop_guard() };
        let token =
            Arc::new(Token { token: CancellationToken::new(), guard: Some(Box::new(guard)) });
        tokens.insert(key, Arc::downgrade(&token));
        (token, Some(unused))
    }
}

/// The key of the token in another runtime that this one is a proxy for.
pub(super) fn key_of(token: &Token) -> Option<Key> {
    Some(token.guard.as_ref()?.downcast_ref::<TokenGuard>()?.key)
}

impl Listing {
    pub(super) fn terms(&self) -> ScopeTerms {
        let (messages_left, events) = (self.scope.messages_left(), events::wanted(&self.scope));
        ScopeTerms { key: self.key, messages_left, events }
    }

    /// Waits until a proxy is idle, and unlists it in the same instant.
    pub(super) async fn unlist_when_idle(mut self) -> Result<()> {
        loop {
            let outcome = self.scope.settled_unless_closed().await;
            let mut scopes = self.proxies.scopes.lock();
            if outcome.is_err() || self.scope.is_settled() {
                self.is_listed = false;
                let _unlisted = scopes.remove(&self.key);
                return outcome;
            }
        }
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        if !self.is_listed {
            return;
        }
        let mut scopes = self.proxies.scopes.lock();
        if let Some((_, listings)) = scopes.get_mut(&self.key) {
            *listings -= 1;
            if *listings == 0 {
                scopes.remove(&self.key);
            }
        }
        drop(scopes);
        // Nobody is left to wait for a proxy that has not become idle.
        if self.scope.settings.proxy_for.is_some() {
            self.scope.lose();
        }
    }
}

impl Drop for TokenGuard {
    fn drop(&mut self) {
        let mut tokens = self.proxies.tokens.lock();
        if tokens.get(&self.key).is_some_and(|listed| listed.strong_count() == 0) {
            tokens.remove(&self.key);
        }
    }
}
