//! Reaches the server.

mod connection;
mod param;
mod session;
mod target;
mod tls;

pub(crate) use connection::{Connection, Server};
pub(crate) use param::{Param, column};
pub(crate) use session::{Session, describe};
pub(crate) use target::Target;
