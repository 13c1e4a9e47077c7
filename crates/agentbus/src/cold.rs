//! An option that is nearly always empty by the time that it is dropped.

use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};

/// Dropping it is one comparison, where the compiler would call a function for an `Option`.
pub(crate) struct ColdOption<T>(ManuallyDrop<Option<T>>);

impl<T> Default for ColdOption<T> {
    #[inline(always)]
    fn default() -> Self {
        Self(ManuallyDrop::new(None))
    }
}

impl<T> From<T> for ColdOption<T> {
    #[inline(always)]
    fn from(value: T) -> Self {
        Self(ManuallyDrop::new(Some(value)))
    }
}

impl<T> Deref for ColdOption<T> {
    type Target = Option<T>;

    #[inline(always)]
    fn deref(&self) -> &Option<T> {
        &self.0
    }
}

impl<T> DerefMut for ColdOption<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Option<T> {
        &mut self.0
    }
}

impl<T> Drop for ColdOption<T> {
    #[inline(always)]
    fn drop(&mut self) {
        #[inline(never)]
        fn clear<T>(option: &mut Option<T>) {
            *option = None;
        }
        if self.is_some() {
            clear(self);
        }
    }
}
