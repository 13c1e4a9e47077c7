//! The service on tokio alone: a task for each agent, a map of names, a span beside each message,
//! and a channel that closes when the work is done.

use std::collections::HashMap;
use std::hint::black_box;
use std::sync::{Arc, RwLock};

use agentbus::BoxError;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::sync::oneshot;
use tracing::{Instrument, Span};

use crate::service::{TEXT, clients};
use crate::spans::Delivery;
use crate::{MINUTE, Measurement};

type Registry<M> = Arc<RwLock<HashMap<String, UnboundedSender<M>>>>;
type Turn = (String, Span, oneshot::Sender<usize>, oneshot::Sender<()>);
type Look = (String, Span, oneshot::Sender<usize>);
type Logged = (usize, Span, oneshot::Sender<()>);

/// With `SPANS`, each message is handled in a span of its own, and otherwise in its sender's. It is
/// a constant so that the baseline without them pays nothing for the choice.
pub(crate) async fn run<const SPANS: bool>(n: u64) -> Result<Measurement, BoxError> {
    let (sessions, tools, logs) = (Registry::default(), Registry::default(), Registry::default());
    let request = move |key: String| {
        let session = find(&sessions, &key, |inbox| {
            session::<SPANS>(inbox, key.clone(), tools.clone(), logs.clone())
        });
        async move {
            let ((reply, found), (done, finished)) = (oneshot::channel(), oneshot::channel());
            session.send((TEXT.into(), Span::current(), reply, done)).unwrap();
            let all = async { (found.await.unwrap(), finished.await).0 };
            tokio::time::timeout(MINUTE, all).await.unwrap()
        }
    };
    Ok(clients(n, request).await)
}

fn find<M: Send + 'static, F: Future<Output = ()> + Send + 'static>(
    registry: &Registry<M>,
    key: &str,
    run: impl FnOnce(UnboundedReceiver<M>) -> F,
) -> UnboundedSender<M> {
    if let Some(found) = registry.read().unwrap().get(key) {
        return found.clone();
    }
    let spawn = || {
        let (sender, receiver) = mpsc::unbounded_channel();
        tokio::spawn(run(receiver));
        sender
    };
    registry.write().unwrap().entry(key.into()).or_insert_with(spawn).clone()
}

async fn session<const SPANS: bool>(
    mut inbox: UnboundedReceiver<Turn>,
    key: String,
    tools: Registry<Look>,
    logs: Registry<Logged>,
) {
    let delivery = |agent_type, message_type, sender_type| Delivery {
        agent_type,
        key: &key,
        message_type,
        sender_type,
        is_published: agent_type == "log",
    };
    while let Some((text, caller, reply, done)) = inbox.recv().await {
        let (span, root) = match SPANS {
            true => (delivery("session", "Turn", None).span(&caller), Some(caller)),
            false => (caller, None),
        };
        let turn = async {
            let mut span = Span::current();
            if SPANS {
                span = delivery("tool", "Look", Some("session")).span(&span);
            }
            let (answer, found) = oneshot::channel();
            find(&tools, &key, tool).send((text, span, answer)).unwrap();
            let found = found.await.unwrap();

            let mut span = Span::current();
            // As in agentbus, a one-way message hangs from the root and only points to its cause.
            if SPANS && let Some(root) = &root {
                let logged = delivery("log", "Logged", Some("session")).span(root);
                logged.follows_from(&span);
                span = logged;
            }
            find(&logs, &key, log).send((found, span, done)).unwrap();
            reply.send(found).unwrap();
        };
        turn.instrument(span).await;
    }
}

async fn tool(mut inbox: UnboundedReceiver<Look>) {
    while let Some((text, span, reply)) = inbox.recv().await {
        span.in_scope(|| reply.send(text.len()).unwrap());
    }
}

async fn log(mut inbox: UnboundedReceiver<Logged>) {
    let mut total = 0;
    while let Some((n, span, _done)) = inbox.recv().await {
        total = span.in_scope(|| black_box(total + n));
    }
}
