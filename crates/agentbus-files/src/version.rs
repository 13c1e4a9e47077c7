//! The version of a stored format.

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A field that is written as `N`, and cannot be read if it is higher. If it is missing or null, the
/// format is in its first version.
///
/// A newer format is refused wherever this field comes. Make it the first, so that text is refused for
/// its version, and not for some field that has changed. A `serde_json::Value` sorts its keys, so
/// through one that other error may come first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Version<const N: u64>;

impl<const N: u64> Serialize for Version<N> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_some(&N)
    }
}

impl<'de, const N: u64> Deserialize<'de> for Version<N> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Option::<u64>::deserialize(deserializer)? {
            Some(found) if found > N => Err(D::Error::custom(format_args!(
                "its version is {found}, which needs a newer release; this one reads up to {N}"
            ))),
            _ => Ok(Self),
        }
    }
}
