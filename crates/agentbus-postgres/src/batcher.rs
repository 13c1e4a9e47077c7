//! Makes one statement of the reads that queue up while the last is under way.

use std::sync::Arc;

use agentbus::{ErrorKind, Result};
use agentbus_cluster::error::refused;
use tokio::sync::{mpsc, oneshot};
use tokio_postgres::Row;

use crate::server::{Connection, Param};

const BATCH: usize = 256;

/// The arguments of a function that takes an array of each, and gives one row for each place, in order.
pub(crate) trait Arguments: Send + Sized + 'static {
    fn arrays(batch: Vec<Self>) -> Vec<Box<dyn Param + Send>>;
}

macro_rules! arguments {
    ($($name:ident $index:tt),*) => {
        impl<$($name: Send + 'static),*> Arguments for ($($name,)*) where $(Vec<$name>: Param),* {
            fn arrays(batch: Vec<Self>) -> Vec<Box<dyn Param + Send>> {
                let arrays: ($(Vec<$name>,)*) = batch.into_iter().collect();
                vec![$(Box::new(arrays.$index)),*]
            }
        }
    };
}

arguments!(A 0);
arguments!(A 0, B 1);
arguments!(A 0, B 1, C 2);
arguments!(A 0, B 1, C 2, D 3);

pub(crate) struct Batcher<A>(mpsc::Sender<(A, oneshot::Sender<Result<Row>>)>);

impl<A: Arguments> Batcher<A> {
    pub(crate) fn new(connection: &Arc<Connection>, function: &'static str) -> Self {
        let ((sender, mut queue), own) = (mpsc::channel(BATCH), connection.clone());
        connection.server.spawn(async move {
            let mut batch = Vec::new();
            while queue.recv_many(&mut batch, BATCH).await > 0 {
                // The tasks that are ready add their reads first.
                tokio::task::yield_now().await;
                batch.extend(std::iter::from_fn(|| queue.try_recv().ok()).take(BATCH));
                let (arguments, readers): (_, Vec<oneshot::Sender<_>>) = batch.drain(..).unzip();
                let arrays = A::arrays(arguments);
                match own.call(function, &Vec::from_iter(arrays.iter().map(|it| &**it as _))).await
                {
                    Ok(rows) => {
                        readers.into_iter().zip(rows).for_each(|(it, row)| drop(it.send(Ok(row))))
                    }
                    Err(error) => {
                        // Those behind would otherwise each wait out an outage in their turn.
                        let behind = std::iter::from_fn(|| Some(queue.try_recv().ok()?.1));
                        readers
                            .into_iter()
                            .chain(behind)
                            .for_each(|it| drop(it.send(Err(error.clone()))))
                    }
                }
            }
        });
        Self(sender)
    }

    /// Sees all that was committed before this call.
    pub(crate) async fn read(&self, arguments: A) -> Result<Row> {
        let (reader, row) = oneshot::channel();
        let _ = self.0.send((arguments, reader)).await;
        row.await
            .unwrap_or_else(|_| Err(refused(ErrorKind::Closed, "the worker has left the cluster")))
    }
}
