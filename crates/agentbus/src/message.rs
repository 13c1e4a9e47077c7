//! What agents exchange.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::codec::Codec;
use crate::error::Result;

/// A value that agents exchange. It names the type of its reply.
///
/// A message need not be serializable, and only publishing needs `Clone`.
///
/// ```
/// # use agentbus::Message;
/// #[derive(Message)]
/// #[message(reply = u32)]
/// struct Preview(u32);
///
/// #[derive(Clone, Message, serde::Serialize, serde::Deserialize)]
/// #[message(wire = "Count")]
/// struct Count(u32);
///
/// let wire = Count::WIRE.unwrap();
/// assert_eq!((wire.name(), &wire.encode(&Count(3))?[..]), ("Count", &b"3"[..]));
/// # Ok::<(), agentbus::Error>(())
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a message",
    note = "add `#[derive(Message)]` to it, or wrap it in a type that has that"
)]
pub trait Message: Send + Sized + 'static {
    /// What a request with this message answers.
    type Reply: Send + 'static;

    /// The message's stable name and encoding, if it may be stored or leave the process.
    const WIRE: Option<Wire<Self>> = None;
}

/// The stable name and the encoding of a message and its reply.
pub struct Wire<M: Message> {
    name: &'static str,
    aliases: &'static [&'static str],
    pub(crate) equal: fn(&M, &M) -> Option<bool>,
    codec: Codec,
    message: Functions<M>,
    reply: Functions<M::Reply>,
}

struct Functions<T> {
    encode: fn(Codec, &T) -> Result<Vec<u8>>,
    decode: fn(Codec, &[u8]) -> Result<T>,
}

impl<T: Serialize + DeserializeOwned> Functions<T> {
    const SERDE: Self = Self { encode: Codec::encode, decode: Codec::decode };
}

impl<M: Message> Wire<M> {
    /// Registration checks that the name is not empty, and that no other Rust type has it.
    pub const fn new(name: &'static str, codec: Codec) -> Self
    where
        M: Serialize + DeserializeOwned,
        M::Reply: Serialize + DeserializeOwned,
    {
        Self {
            name,
            aliases: &[],
            equal: |_, _| None,
            codec,
            message: Functions::SERDE,
            reply: Functions::SERDE,
        }
    }

    /// The name that stays the same when the Rust type is renamed or moved.
    pub const fn name(&self) -> &'static str {
        self.name
    }

    /// Gives it the names that it has had before, under which it may still be stored or arrive.
    #[must_use]
    pub const fn with_aliases(self, aliases: &'static [&'static str]) -> Self {
        Self { aliases, ..self }
    }

    /// Says how to tell whether a message whose id comes again is the same. Where `equal` gives `None`,
    /// the two are compared as they encode. The derive gives the type's `PartialEq`, if it has one.
    #[must_use]
    pub const fn with_equality(self, equal: fn(&M, &M) -> Option<bool>) -> Self {
        Self { equal, ..self }
    }

    /// Its earlier names.
    pub const fn aliases(&self) -> &'static [&'static str] {
        self.aliases
    }

    /// The encoding.
    pub const fn codec(&self) -> Codec {
        self.codec
    }

    /// Encodes a message.
    pub fn encode(&self, message: &M) -> Result<Vec<u8>> {
        (self.message.encode)(self.codec, message)
    }

    /// Decodes a message.
    pub fn decode(&self, bytes: &[u8]) -> Result<M> {
        (self.message.decode)(self.codec, bytes)
    }

    /// Encodes a reply.
    pub fn encode_reply(&self, reply: &M::Reply) -> Result<Vec<u8>> {
        (self.reply.encode)(self.codec, reply)
    }

    /// Decodes a reply.
    pub fn decode_reply(&self, bytes: &[u8]) -> Result<M::Reply> {
        (self.reply.decode)(self.codec, bytes)
    }

    pub(crate) fn with(self, codec: Codec) -> Self {
        Self { codec, ..self }
    }
}

impl<M: Message> std::fmt::Debug for Wire<M> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Wire").field("name", &self.name).field("codec", &self.codec).finish()
    }
}
