//! Timers fire in order, and none is lost to a full mailbox.

use std::time::Duration;

use agentbus::prelude::*;
use tokio::time::sleep;

use crate::harness::*;

/// Keeps the numbers that it is told.
#[derive(Default)]
struct Collector(Vec<u64>);

#[agent]
impl Collector {
    #[handler]
    async fn collect(&mut self, Count(n): Count, _: &Context) {
        self.0.push(n);
    }
}

/// Sets a timer for each number below `count`, and checks the order in which they are handled.
async fn fire_in_order(setup: &Setup, count: u64, delay: fn(u64) -> Duration) -> Result<()> {
    let (runtime, _) = setup.running().await?;
    runtime.register("collector", |_| Collector::default()).await?;
    for n in 0..count {
        runtime.tell(Count(n), "collector/x").after(delay(n)).await?;
    }
    runtime.idle().await?;
    let mut expected = Vec::from_iter(0..count);
    expected.sort_by_key(|&n| delay(n));
    let handled = runtime.with_agent("collector/x", |it: &mut Collector| it.0.clone()).await?;
    assert_eq!(handled.len(), expected.len());
    assert_eq!(handled.iter().zip(&expected).find(|(got, wanted)| got != wanted), None);
    Ok(())
}

#[test]
fn timers_of_equal_delay_fire_in_the_order_set() {
    everywhere(async |setup| fire_in_order(&setup, 1_000, |_| 5 * MILLISECOND).await);
}

#[test]
fn timers_fire_by_due_time_and_then_in_the_order_set() {
    paused(async |setup| {
        fire_in_order(&setup, 1_000, |n| Duration::from_secs(n * 7 % 5)).await?;
        // These are closer together than the ticks of tokio's timer.
        fire_in_order(&setup, 100, |n| SECOND + Duration::from_micros(100 - n)).await
    });
}

#[test]
fn all_of_300_000_timers_for_one_agent_are_handled_in_order() {
    matrix().full_size().paused(async |setup| fire_in_order(&setup, 300_000, |_| SECOND).await);
}

#[test]
fn due_timer_waits_for_room_while_timers_for_other_agents_go_on() {
    without(Remote, PER_WORKER).without(Yielding, HELD).paused(async |setup| {
        let small = || Runtime::builder().mailbox_capacity(4).overload_limit(10);
        let (runtime, log) = setup.running_with(small).await?;
        let gate = occupy(&runtime, "a/full", script()).await?;
        for n in 0..50 {
            runtime.tell(script().note(n), "a/full").after(SECOND).await?;
        }
        runtime.tell(script().sign(), "b/other").after(2 * SECOND).await?;
        sleep(2 * SECOND + 10 * MILLISECOND).await;
        assert_eq!(log.take(), ["b/other"]);
        sleep(MINUTE).await;
        assert!(runtime.inspect().busy[0].queued <= 10);
        gate.open();
        runtime.idle().await?;
        assert_eq!(log.take(), Vec::from_iter((0..50).map(|n| n.to_string())));
        assert_eq!(dead_letter_kinds(&runtime), []);
        Ok(())
    });
}
