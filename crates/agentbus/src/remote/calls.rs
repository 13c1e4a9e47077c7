//! Asks the runtime that has an agent about that agent. A call travels as a request for it would, and so
//! finds it also while it moves.

use std::sync::Arc;
use std::time::Duration;

use ahash::HashMap;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;

use super::sender::{Outgoing, Sender};
use crate::error::{Error, ErrorKind, Result};
use crate::host;
use crate::id::AgentId;
use crate::lifecycle::Mode;
use crate::packet::{News, Packet};
use crate::scheduler::next_serial;
use crate::shared::Shared;
use crate::sync::Mutex;
use crate::wire::Content;

/// Its wire name must be one that no message can have.
pub(super) trait Call: Serialize + DeserializeOwned {
    const NAME: &str;

    /// Whether it gets through to an agent that is finishing its work before it moves.
    const IS_URGENT: bool;

    fn of(packet: &Packet) -> Option<Result<Self>> {
        (packet.wire_name() == Self::NAME).then(|| decode(&packet.message.body.content))
    }
}

pub(super) struct Calls {
    shared: Arc<Shared>,
    pub(super) sender: Box<dyn Sender>,
    open: Mutex<HashMap<u64, oneshot::Sender<News>>>,
}

struct CallGuard<'a>(&'a Calls, u64);

impl Drop for CallGuard<'_> {
    fn drop(&mut self) {
        self.0.open.lock().remove(&self.1);
    }
}

fn unreadable(cause: serde_json::Error) -> Error {
    Error::caused(ErrorKind::Codec, "cannot read what another worker says", cause)
}

fn decode<T: DeserializeOwned>(content: &Content) -> Result<T> {
    serde_json::from_slice(content.parts().1).map_err(unreadable)
}

/// What goes back to the caller.
pub(super) fn news(answer: Result<impl Serialize>) -> News {
    match answer.and_then(|it| serde_json::to_string(&it).map_err(unreadable)) {
        Ok(json) => News::Over(Some(Content::Json(json))),
        Err(reason) => News::Lost((&reason).into()),
    }
}

impl Calls {
    pub(super) fn new(shared: &Arc<Shared>, sender: Box<dyn Sender>) -> Self {
        Self { shared: shared.clone(), sender, open: Mutex::default() }
    }

    pub(super) async fn call<C: Call, T: DeserializeOwned>(
        &self,
        agent: &AgentId,
        call: &C,
        limit: Duration,
    ) -> Result<T> {
        let (exchange, (sender, news)) = (next_serial(), oneshot::channel());
        let json = serde_json::to_string(call).map_err(unreadable)?;
        let packet = Packet::request(agent.clone(), C::NAME, json)
            .with_sender(C::IS_URGENT.then(|| agent.clone()));
        self.open.lock().insert(exchange, sender);
        let _open = CallGuard(self, exchange);
        self.sender.send(Outgoing::Message(Packet { exchange: Some(exchange), ..packet }))?;
        tokio::select! {
            biased;
            news = news => match news {
                Ok(News::Over(Some(answer))) => decode(&answer),
                Ok(News::Lost(reason)) => Err(reason.into()),
                _ => Err(Error::new(ErrorKind::Codec, "another worker has given no answer")),
            },
            () = self.shared.lifecycle.reaches(Mode::is_closed) => Err(Error::closed().in_doubt()),
            () = host::sleep(limit) => {
                let text = format!("the worker that has `{agent}` has not answered within {limit:?}");
                Err(Error::new(ErrorKind::Timeout, text).at(agent).in_doubt())
            }
        }
    }

    pub(super) fn is_open(&self, exchange: u64) -> bool {
        self.open.lock().contains_key(&exchange)
    }

    pub(super) fn answer(&self, exchange: u64, news: News) {
        self.open.lock().remove(&exchange).map(|caller| caller.send(news));
    }
}
