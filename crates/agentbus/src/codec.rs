//! Turns messages into bytes and back.

use std::any::type_name;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{BoxError, Error, ErrorKind, Result};
use crate::json;

pub(crate) const MAX_BYTES: usize = 16 << 20;

/// How a message with a wire name is encoded. An encoded message has at most 16 MiB.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Codec {
    /// Survives added fields.
    #[default]
    Json,
    /// Smaller and faster, but the layout may never change. It cannot decode tagged or untagged
    /// enums, `flatten` or `serde_json::Value`, and `skip_serializing_if` can decode as wrong data.
    Bincode,
}

impl Codec {
    /// Refuses what could not be read back equal.
    pub(crate) fn encode<T: Serialize + DeserializeOwned>(self, value: &T) -> Result<Vec<u8>> {
        let failed = |cause| self.error::<T>("encode", cause);
        if self == Self::Json {
            let json = json::encode(value).map_err(failed)?.into_bytes();
            return check_size(&json, MAX_BYTES).map(|()| json).map_err(|it| failed(it.into()));
        }
        json::check_depth(value).map_err(|it| failed(it.into()))?;
        let bytes = self.encode_within(value, MAX_BYTES)?;
        self.decode::<T>(&bytes).map(|_| bytes)
    }

    pub(crate) fn decode<T: DeserializeOwned>(self, bytes: &[u8]) -> Result<T> {
        self.decode_within(bytes, MAX_BYTES)
    }

    pub(crate) fn encode_within<T: Serialize>(self, value: &T, limit: usize) -> Result<Vec<u8>> {
        let encode = || -> Result<_, BoxError> {
            let bytes = match self {
                Self::Json => serde_json::to_vec(value)?,
                Self::Bincode => bincode::serde::encode_to_vec(value, bincode::config::standard())?,
            };
            check_size(&bytes, limit)?;
            Ok(bytes)
        };
        encode().map_err(|cause| self.error::<T>("encode", cause))
    }

    pub(crate) fn decode_within<T: DeserializeOwned>(
        self,
        bytes: &[u8],
        limit: usize,
    ) -> Result<T> {
        let decode = || -> Result<_, BoxError> {
            check_size(bytes, limit)?;
            match self {
                Self::Json => Ok(serde_json::from_slice(bytes)?),
                Self::Bincode => {
                    // This limit counts decoded sizes, and one byte can decode to sixteen.
                    let config = bincode::config::standard().with_limit::<{ 16 * MAX_BYTES }>();
                    match bincode::serde::decode_from_slice(bytes, config)? {
                        (value, used) if used == bytes.len() => Ok(value),
                        (_, used) => Err(format!("{} bytes are left over", bytes.len() - used))?,
                    }
                }
            }
        };
        decode().map_err(|cause| self.error::<T>("decode", cause))
    }

    fn error<T>(self, verb: &str, cause: BoxError) -> Error {
        let context = format!("cannot {verb} `{}` as {self:?}", type_name::<T>());
        Error::caused(ErrorKind::Codec, context, cause)
    }
}

fn check_size(bytes: &[u8], limit: usize) -> Result<(), String> {
    match bytes.len() {
        size if size <= limit => Ok(()),
        size => Err(format!("it has {size} bytes, and the limit is {limit}")),
    }
}
