//! One run of a durable handler: what it holds back for its commit, and what it writes down ahead
//! of that so as not to repeat it.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;

use ahash::HashMap;
use uuid::Uuid;

use super::batch::Batch;
use super::format::{self, Fact, Memo};
use super::is_fault;
use super::writer::consult;
use crate::codec::Codec;
use crate::error::{Error, ErrorKind, Result};
use crate::id::{MessageId, TimerId, quoted};
use crate::kernel::accept::{Destination, Parcel, Why};
use crate::kernel::background::Work;
use crate::kernel::caller::Caller;
use crate::kernel::cell::{Cell, Limit};
use crate::kernel::context::Context;
use crate::kernel::envelope::{Envelope, Header};
use crate::kernel::remote::Placement;
use crate::kernel::request::Waiting;
use crate::kernel::task::Permit;
use crate::letter::Letter;
use crate::payload::Payload;
use crate::store::{Change, Note};
use crate::sync::Ordering::Relaxed;
use crate::sync::{AtomicU64, Mutex, scoped_thread_local};

/// The name of the note which says that a message has been handled.
const HANDLED: &str = "";

/// An agent's notes about one message. They outlast its runs.
pub(super) struct Journal {
    cell: Arc<Cell>,
    letter: Arc<Letter>,
    fingerprint: std::sync::OnceLock<Uuid>,
    facts: Mutex<HashMap<String, Fact>>,
}

pub(crate) struct Run {
    pub(super) journal: Arc<Journal>,
    handler: Arc<Step>,
    outbox: Mutex<Vec<Output>>,
    /// How many effects have begun, by the key of their name.
    effects: Mutex<HashMap<Uuid, u64>>,
}

/// What takes effect only if the handler commits.
pub(in crate::kernel) enum Output {
    Message(Parcel),
    Change(Change),
    Spawn(Work, Permit),
    Cancel(TimerId),
}

/// The handler or one of its effects. Each numbers what it sends by itself, so skipping a finished
/// effect leaves the ids of everything else as they were.
struct Step {
    key: std::sync::OnceLock<Uuid>,
    sent: [AtomicU64; 3],
}

#[derive(Clone, Copy)]
pub(super) enum Sent {
    Request,
    OneWay,
    Timer,
}

scoped_thread_local! {
    /// The effect that this thread is polling, and whose it is.
    static EFFECT: (Arc<Run>, Arc<Step>)
}

impl Journal {
    pub(super) fn new(cell: &Arc<Cell>, letter: &Arc<Letter>) -> Arc<Self> {
        let (fingerprint, facts) = Default::default();
        Arc::new(Self { cell: cell.clone(), letter: letter.clone(), fingerprint, facts })
    }

    fn fingerprint(&self) -> Uuid {
        *self.fingerprint.get_or_init(|| self.letter.fingerprint())
    }

    /// Reads the notes. It fails with `Conflict` if they are about another message with this id.
    pub(super) async fn read(&self) -> Result<()> {
        let (store, id) = (&self.cell.core().durability()?.writer.store, &self.letter.id);
        for note in consult("read", store.notes(&self.cell.id, id)).await? {
            // Waiting would not mend this, so it is no fault of the store.
            let memo: Memo = format::decode(&note.body, format_args!("note about message {id}"))
                .map_err(|error| Error::new(ErrorKind::Codec, error.to_string()))?;
            if memo.input != self.fingerprint() {
                return Err(self.conflict("has been used for a different message"));
            }
            self.facts.lock().insert(note.name, memo.fact);
        }
        Ok(())
    }

    pub(super) fn conflict(&self, what: &str) -> Error {
        let text = format!("the message id {} {what}", quoted(self.letter.id.as_str()));
        Error::new(ErrorKind::Conflict, text)
    }

    fn fact(&self, name: &str) -> Option<Fact> {
        self.facts.lock().get(name).cloned()
    }

    pub(super) fn outcome(&self) -> Option<Fact> {
        self.fact(HANDLED)
    }

    fn note(&self, name: &str, fact: Fact) -> Result<Change> {
        let core = self.cell.core();
        Ok(Change::SetNote(Note {
            agent: self.cell.id.clone(),
            message: self.letter.id.clone(),
            name: name.to_owned(),
            holder: self.letter.holder.clone(),
            expires: core.durability()?.writer.clock.after(core.config.idempotency_window),
            body: format::encode(&Memo { input: self.fingerprint(), fact })?,
        }))
    }

