//! Idleness is seen neither early nor never.

use super::{Hop, check};

#[test]
fn stop_when_idle_waits_for_whole_cascades() {
    check(async |world| {
        world.runtime.tell(Hop(3), "node/a").await?;
        world.runtime.send(Hop(2), "node/b").await?;
        world.runtime.stop_when_idle().await?;
        assert_eq!(world.handled(), 7);
        Ok(())
    });
}

#[test]
fn a_message_that_races_stop_when_idle_runs_whole_or_waits_whole() {
    check(async |world| {
        let sender = world.meanwhile(async |runtime| runtime.tell(Hop(2), "node/a").await);
        world.runtime.stop_when_idle().await?;
        let at_stop = world.handled();
        assert!(at_stop == 0 || at_stop == 3, "stopped after {at_stop} of 3 messages");
        sender.await?;
        assert_eq!(world.handled(), at_stop, "a message began while stopped");
        world.runtime.start().await?;
        world.runtime.stop_when_idle().await?;
        assert_eq!(world.handled(), 3);
        Ok(())
    });
}

#[test]
fn a_cascade_that_is_stopped_goes_on_at_the_next_start() {
    check(async |world| {
        world.runtime.tell(Hop(3), "node/a").await?;
        let caller = world.meanwhile(async |runtime| runtime.send(Hop(0), "node/b").await);
        world.runtime.stop().await?;
        let at_stop = world.handled();
        world.runtime.activate("node/a").await?;
        assert_eq!(world.handled(), at_stop, "a message began while stopped");
        world.runtime.start().await?;
        caller.await?;
        world.runtime.stop_when_idle().await?;
        assert_eq!(world.handled(), 5);
        Ok(())
    });
}
