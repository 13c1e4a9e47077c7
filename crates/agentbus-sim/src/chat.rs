//! Messages between agents.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

const MAX_BYTES: usize = 1 << 20;

/// A message to one agent. It arrives at the start of the next step. Cloning is cheap.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Chat {
    from: Option<u64>,
    to: u64,
    #[serde(rename = "type")]
    message_type: Arc<str>,
    content: Arc<str>,
}

impl Chat {
    pub(crate) fn new(from: Option<u64>, to: u64, text: (Arc<str>, Arc<str>)) -> Self {
        Self { from, to, message_type: text.0, content: text.1 }
    }

    /// One message for each recipient, which `exists` must know.
    pub(crate) fn to_each(
        from: Option<u64>,
        recipients: impl IntoIterator<Item = u64>,
        (kind, content): (&str, &str),
        exists: impl Fn(u64) -> Result<()>,
    ) -> impl Iterator<Item = Result<Self>> {
        let fits = kind.len() + content.len() <= MAX_BYTES;
        let (kind, content) = (Arc::<str>::from(kind), Arc::<str>::from(content));
        recipients.into_iter().map(move |to| match fits {
            true => exists(to).map(|()| Self {
                from,
                to,
                message_type: kind.clone(),
                content: content.clone(),
            }),
            false => Err(Error::limit("a chat message may have 1 MiB of text")),
        })
    }

    /// The sender's id, or `None` if the host sent it.
    pub fn sender(&self) -> Option<u64> {
        self.from
    }

    /// The recipient's id.
    pub fn recipient(&self) -> u64 {
        self.to
    }

    /// The type that the sender gave it, such as `news`.
    pub fn message_type(&self) -> &str {
        &self.message_type
    }

    /// Its text.
    pub fn content(&self) -> &str {
        &self.content
    }
}
