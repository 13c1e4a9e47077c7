//! Messages and errors in the form in which they are stored, or leave the process.
//!
//! These are part of stored formats. Fields may never be added, removed or reordered, and variants only
//! added at the end, with a new version of those formats.

use serde::{Deserialize, Serialize, Serializer};

use super::coder::{Content, EncodedPayload};
use crate::error::{Error, ErrorKind};
use crate::id::{AgentId, MessageId, TopicId};
use crate::text::excerpt;
use crate::trace_context::TraceContext;
use crate::values::EncodedValue;

/// A message with all that must outlast the process.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct EncodedMessage {
    pub(crate) id: MessageId,
    /// Whether the sender chose the id, and may send it again.
    pub(crate) is_key: bool,
    /// The message whose durable handler sent this one ahead of its commit.
    pub(crate) holder: Option<MessageId>,
    pub(crate) sender: Option<AgentId>,
    /// Absent until a publish has been routed.
    pub(crate) recipient: Option<AgentId>,
    pub(crate) topic: Option<TopicId>,
    pub(crate) is_request: bool,
    /// Whether it is past the interventions.
    pub(crate) examined: bool,
    pub(crate) wire_name: String,
    #[serde(rename = "content")]
    pub(crate) body: Body,
}

/// A message's content, and what it has inherited.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "BodyForm<String, Vec<u8>, Content, Inherited>")]
pub(crate) struct Body {
    pub(crate) content: Content,
    pub(crate) inherited: Inherited,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Inherited {
    pub(crate) values: Vec<EncodedValue>,
    pub(crate) trace: Option<TraceContext>,
}

/// Format 1 has the first two variants, which are those of [`Content`].
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum BodyForm<J, B, C, I> {
    Json(J),
    Bincode(B),
    Inheriting(C, I),
}

impl From<Content> for Body {
    fn from(content: Content) -> Self {
        Self { content, inherited: Inherited::default() }
    }
}

impl From<BodyForm<String, Vec<u8>, Content, Inherited>> for Body {
    fn from(form: BodyForm<String, Vec<u8>, Content, Inherited>) -> Self {
        match form {
            BodyForm::Json(text) => Content::Json(text).into(),
            BodyForm::Bincode(bytes) => Content::Bincode(bytes).into(),
            BodyForm::Inheriting(content, inherited) => Self { content, inherited },
        }
    }
}

impl Serialize for Body {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let form = match &self.content {
            content if self.inherited != Inherited::default() => {
                BodyForm::Inheriting(content, &self.inherited)
            }
            Content::Json(text) => BodyForm::Json(text),
            Content::Bincode(bytes) => BodyForm::Bincode(bytes),
        };
        form.serialize(serializer)
    }
}

impl EncodedMessage {
    pub(crate) fn payload(&self) -> EncodedPayload {
        EncodedPayload { wire_name: self.wire_name.clone(), content: self.body.content.clone() }
    }

    pub(crate) fn identity(&self) -> Option<&EncodedValue> {
        self.body.inherited.values.iter().find(|value| value.is_identity)
    }
}

const FINAL: &str = "Final";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Failure {
    /// The name of its [`ErrorKind`], after [`FINAL`] if it is final.
    kind: String,
    text: String,
    agent: Option<AgentId>,
    may_have_run: bool,
}

impl From<&Error> for Failure {
    fn from(error: &Error) -> Self {
        Self {
            kind: format!("{}{:?}", if error.is_final() { FINAL } else { "" }, error.kind()),
            text: error_text(error),
            agent: error.agent().cloned(),
            may_have_run: error.may_have_run(),
        }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let kind = serde_json::from_value(failure.kind.trim_start_matches(FINAL).into());
        let error = Self::new(kind.unwrap_or(ErrorKind::Other), failure.text);
        let error = failure.agent.iter().fold(error, Self::at);
        let error = if failure.kind.starts_with(FINAL) { error.into_final() } else { error };
        if failure.may_have_run { error.in_doubt() } else { error }
    }
}

/// An error's text, as it is stored or sent.
pub(crate) fn error_text(error: &Error) -> String {
    excerpt(&error.to_string(), 16 << 10)
}
