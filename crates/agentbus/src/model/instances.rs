//! An id has one instance at a time, and loses nothing between them.

use super::{Hop, Node, check};

#[test]
fn release_that_races_delivery_loses_no_message() {
    check(async |world| {
        let address = world.runtime.address::<Node>("node/a")?;
        let by_name = world.meanwhile(async |runtime| runtime.send(Hop(0), "node/a").await);
        let releaser = world.meanwhile(async |runtime| {
            runtime.release("node/a").await?;
            runtime.release("node/a").await
        });
        world.runtime.send(Hop(0), &address).await?;
        world.runtime.tell(Hop(0), &address).await?;
        by_name.await?;
        releaser.await?;
        assert_eq!(world.runtime.save_agent_state("node/a").await?, 3);

        world.runtime.release("node/a").await?;
        world.runtime.idle().await?;
        assert_eq!(world.runtime.inspect().mailboxes, 0);
        Ok(())
    });
}
