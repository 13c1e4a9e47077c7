//! The values of a scope, and the form in which they travel with a message that is stored or sent away.

use std::any::{Any, TypeId, type_name};
use std::sync::{Arc, LazyLock, OnceLock};

use ahash::HashMap;
use serde::{Deserialize, Serialize};

use crate::error::{Error, ErrorKind, Result};
use crate::message::Message;
use crate::unwind::catch_panic;
use crate::wire::Content;

type AnyValue = dyn Any + Send + Sync;

/// The wire name and the encoding of a type that can be a value.
#[derive(Clone, Copy, Debug)]
pub struct ValueCoder {
    id: TypeId,
    name: &'static str,
    aliases: &'static [&'static str],
    encode: fn(&AnyValue) -> Option<Result<Content>>,
    decode: fn(&Content) -> Option<Box<AnyValue>>,
    equal: fn(&AnyValue, &AnyValue) -> Option<bool>,
}

/// `#[derive(Message)]` submits one of these for each type that has a wire name. So a value is found by
/// its type alone, and a program need not list its types.
#[derive(Debug)]
pub struct Submitted(pub fn() -> Option<ValueCoder>);

inventory::collect!(Submitted);

static CODERS: LazyLock<HashMap<TypeId, ValueCoder>> = LazyLock::new(|| {
    let coders = inventory::iter::<Submitted>.into_iter().filter_map(|it| it.0());
    coders.map(|coder| (coder.id, coder)).collect()
});

impl ValueCoder {
    /// It is `None` for a type without a wire name.
    pub fn of<M: Message + Sync>() -> Option<Self> {
        Some(Self {
            id: TypeId::of::<M>(),
            name: M::WIRE?.name(),
            aliases: M::WIRE?.aliases(),
            encode: |value| {
                let (wire, value) = (M::WIRE?, value.downcast_ref()?);
                Some(wire.encode(value).map(|bytes| Content::new(wire.codec(), bytes)))
            },
            equal: |a, b| (M::WIRE?.equal)(a.downcast_ref()?, b.downcast_ref()?),
            decode: |content| {
                let (codec, bytes) = content.parts();
                Some(Box::new(M::WIRE?.with(codec).decode(bytes).ok()?))
            },
        })
    }

    fn encode(&self, value: &AnyValue, is_identity: bool) -> Result<Option<EncodedValue>> {
        let content = catch_panic(|| (self.encode)(value))?.transpose()?;
        Ok(content.map(|content| EncodedValue { name: self.name.to_owned(), content, is_identity }))
    }
}

/// What becomes of a scope's value when a message is stored or leaves the process.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reach {
    Travels,
    /// It travels, and says on whose behalf the message is sent.
    Identity,
    Local,
}

/// A value that a scope was opened with.
#[derive(Clone)]
pub(crate) struct ScopeValue {
    value: Arc<AnyValue>,
    type_name: &'static str,
    reach: Reach,
}

impl ScopeValue {
    pub(crate) fn new<T: Any + Send + Sync>(value: T, reach: Reach) -> Self {
        Self { value: Arc::new(value), type_name: type_name::<T>(), reach }
    }

    pub(crate) fn get<T: Any>(&self) -> Option<&T> {
        self.value.downcast_ref()
    }

    fn encode(&self) -> Result<Option<EncodedValue>> {
        if self.reach == Reach::Local {
            return Ok(None);
        }
        let coder = CODERS.get(&(*self.value).type_id()).ok_or_else(|| {
            let text = format!(
                "the scope's value `{}` cannot be stored or sent away with this message; give it \
                 `#[message(wire = \"..\")]`, or open the scope with `local_value`",
                self.type_name
            );
            Error::new(ErrorKind::Codec, text)
        })?;
        coder.encode(&*self.value, self.reach == Reach::Identity)
    }
}

/// This is part of stored formats.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct EncodedValue {
    pub(crate) name: String,
    pub(crate) content: Content,
    pub(crate) is_identity: bool,
}

