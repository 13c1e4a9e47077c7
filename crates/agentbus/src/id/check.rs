//! What makes an id valid.

use crate::error::{Error, ErrorKind, Result};

/// A piece of an id, with its own rules.
#[derive(Clone, Copy)]
pub(crate) enum Part {
    AgentType,
    TopicType,
    /// May be empty, which matches every topic type.
    TopicPrefix,
    /// Any text, under the name that error messages give it.
    Text(&'static str),
}

impl Part {
    #[inline]
    pub(crate) fn check(self, text: &str) -> Result<()> {
        let is_plain = || text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        if (1..=64).contains(&text.len()) && (matches!(self, Self::Text(_)) || is_plain()) {
            return Ok(());
        }
        self.check_fully(text)
    }

    fn check_fully(self, text: &str) -> Result<()> {
        let (what, most, marks) = match self {
            Self::AgentType => ("agent type", 256, Some("_-.")),
            Self::TopicType => ("topic type", 512, Some("_-.:=")),
            Self::TopicPrefix => ("topic prefix", 512, Some("_-.:=")),
            Self::Text(what) => (what, 4096, None),
        };
        let problem = if text.len() > most {
            format!("it has {} bytes, and the limit is {most}", text.len())
        } else if text.is_empty() && matches!(self, Self::AgentType | Self::TopicType) {
            "it is empty".to_owned()
        } else if let Some(marks) = marks
            && let Some(bad) = text.chars().find(|&c| !c.is_alphanumeric() && !marks.contains(c))
        {
            format!("{bad:?} is not a letter, a digit or one of `{marks}`")
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::InvalidId, format!("invalid {what} {}: {problem}", quoted(text))))
    }
}

/// Quotes outside text for an error message: escaped, and cut if it is long.
pub(crate) fn quoted(text: &str) -> String {
    let shown = &text[..text.floor_char_boundary(80)];
    format!("{shown:?}{}", if shown.len() < text.len() { "..." } else { "" })
}

/// Reads an id from its text form, by way of its `new`.
macro_rules! parsed {
    ($id:ident, $what:literal, $form:literal) => {
        impl std::str::FromStr for $id {
            type Err = $crate::error::Error;

            fn from_str(text: &str) -> $crate::error::Result<Self> {
                let (head, tail) = $crate::id::name::split(text).ok_or_else(|| {
                    let text = $crate::id::check::quoted(text);
                    let problem = format!("invalid {} {text}: expected `{}`", $what, $form);
                    $crate::error::Error::new($crate::error::ErrorKind::InvalidId, problem)
                })?;
                Self::new(head, tail)
            }
        }

        impl<'de> serde::Deserialize<'de> for $id {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}
pub(super) use parsed;
