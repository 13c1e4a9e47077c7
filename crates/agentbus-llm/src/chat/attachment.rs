//! An image or a file in a message.

use agentbus::__private::excerpt;
use agentbus::Blob;
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_PAD_INDIFFERENT};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::error::{Error, ErrorKind, Result};

/// Those of one message or result together. In base64 they fit an encoded message.
pub(crate) const MAX_BYTES: usize = 10 << 20;
const MAX_LABEL_BYTES: usize = 255;
const PDF: &str = "application/pdf";

/// The types that are known by their first bytes, each of which is at an offset.
const SIGNATURES: [(&str, usize, &[u8]); 5] = [
    ("image/png", 0, b"\x89PNG\r\n\x1a\n"),
    ("image/jpeg", 0, b"\xff\xd8\xff"),
    ("image/gif", 0, b"GIF8"),
    ("image/webp", 8, b"WEBP"),
    (PDF, 0, b"%PDF-"),
];

/// An image or a file of up to 10 MiB, for a model to see. Cloning is cheap.
///
/// Add it to an [`AgentMessage`](crate::AgentMessage) or a [`ChatMessage`](crate::ChatMessage), or return it from a
/// [`Tool`](crate::Tool), alone or anywhere within the result. Every model can read one that is text.
///
/// ```
/// # use agentbus_llm::{AgentMessage, Attachment};
/// let table = Attachment::new("text/csv", b"item,cents\nlamp,500")?.with_name("order.csv");
/// let question = AgentMessage::new("What is the total?").with_attachment(table);
/// assert!(Attachment::new("image/png", b"no picture").is_err());
/// # Ok::<(), agentbus_llm::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Attachment {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    media_type: String,
    base64: Blob,
}

fn refusal(text: String) -> Error {
    Error::new(ErrorKind::Attachment, text)
}

fn check_size(bytes: usize) -> Result<()> {
    if bytes <= MAX_BYTES {
        return Ok(());
    }
    Err(refusal(format!("{bytes} bytes are attached, and the limit is {MAX_BYTES}")))
}

fn decoded_size(base64: &str) -> usize {
    base64.trim_end_matches('=').len() * 3 / 4
}

fn is_text(media_type: &str) -> bool {
    let subtype = media_type.rsplit(['/', '+', '-']).next().unwrap_or_default();
    media_type.starts_with("text/") || ["json", "xml", "yaml", "toml", "ndjson"].contains(&subtype)
}

/// The type that the bytes really have. Providers refuse a JPEG that is called a PNG.
fn media_type_of(declared: &str, bytes: &[u8]) -> Result<String> {
    check_size(bytes.len())?;
    let declared = declared.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
    let fails = |why: &str| {
        Err(refusal(format!("the attachment of the type {:?} {why}", excerpt(&declared, 100))))
    };
    let is_token = |it: &str| {
        !it.is_empty() && it.bytes().all(|c| c.is_ascii_alphanumeric() || b"+-._".contains(&c))
    };
    let has_signature = |(_, at, start): &&(_, usize, &[u8])| {
        bytes.get(*at..).is_some_and(|it| it.starts_with(start))
    };
    if bytes.is_empty() {
        return fails("is empty");
    }
    if declared.len() > MAX_LABEL_BYTES
        || !declared.split_once('/').is_some_and(|(a, b)| is_token(a) && is_token(b))
    {
        return fails("needs a media type such as image/png");
    }
    let is_utf8 = || std::str::from_utf8(bytes).is_ok();
    match SIGNATURES.iter().find(has_signature) {
        _ if is_text(&declared) && is_utf8() => Ok(declared),
        Some((found, ..)) => Ok((*found).to_owned()),
        None if is_text(&declared) => fails("is not text in UTF-8"),
        None if declared == PDF => fails("is no PDF"),
        None if declared == "image/jpg" || SIGNATURES.iter().any(|it| it.0 == declared) => {
            fails("is no PNG, JPEG, GIF or WebP image")
        }
        None => Ok(declared),
    }
}

impl Attachment {
    /// One with a media type such as `image/png`, `application/pdf` or `text/csv`. It fails with
    /// [`Attachment`](ErrorKind::Attachment) if the bytes are too many, none, or plainly not of that type.
    pub fn new(media_type: &str, bytes: &[u8]) -> Result<Self> {
        let media_type = media_type_of(media_type, bytes)?;
        Ok(Self { name: None, media_type, base64: STANDARD.encode(bytes).into() })
    }

