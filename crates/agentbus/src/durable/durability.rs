//! What a runtime with a store has beyond one without, and how it commits.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use ahash::HashMap;
use futures_util::future::BoxFuture;
use uuid::Uuid;

use super::batch::{AfterCommit, Batch, Outbound};
use super::overflow::{Awaited, Overflows};
use super::replies::Replies;
use super::stored::{StoredMessage, Unfinished};
use super::unwritten::Unwritten;
use super::writer::Writer;
use crate::backpressure::Limit;
use crate::commit::{CommitFuture, CommitSender};
use crate::config::Config;
use crate::envelope::Envelope;
use crate::error::{Error, ErrorKind, Result};
use crate::id::{AgentId, derive};
use crate::intercept::Interventions;
use crate::payload::Payload;
use crate::reply::Responder;
use crate::retry::backoff;
use crate::router::{Outgoing, Router};
use crate::store::{Change, Commit, DeadMail, Mail, Maintenance, Store};
use crate::sync::{AtomicU64, DashMap, Mutex};

/// Carries mail through a store that runtimes share. Without one, mail is numbered in this process
/// and posted to its mailbox.
pub(crate) trait MailLog: Send + Sync {
    /// The change that sends the mail to whichever runtime has its recipient. `is_watched` says
    /// whether its sender hears if `write` fails.
    fn append(&self, mail: Outbound, write: CommitFuture, is_watched: bool) -> Change;

    /// Returns once a running runtime that has the agent has been given the mail that is stored for it now.
    fn catch_up(&self, agent: &AgentId) -> BoxFuture<'static, Result<()>>;
}

/// The recovered mail of one agent type, and how much more some of its agents have in the store.
#[derive(Default)]
pub(super) struct Unclaimed {
    pub(super) mail: Vec<Mail>,
    pub(super) more: Vec<(AgentId, usize)>,
}

impl Unclaimed {
    pub(super) fn len(&self) -> usize {
        self.mail.len() + self.more.iter().map(|(_, count)| count).sum::<usize>()
    }
}

pub(crate) struct Durability {
    pub(super) router: Arc<Router>,
    pub(crate) writer: Arc<Writer>,
    pub(crate) mail_log: OnceLock<Weak<dyn MailLog>>,
    pub(crate) interventions: Option<Arc<Interventions>>,
    idempotency_window: Mutex<Duration>,
    /// The store's. Until that has been opened, it is the one that a new store is to get.
    pub(crate) identity: Mutex<Uuid>,
    /// The highest number of the mail that an earlier process has left.
    pub(super) last_recovered: AtomicU64,
    pub(super) overflows: Overflows,
    /// The mail that a fault holds up. An agent has an entry for exactly as long as a retry is due.
    pub(super) postponed: DashMap<AgentId, VecDeque<Unfinished>>,
    pub(super) unwritten: Unwritten,
    pub(super) replies: Arc<Replies>,
    pub(super) recovered: tokio::sync::OnceCell<()>,
    /// Recovered mail, by the agent type that has yet to be registered for it.
    pub(super) unclaimed: Mutex<BTreeMap<String, Unclaimed>>,
    /// Held at the start of a last try, so that a message which kills the process takes no other
    /// message's last try with it.
    pub(super) last_try: tokio::sync::Mutex<()>,
    /// The periodic reminders whose last message may still be about.
    pub(super) ticks: tokio::sync::Mutex<HashMap<String, Weak<()>>>,
    /// Held while a dead letter or a subscription is looked up and then changed.
    pub(crate) editing: tokio::sync::Mutex<()>,
}

impl Durability {
    pub(crate) fn new(
        router: &Arc<Router>,
        store: Box<dyn Store>,
        interventions: Option<Arc<Interventions>>,
        config: &Config,
    ) -> Arc<Self> {
        let (mail_log, recovered, unclaimed, last_try, ticks, editing) = Default::default();
        let (last_recovered, overflows, postponed, unwritten, replies) = Default::default();
        let named = |name: &String| derive(&Uuid::max(), &[name.as_bytes()]);
        Arc::new(Self {
            identity: Mutex::new(config.store_identity.as_ref().map_or_else(Uuid::new_v4, named)),
            last_recovered,
            overflows,
            postponed,
            unwritten,
            replies,
            router: router.clone(),
            writer: Writer::new(store, config.stored_dead_letter_limit),
            idempotency_window: Mutex::new(config.idempotency_window),
            mail_log,
            interventions,
            recovered,
            unclaimed,
            last_try,
            ticks,
            editing,
        })
    }

    /// Whether the store is the transport's, and so carries the mail of durable agents.
    pub(crate) fn is_shared(&self) -> bool {
        self.mail_log.get().is_some()
    }

    pub(crate) fn maintenance(&self) -> Result<&dyn Maintenance> {
        let text = "the store does not implement `Maintenance`, which this needs";
        self.writer.store.maintenance().ok_or_else(|| Error::new(ErrorKind::InvalidOption, text))
    }

    /// How much mail waits for each type that is not registered.
    pub(crate) fn unclaimed_mail(&self) -> HashMap<AgentId, usize> {
        let mut counts = HashMap::default();
        for Unclaimed { mail, more } in self.unclaimed.lock().values() {
            for (agent, count) in
                mail.iter().map(|it| (it.recipient.clone(), 1)).chain(more.iter().cloned())
            {
                *counts.entry(agent).or_default() += count;
            }
        }
        counts
    }

