//! What may cut a wait short.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::envelope::Header;
use super::scope::ScopeState;
use crate::error::{Error, ErrorKind, Result};
use crate::host;

#[derive(Default)]
pub(crate) struct Watch {
    pub(super) token: Option<CancellationToken>,
    pub(super) scope: Option<Arc<ScopeState>>,
    pub(super) timeout: Option<Duration>,
}

impl Watch {
    pub(crate) fn of(header: &Header, timeout: Option<Duration>) -> Self {
        Self { token: header.token().cloned(), scope: header.scope().cloned(), timeout }
    }

    pub(super) fn scope_of(header: &Header) -> Self {
        Self { scope: header.scope().cloned(), ..Self::default() }
    }

    /// Awaits `wait`. Cancellation wins over a result, and a result wins over the timeout.
    pub(crate) async fn over<T>(&self, wait: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            reason = self.cancelled() => Err(reason),
            result = wait => result,
            reason = self.timed_out() => Err(reason),
        }
    }

    pub(crate) async fn cancelled(&self) -> Error {
        let scope = async {
            let Some(scope) = &self.scope else { return pending().await };
            scope.ended().await
        };
        let token = async {
            let Some(token) = &self.token else { return pending().await };
            token.cancelled().await;
            Error::new(ErrorKind::Cancelled, "the cancellation token was cancelled")
        };
        tokio::select! {
            biased;
            reason = scope => reason,
            reason = token => reason,
        }
    }

    async fn timed_out(&self) -> Error {
        let Some(timeout) = self.timeout else { return pending().await };
        tokio::task::unconstrained(host::sleep(timeout)).await;
        Error::new(ErrorKind::Timeout, format!("timed out after {timeout:?}"))
    }
}
