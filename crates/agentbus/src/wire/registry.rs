//! The wire names that a runtime knows.

use std::hash::Hash;
use std::sync::OnceLock;

use super::coder::{Coder, EncodedPayload, no_wire_name};
use crate::error::{Error, ErrorKind, Result};
use crate::payload::TypeInfo;
use crate::sync::Mutex;

const BUCKETS: usize = 64;

/// Coders are only ever added, so finding one takes no lock.
#[derive(Default)]
pub(crate) struct Registry {
    by_name: Table,
    by_type: Table,
    /// Held from checking a name to adding it.
    adding: Mutex<()>,
}

struct Table {
    buckets: Box<[Link; BUCKETS]>,
    hasher: ahash::RandomState,
}

type Link = OnceLock<Box<Node>>;

struct Node {
    coder: Coder,
    next: Link,
}

impl Default for Table {
    fn default() -> Self {
        let buckets = Box::new(std::array::from_fn(|_| Link::new()));
        Self { buckets, hasher: ahash::RandomState::new() }
    }
}

impl Table {
    fn links(&self, key: impl Hash) -> impl Iterator<Item = &Link> {
        let first = &self.buckets[self.hasher.hash_one(key) as usize % BUCKETS];
        std::iter::successors(Some(first), |link| Some(&link.get()?.next))
    }

    fn coders(&self, key: impl Hash) -> impl Iterator<Item = &Coder> {
        self.links(key).filter_map(|link| Some(&link.get()?.coder))
    }

    fn push(&self, key: impl Hash, coder: Coder) {
        if let Some(end) = self.links(key).last() {
            let _ = end.set(Box::new(Node { coder, next: Link::new() }));
        }
    }
}

impl Registry {
    pub(crate) fn by_name(&self, name: &str) -> Option<&Coder> {
        self.by_name.coders(name).find(|coder| coder.name == name)
    }

    pub(crate) fn by_type(&self, message: &TypeInfo) -> Option<&Coder> {
        self.by_type.coders(message.id()).find(|coder| coder.message_type.id() == message.id())
    }

    pub(crate) fn get(&self, message: &TypeInfo) -> Result<&Coder> {
        self.by_type(message).ok_or_else(|| no_wire_name(message))
    }

    pub(crate) fn can_encode(&self, message: &TypeInfo) -> bool {
        message.is::<EncodedPayload>() || self.by_type(message).is_some()
    }

    /// Adds a coder unless it is known. It fails if its name is empty, or is another type's.
    pub(crate) fn add(&self, coder: Coder) -> Result<()> {
        match self.by_type(coder.message_type) {
            Some(_) => Ok(()),
            None => self.add_with(&[coder], |add| {
                add();
                Ok(())
            }),
        }
    }

    /// Checks the coders, and calls `register` with what adds them.
    pub(crate) fn add_with(
        &self,
        coders: &[Coder],
        register: impl FnOnce(&dyn Fn()) -> Result<()>,
    ) -> Result<()> {
        let _adding = self.adding.lock();
        for (index, coder) in coders.iter().enumerate() {
            let earlier = || coders[..index].iter().find(|other| other.name == coder.name);
            check_name(coder, self.by_name(coder.name).or_else(earlier))?;
        }
        register(&|| {
            for coder in coders.iter().filter(|coder| self.by_name(coder.name).is_none()) {
                self.by_name.push(coder.name, *coder);
                self.by_type.push(coder.message_type.id(), *coder);
            }
        })
    }
}

fn check_name(coder: &Coder, holder: Option<&Coder>) -> Result<()> {
    let (wire, ours) = (coder.name, coder.message_type.name());
    if wire.is_empty() {
        let text = format!("the wire name of `{ours}` is empty");
        return Err(Error::new(ErrorKind::InvalidId, text));
    }
    if let Some(holder) = holder.filter(|it| it.message_type.id() != coder.message_type.id()) {
        let theirs = holder.message_type.name();
        let text = format!("`{ours}` and `{theirs}` both have the wire name {wire:?}");
        return Err(Error::new(ErrorKind::DuplicateType, text));
    }
    Ok(())
}