    pub(crate) fn is_recovered(&self) -> bool {
        self.recovered.initialized()
    }

    /// With an `agent`, it is for the work of that one.
    pub(crate) fn batch(&self, agent: Option<&AgentId>) -> Batch {
        Batch::new(&self.router, agent)
    }

    /// When a note that is written now may go.
    pub(super) fn expiry(&self) -> u64 {
        self.writer.clock.after(*self.idempotency_window.lock())
    }

    pub(crate) fn widen_idempotency_window(&self, at_least: Duration) {
        let mut window = self.idempotency_window.lock();
        *window = at_least.max(*window);
    }

    /// The key of the effect with this id. A store from before there were identities adds none.
    pub(super) fn effect_key(&self, id: Uuid) -> Uuid {
        let identity = *self.identity.lock();
        if identity.is_nil() { id } else { derive(&identity, &[id.as_bytes()]) }
    }

    /// How long to leave work alone that a fault has stopped this often.
    pub(super) fn wait_after(failures: u32) -> Duration {
        backoff(Duration::from_millis(100), Duration::from_secs(60), failures)
    }

    /// Adds a message to `batch`, after the interventions.
    pub(super) async fn examine_into(
        &self,
        batch: &mut Batch,
        mut message: Outgoing,
    ) -> Result<()> {
        let Some(interventions) = &self.interventions else { return batch.add(message) };
        match interventions.examine(&mut message).await {
            Ok(()) => batch.add(message),
            Err(reason) if reason.kind() == ErrorKind::Dropped => {
                batch.add_dropped(message, reason);
                Ok(())
            }
            // To go on after a failure would commit a handler without one of its messages.
            Err(reason) => Err(reason),
        }
    }

    /// Writes the batch, and then does what follows it. Dropping the future does not stop the write.
    pub(crate) async fn commit(&self, batch: Batch) -> Result<()> {
        let commit = CommitFuture::default();
        let after_commit = self.queue(batch, Some(commit.sender()));
        let written = commit.wait().await;
        if written.is_ok() {
            after_commit.run()
        } else {
            after_commit.abandon()
        }
        written
    }

    /// Waits until all that has been queued so far is written.
    pub(crate) async fn flush(&self) -> Result<()> {
        let commit = CommitFuture::default();
        self.writer.push(&mut self.writer.lock(), Commit::default(), commit.sender());
        commit.wait().await
    }

    /// Queues a batch that has only changes.
    pub(super) fn write_ahead(&self, batch: Batch) -> CommitFuture {
        let commit = CommitFuture::default();
        self.queue(batch, Some(commit.sender()));
        commit
    }

    /// Queues the batch and posts its mail. Without `sender`, nobody waits to hear of a failure.
    pub(super) fn queue(&self, batch: Batch, sender: Option<CommitSender>) -> AfterCommit {
        let (is_watched, sender, is_empty) =
            (sender.is_some(), sender.unwrap_or_default(), batch.is_empty());
        let Batch { mut commit, mut mail, dead_mail, after_commit, .. } = batch;
        if is_empty {
            sender.send(Ok(()));
            return after_commit;
        }
        if let Some(log) = self.mail_log.get() {
            let Some(log) = log.upgrade() else {
                sender.send(Err(Error::closed()));
                return after_commit;
            };
            for (mail, _) in mail.drain(..) {
                if mail.reply.as_ref().is_none_or(Responder::begin) {
                    commit.changes.push(log.append(mail, sender.future(), is_watched));
                }
            }
        }
        // Numbered and posted under one lock, so that each mailbox has the store's order.
        let mut queue = self.writer.lock();
        for (Outbound { cell, message, header, reply, .. }, body) in mail {
            let (number, recipient, id) =
                (queue.next_number(), cell.id.clone(), message.id.clone());
            commit.changes.push(Change::AddMail(Mail { number, recipient, id, tries: 0, body }));
            reply.iter().for_each(Responder::set_stored);
            let mut kept = Some((header, reply));
            let is_left_out = self.overflows.take(&cell, number, |overflow| {
                kept.iter().for_each(|(header, _)| overflow.note_inherited(header));
                let awaited = kept.take_if(|(_, reply)| reply.is_some() || !is_watched);
                if let Some((header, reply)) = awaited {
                    overflow.add(&cell, Awaited { number, header, reply, write: sender.future() });
                }
            });
            if let Some((header, reply)) = kept.filter(|_| !is_left_out) {
                let write = Some((sender.future(), is_watched));
                let payload =
                    Payload::new(StoredMessage { write, ..StoredMessage::new(number, message) });
                let _ = cell.post(&mut Envelope { payload, header, reply }, Limit::None);
            }
        }
        for dead in dead_mail {
            let number = queue.next_number();
            commit.changes.push(Change::AddDeadMail(DeadMail { number, ..dead }));
        }
        self.writer.push(&mut queue, commit, sender);
        after_commit
    }

    /// Whether a message that has met this error should run again later.
    pub(super) fn should_run_again(&self, error: &Error) -> bool {
        // A handler may pass on in any words that the close has cut it short.
        error.is_transient() || self.router.shared.lifecycle.is_closed()
    }
}
