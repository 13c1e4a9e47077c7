//! The loads and the quiet agent as tokio's tasks and channels.

use agentbus::BoxError;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::sync::oneshot;

use super::{Load, PIPELINES, Quiet, work};

/// The default capacity of a mailbox in agentbus, which also binds only senders from outside.
const CAPACITY: usize = 1_024;

impl Quiet for UnboundedSender<oneshot::Sender<u64>> {
    async fn ask(self) -> Result<u64, BoxError> {
        let (reply, answer) = oneshot::channel();
        self.send(reply)?;
        Ok(answer.await?)
    }
}

pub(super) async fn start(load: Load) -> Result<impl Quiet, BoxError> {
    let (quiet, mut inbox) = mpsc::unbounded_channel::<oneshot::Sender<u64>>();
    tokio::spawn(async move {
        let mut count = 0;
        while let Some(reply) = inbox.recv().await {
            count += 1;
            reply.send(count).unwrap();
        }
    });
    match load {
        Load::Pipelines => (0..PIPELINES).for_each(|_| pipeline()),
        Load::Pairs { count, messages } => (0..count).for_each(|_| pair(messages)),
    }
    Ok(quiet)
}

fn pipeline() {
    let (parse, mut unparsed) = mpsc::channel(CAPACITY);
    let (store, parsed) = mpsc::unbounded_channel();
    tokio::spawn(async move { while parse.send(()).await.is_ok() {} });
    tokio::spawn(async move {
        while let Some(job) = unparsed.recv().await {
            work();
            store.send(job).unwrap();
        }
    });
    tokio::spawn(busy(parsed, None));
}

fn pair(messages: usize) {
    let (first, first_inbox) = mpsc::unbounded_channel();
    let (second, second_inbox) = mpsc::unbounded_channel();
    (0..messages).for_each(|_| first.send(()).unwrap());
    tokio::spawn(busy(first_inbox, Some(second)));
    tokio::spawn(busy(second_inbox, Some(first)));
}

async fn busy(mut inbox: UnboundedReceiver<()>, next: Option<UnboundedSender<()>>) {
    while let Some(job) = inbox.recv().await {
        work();
        if let Some(next) = &next {
            next.send(job).unwrap();
        }
    }
}
