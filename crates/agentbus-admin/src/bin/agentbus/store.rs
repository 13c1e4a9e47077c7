//! Reaches a store by its path or URL.

use std::path::Path;

use agentbus::{Runtime, RuntimeBuilder};
use agentbus_nats::Nats;
use agentbus_postgres::Postgres;
use agentbus_sqlite::SqliteStore;

use crate::arguments::Cluster;
use crate::text::Result;

pub(crate) enum Store<'a> {
    File(&'a Path),
    Cluster(RuntimeBuilder),
}

impl<'a> Store<'a> {
    pub(crate) fn named(
        name: &'a str,
        Cluster { namespace, partitions }: &Cluster,
    ) -> Result<Self> {
        let builder = Runtime::builder();
        Ok(match name.split_once("://").map(|(scheme, _)| scheme) {
            Some("postgres" | "postgresql") => Self::Cluster(
                builder.transport(Postgres::new(name).schema(namespace).partitions(*partitions)),
            ),
            Some("nats" | "tls") => Self::Cluster(
                builder.transport(Nats::new(name).namespace(namespace).partitions(*partitions)),
            ),
            Some(other) => Err(format!(
                "a store is a file, or has the scheme `postgres`, `nats` or `tls`, and not {other:?}"
            ))?,
            None => Self::File(Path::new(name)),
        })
    }

    pub(crate) fn builder(self) -> RuntimeBuilder {
        match self {
            Self::File(path) => Runtime::builder().store(SqliteStore::new(path)),
            Self::Cluster(builder) => builder,
        }
    }
}
