//! Fills an empty store from an archive.

use std::io::SeekFrom;

use tokio::io::{AsyncRead, AsyncSeek, AsyncSeekExt};

use super::archive::{ArchiveSummary, Reader, unreadable};
use crate::durable::call_store;
use crate::durable::format::{self, SubscriptionBody};
use crate::durable::recovery::RESTORING;
use crate::error::{Error, ErrorKind, Result};
use crate::runtime::{Core, subscriptions};
use crate::store::{DeadMail, Mail, Maintenance, Record, StoredSubscription};

/// How much is written at a time.
const BATCH: usize = 4096;
const BATCH_BYTES: usize = 8 << 20;

fn body_len(record: &Record) -> usize {
    match record {
        Record::Identity(_) | Record::State(..) => 0,
        Record::Subscription(it) => it.body.len(),
        Record::Note(it) => it.body.len(),
        Record::Mail(it) => it.body.len(),
        Record::Reminder(it) => it.body.len(),
        Record::DeadMail(it) => it.body.len(),
    }
}

async fn import(store: &dyn Maintenance, records: Vec<Record>) -> Result<()> {
    call_store("write to", store.import(records)).await
}

async fn check_is_empty(store: &dyn Maintenance) -> Result<()> {
    let has_data =
        || Error::new(ErrorKind::State, "the store has data, and a restore needs an empty one");
    call_store("read", store.is_empty()).await?.then_some(()).ok_or_else(has_data)
}

/// The store is not opened until all of the archive has been read and found whole.
pub(crate) async fn restore(
    core: &Core,
    mut input: impl AsyncRead + AsyncSeek + Unpin,
) -> Result<ArchiveSummary> {
    let durability = core.durability()?;
    let start = input.stream_position().await.map_err(unreadable)?;
    let (mut archive, mut longest) = (Reader::begin(&mut input).await?, 0);
    let mut rules = Vec::new();
    while let Some(record) = archive.next().await? {
        longest = longest.max(body_len(&record));
        if let Record::Subscription(StoredSubscription { id, body }) = record {
            let body: SubscriptionBody = format::decode(&body, format_args!("subscription {id}"))?;
            rules.push(body.subscription(&id)?);
        }
    }
    let checksum = archive.checksum();
    input.seek(SeekFrom::Start(start)).await.map_err(unreadable)?;

    core.open().await?;
    let store = durability.maintenance()?;
    if longest > store.max_body() {
        let text = format!(
            "the archive has a record of {longest} bytes, and the store takes {}",
            store.max_body()
        );
        return Err(Error::new(ErrorKind::Codec, text));
    }
    check_is_empty(store).await?;
    // A runtime that has opened the empty store may have left the same rules, under other ids.
    let table = &core.router.topics.subscriptions;
    rules.retain(|it| !table.read().has_rule(it));
    rules.iter().try_for_each(|it| table.read().check_is_new(it))?;
    import(store, vec![Record::Identity(RESTORING)]).await?;
    // A runtime that opens the store from now on is refused, and one that has just done so is seen here.
    if let Err(refusal) = check_is_empty(store).await {
        let own = durability.identity.lock().as_u128();
        return import(store, vec![Record::Identity(own)]).await.and(Err(refusal));
    }

    for rule in rules {
        subscriptions::add(core, rule, false).await?;
    }
    let mut archive = Reader::begin(input).await?;
    let mut number = durability.writer.lock().last_number;
    let (mut batch, mut bytes) = (Vec::new(), 0);
    while let Some(record) = archive.next().await? {
        (number, bytes) = (number + 1, bytes + body_len(&record));
        match record {
            Record::Subscription(_) => {}
            Record::Mail(mail) => batch.push(match mail.to_packet() {
                Ok(_) => Record::Mail(Mail { number, ..mail }),
                Err(reason) => Record::DeadMail(DeadMail {
                    number,
                    id: mail.id,
                    reason: reason.to_string(),
                    body: mail.body,
                }),
            }),
            Record::DeadMail(letter) => batch.push(Record::DeadMail(DeadMail { number, ..letter })),
            Record::State(agent, state) => {
                bytes += state.json.len();
                batch.push(Record::State(agent, state));
            }
            record => batch.push(record),
        }
        if batch.len() >= BATCH || bytes >= BATCH_BYTES {
            import(store, std::mem::take(&mut batch)).await?;
            bytes = 0;
        }
    }
    import(store, batch).await?;
    if archive.checksum() != checksum {
        return Err(unreadable("it has changed during the restore"));
    }
    import(store, vec![Record::Identity(archive.identity)]).await?;
    Ok(archive.summary)
}
