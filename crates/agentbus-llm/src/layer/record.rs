//! Writes each call to a file of JSON lines.

use std::path::Path;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::chat::ChatResponse;
use crate::client::{Call, ModelClient};
use crate::error::{Error, ErrorKind, Result};
use crate::line_file::LineFile;
use crate::model::Model;
use crate::version::Version;

/// One line of a recording.
#[derive(Serialize, Deserialize)]
pub(super) struct RecordedCall {
    version: Version<1>,
    pub(super) model: String,
    pub(super) caller: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) label: Option<String>,
    /// With a label, tells this recorder's entries from those of others in the same file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) attempt: Option<String>,
    pub(super) request: Value,
    #[serde(flatten)]
    pub(super) outcome: RecordedResult,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum RecordedResult {
    Response(ChatResponse),
    Error(Error),
}

struct Recorded {
    inner: Model,
    file: LineFile,
    attempt: String,
}

impl Model {
    /// Appends each request, with its answer or failure, to a file for [`replay`](Self::replay).
    /// Put it last. A call that is dropped, as at a deadline, is recorded as a
    /// [`Timeout`](ErrorKind::Timeout). The file holds prompts, but no keys.
    ///
    /// A caller's calls with a [label](Call::with_label) supersede those with the same label that
    /// an earlier `record` left in the file, so work that is done again replays as it last went.
    pub fn record(self, path: impl AsRef<Path>) -> Result<Self> {
        let file = LineFile::open(path).map_err(unwritable)?;
        let attempt = uuid::Uuid::new_v4().to_string();
        Ok(Self::new(Recorded { inner: self, file, attempt }))
    }
}

fn unwritable(error: agentbus_files::Error) -> Error {
    Error::config(format!("cannot write the recording {error}"))
}

impl Recorded {
    fn write(&self, call: Call<'_>, outcome: RecordedResult) -> Result<()> {
        let entry = RecordedCall {
            version: Version,
            model: self.inner.name().to_owned(),
            caller: call.caller().map(ToString::to_string),
            label: call.label.map(str::to_owned),
            attempt: call.label.map(|_| self.attempt.clone()),
            request: call.request().canonical(),
            outcome,
        };
        self.file.append_json([entry]).map_err(unwritable)
    }
}

/// Records a call that never finished.
struct Unfinished<'a>(&'a Recorded, Option<Call<'a>>);

impl Drop for Unfinished<'_> {
    fn drop(&mut self) {
        let Some(call) = self.1 else { return };
        let error = Error::new(ErrorKind::Timeout, "the caller gave up on the model's answer");
        if let Err(error) = self.0.write(call, RecordedResult::Error(error)) {
            tracing::warn!(%error);
        }
    }
}

#[async_trait]
impl ModelClient for Recorded {
    fn name(&self) -> &str {
        self.inner.name()
    }

    async fn complete(&self, call: Call<'_>) -> Result<ChatResponse> {
        let mut unfinished = Unfinished(self, Some(call));
        let result = ModelClient::complete(&self.inner, call).await;
        unfinished.1 = None;
        self.write(
            call,
            result.clone().map_or_else(RecordedResult::Error, RecordedResult::Response),
        )?;
        result
    }
}
