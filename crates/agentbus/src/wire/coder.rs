//! Encodes messages whose type is known only at run time.

use std::any::Any;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::codec::Codec;
use crate::error::{Error, ErrorKind, Result};
use crate::json;
use crate::message::{Message, Wire};
use crate::payload::{Copier, Payload, TypeInfo};
use crate::unwind::catch_panic;

/// An encoded message or reply.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Content {
    Json(String),
    Bincode(Vec<u8>),
}

impl Content {
    pub(crate) fn new(codec: Codec, bytes: Vec<u8>) -> Self {
        match codec {
            // serde_json writes only UTF-8.
            Codec::Json => Self::Json(String::from_utf8(bytes).unwrap_or_default()),
            Codec::Bincode => Self::Bincode(bytes),
        }
    }

    pub(crate) fn json(&self) -> Option<&str> {
        if let Self::Json(text) = self { Some(text) } else { None }
    }

    /// Whether they differ at most in the order of objects' keys.
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        let value = |it: &Self| json::to_value(it.json()?).ok();
        self == other || value(self).is_some_and(|own| Some(own) == value(other))
    }

    pub(crate) fn parts(&self) -> (Codec, &[u8]) {
        match self {
            Self::Json(text) => (Codec::Json, text.as_bytes()),
            Self::Bincode(bytes) => (Codec::Bincode, bytes),
        }
    }
}

/// A message's value with its wire name. As a payload, it is one that this runtime has no Rust type
/// for, and can only pass on.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct EncodedPayload {
    pub(crate) wire_name: String,
    pub(crate) content: Content,
}

/// A [`Wire`] with its types erased. Panics in serde impls become errors.
#[derive(Clone, Copy)]
pub(crate) struct Coder {
    pub(crate) name: &'static str,
    aliases: &'static [&'static str],
    equal: fn(&Payload, &Payload) -> Option<bool>,
    pub(crate) message_type: &'static TypeInfo,
    pub(crate) reply_type: &'static TypeInfo,
    pub(crate) message: Conversion,
    pub(crate) reply: Conversion,
    /// Copies a message by encoding and decoding it, as it may not be `Clone`.
    pub(crate) copy: Copier,
    to_json: fn(&Payload) -> Result<Vec<u8>>,
}

#[derive(Clone, Copy)]
pub(crate) struct Conversion {
    encode: fn(&Payload) -> Result<Content>,
    decode: fn(Codec, &[u8]) -> Result<Payload>,
}

impl Conversion {
    pub(crate) fn encode(&self, payload: &Payload) -> Result<Content> {
        catch_panic(|| (self.encode)(payload))?
    }

    /// Uses the codec that the content was written with, so a message may change its own.
    pub(crate) fn decode(&self, content: &Content) -> Result<Payload> {
        let (codec, bytes) = content.parts();
        catch_panic(|| (self.decode)(codec, bytes))?
    }
}

impl Coder {
    pub(crate) fn of<M: Message>() -> Option<Self> {
        Some(Self {
            name: M::WIRE?.name(),
            aliases: M::WIRE?.aliases(),
            equal: |a, b| (M::WIRE?.equal)(a.downcast_ref()?, b.downcast_ref()?),
            message_type: TypeInfo::of::<M>(),
            reply_type: TypeInfo::of::<M::Reply>(),
            message: Conversion {
                encode: |payload| {
                    let wire = wire::<M>()?;
                    Ok(Content::new(wire.codec(), wire.encode(value(payload)?)?))
                },
                decode: |codec, bytes| wire::<M>()?.with(codec).decode(bytes).map(Payload::new),
            },
            reply: Conversion {
                encode: |payload| {
                    let wire = wire::<M>()?;
                    Ok(Content::new(wire.codec(), wire.encode_reply(value(payload)?)?))
                },
                decode: |codec, bytes| {
                    wire::<M>()?.with(codec).decode_reply(bytes).map(Payload::new)
                },
            },
            copy: |payload| {
                let wire = wire::<M>()?;
                wire.decode(&wire.encode(value(payload)?)?).map(Payload::new)
            },
            to_json: |payload| wire::<M>()?.with(Codec::Json).encode(value(payload)?),
        })
    }

    pub(crate) fn encode(&self, message: &Payload) -> Result<EncodedPayload> {
        let content = self.message.encode(message)?;
        Ok(EncodedPayload { wire_name: self.name.to_owned(), content })
    }

    /// Its wire name, and then its earlier ones.
    pub(crate) fn names(&self) -> impl Iterator<Item = &'static str> + use<> {
        std::iter::once(self.name).chain(self.aliases.iter().copied())
    }

    /// Whether both are the same message, when they are read as today's type.
    pub(crate) fn is_same(&self, a: &EncodedPayload, b: &EncodedPayload) -> bool {
        let decode = |it: &EncodedPayload| {
            self.names().find(|name| *name == it.wire_name)?;
            self.message.decode(&it.content).ok()
        };
        let (Some(a), Some(b)) = (decode(a), decode(b)) else { return false };
        catch_panic(|| (self.equal)(&a, &b)).ok().flatten().unwrap_or_else(|| {
            match (self.message.encode(&a), self.message.encode(&b)) {
                (Ok(a), Ok(b)) => a.is_same(&b),
                _ => false,
            }
        })
    }

    /// The message as JSON, whatever its codec.
    pub(crate) fn json(&self, payload: &Payload) -> Option<Value> {
        serde_json::from_slice(&catch_panic(|| (self.to_json)(payload)).ok()?.ok()?).ok()
    }
}

fn wire<M: Message>() -> Result<Wire<M>> {
    M::WIRE.ok_or_else(|| no_wire_name(TypeInfo::of::<M>()))
}

fn value<T: Any>(payload: &Payload) -> Result<&T> {
    payload.downcast_ref().ok_or_else(|| payload.is_not(TypeInfo::of::<T>()))
}

pub(crate) fn no_wire_name(message: &TypeInfo) -> Error {
    let text = format!(
        "a `{message}` cannot be stored or sent away, as it has no known wire name; it needs a \
         handler, and `#[message(wire = \"..\")]`"
    );
    Error::new(ErrorKind::Codec, text)
}

pub(crate) fn unknown_wire_name(name: &str) -> Error {
    let text = format!("no registered handler takes a message with the wire name {name:?}");
    Error::new(ErrorKind::Unhandled, text)
}
