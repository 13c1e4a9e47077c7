//! Calls that manage a runtime, made at the same time.

use agentbus::ShutdownReport;
use agentbus::prelude::*;
use futures_util::FutureExt;
use serde::{Deserialize, Serialize};

use crate::harness::*;

#[derive(Clone, Message, Serialize, Deserialize)]
#[message(wire = "Note")]
struct Note;

struct Desk(Log);

#[agent]
impl Desk {
    #[handler]
    async fn file(&mut self, _: Note, _: &Context) {
        self.0.push("filed");
    }
}

#[test]
fn snapshot_racing_register_instance_does_not_hang() {
    let matrix = without(Transport, "a runtime with a transport takes no snapshot");
    matrix.hung_after(MINUTE).on(&[Host::Threads], async |setup| {
        let (runtime, log) = setup.running().await?;
        runtime.register_instance("desk/x", Desk(log.clone())).await?;
        // Mail that a snapshot has to encode, in the mailbox of the id that is registered again.
        let notes = (0..100).fold(script(), |it, _| it.tell(Note, "desk/x"));
        let gate = occupy(&runtime, "a/x", notes).await?;
        let stopping = begin(runtime.stop()).await;
        gate.open();
        stopping.await?;

        let done = Gate::default();
        let (handle, is_done) = (runtime.clone(), done.clone());
        let registering = tokio::spawn(async move {
            while is_done.wait().now_or_never().is_none() {
                let again = handle.register_instance("desk/x", Desk(Log::default())).await;
                assert!(again.is_err(), "an instance was replaced");
                tokio::task::yield_now().await;
            }
        });
        for _ in 0..50 {
            runtime.snapshot().await?;
        }
        done.open();
        registering.await.unwrap();
        runtime.start().await?;
        runtime.idle().await?;
        assert_eq!(log.take().len(), 100);
        Ok(())
    });
}

#[test]
fn second_concurrent_shutdown_gives_the_same_report_as_the_first() {
    without(Remote, PER_WORKER).everywhere(async |setup| {
        let (runtime, _) = setup.running().await?;
        occupy(&runtime, "a/stuck", script()).await?;
        runtime.tell(Add(1), "a/stuck").await?;
        runtime.tell(script().fail("no"), "b/x").unscoped().await?;
        runtime.send(script(), "b/x").unscoped().await?;
        let first = begin(runtime.shutdown(10 * MILLISECOND)).await;
        let second = begin(runtime.shutdown(MINUTE)).await;
        let (first, second) = tokio::try_join!(first, second)?;
        assert!(!first.unfinished.is_empty() && first.undelivered == 1, "{first:?}");
        assert!(first.failures.is_some());
        let parts = |report: ShutdownReport| {
            (report.unfinished, report.undelivered, report.failures.map(|it| it.to_string()))
        };
        assert_eq!(parts(second), parts(first));
        Ok(())
    });
}
