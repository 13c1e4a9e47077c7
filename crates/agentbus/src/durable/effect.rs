//! Does something outside the runtime once, however often its handler runs.

use std::any::Any;
use std::future::poll_fn;
use std::pin::pin;

use serde::Serialize;
use serde::de::DeserializeOwned;
use uuid::Uuid;

use super::format::JournalEntry;
use super::transaction::{EFFECT, Transaction};
use crate::codec::Codec;
use crate::context::Context;
use crate::error::Result;

pub(crate) async fn effect<T, F>(
    ctx: &Context,
    name: &str,
    act: impl FnOnce(String) -> F,
) -> Result<T>
where
    T: Serialize + DeserializeOwned,
    F: Future<Output = Result<T>>,
{
    let transaction = ctx.outbox().and_then(|it| (&**it as &dyn Any).downcast_ref::<Transaction>());
    let Some(transaction) = transaction else { return act(Uuid::new_v4().to_string()).await };
    let (journal, (key, effect)) = (&transaction.journal, transaction.next_effect(name));
    let json = match journal.get(&key.to_string()) {
        Some(JournalEntry::Effect(json)) => json,
        Some(JournalEntry::Asked(_, Some(failure))) => return Err(failure.into()),
        _ => {
            let mut acting = pin!(async { Codec::Json.encode(&act(key.to_string()).await?) });
            let json = match poll_fn(|cx| EFFECT.set(&effect, || acting.as_mut().poll(cx))).await {
                Ok(json) => String::from_utf8(json).unwrap_or_default(),
                Err(error) => return Err(transaction.on_failure(key.to_string(), key)(error).await),
            };
            journal.write(key.to_string(), JournalEntry::Effect(json.clone()))?.wait().await?;
            json
        }
    };
    // Decoded in the first run too, so that every run sees the same.
    Codec::Json.decode(json.as_bytes())
}