    /// As [`new`](Self::new), for bytes in base64.
    pub fn from_base64(media_type: &str, base64: &str) -> Result<Self> {
        let unreadable = |error| refusal(format!("the attachment is not valid base64: {error}"));
        Self::new(media_type, &STANDARD_PAD_INDIFFERENT.decode(base64).map_err(unreadable)?)
    }

    /// Gives it a file name, of which the first 255 bytes are kept.
    #[must_use]
    pub fn with_name(self, name: &str) -> Self {
        Self { name: Some(name[..name.floor_char_boundary(MAX_LABEL_BYTES)].to_owned()), ..self }
    }

    /// Its file name.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// Its media type, in lower case.
    pub fn media_type(&self) -> &str {
        &self.media_type
    }

    /// Its contents.
    pub fn bytes(&self) -> Vec<u8> {
        STANDARD.decode(self.base64()).unwrap_or_default()
    }

    /// Its contents in base64.
    pub fn base64(&self) -> &str {
        &self.base64
    }

    pub(crate) fn size(&self) -> usize {
        decoded_size(&self.base64)
    }

    pub(crate) fn is_image(&self) -> bool {
        self.media_type.starts_with("image/") && !is_text(&self.media_type)
    }

    /// A file's name for providers, which go by its extension.
    pub(crate) fn file_name(&self) -> String {
        let subtype = self.media_type.rsplit('/').next().unwrap_or_default();
        self.name.clone().unwrap_or_else(|| format!("file.{subtype}"))
    }

    pub(crate) fn data_url(&self) -> String {
        format!("data:{};base64,{}", self.media_type, self.base64())
    }

    /// What stands for it in a text, with a remark.
    pub(crate) fn mention(&self, remark: &str) -> String {
        let name = self.name().map(|name| format!(" {name:?}")).unwrap_or_default();
        format!("[the attachment{name} of the type {}{remark}]", self.media_type)
    }

    /// Its contents under a heading, if it is text.
    pub(crate) fn as_text(&self) -> Option<String> {
        is_text(&self.media_type).then(|| {
            format!("\n\n{}\n{}", self.mention(""), String::from_utf8_lossy(&self.bytes()))
        })
    }

    /// A PDF's tokens follow its pages, of which its size says little.
    pub(crate) fn estimated_tokens(&self) -> usize {
        match &self.media_type {
            it if is_text(it) => self.size() / 4,
            _ if self.is_image() => 1_000,
            _ => (self.size() / 100).clamp(1_000, 10_000),
        }
    }

    /// Checks those of one message. They may have been deserialized, and so never been checked.
    pub(crate) fn check_all(all: &[Self]) -> Result<()> {
        check_size(all.iter().map(Self::size).sum())?;
        all.iter().try_for_each(|it| Self::from_base64(&it.media_type, it.base64()).map(drop))
    }

    /// Keeps the last ones that have `room`, and takes that from it. Gives the others.
    pub(crate) fn keep_newest(all: &mut Vec<Self>, room: &mut usize) -> Vec<Self> {
        let fits = |it: &&Self| room.checked_sub(it.size()).map(|left| *room = left).is_some();
        let excess = all.len() - all.iter().rev().take_while(fits).count();
        all.drain(..excess).collect()
    }

    /// Checks the size of those in a tool's result.
    pub(crate) fn check_size_within(value: &Value) -> Result<()> {
        fn size(value: &Value) -> usize {
            match (value["base64"]["$blob"].as_str(), value) {
                (Some(base64), _) => decoded_size(base64),
                (_, Value::Array(items)) => items.iter().map(size).sum(),
                (_, Value::Object(fields)) => fields.values().map(size).sum(),
                _ => 0,
            }
        }
        check_size(size(value))
    }

    /// Takes all out of a tool's result, and leaves a mention of each.
    pub fn take_from(value: &mut Value) -> Vec<Self> {
        let is_one = value.get("base64").is_some_and(|it| it.get("$blob").is_some());
        if let Some(one) = is_one.then(|| Self::deserialize(&*value).ok()).flatten() {
            *value = one.mention("").into();
            return vec![one];
        }
        match value {
            Value::Array(items) => items.iter_mut().flat_map(Self::take_from).collect(),
            Value::Object(fields) => fields.values_mut().flat_map(Self::take_from).collect(),
            _ => Vec::new(),
        }
    }
}
