//! The callers in this process who wait for replies that durable agents have deferred.

use std::sync::{Arc, Weak};

use ahash::HashMap;
use futures_util::future::OptionFuture;
use tokio::sync::SetOnce;

use super::lease::Lease;
use crate::context::Work;
use crate::error::{Error, ErrorKind, Result};
use crate::id::{AgentId, MessageId};
use crate::scheduler::TaskKind;
use crate::sync::Mutex;
use crate::wire::{Coder, Content};

type Key = (AgentId, MessageId);

#[derive(Default)]
pub(super) struct Replies(Mutex<HashMap<Key, Weak<Awaited>>>);

/// All who wait for one reply share this.
struct Awaited {
    reply: SetOnce<Result<Content>>,
    replies: Arc<Replies>,
    key: Key,
}

impl Replies {
    /// The work that waits for the reply to a request. It fails if the agent moves, and the caller's runtime then
    /// [looks the reply up](super::deferred::stored_reply).
    pub(super) fn wait(
        self: &Arc<Self>,
        agent: &AgentId,
        request: &MessageId,
        coder: Coder,
        lease: Option<Arc<Lease>>,
    ) -> Work {
        let (key, mut all) = ((agent.clone(), request.clone()), self.0.lock());
        let awaited = all.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let new = Arc::new(Awaited { reply: SetOnce::new(), replies: self.clone(), key });
            all.insert(new.key.clone(), Arc::downgrade(&new));
            new
        });
        let reply = async move {
            tokio::select! {
                biased;
                reply = awaited.reply.wait() => coder.reply.decode(&reply.clone()?),
                Some(()) = OptionFuture::from(lease.as_deref().map(Lease::leaving)) => {
                    Err(Error::new(ErrorKind::WorkerLost, "the agent has moved to another worker").in_doubt())
                }
            }
        };
        Work {
            body: Box::new(|_| Box::pin(reply)),
            kind: TaskKind::Daemon,
            only_listens: true,
            is_for_reply: false,
        }
    }

    /// Gives out a reply that has been committed.
    pub(super) fn give(&self, agent: &AgentId, request: MessageId, reply: Result<Content>) {
        let awaited = self.0.lock().remove(&(agent.clone(), request));
        if let Some(awaited) = awaited.and_then(|it| it.upgrade()) {
            let _ = awaited.reply.set(reply);
        }
    }
}

impl Drop for Awaited {
    fn drop(&mut self) {
        let mut all = self.replies.0.lock();
        if all.get(&self.key).is_some_and(|listed| listed.strong_count() == 0) {
            all.remove(&self.key);
        }
    }
}
