//! The little that a store may need to know of a body.

use super::records::{Mail, Note, Reminder};
use crate::durable::format::{self, JournalEntry, NoteBody, ReminderBody};
use crate::error::{Error, ErrorKind, Result};
use crate::id::AgentId;
use crate::packet::Packet;

impl Reminder {
    /// Its recipient, and the agent that has set it if that is another. A damaged one has neither.
    pub fn agents(&self) -> [Option<AgentId>; 2] {
        let body = format::decode(&self.body, format_args!("reminder"));
        body.map_or([None, None], |ReminderBody { message, .. }| {
            let sender = message.sender.filter(|it| Some(it) != message.recipient.as_ref());
            [message.recipient, sender]
        })
    }
}

impl Note {
    /// The agent that has sent its message. One of format 1 names none, and has nothing of the message in it.
    pub fn sender(&self) -> Option<AgentId> {
        match format::decode::<NoteBody>(&self.body, format_args!("note")).ok()?.fact {
            JournalEntry::About(subject) => subject.sender,
            _ => None,
        }
    }
}

impl Mail {
    /// The mail that a shared store has as this packet.
    pub fn of_packet(packet: &Packet, number: u64, tries: u32) -> Result<Self> {
        let message = &packet.message;
        let nobodys = || Error::new(ErrorKind::Codec, "the mail has no recipient");
        let (recipient, id) = (message.recipient.clone().ok_or_else(nobodys)?, message.id.clone());
        Ok(Self { number, recipient, id, tries, body: format::encode(message)? })
    }

    /// The packet for a shared store, whose sender awaits no report.
    pub fn to_packet(&self) -> Result<Packet> {
        format::decode(&self.body, format_args!("message {}", self.id)).map(Packet::of)
    }
}