impl EncodedValue {
    /// Whether both stand for the same, though their type may have been renamed or have gained a field.
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        let today = |coder: &ValueCoder, it: &Self| {
            it.has_type(coder).then(|| (coder.decode)(&it.content))?
        };
        let is_same_today = |coder: &ValueCoder| {
            let (a, b) = (today(coder, self)?, today(coder, other)?);
            let encode = |value: &AnyValue| (coder.encode)(value)?.ok();
            (coder.equal)(&*a, &*b).or_else(|| Some(encode(&*a)?.is_same(&encode(&*b)?)))
        };
        let is_same_today = |coder| is_same_today(coder) == Some(true);
        (self.name == other.name && self.content.is_same(&other.content))
            || catch_panic(|| CODERS.values().any(is_same_today)).unwrap_or(false)
    }

    fn has_type(&self, coder: &ValueCoder) -> bool {
        coder.name == self.name || coder.aliases.contains(&&*self.name)
    }
}

/// Values are never logged.
impl std::fmt::Debug for EncodedValue {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Value").field(&self.name).finish()
    }
}

/// The values that have come with a message. Each is decoded when it is first asked for.
pub(crate) struct Received {
    values: Box<[(EncodedValue, Decoded)]>,
}

/// It holds `None` if the value does not fit its type.
type Decoded = OnceLock<Option<Box<AnyValue>>>;

impl Received {
    pub(crate) fn new(values: &[EncodedValue]) -> Option<Arc<Self>> {
        let all = values.iter().map(|value| (value.clone(), OnceLock::new()));
        (!values.is_empty()).then(|| Arc::new(Self { values: all.collect() }))
    }

    pub(crate) fn get<T: Any>(&self) -> Option<&T> {
        let coder = CODERS.get(&TypeId::of::<T>())?;
        let (encoded, decoded) = self.values.iter().find(|(it, _)| it.has_type(coder))?;
        let decode = || catch_panic(|| (coder.decode)(&encoded.content)).ok().flatten();
        decoded.get_or_init(decode).as_ref()?.downcast_ref()
    }

    /// Fails if a value has been asked for, and could not be decoded. The error does not quote it.
    pub(crate) fn check(&self) -> Result<()> {
        let is_unreadable = |(_, decoded): &&(_, OnceLock<_>)| matches!(decoded.get(), Some(None));
        self.values.iter().find(is_unreadable).map_or(Ok(()), |(EncodedValue { name, .. }, _)| {
            let text =
                format!("the message's value {name:?} does not fit today's type of that name");
            Err(Error::new(ErrorKind::Codec, text))
        })
    }

    /// One that has been decoded is encoded anew, as it may have changed.
    fn encode(&self) -> impl Iterator<Item = Result<Option<EncodedValue>>> {
        self.values.iter().map(|(encoded, decoded)| {
            let live = decoded.get().and_then(Option::as_deref);
            match live.and_then(|value| Some((CODERS.get(&(*value).type_id())?, value))) {
                Some((coder, value)) => coder.encode(value, encoded.is_identity),
                None => Ok(Some(encoded.clone())),
            }
        })
    }
}

/// Encodes the values of a message. An earlier one hides a later one of its type, and the first identity
/// is the only one.
pub(crate) fn encode<'a>(
    of_scope: impl Iterator<Item = &'a ScopeValue>,
    received: Option<&Received>,
) -> Result<Vec<EncodedValue>> {
    let mut all = Vec::<EncodedValue>::new();
    let received = received.into_iter().flat_map(Received::encode);
    for value in of_scope.map(ScopeValue::encode).chain(received) {
        let Some(mut value) = value? else { continue };
        value.is_identity &= all.iter().all(|it| !it.is_identity);
        match all.iter_mut().find(|it| it.name == value.name) {
            Some(hiding) => hiding.is_identity |= value.is_identity,
            None => all.push(value),
        }
    }
    Ok(all)
}
