//! The `type/rest` form that agent ids and topic ids share.

use arcstr::ArcStr;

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

/// Gives an id its text form: `Display` and serde both write `type/rest`.
macro_rules! text_form {
    ($id:ident, $form:literal) => {
        impl $id {
            #[doc = concat!("The id as `", $form, "`.")]
            pub fn as_str(&self) -> &str {
                &self.0
            }

            #[inline]
            pub(crate) fn parts(&self) -> (&str, &str) {
                $crate::id::name::split(&self.0).unwrap_or_default()
            }
        }

        impl AsRef<str> for $id {
            fn as_ref(&self) -> &str {
                &self.0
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
    };
}
pub(super) use text_form;
