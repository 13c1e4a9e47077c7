//! JSON that comes back as it went in.

mod scan;
mod value;

pub(crate) use scan::check_depth;
use serde::Serialize;
use serde::de::DeserializeOwned;
pub(crate) use value::{from_value, to_value};

use crate::error::BoxError;

/// Encodes `value`, unless it could not be read back equal. The error names the field.
pub fn encode<T: Serialize + DeserializeOwned>(value: &T) -> Result<String, BoxError> {
    let (json, nulls) = write(value)?;
    let back = serde_json::from_str::<T>(&json);
    // A type may have its own way to tell its nulls apart.
    if nulls > 0 && !back.as_ref().is_ok_and(|back| scan::count_nulls(back) == Ok(nulls)) {
        scan::refuse_nulls(value)?;
    }
    back.map_err(|cause| format!("it could not be read back: {cause}"))?;
    Ok(json)
}

/// Fails if JSON has no form for a part of `value`. This is for what is never decoded into the type
/// that it came from.
pub fn check_finite<T: Serialize + ?Sized>(value: &T) -> Result<(), BoxError> {
    Ok(scan::refuse_non_finite(value).map(drop)?)
}

/// Also gives the number of values that JSON turns into a `null` which means something else.
fn write<T: Serialize>(value: &T) -> Result<(String, usize), BoxError> {
    let nulls = scan::count_nulls(value)?;
    Ok((serde_json::to_string(value)?, nulls))
}
