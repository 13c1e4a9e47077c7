//! Derives JSON Schemas from Rust types, and checks values against schemas.

use std::num::NonZeroUsize;
use std::sync::{Arc, LazyLock};

use agentbus::__private::excerpt;
use lru::LruCache;
use parking_lot::Mutex;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::Value;

use crate::error::{Error, Result};

const MAX_FAULTS: usize = 20;
const SCHEMAS_KEPT: NonZeroUsize = NonZeroUsize::new(128).unwrap();
const MAX_CACHED_BYTES: usize = 64 << 10;

/// The latest schemas of structured answers, by their text.
static COMPILED: LazyLock<Mutex<LruCache<String, Arc<Checker>>>> =
    LazyLock::new(|| Mutex::new(LruCache::new(SCHEMAS_KEPT)));

/// Has no references unless the type is recursive, as not every provider follows them.
pub(crate) fn derive<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft2020_12().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let mut schema = settings.into_generator().into_root_schema_for::<T>();
    schema.ensure_object().shift_remove("title");
    schema.to_value()
}

pub(crate) struct Checker(jsonschema::Validator);

impl Checker {
    pub(crate) fn new(schema: &Value) -> Result<Self> {
        jsonschema::validator_for(schema)
            .map(Self)
            .map_err(|error| Error::config(format!("the JSON Schema is not valid: {error}")))
    }

    /// As [`new`](Self::new), but a schema that was used lately is not compiled again.
    pub(crate) fn cached(schema: &Value) -> Result<Arc<Self>> {
        let text = schema.to_string();
        if let Some(checker) = COMPILED.lock().get(&text) {
            return Ok(checker.clone());
        }
        let checker = Arc::new(Self::new(schema)?);
        if text.len() <= MAX_CACHED_BYTES {
            COMPILED.lock().put(text, checker.clone());
        }
        Ok(checker)
    }

    /// The value without the fields that are null and must not be, if that is valid. Models write null for an
    /// optional field that they have no value for.
    pub(crate) fn without_refused_nulls(&self, value: &Value) -> Option<Value> {
        let mut rest = value.clone();
        for fault in self.0.iter_errors(value).filter(|it| it.instance().is_null()) {
            let path = fault.instance_path().to_string();
            let (parent, name) = path.rsplit_once('/')?;
            let name = name.replace("~1", "/").replace("~0", "~");
            rest.pointer_mut(parent)?.as_object_mut()?.shift_remove(&name);
        }
        self.0.is_valid(&rest).then_some(rest)
    }

    /// Names each fault, with where it is.
    pub(crate) fn check(&self, value: &Value) -> Result<(), String> {
        if self.0.is_valid(value) {
            return Ok(());
        }
        let faults = self.0.iter_errors(value).take(MAX_FAULTS).map(|fault| {
            let text = excerpt(&fault.to_string(), 400);
            match fault.instance_path().to_string().strip_prefix('/') {
                Some(path) => format!("`{}`: {text}", excerpt(path, 100)),
                None => text,
            }
        });
        Err(faults.collect::<Vec<_>>().join("; "))
    }
}
