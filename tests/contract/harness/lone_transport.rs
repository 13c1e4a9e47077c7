//! A transport that needs no server.

use agentbus::transport::{Announcement, Link, Outgoing, Transport};
use agentbus::{Error, Result, async_trait};

/// Joins the runtime to no other.
pub(crate) struct LoneTransport;

#[async_trait]
impl Transport for LoneTransport {
    async fn connect(&self, _: Link) -> Result<()> {
        Ok(())
    }

    async fn announce(&self, _: Announcement<'_>) -> Result<()> {
        Ok(())
    }

    fn send(&self, outgoing: Outgoing) -> Result<()> {
        match outgoing {
            Outgoing::Message(_) => Err(Error::other("there is no other runtime to send to")),
            _ => Ok(()),
        }
    }

    async fn close(&self) -> Result<()> {
        Ok(())
    }
}
