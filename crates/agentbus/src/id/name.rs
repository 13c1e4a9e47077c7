//! The `type/rest` form that agent ids and topic ids share.

use arcstr::ArcStr;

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

/// Joins two checked parts, with one allocation if they are short.
pub(super) fn join(head: &str, tail: &str) -> ArcStr {
    let mut buffer = [0; 96];
    if let Some(bytes) = buffer.get_mut(..head.len() + 1 + tail.len()) {
        bytes[..head.len()].copy_from_slice(head.as_bytes());
        bytes[head.len()] = b'/';
        bytes[head.len() + 1..].copy_from_slice(tail.as_bytes());
        if let Ok(text) = str::from_utf8(bytes) {
            return text.into();
        }
    }
    [head, tail].join("/").into()
}

#[inline]
pub(super) fn split(text: &str) -> Option<(&str, &str)> {
    let slash = text.bytes().position(|byte| byte == b'/')?;
    Some((&text[..slash], &text[slash + 1..]))
}

/// Gives an id its text form: `Display`, `FromStr` and serde all use `type/rest`.
macro_rules! text_form {
    ($id:ident, $what:literal, $form:literal) => {
        impl $id {
            #[doc = concat!("The id as `", $form, "`.")]
            pub fn as_str(&self) -> &str {
                &self.0
            }

            fn parts(&self) -> (&str, &str) {
                $crate::id::name::split(&self.0).unwrap_or_default()
            }
        }

        impl std::str::FromStr for $id {
            type Err = $crate::error::Error;

            fn from_str(text: &str) -> $crate::error::Result<Self> {
                let (head, tail) = $crate::id::name::split(text).ok_or_else(|| {
                    let text = $crate::id::name::quoted(text);
                    let problem = format!("invalid {} {text}: expected `{}`", $what, $form);
                    $crate::error::Error::new($crate::error::ErrorKind::InvalidId, problem)
                })?;
                Self::new(head, tail)
            }
        }

        impl std::fmt::Display for $id {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(&self.0)
            }
        }

        impl std::fmt::Debug for $id {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                write!(f, "{}({:?})", stringify!($id), self.as_str())
            }
        }

        impl serde::Serialize for $id {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(&self.0)
            }
        }

        impl<'de> serde::Deserialize<'de> for $id {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}
pub(super) use text_form;
