//! A message or reply whose type is known only at run time.

use std::any::{Any, TypeId, type_name};
use std::fmt;

use smallbox::{SmallBox, smallbox};

use crate::error::{Error, ErrorKind, Result};

/// A message or reply of any type, as interventions, the unhandled hook and dead letters see it.
///
/// Values of up to three words are held inline, so most messages need no allocation.
pub struct Payload {
    value: SmallBox<dyn Any + Send, [usize; 3]>,
    info: &'static TypeInfo,
}

pub(crate) struct TypeInfo {
    pub(crate) id: TypeId,
    name: fn() -> &'static str,
}

impl TypeInfo {
    #[inline]
    pub(crate) fn of<T: Any>() -> &'static Self {
        const { &Self { id: TypeId::of::<T>(), name: type_name::<T> } }
    }

    #[inline]
    pub(crate) fn is<T: Any>(&self) -> bool {
        self.id == TypeId::of::<T>()
    }

    pub(crate) fn name(&self) -> &'static str {
        (self.name)()
    }
}

/// Writes the type's name without its module paths.
impl fmt::Display for TypeInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name()
            .split_inclusive(['<', '>', ',', ' ', '(', ')', '[', ']', '&', ';'])
            .try_for_each(|piece| f.write_str(piece.rsplit("::").next().unwrap_or(piece)))
    }
}

/// Copies a payload of the one type that it was made for.
pub(crate) type Copier = fn(&Payload) -> Result<Payload>;

impl Payload {
    /// Wraps a value.
    #[inline]
    pub fn new<T: Any + Send>(value: T) -> Self {
        Self { value: smallbox!(value), info: TypeInfo::of::<T>() }
    }

    /// The Rust name of the value's type, for people to read.
    pub fn type_name(&self) -> &'static str {
        self.info.name()
    }

    /// The value, if it is a `T`.
    #[inline]
    pub fn downcast_ref<T: Any>(&self) -> Option<&T> {
        self.value.downcast_ref()
    }

    /// The value, if it is a `T`.
    pub fn downcast_mut<T: Any>(&mut self) -> Option<&mut T> {
        self.value.downcast_mut()
    }

    /// The value if it is a `T`, or else the payload back.
    #[inline]
    pub fn downcast<T: Any>(self) -> Result<T, Self> {
        let Self { value, info } = self;
        value.downcast().map(SmallBox::into_inner).map_err(|value| Self { value, info })
    }

    #[inline]
    pub(crate) fn info(&self) -> &'static TypeInfo {
        self.info
    }

    #[inline]
    pub(crate) fn take<T: Any>(self) -> Result<T> {
        self.downcast().map_err(|found| found.is_not(TypeInfo::of::<T>()))
    }

    pub(crate) fn copy<T: Any + Send + Clone>(&self) -> Result<Self> {
        match self.downcast_ref::<T>() {
            Some(value) => Ok(Self::new(value.clone())),
            None => Err(self.is_not(TypeInfo::of::<T>())),
        }
    }

    #[cold]
    pub(crate) fn is_not(&self, expected: &TypeInfo) -> Error {
        let text = format!("expected a `{}`, but got a `{}`", expected.name(), self.type_name());
        Error::new(ErrorKind::WrongType, text)
    }
}

/// Shows the type, and never the contents.
impl fmt::Debug for Payload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Payload({})", self.info)
    }
}
