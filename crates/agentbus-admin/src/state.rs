//! What the routes share.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use agentbus::ops::{Operations, Overview};
use agentbus::{Result, Runtime};
use tokio::sync::{Mutex, Semaphore};
use tokio::time::Instant;

/// An overview looks at each live agent. However many ask, that gets about this share of the time.
const OVERVIEW_SHARE: u32 = 100;
const MAX_CACHED_FOR: Duration = Duration::from_secs(5);

/// The type of the agents that hold the tool calls which wait for a person.
pub(crate) const APPROVALS: &str = "agentbus.approvals";

#[derive(Clone)]
pub(crate) struct Shared {
    pub(crate) runtime: Runtime,
    pub(crate) backups: Arc<Semaphore>,
    overview: Arc<Mutex<Option<Arc<Taken>>>>,
}

pub(crate) struct Taken {
    pub(crate) overview: Overview,
    pub(crate) time: SystemTime,
    expires: Instant,
}

impl Shared {
    pub(crate) fn new(runtime: Runtime) -> Self {
        Self { runtime, backups: Arc::new(Semaphore::new(1)), overview: Arc::default() }
    }

    pub(crate) fn operations(&self) -> Operations {
        self.runtime.operations()
    }

    pub(crate) async fn overview(&self) -> Result<Arc<Taken>> {
        let (mut last, began) = (self.overview.lock().await, Instant::now());
        if let Some(last) = last.as_ref().filter(|it| it.expires > began) {
            return Ok(last.clone());
        }
        let (time, overview) = (SystemTime::now(), self.operations().overview().await?);
        let expires = began + (began.elapsed() * OVERVIEW_SHARE).min(MAX_CACHED_FOR);
        Ok(last.insert(Arc::new(Taken { overview, time, expires })).clone())
    }

    /// Whether any worker has registered them.
    pub(crate) async fn has_approvals(&self) -> Result<bool> {
        let taken = self.overview().await?;
        let mut types = taken.overview.workers.iter().flat_map(|it| &it.types);
        Ok(types.any(|it| it.is_registered && it.agent_type == APPROVALS))
    }

    /// Makes a change on a task of its own, so that a client who hangs up does not leave it half done.
    pub(crate) async fn change<T, F>(&self, change: impl FnOnce(Runtime) -> F) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let changed =
            tokio::spawn(change(self.runtime.clone())).await.map_err(agentbus::Error::other)?;
        *self.overview.lock().await = None;
        changed
    }
}
