//! JSON that comes back as it went in.

mod scan;
mod value;

use std::collections::BTreeSet;
use std::io::sink;

pub(crate) use scan::check_depth;
use serde::Serialize;
use serde::de::DeserializeOwned;
pub(crate) use value::{from_value, to_value};

use crate::error::BoxError;

/// Encodes `value`, unless it could not be read back equal. The error names the field.
pub fn encode<T: Serialize + DeserializeOwned>(value: &T) -> Result<String, BoxError> {
    let outline = scan::outline(value)?;
    let json = serde_json::to_string(value).map_err(|cause| locate_in_value(value, cause))?;
    let back = serde_json::from_str::<T>(&json);
    let outline_back = back.as_ref().ok().and_then(|back| scan::outline(back).ok());
    // A type may have its own way to tell its nulls apart.
    if outline.nulls > 0 && outline_back.is_none_or(|it| it.nulls != outline.nulls) {
        scan::refuse_nulls(value)?;
    }
    let back = back.map_err(|cause| locate_in_json::<T>(&json, cause))?;
    if outline_back != Some(outline) {
        scan::compare_types(value, &back, &ignored_fields::<T>(&json))?;
    }
    Ok(json)
}

/// The fields that a type writes, and has chosen not to read.
fn ignored_fields<T: DeserializeOwned>(json: &str) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    let _: Result<T, _> =
        serde_ignored::deserialize(&mut serde_json::Deserializer::from_str(json), |path| {
            if let serde_ignored::Path::Map { key, .. } = path {
                names.insert(key);
            }
        });
    names
}

fn locate_in_value(value: &impl Serialize, cause: serde_json::Error) -> String {
    let again = serde_path_to_error::serialize(value, &mut serde_json::Serializer::new(sink()));
    again.err().map_or_else(|| cause.to_string(), with_path)
}

fn locate_in_json<T: DeserializeOwned>(json: &str, cause: serde_json::Error) -> String {
    let again =
        serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_str(json));
    format!(
        "it could not be read back: {}",
        again.err().map_or_else(|| cause.to_string(), with_path)
    )
}

fn with_path(error: serde_path_to_error::Error<serde_json::Error>) -> String {
    match error.path().iter().len() {
        1..=scan::STEPS_SHOWN => format!("at `{}`, {}", error.path(), error.inner()),
        _ => error.inner().to_string(),
    }
}

/// Fails if JSON has no form for a part of `value`. This is for what is never decoded into the type
/// that it came from.
pub fn check_finite<T: Serialize + ?Sized>(value: &T) -> Result<(), BoxError> {
    Ok(scan::refuse_non_finite(value)?)
}
