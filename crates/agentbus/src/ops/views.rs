//! Records and messages as operators see them. A scope's values are never shown.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use crate::durable::format::{self, JournalEntry, NoteBody, ReminderBody};
use crate::durable::journal::MESSAGE;
use crate::durable::{Tries, dead_mail};
use crate::envelope::Envelope;
use crate::error::{Error, Result};
use crate::id::{AgentId, MessageId, TopicId};
use crate::router::Router;
use crate::seconds::time_of;
use crate::store::{Cursor, DeadMail, Mail, Note, Reminder};
use crate::wire::{Content, EncodedMessage};

/// A part of a list.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Page<T> {
    /// There may be fewer than were asked for, even if more follow.
    pub items: Vec<T>,
    /// Where the next page begins, unless this is the last.
    pub next: Option<Cursor>,
}

/// A message.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct MessageView {
    /// Its id.
    pub id: MessageId,
    /// Its wire name, or else the name of its Rust type.
    pub name: String,
    /// The agent that has sent it.
    pub sender: Option<AgentId>,
    /// The agent that it is for. A publish has none until it is routed.
    pub recipient: Option<AgentId>,
    /// Its topic, if it was published.
    pub topic: Option<TopicId>,
    /// Its content. That is absent if it has no wire name, or is bincode of a type that is not registered here.
    pub json: Option<Box<RawValue>>,
}

/// A message that waits for an agent.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct MailView {
    /// It is absent if it is damaged.
    pub message: Option<MessageView>,
    /// How often its handler is known to have crashed, or to have been cut off.
    pub tries: u32,
}

/// A message that is to be sent later.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ReminderView {
    /// What to [cancel](super::Operations::cancel_reminder) it by.
    pub id: String,
    /// When it is next sent.
    #[serde(with = "crate::seconds")]
    pub due: SystemTime,
    /// Its period, if it repeats.
    #[serde(with = "crate::seconds")]
    pub every: Option<Duration>,
    /// It is absent if it is damaged.
    pub message: Option<MessageView>,
}

/// A message that was given up on, and is kept in the store.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct DeadLetterView {
    /// Its key in the store. Later ones have higher numbers.
    pub number: u64,
    /// When it was given up. One from release 0.1 has neither this nor `tries`.
    #[serde(with = "crate::seconds")]
    pub time: Option<SystemTime>,
    /// How often its handler had run.
    pub tries: Option<u32>,
    /// The text of its error.
    pub reason: String,
    /// It is absent if it is damaged.
    pub message: Option<MessageView>,
}

/// Something that a durable agent has done about a message, and will not do again.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct JournalView {
    /// The id of the message.
    pub message: MessageId,
    /// `handled`, `deferred`, `effect`, `request` or `damaged`.
    pub kind: &'static str,
    /// The name of the effect, or the wire name of the request or of the message that was handled.
    pub name: Option<String>,
    /// The agent that the request was for.
    pub recipient: Option<AgentId>,
    /// The reply, the effect's result or the request.
    pub json: Option<Box<RawValue>>,
    /// The text of its error, if it has failed.
    pub error: Option<String>,
    /// From when it may be removed. A deferred reply has no such time.
    #[serde(with = "crate::seconds")]
    pub expires: Option<SystemTime>,
}

impl<T> Default for Page<T> {
    fn default() -> Self {
        Self { items: Vec::new(), next: None }
    }
}

impl<T> Page<T> {
    pub(super) fn of<S>(
        listed: Vec<(S, Cursor)>,
        limit: usize,
        view: impl FnMut(S) -> Option<T>,
    ) -> Self {
        let next = listed.get(limit - 1).map(|(_, cursor)| cursor.clone());
        Self { items: listed.into_iter().map(|(it, _)| it).filter_map(view).collect(), next }
    }
}

/// Text that is no JSON becomes a string.
pub(super) fn raw(json: &str) -> Option<Box<RawValue>> {
    serde_json::from_str(json).or_else(|_| to_raw_value(json)).ok()
}

