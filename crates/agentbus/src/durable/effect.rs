//! Does something outside the runtime once, however often its handler runs.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::LazyLock;

use serde::Serialize;
use serde::de::DeserializeOwned;
use uuid::Uuid;

use super::format::JournalEntry;
use super::query;
use super::transaction::{EFFECT, Transaction};
use crate::codec::Codec;
use crate::context::Context;
use crate::error::Result;
use crate::id::derive;
use crate::request_log::StepKind;
use crate::retry::RetryPolicy;
use crate::scheduler::next_serial;
use crate::text::excerpt;
use crate::wait_reasons::{MAX_SHOWN_BYTES, WaitReason};

pub(crate) async fn effect<T, F>(
    ctx: &Context,
    name: &str,
    policy: RetryPolicy,
    mut act: impl FnMut(String) -> F,
) -> Result<T>
where
    T: Serialize + DeserializeOwned,
    F: Future<Output = Result<T>>,
{
    let Some(transaction) = Transaction::of(ctx) else {
        ctx.outbox().map_or(Ok(()), |_| query::refusal())?;
        let key = new_key();
        return retry(ctx, name, policy, move || act(key.clone())).await;
    };
    // Boxed, or a plain handler would move all of this about too.
    Box::pin(journalled(ctx, transaction, name, policy, act)).await
}

/// As hard to guess as a random one, for which each effect would have to call the system.
fn new_key() -> String {
    static SECRET: LazyLock<Uuid> = LazyLock::new(Uuid::new_v4);
    derive(&SECRET, &[&next_serial().to_be_bytes()]).to_string()
}

async fn journalled<T, F>(
    ctx: &Context,
    transaction: &Transaction,
    name: &str,
    policy: RetryPolicy,
    mut act: impl FnMut(String) -> F,
) -> Result<T>
where
    T: Serialize + DeserializeOwned,
    F: Future<Output = Result<T>>,
{
    let (journal, id) = (&transaction.journal, transaction.next_effect(name));
    let json = match journal.get(&id.to_string()) {
        Some(JournalEntry::Effect(json) | JournalEntry::NamedEffect(_, json)) => json,
        Some(JournalEntry::Asked(_, Some(failure))) => return Err(failure.into()),
        _ => {
            let key = journal.durability.effect_key(id).to_string();
            let attempt = move || {
                let effect = transaction.attempt(id);
                let acting = EFFECT.set(&effect, || act(key.clone()));
                async move {
                    let mut acting = pin!(async { Codec::Json.encode(&acting.await?) });
                    poll_fn(|cx| EFFECT.set(&effect, || acting.as_mut().poll(cx))).await
                }
            };
            let json = match retry(ctx, name, policy, attempt).await {
                Ok(json) => String::from_utf8(json).unwrap_or_default(),
                Err(error) => {
                    let entry = move |failure| JournalEntry::Asked(id, Some(failure));
                    return Err(transaction.on_failure(id.to_string(), entry)(error).await);
                }
            };
            journal
                .write_result(
                    id.to_string(),
                    JournalEntry::NamedEffect(excerpt(name, MAX_SHOWN_BYTES), json.clone()),
                )
                .await?;
            json
        }
    };
    // Decoded in the first run too, so that every run sees the same.
    Codec::Json.decode(json.as_bytes())
}

async fn retry<T, F>(
    ctx: &Context,
    name: &str,
    policy: RetryPolicy,
    mut attempt: impl FnMut() -> F,
) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    let _reason = ctx.explain_wait(WaitReason::Effect { name: excerpt(name, MAX_SHOWN_BYTES) });
    if let Some(log) = ctx.header.log() {
        let delivery = ctx.header.delivery(&ctx.router.shared, Some(&ctx.cell.id), ctx.is_request);
        log.add(StepKind::Effect, name, &delivery, None);
    }
    let mut attempts = 0;
    loop {
        attempts += 1;
        let error = match attempt().await {
            Ok(result) => return Ok(result),
            Err(error) => error,
        };
        let Some(wait) = policy.wait_after(attempts, &error) else { return Err(error) };
        let _reason = ctx.explain_wait(WaitReason::retry(attempts, &error));
        ctx.router.shared.lifecycle.sleep(wait).await?;
    }
}
