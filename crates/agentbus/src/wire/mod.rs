//! Wire names, and messages in the form in which they are stored or leave the process.

mod coder;
mod convert;
mod encoded;
mod ids;
mod registry;

pub(crate) use coder::{Coder, Content, EncodedPayload, no_wire_name, unknown_wire_name};
pub(crate) use convert::{Id, Provenance, decode, encode, header};
pub(crate) use encoded::{EncodedMessage, Failure, error_text};
pub(crate) use ids::{inherit_id, set_id};
pub(crate) use registry::Registry;