    pub(super) fn note_outcome(&self, fact: Fact) -> Result<Change> {
        self.note(HANDLED, fact)
    }

    /// Queues a note at once, and gives the wait for it.
    fn write(&self, name: String, fact: Fact) -> Result<super::Receipt> {
        let batch = Batch::of(&self.cell.id).with(self.note(&name, fact.clone())?);
        self.facts.lock().insert(name, fact);
        Ok(self.cell.core().write_ahead(batch))
    }

    /// Writes down that a request or an effect has failed, so that the next run takes the same turn.
    async fn note_failure(&self, name: String, request: Uuid, error: Error) -> Error {
        if is_fault(self.cell.core(), &error) {
            return error;
        }
        let failure = Fact::Asked(request, Some((&error).into()));
        async { self.write(name, failure)?.wait().await }.await.err().unwrap_or(error)
    }

    /// Lets the requests and effects that failed be tried afresh, should the message come again.
    pub(super) fn forget_failures(&self, batch: &mut Batch) -> Result<()> {
        for (name, fact) in self.facts.lock().iter() {
            if let Fact::Asked(request, Some(_)) = fact {
                batch.change(self.note(name, Fact::Asked(*request, None))?);
            }
        }
        Ok(())
    }
}

impl Step {
    fn new(key: Option<Uuid>) -> Arc<Self> {
        Arc::new(Self { key: key.map(Into::into).unwrap_or_default(), sent: Default::default() })
    }
}

impl Run {
    pub(super) fn new(journal: &Arc<Journal>) -> Arc<Self> {
        let (outbox, effects) = Default::default();
        Arc::new(Self { journal: journal.clone(), handler: Step::new(None), outbox, effects })
    }

    pub(super) fn take_outbox(&self) -> Vec<Output> {
        std::mem::take(&mut self.outbox.lock())
    }

    /// The effect of this run from within which a call is being made.
    fn effect(&self) -> Option<Arc<Step>> {
        let own =
            |(run, step): &(Arc<Self>, Arc<Step>)| std::ptr::eq(&**run, self).then(|| step.clone());
        EFFECT.is_set().then(|| EFFECT.with(own))?
    }

    /// Whether what is sent now waits for the commit. What an effect sends does not, as a later
    /// run may skip the effect.
    pub(in crate::kernel) fn is_holding_back(&self) -> bool {
        self.effect().is_none()
    }

    /// An id that is the same in every run.
    fn derive(&self, name: impl FnOnce(&Step) -> String) -> Uuid {
        let step = self.effect().unwrap_or_else(|| self.handler.clone());
        let key = step.key.get_or_init(|| {
            let Journal { cell, letter, .. } = &*self.journal;
            format::derive(&Uuid::nil(), &[cell.id.as_str(), letter.id.as_str()].map(str::as_bytes))
        });
        format::derive(key, &[name(&step).as_bytes()])
    }

    pub(super) fn next_id(&self, kind: Sent) -> Uuid {
        let kind = kind as usize;
        self.derive(|step| format!("{kind}/{}", step.sent[kind].fetch_add(1, Relaxed)))
    }

    /// Makes a message one that its recipient handles once, however often this run is repeated.
    pub(super) fn stamp(&self, header: &mut Header, id: Uuid) {
        let extras = header.extras_mut();
        extras.id.get_or_insert_with(|| MessageId::of_uuid(id));
        extras.holder = Some(self.journal.letter.id.clone());
    }

    pub(in crate::kernel) fn hold_back(&self, output: Output) -> Result<()> {
        let mut outbox = self.outbox.lock();
        if outbox.len() >= self.journal.cell.core().config.overload_limit {
            return Err(Why::full("a durable handler's outbox", None).into());
        }
        outbox.push(output);
        Ok(())
    }

