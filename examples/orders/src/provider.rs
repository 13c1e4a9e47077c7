//! Stands in for a payment provider and a carrier. Like them, it acts once for each idempotency key.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use agentbus::BoxError;
use agentbus::prelude::*;
use serde_json::json;

const LATENCY: Duration = Duration::from_millis(20);

/// Its books are a folder with a file for each key.
#[derive(Clone)]
pub(crate) struct Provider(Arc<Path>);

impl Provider {
    pub(crate) fn open(folder: PathBuf) -> Result<Self, BoxError> {
        let made = std::fs::create_dir_all(&folder);
        made.map_err(|error| format!("cannot make {}: {error}", folder.display()))?;
        Ok(Self(folder.into()))
    }

    /// Has `action` done for the order whose handler this is, as an effect.
    pub(crate) async fn call(&self, ctx: &Context, action: &str, cents: u32) -> Result<()> {
        let entry = json!({ "order": ctx.id().key(), "action": action, "cents": cents });
        let call = async |key| {
            let written = tokio::fs::write(self.0.join(key), entry.to_string()).await;
            written
                .map_err(|cause| Error::other(format!("the provider cannot {action}: {cause}")))?;
            tokio::time::sleep(LATENCY).await;
            Ok(())
        };
        ctx.effect(action, call).await
    }
}
