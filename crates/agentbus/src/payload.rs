//! A message or reply whose type is known only at run time.

use std::any::Any;
use std::fmt;

use crate::erased::Inline;
pub(crate) use crate::erased::TypeInfo;
use crate::error::{Error, ErrorKind, Result};

/// A message or reply of any type, as interventions, the unhandled hook and dead letters see it.
///
/// Values of up to three words are held inline, so most messages need no allocation. It is `Send`
/// but not `Sync`, as a message need not be.
pub struct Payload(Inline);

/// Copies a payload of the one type that it was made for.
pub(crate) type Copier = fn(&Payload) -> Result<Payload>;

impl Payload {
    /// Puts a value in a payload whose own has been taken.
    #[inline(always)]
    pub(crate) fn fill<T: Any + Send>(&mut self, value: T) {
        self.0.put(value);
    }

    /// Wraps a value.
    #[inline(always)]
    pub fn new<T: Any + Send>(value: T) -> Self {
        Self(Inline::new(value))
    }

    /// The Rust name of the value's type, for people to read.
    pub fn type_name(&self) -> &'static str {
        self.info().name()
    }

    /// Whether the value is a `T`.
    #[inline]
    pub fn is<T: Any>(&self) -> bool {
        self.info().is::<T>()
    }

    /// The value, if it is a `T`.
    #[inline]
    pub fn downcast_ref<T: Any>(&self) -> Option<&T> {
        self.0.get()
    }

    /// The value, if it is a `T`.
    pub fn downcast_mut<T: Any>(&mut self) -> Option<&mut T> {
        self.0.get_mut()
    }

    /// The value if it is a `T`, or else the payload back.
    pub fn downcast<T: Any>(mut self) -> Result<T, Self> {
        self.0.take().ok_or(self)
    }

    #[inline(always)]
    pub(crate) fn info(&self) -> &'static TypeInfo {
        self.0.info()
    }

    /// Takes the value, which should be a `T`, and leaves a `()`.
    #[inline(always)]
    pub(crate) fn take<T: Any>(&mut self) -> Result<T> {
        self.0.take().ok_or_else(|| self.is_not(TypeInfo::of::<T>()))
    }

    /// Takes the value, whatever it is, and leaves a `()`.
    #[inline(always)]
    pub(crate) fn take_out(&mut self) -> Self {
        std::mem::replace(self, Self::new(()))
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
        write!(f, "Payload({})", self.info())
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
