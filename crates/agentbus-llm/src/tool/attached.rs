//! The images and files that a conversation has when a tool is called.

use crate::chat::{Attachment, ChatMessage, Part};

/// The argument with which a model chooses those that another agent gets.
pub(super) const CHOICE: &str = "attachments";

/// The oldest first.
#[derive(Clone, Debug, Default)]
pub(crate) struct Attached {
    pub(crate) all: Vec<Attachment>,
    /// How many of them came before the question.
    earlier: usize,
}

fn attachments_in(messages: &[ChatMessage]) -> impl Iterator<Item = Attachment> {
    messages.iter().flat_map(ChatMessage::parts).filter_map(|part| match part {
        Part::Attachment(it) => Some(it.clone()),
        _ => None,
    })
}

impl Attached {
    /// `turn` begins with the question. One that is also in `history` counts as that of the turn.
    pub(crate) fn of(history: &[ChatMessage], turn: &[ChatMessage]) -> Self {
        let new = Vec::from_iter(attachments_in(turn));
        let earlier = Vec::from_iter(attachments_in(history).filter(|it| !new.contains(it)));
        Self { earlier: earlier.len(), all: [earlier, new].concat() }
    }

    /// Those of the question, and of the results that have followed it.
    pub(crate) fn of_turn(&self) -> &[Attachment] {
        &self.all[self.earlier..]
    }
}
