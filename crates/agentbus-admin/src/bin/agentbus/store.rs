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
    /// Unless it `may_be_new`, a store that does not exist is an error, here or when it is opened.
    pub(crate) fn named(
        name: &'a str,
        Cluster { namespace, partitions }: &Cluster,
        may_be_new: bool,
    ) -> Result<Self> {
        let builder = Runtime::builder();
        Ok(match name.split_once("://").map(|(scheme, _)| scheme) {
            Some("postgres" | "postgresql") => Self::Cluster(
                builder.transport(
                    Postgres::new(name)
                        .schema(namespace)
                        .partitions(*partitions)
                        .create_if_missing(may_be_new),
                ),
            ),
            Some("nats" | "tls") => Self::Cluster(
                builder.transport(
                    Nats::new(name)
                        .namespace(namespace)
                        .partitions(*partitions)
                        .create_if_missing(may_be_new),
                ),
            ),
            Some(other) => Err(format!(
                "a store is a file, or has the scheme `postgres`, `nats` or `tls`, and not {other:?}"
            ))?,
            None if !may_be_new && !Path::new(name).exists() => {
                Err(format!("there is no file {name}"))?
            }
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
