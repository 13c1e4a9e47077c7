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
    name: &'static str,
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

    fn nodes(&self, key: impl Hash) -> impl Iterator<Item = &Node> {
        self.links(key).filter_map(|link| Some(&**link.get()?))
    }

    fn push(&self, key: impl Hash, name: &'static str, coder: Coder) {
        if let Some(end) = self.links(key).last() {
            let _ = end.set(Box::new(Node { name, coder, next: Link::new() }));
        }
    }
}

impl Registry {
    pub(crate) fn by_name(&self, name: &str) -> Option<&Coder> {
        self.by_name.nodes(name).find(|node| node.name == name).map(|node| &node.coder)
    }

    pub(crate) fn by_type(&self, message: &TypeInfo) -> Option<&Coder> {
        let mut coders = self.by_type.nodes(message.id()).map(|node| &node.coder);
        coders.find(|coder| coder.message_type.id() == message.id())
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
            for name in coder.names() {
                let earlier = || coders[..index].iter().find(|it| it.names().any(|it| it == name));
                check_name(name, coder, self.by_name(name).or_else(earlier))?;
            }
        }
        register(&|| {
            for coder in coders.iter().filter(|coder| self.by_name(coder.name).is_none()) {
                coder.names().for_each(|name| self.by_name.push(name, name, *coder));
                self.by_type.push(coder.message_type.id(), coder.name, *coder);
            }
        })
    }
}

fn check_name(wire: &str, coder: &Coder, holder: Option<&Coder>) -> Result<()> {
    let ours = coder.message_type.name();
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
