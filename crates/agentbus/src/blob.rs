//! A long text that a durable agent stores once.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// A long text that does not change, such as a file in base64. Cloning is cheap.
///
/// A [durable](crate::Registration::durable) agent's state is written whole with each change, except for its
/// blobs of 4 KiB or more. Each of those is written when it comes into the state, and removed when it leaves.
///
/// ```
/// let scan = agentbus::Blob::from("JVBERi0xLjQ=".to_owned());
/// assert_eq!(serde_json::to_string(&scan).unwrap(), r#"{"$blob":"JVBERi0xLjQ="}"#);
/// ```
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Blob {
    /// Blobs are found in a state by this name.
    #[serde(rename = "$blob")]
    text: Arc<str>,
}

impl From<String> for Blob {
    fn from(text: String) -> Self {
        Self { text: text.into() }
    }
}

impl Deref for Blob {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text
    }
}

impl fmt::Debug for Blob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Blob({} bytes)", self.text.len())
    }
}
