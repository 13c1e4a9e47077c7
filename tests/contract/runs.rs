//! The runs of `agentbus-serve`.

use agentbus::Blob;
use agentbus::prelude::*;
use agentbus_serve::{EventId, RunEvent, RunId, Runs};
use serde::{Deserialize, Serialize};

use crate::harness::*;

/// Emits a page of each of these lengths.
#[derive(Message, Serialize, Deserialize)]
#[message(wire = "Scan", reply = usize)]
struct Scan(Vec<usize>);

#[derive(Message, Serialize, Deserialize)]
#[message(wire = "Page")]
struct Page(Blob);

struct Scanner;

#[agent]
impl Scanner {
    #[handler]
    async fn scan(&mut self, Scan(lengths): Scan, ctx: &Context) -> Result<usize> {
        for &length in &lengths {
            ctx.emit(Page("x".repeat(length).into())).await?;
        }
        Ok(lengths.len())
    }
}

/// Each page's id and length, and the reply.
async fn read(
    runs: &Runs<Scan, Page>,
    id: &RunId,
    after: EventId,
) -> Result<(Vec<EventId>, Vec<usize>, usize)> {
    let mut run = runs.attach(id, after).await?.expect("the run has been started");
    let (mut ids, mut lengths) = (Vec::new(), Vec::new());
    loop {
        match run.next().await?.expect("the end comes first") {
            RunEvent::Item(id, Page(text)) => {
                ids.push(id);
                lengths.push(text.len());
            }
            RunEvent::Reset => panic!("nothing was rolled back"),
            RunEvent::End(reply) => return Ok((ids, lengths, reply?)),
        }
    }
}

#[test]
fn a_run_gives_its_events_whole_and_in_order_from_any_point() {
    everywhere(async |setup| {
        let runtime = setup.build(Runtime::builder());
        let scanner = runtime.register("scanner", |_| Scanner);
        if runtime.has_store() { scanner.durable() } else { scanner }.await?;
        let runs = Runs::<Scan, Page>::builder("scans").register(&runtime).await?;
        runtime.start().await?;

        let (id, pages) = (RunId::new("ann", "scanner/a", "1")?, vec![1, 100_000, 3]);
        runs.start(&runtime.scope().open(), &id, Scan(pages.clone())).await?;
        let (ids, lengths, reply) = read(&runs, &id, EventId::default()).await?;
        assert_eq!((&lengths, reply), (&pages, 3));

        runs.start(&runtime.scope().open(), &id, Scan(pages.clone())).await?;
        assert_eq!(read(&runs, &id, ids[0]).await?, (ids[1..].to_vec(), pages[1..].to_vec(), 3));
        Ok(())
    });
}