fn content(router: &Router, wire_name: &str, content: &Content) -> Option<Box<RawValue>> {
    if let Some(json) = content.json() {
        return raw(json);
    }
    let coder = router.coders.by_name(wire_name)?;
    to_raw_value(&coder.json(&coder.message.decode(content).ok()?)?).ok()
}

impl MessageView {
    fn of(router: &Router, message: EncodedMessage) -> Self {
        let EncodedMessage { id, sender, recipient, topic, wire_name, body, .. } = message;
        Self {
            json: content(router, &wire_name, &body.content),
            id,
            name: wire_name,
            sender,
            recipient,
            topic,
        }
    }
}

impl MailView {
    pub(super) fn stored(router: &Router, mail: &Mail) -> Self {
        let message = format::decode(&mail.body, format_args!("message")).ok();
        Self {
            message: message.map(|it| MessageView::of(router, it)),
            tries: Tries::from_stored(mail.tries).whole(),
        }
    }

    pub(super) fn queued(
        router: &Router,
        agent: &AgentId,
        Envelope { payload, header, .. }: &Envelope,
    ) -> Self {
        let coder = router.coders.by_type(payload.info());
        let message = MessageView {
            id: header.id(&router.shared),
            name: coder.map_or_else(|| payload.info().to_string(), |it| it.name.to_owned()),
            sender: header.sender.clone(),
            recipient: Some(agent.clone()),
            topic: header.topic().cloned(),
            json: coder.and_then(|it| to_raw_value(&it.json(payload)?).ok()),
        };
        Self { message: Some(message), tries: 0 }
    }
}

impl ReminderView {
    pub(super) fn of(router: &Router, Reminder { id, due, body }: Reminder) -> Self {
        let body = format::decode::<ReminderBody>(&body, format_args!("reminder")).ok();
        let every = body.as_ref().and_then(|it| it.schedule.period()).map(Duration::from_micros);
        Self {
            id,
            due: time_of(due),
            every,
            message: body.map(|it| MessageView::of(router, it.message)),
        }
    }
}

impl DeadLetterView {
    pub(super) fn of(router: &Router, letter: DeadMail) -> Self {
        let (message, death) = dead_mail::decode(&letter).ok().unzip();
        let (time, tries) = death.flatten().map(|it| (time_of(it.time), it.tries)).unzip();
        let message = message.map(|it| MessageView::of(router, it));
        Self { number: letter.number, time, tries, reason: letter.reason, message }
    }
}

impl JournalView {
    /// Gives none for a note that only holds the message.
    pub(super) fn of(router: &Router, note: Note) -> Option<Self> {
        let body: Result<NoteBody> = format::decode(&note.body, format_args!("note"));
        let (entry, handled) = match body.map(|it| it.fact) {
            Ok(JournalEntry::About(subject)) => {
                (Some(subject.entry), subject.message.map(|it| it.wire_name))
            }
            entry => (entry.ok(), None),
        };
        let mut recipient = None;
        let (kind, name, json, failure) = match entry {
            Some(JournalEntry::Handled(reply)) => {
                ("handled", handled, reply.and_then(|it| raw(it.json()?)), None)
            }
            Some(JournalEntry::Refused(failure)) => ("handled", handled, None, Some(failure)),
            Some(JournalEntry::Deferred) => ("deferred", handled, None, None),
            Some(JournalEntry::Asked(_, failure)) => ("effect", None, None, failure),
            Some(JournalEntry::Effect(json)) => ("effect", None, raw(&json), None),
            Some(JournalEntry::NamedEffect(name, json)) => ("effect", Some(name), raw(&json), None),
            Some(JournalEntry::Requested(to, request, failure)) => {
                recipient = Some(to);
                let json = content(router, &request.wire_name, &request.content);
                ("request", Some(request.wire_name), json, failure)
            }
            Some(JournalEntry::Blob(_)) => return None,
            Some(JournalEntry::About(_)) | None => ("damaged", None, None, None),
        };
        let error = failure.map(|it| Error::from(it).to_string());
        let expires = (note.expires != Note::NEVER).then(|| time_of(note.expires));
        (note.name != MESSAGE).then_some(Self {
            message: note.message,
            kind,
            name,
            recipient,
            json,
            error,
            expires,
        })
    }
}
