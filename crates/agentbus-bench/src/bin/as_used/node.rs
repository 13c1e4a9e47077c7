//! The agent of `ask` and `hops`.

use agentbus::prelude::*;

#[derive(Message)]
#[message(reply = u64)]
pub(crate) struct Ask(pub(crate) u64);

#[derive(Clone, Message)]
pub(crate) struct Hop(pub(crate) u64);

#[derive(Default)]
pub(crate) struct Node(u64);

#[agent(default_subscription)]
impl Node {
    #[handler]
    async fn ask(&mut self, Ask(v): Ask, _: &Context) -> Result<u64> {
        self.0 += v;
        Ok(self.0)
    }

    #[handler]
    async fn hop(&mut self, Hop(v): Hop, ctx: &Context) -> Result<()> {
        self.0 += 1;
        if v > 1 {
            ctx.publish(Hop(v - 1), DefaultTopic).await?;
        }
        Ok(())
    }
}