    /// Takes a one-way message for the commit, or else gives it back to be sent at once.
    /// `is_awaited` says that the handler will wait for what comes of it.
    pub(in crate::kernel) fn offer(
        &self,
        mut parcel: Parcel,
        is_awaited: bool,
    ) -> Result<Option<Parcel>> {
        if is_awaited || !self.is_holding_back() {
            self.stamp(&mut parcel.envelope.header, self.next_id(Sent::OneWay));
            return Ok(Some(parcel));
        }
        if let Destination::Agent(cell) = &parcel.to {
            // It may turn out to be durable, and this could then not be part of the commit.
            if cell.placement() == Placement::Unknown && cell.core().shares_store() {
                return Err(cell.core().unknown_type(&cell.id));
            }
            if cell.is_stored() {
                cell.check_takes(parcel.envelope.payload.info())?;
            }
            if !cell.has_room(parcel.limit) {
                return Err(Why::mailbox_full(&cell.id, None).into());
            }
            parcel.limit = Limit::None;
        }
        self.hold_back(Output::Message(parcel)).map(|()| None)
    }
}

impl Caller<'_> {
    /// Asks a durable agent from a durable handler.
    pub(in crate::kernel) fn request_once(
        &self,
        run: &Run,
        cell: &Arc<Cell>,
        payload: Payload,
        header: Header,
    ) -> Result<Waiting> {
        let mut message = Envelope { payload, header, reply: None };
        let id = run.next_id(Sent::Request);
        run.stamp(&mut message.header, id);
        if !run.is_holding_back() {
            // An effect that was interrupted runs afresh, and is free to get another answer.
            return Ok(self.enqueue(cell, message.payload, message.header));
        }
        cell.check_takes(message.payload.info())?;
        let request = Letter::of(self.core, &message, Some(&cell.id))?.fingerprint();
        let (journal, name) = (run.journal.clone(), id.to_string());
        match journal.fact(&name) {
            Some(Fact::Asked(before, None)) if before == request => {}
            Some(Fact::Asked(before, Some(failure))) if before == request => Err(failure)?,
            Some(_) => {
                let (ours, theirs) = (message.payload.info(), &cell.id);
                let what = format!(
                    "is being handled again, and its request `{ours}` to `{theirs}` is not the one \
                     that it made before; get whatever may differ through `effect`"
                );
                return Err(journal.conflict(&what));
            }
            // The request is queued behind this, so there is no need to wait.
            None => drop(journal.write(name.clone(), Fact::Asked(request, None))?),
        }
        let sent = message.header.clone();
        let waiting = self.enqueue(cell, message.payload, message.header);
        Ok(Box::pin(async move {
            let answer = waiting.await;
            // A failure leaves no trace at the callee.
            match answer {
                Ok(reply) => Ok(reply),
                Err(error) if sent.has_outlived_scope() => Err(error),
                Err(error) => Err(journal.note_failure(name, request, error).await),
            }
        }))
    }
}

impl Context {
    pub(crate) async fn run_effect<T, F>(
        &self,
        name: &str,
        act: impl FnOnce(String) -> F,
    ) -> Result<T>
    where
        T: serde::Serialize + serde::de::DeserializeOwned,
        F: Future<Output = Result<T>>,
    {
        let Some(run) = self.header.run() else { return act(Uuid::new_v4().to_string()).await };
        let series = run.derive(|_| format!("effect/{name}"));
        let ordinal = *run.effects.lock().entry(series).and_modify(|last| *last += 1).or_default();
        let key = format::derive(&series, &[&ordinal.to_be_bytes()]);
        let json = match run.journal.fact(&key.to_string()) {
            Some(Fact::Effect(json)) => json,
            Some(Fact::Asked(_, Some(failure))) => return Err(failure.into()),
            _ => {
                let within = (run.clone(), Step::new(Some(key)));
                let mut acting = pin!(async { Codec::Json.encode(&act(key.to_string()).await?) });
                let json = match poll_fn(|cx| EFFECT.set(&within, || acting.as_mut().poll(cx)))
                    .await
                {
                    Ok(json) => String::from_utf8(json).unwrap_or_default(),
                    Err(error) if self.header.has_outlived_scope() => return Err(error),
                    Err(error) => Err(run.journal.note_failure(key.to_string(), key, error).await)?,
                };
                run.journal.write(key.to_string(), Fact::Effect(json.clone()))?.wait().await?;
                json
            }
        };
        // Decoded in the first run too, so that every run sees the same.
        Codec::Json.decode(json.as_bytes())
    }
}
