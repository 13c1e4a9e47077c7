//! No message or reply is stranded while workers go to sleep.

use super::{Hop, Relay, check};
use crate::ErrorKind;

#[test]
fn every_racing_request_is_answered() {
    check(async |world| {
        let other = world.meanwhile(async |runtime| {
            runtime.send(Hop(0), "node/a").await?;
            runtime.send(Hop(1), "node/a").await
        });
        world.runtime.send(Relay("a"), "node/b").await?;
        world.runtime.send(Hop(0), "node/a").await?;
        other.await?;
        world.runtime.idle().await?;
        assert_eq!(world.handled(), 5);
        Ok(())
    });
}

#[test]
fn senders_that_wait_for_capacity_all_go_on() {
    check(async |world| {
        let flood = async |runtime: crate::Runtime| {
            for _ in 0..4 {
                runtime.tell(Hop(0), "node/a").await?;
            }
            Ok::<(), crate::Error>(())
        };
        let other = world.meanwhile(flood);
        flood(world.runtime.clone()).await?;
        other.await?;
        world.runtime.stop_when_idle().await?;
        assert_eq!(world.handled(), 8);
        Ok(())
    });
}

#[test]
fn crossing_requests_finish_or_fail_as_a_deadlock() {
    check(async |world| {
        let other = world.meanwhile(async |runtime| runtime.send(Relay("a"), "node/b").await);
        let outcomes = [world.runtime.send(Relay("b"), "node/a").await, other.await];
        world.runtime.stop_when_idle().await?;
        let errors: Vec<_> = outcomes.into_iter().filter_map(Result::err).collect();
        assert!(errors.iter().all(|error| error.kind() == ErrorKind::Deadlock), "{errors:?}");
        assert_eq!(world.handled() as usize, 2 - errors.len(), "a failed request was handled");
        Ok(())
    });
}

#[test]
fn a_request_that_races_close_is_handled_or_fails() {
    check(async |world| {
        let caller = world.meanwhile(async |runtime| runtime.send(Relay("b"), "node/a").await);
        world.runtime.close().await?;
        match caller.await {
            Ok(()) => assert_eq!(world.handled(), 1),
            Err(error) => assert_eq!(error.kind(), ErrorKind::Closed),
        }
        Ok(())
    });
}
