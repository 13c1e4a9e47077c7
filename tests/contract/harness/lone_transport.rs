//! A cluster of one, which needs no server.

use agentbus::transport::{Hosting, Link, Packet, Placement, Signal, Transport};
use agentbus::{AgentId, Error, Result, Subscription, async_trait};

/// Places every agent here.
pub(crate) struct LoneTransport;

#[async_trait]
impl Transport for LoneTransport {
    async fn connect(&self, _: Link) -> Result<()> {
        Ok(())
    }

    async fn admit(&self, _: &str, _: Hosting) -> Result<()> {
        Ok(())
    }

    fn is_hosted(&self, _: &str) -> bool {
        false
    }

    async fn subscribe(&self, _: &Subscription) -> Result<()> {
        Ok(())
    }

    async fn unsubscribe(&self, _: &Subscription) -> Result<()> {
        Ok(())
    }

    fn place(&self, _: &AgentId) -> Placement {
        Placement::Here
    }

    fn send(&self, _: Packet) -> Result<()> {
        Err(Error::other("there is no other runtime to send to"))
    }

    fn publish(&self, _: Packet) -> Result<()> {
        Ok(())
    }

    fn signal(&self, _: u64, _: Signal) {}

    async fn close(&self) -> Result<()> {
        Ok(())
    }
}
