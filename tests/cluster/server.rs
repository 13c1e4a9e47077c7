//! A server of either kind that a cluster runs on.

#![allow(dead_code, reason = "each test binary uses a part of this")]

use std::cell::RefCell;
use std::time::Duration;

use agentbus::RuntimeBuilder;
use agentbus_nats::Nats;
use agentbus_postgres::Postgres;

use crate::nats_server::NatsServer;
use crate::postgres_server::PostgresServer;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Engine {
    Nats,
    Postgres,
}

pub(crate) enum Server {
    Nats(NatsServer),
    Postgres(PostgresServer),
}

/// The settings that both kinds have.
#[derive(Clone, Copy)]
pub(crate) struct Options {
    pub(crate) namespace: &'static str,
    pub(crate) partitions: u16,
    pub(crate) lease: Duration,
    pub(crate) durable_types: &'static [&'static str],
}

impl Default for Options {
    fn default() -> Self {
        Self {
            namespace: "agentbus",
            partitions: 4,
            lease: Duration::from_secs(5),
            durable_types: &[],
        }
    }
}

impl Engine {
    /// Both, or the one that `AGENTBUS_ENGINE` names.
    pub(crate) fn all() -> Vec<Self> {
        match std::env::var("AGENTBUS_ENGINE").as_deref() {
            Err(_) => vec![Self::Nats, Self::Postgres],
            Ok("nats") => vec![Self::Nats],
            Ok("postgres") => vec![Self::Postgres],
            Ok(other) => panic!("{other:?} is neither `nats` nor `postgres`"),
        }
    }

    /// Gives the URL of a server that ends with this thread, whatever the test leaves undropped.
    pub(crate) fn start_for_thread(self) -> String {
        thread_local!(static SERVERS: RefCell<Vec<Server>> = RefCell::default());
        SERVERS.with_borrow_mut(|servers| servers.push_mut(self.start()).url())
    }

    pub(crate) fn start(self) -> Server {
        println!("on {self:?}");
        match self {
            Self::Nats => Server::Nats(NatsServer::start()),
            Self::Postgres => Server::Postgres(PostgresServer::start()),
        }
    }
}

impl Options {
    pub(crate) fn join(self, builder: RuntimeBuilder, url: String) -> RuntimeBuilder {
        if url.starts_with("nats") {
            builder.transport(self.nats(url))
        } else {
            builder.transport(self.postgres(url))
        }
    }

    pub(crate) fn nats(self, url: String) -> Nats {
        let nats = Nats::new(url).namespace(self.namespace).partitions(self.partitions);
        nats.lease(self.lease).durable_types(self.durable_types.to_vec())
    }

    pub(crate) fn postgres(self, url: String) -> Postgres {
        let postgres = Postgres::new(url).schema(self.namespace).partitions(self.partitions);
        postgres.lease(self.lease).durable_types(self.durable_types.to_vec())
    }
}

impl Server {
    pub(crate) fn url(&self) -> String {
        match self {
            Self::Nats(server) => server.url(),
            Self::Postgres(server) => server.url(),
        }
    }

    pub(crate) fn join(&self, builder: RuntimeBuilder, options: Options) -> RuntimeBuilder {
        options.join(builder, self.url())
    }

    pub(crate) fn kill(&mut self) {
        match self {
            Self::Nats(server) => server.kill(),
            Self::Postgres(server) => server.kill(),
        }
    }

    pub(crate) fn revive(&mut self) {
        match self {
            Self::Nats(server) => server.revive(),
            Self::Postgres(server) => server.revive(),
        }
    }

    pub(crate) fn nats(&mut self) -> &mut NatsServer {
        let Self::Nats(server) = self else { panic!("the test is not on NATS") };
        server
    }

    pub(crate) fn postgres(&mut self) -> &mut PostgresServer {
        let Self::Postgres(server) = self else { panic!("the test is not on PostgreSQL") };
        server
    }
}
