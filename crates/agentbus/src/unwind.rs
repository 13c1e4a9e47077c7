//! Keeps a panic in user code from reaching the scheduler.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

use arcstr::ArcStr;
use futures_util::FutureExt;

use crate::error::{Error, ErrorKind};

/// The text of a caught panic.
#[derive(Debug)]
pub(crate) struct Panic(ArcStr);

impl Panic {
    #[cold]
    fn new(payload: Box<dyn Any + Send>) -> Self {
        Self(match payload.downcast::<String>() {
            Ok(text) => (*text).into(),
            Err(other) => other.downcast_ref::<&str>().copied().unwrap_or("(not text)").into(),
        })
    }
}

impl std::fmt::Display for Panic {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "panicked: {}", self.0)
    }
}

impl std::error::Error for Panic {}

impl From<Panic> for Error {
    #[cold]
    fn from(panic: Panic) -> Self {
        Self::new(ErrorKind::Panicked, panic.to_string())
    }
}

#[inline(always)]
pub(crate) fn catch_panic<T>(code: impl FnOnce() -> T) -> Result<T, Panic> {
    catch_unwind(AssertUnwindSafe(code)).map_err(Panic::new)
}

pub(crate) async fn catch_panic_async<T>(code: impl Future<Output = T>) -> Result<T, Panic> {
    AssertUnwindSafe(code).catch_unwind().await.map_err(Panic::new)
}

/// Drops a value that holds user types. The panic hook has already reported any panic.
pub(crate) fn discard<T>(value: T) {
    let _ = catch_panic(|| drop(value));
}
