//! Does something outside the runtime once, however often its handler runs.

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
    let Some(transaction) = Transaction::of(ctx) else {
        return act(Uuid::new_v4().to_string()).await;
    };
    let (journal, (id, effect)) = (&transaction.journal, transaction.next_effect(name));
    let json = match journal.get(&id.to_string()) {
        Some(JournalEntry::Effect(json)) => json,
        Some(JournalEntry::Asked(_, Some(failure))) => return Err(failure.into()),
        _ => {
            let key = journal.durability.effect_key(id).to_string();
            let mut acting = pin!(async { Codec::Json.encode(&act(key).await?) });
            let json = match poll_fn(|cx| EFFECT.set(&effect, || acting.as_mut().poll(cx))).await {
                Ok(json) => String::from_utf8(json).unwrap_or_default(),
                Err(error) => {
                    let entry = move |failure| JournalEntry::Asked(id, Some(failure));
                    return Err(transaction.on_failure(id.to_string(), entry)(error).await);
                }
            };
            journal.write_result(id.to_string(), json.clone()).await?;
            json
        }
    };
    // Decoded in the first run too, so that every run sees the same.
    Codec::Json.decode(json.as_bytes())
}
