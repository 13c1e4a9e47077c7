//! What the macros and the other crates of agentbus use. It is no part of the API.

#![allow(missing_docs, missing_debug_implementations, reason = "it is hidden")]

use std::marker::PhantomData;

pub use inventory;

pub use crate::json::{check_finite, encode as to_json};
use crate::message::Message;
pub use crate::values::{Submitted, ValueCoder};

/// Finds out whether `T` has a trait, by the rule that an inherent method comes before a trait's.
pub struct Probe<T>(pub PhantomData<T>);

impl<T: PartialEq> Probe<T> {
    pub fn equal(&self, a: &T, b: &T) -> Option<bool> {
        Some(a == b)
    }
}

impl<T: Message + Sync> Probe<T> {
    pub fn value_coder(&self) -> Option<ValueCoder> {
        ValueCoder::of::<T>()
    }
}

pub trait Otherwise<T> {
    fn equal(&self, _: &T, _: &T) -> Option<bool> {
        None
    }

    fn value_coder(&self) -> Option<ValueCoder> {
        None
    }
}

impl<T> Otherwise<T> for Probe<T> {}
