//! Status memory: what is true of an agent now.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::attribute::Attribute;
use super::similarity::{Document, Similarity, rank};
use crate::error::{Error, Result};
use crate::profile::Profile;
use crate::values::{storable, typed};

const MAX_KEYS: usize = 10_000;

/// An agent's current values, by key. Each is the last one set, or else the profile's, or else
/// its [attribute's](Attribute) default. An attribute's or a profile's key may be in any case.
#[derive(Clone, Debug)]
pub struct StatusMemory {
    attributes: Arc<[Attribute]>,
    profile: Profile,
    pub(super) changed: BTreeMap<String, Value>,
    /// The embedded attributes as the last search worded them, with their places in `attributes`.
    index: Vec<(usize, Document)>,
    /// How to take back the changes of the turn under way.
    undo: Option<Vec<(String, Undo)>>,
}

#[derive(Clone, Debug)]
enum Undo {
    Restore(Option<Value>),
    /// Kept apart so that adding to a long list does not copy it.
    Truncate(usize),
}

/// An attribute that a [search](StatusMemory::search) found.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct StatusMatch {
    /// Its key.
    pub key: String,
    /// Its value, worded by its template.
    pub text: String,
}

impl StatusMemory {
    pub(super) fn new(attributes: Arc<[Attribute]>, profile: Profile) -> Result<Self> {
        let mut changed = BTreeMap::new();
        for attribute in &*attributes {
            if let Some(value) = profile.get(attribute.name())
                && let Err(fault) = attribute.check(value)
            {
                let value = attribute.convert(value);
                let value = value.ok_or_else(|| profile.fault(attribute.name(), fault))?;
                changed.insert(attribute.name().to_owned(), value);
            }
        }
        Ok(Self { attributes, profile, changed, index: Vec::new(), undo: None })
    }

    /// The profile that the agent started with.
    pub fn profile(&self) -> &Profile {
        &self.profile
    }

    /// The declared attributes.
    pub fn attributes(&self) -> &[Attribute] {
        &self.attributes
    }

    /// The value with this key, if there is one.
    pub fn get(&self, key: &str) -> Option<&Value> {
        let key = self.spelling(key);
        let default = || self.attribute(key)?.default();
        self.changed.get(key).or_else(|| self.profile.get(key)).or_else(default)
    }

    /// A copy of a value as a `T`. It fails if there is a value and it is no `T`.
    pub fn get_as<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        self.get(key).map(|value| typed(value, key)).transpose()
    }

    /// As [`get_as`](Self::get_as), but an unknown key is an error.
    pub fn require<T: DeserializeOwned>(&self, key: &str) -> Result<T> {
        self.get_as(key)?.ok_or_else(|| Error::not_found(format!("the status has no `{key}`")))
    }

    /// Every key that has a value.
    pub fn all(&self) -> BTreeMap<&str, &Value> {
        let defaults = self.attributes.iter().filter_map(|it| Some((it.name(), it.default()?)));
        let changed = self.changed.iter().map(|(key, value)| (key.as_str(), value));
        let given = self.profile.fields().map(|(key, value)| (self.spelling(key), value));
        defaults.chain(given).chain(changed).collect()
    }

    /// Replaces a value, or creates the key. A value of another type than the declared one is
    /// refused. There may be 10,000 keys.
    #[doc(alias = "update")]
    pub fn set(&mut self, key: &str, value: impl Serialize) -> Result<()> {
        let (key, value) = (self.spelling(key).to_owned(), storable(value, 0)?);
        self.attribute(&key).map_or(Ok(()), |attribute| attribute.check(&value))?;
        let old = match self.changed.len() < MAX_KEYS || self.changed.contains_key(&key) {
            true => self.changed.insert(key.clone(), value),
            false => return Err(Error::limit(format!("a status may have {MAX_KEYS} keys"))),
        };
        self.note(key, Undo::Restore(old));
        Ok(())
    }

    /// Extends a list with a list, or overlays a map with a map's entries. Anything else is
    /// replaced, as by [`set`](Self::set).
    pub fn merge(&mut self, key: &str, value: impl Serialize) -> Result<()> {
        let (key, mut value) = (self.spelling(key).to_owned(), storable(value, 0)?);
        if let (Some(Value::Array(list)), Value::Array(more)) =
            (self.changed.get_mut(&key), &mut value)
        {
            let length = list.len();
            list.append(more);
            self.note(key, Undo::Truncate(length));
            return Ok(());
        }
        let merged = match (self.get(&key), value) {
            (Some(Value::Array(list)), Value::Array(more)) => [list.clone(), more].concat().into(),
            (Some(Value::Object(map)), Value::Object(more)) => {
                Value::Object(map.clone().into_iter().chain(more).collect())
            }
            (_, value) => value,
        };
        self.set(&key, merged)
    }

    /// The `top_k` embedded attributes that are most like the query, the best first. Dropping the
    /// future changes nothing.
    pub async fn search(
        &mut self,
        query: &str,
        top_k: usize,
        similarity: &dyn Similarity,
    ) -> Result<Vec<StatusMatch>> {
        // Wording them anew is cheap. What is costly stays with each text that has not changed.
        let mut old: BTreeMap<_, _> = std::mem::take(&mut self.index).into_iter().collect();
        let worded = self.attributes.iter().enumerate().filter_map(|(at, attribute)| {
            let text = attribute.wording(self.get(attribute.name())?)?;
            let same = old.remove(&at).filter(|document| document.text() == text);
            Some((at, same.unwrap_or_else(|| Document::new(text))))
        });
        self.index = worded.collect();

        let documents: Vec<_> = self.index.iter().map(|(_, document)| document).collect();
        let best = rank(similarity, query, &documents, top_k).await?;
        let found = best.into_iter().map(|at| &self.index[at]).map(|(at, document)| StatusMatch {
            key: self.attributes[*at].name().to_owned(),
            text: document.text().to_owned(),
        });
        Ok(found.collect())
    }

    /// A value as its attribute words it, if that is embedded.
    pub(crate) fn wording(&self, key: &str, value: &Value) -> Option<String> {
        self.attribute(self.spelling(key))?.wording(value)
    }

    /// The key as its attribute spells it, or else as the profile does.
    fn spelling<'a>(&'a self, key: &'a str) -> &'a str {
        let loose = || self.attributes.iter().find(|it| it.name().eq_ignore_ascii_case(key));
        let declared = self.attribute(key).or_else(loose).map(Attribute::name);
        declared.or_else(|| Some(self.profile.field(key)?.0)).unwrap_or(key)
    }

    fn attribute(&self, key: &str) -> Option<&Attribute> {
        self.attributes.iter().find(|attribute| attribute.name() == key)
    }

    fn note(&mut self, key: String, change: Undo) {
        if let Some(undo) = &mut self.undo {
            undo.push((key, change));
        }
    }

    pub(super) fn begin(&mut self) {
        self.undo = Some(Vec::new());
    }

    pub(super) fn end(&mut self, keep: bool) {
        let undo = self.undo.take().filter(|_| !keep);
        for (key, change) in undo.into_iter().flatten().rev() {
            match change {
                Undo::Restore(Some(old)) => drop(self.changed.insert(key, old)),
                Undo::Restore(None) => drop(self.changed.remove(&key)),
                Undo::Truncate(length) => {
                    if let Some(Value::Array(list)) = self.changed.get_mut(&key) {
                        list.truncate(length);
                    }
                }
            }
        }
    }
}
