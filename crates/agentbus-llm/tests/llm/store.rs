//! A store that counts what is written, and can stop as its process would.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use agentbus::store::*;
use agentbus::{AgentId, BoxError, MemoryStore, MessageId, Runtime, async_trait};
use tokio::sync::Notify;

#[derive(Clone, Default)]
pub(crate) struct Watched {
    inner: MemoryStore,
    counts: Arc<Counts>,
    /// It never returns from the write of this number.
    last_write: Option<usize>,
}

#[derive(Default)]
struct Counts {
    writes: AtomicUsize,
    bytes: AtomicUsize,
    has_stopped: Notify,
}

impl Watched {
    pub(crate) fn runtime(&self) -> Runtime {
        Runtime::builder().store(self.clone()).single_threaded()
    }

    pub(crate) fn stopping_after(&self, writes: usize) -> Self {
        Self { last_write: Some(writes), ..self.clone() }
    }

    pub(crate) async fn stopped(&self) {
        self.counts.has_stopped.notified().await;
    }

    /// Those of the states and notes that have been written since the last call.
    pub(crate) fn take_bytes(&self) -> usize {
        self.counts.bytes.swap(0, Relaxed)
    }
}

#[async_trait]
impl Store for Watched {
    async fn commit(&self, commits: Vec<Commit>) -> Vec<Result<(), BoxError>> {
        let size = |change: &Change| match change {
            Change::SetState(_, state) => state.json.len(),
            Change::SetNote(note) => note.body.len(),
            _ => 0,
        };
        self.counts
            .bytes
            .fetch_add(commits.iter().flat_map(|it| &it.changes).map(size).sum(), Relaxed);
        let results = self.inner.commit(commits).await;
        if Some(self.counts.writes.fetch_add(1, Relaxed) + 1) == self.last_write {
            self.inner.close().await.unwrap();
            self.counts.has_stopped.notify_one();
            std::future::pending::<()>().await;
        }
        results
    }

    async fn recover(&self) -> Result<Recovered, BoxError> {
        self.inner.recover().await
    }

    async fn state(&self, agent: &AgentId) -> Result<Option<State>, BoxError> {
        self.inner.state(agent).await
    }

    async fn agents(&self) -> Result<Vec<AgentId>, BoxError> {
        self.inner.agents().await
    }

    async fn notes(&self, agent: &AgentId, message: &MessageId) -> Result<Vec<Note>, BoxError> {
        self.inner.notes(agent, message).await
    }

    async fn reminders(&self, limit: usize) -> Result<Vec<Reminder>, BoxError> {
        self.inner.reminders(limit).await
    }

    async fn dead_mail(&self, after: u64, limit: usize) -> Result<Vec<DeadMail>, BoxError> {
        self.inner.dead_mail(after, limit).await
    }

    async fn prune(&self, now: u64, max_dead: usize) -> Result<Pruned, BoxError> {
        self.inner.prune(now, max_dead).await
    }

    async fn contents(&self) -> Result<Contents, BoxError> {
        self.inner.contents().await
    }

    async fn close(&self) -> Result<(), BoxError> {
        self.inner.close().await
    }
}

/// Gives the reply to a request of a runtime that is killed after so many writes and started again. It gives `None`
/// if the request needs no more writes than that.
pub(crate) async fn killed_after(
    writes: usize,
    launch: impl AsyncFn(&Runtime) -> agentbus::Result<()>,
    to: &str,
) -> agentbus::Result<Option<agentbus_llm::AgentMessage>> {
    let (store, question) = (Watched::default(), || agentbus_llm::AgentMessage::new("go"));
    let runtime = store.stopping_after(writes).runtime();
    let first = async {
        launch(&runtime).await?;
        runtime.start().await?;
        runtime.send(question(), to).message_id("m").await
    };
    tokio::select! {
        answer = first => return answer.map(|_| None),
        () = store.stopped() => drop(runtime),
    }
    let runtime = store.runtime();
    launch(&runtime).await?;
    runtime.start().await?;
    let answer = runtime.send(question(), to).message_id("m").await?;
    runtime.stop_when_idle().await.map(|()| answer)
}
