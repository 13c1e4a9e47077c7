//! The chat that waits for the next step.

use std::sync::Arc;

use crate::chat::Chat;

/// A longer text is shared among its recipients, and not copied.
const MAX_COPIED: usize = 1024;

/// Short texts are kept in one buffer. An allocation for each would be made in the order of the
/// senders and freed in that of the recipients, which scatters all later ones over the heap.
#[derive(Default)]
pub(super) struct Outbox {
    entries: Vec<QueuedChat>,
    text: String,
    long: Vec<(Arc<str>, Arc<str>)>,
    /// The last message, whose text the next may share.
    last: Option<Chat>,
}

struct QueuedChat {
    to: u64,
    from: Option<u64>,
    text: Text,
}

#[derive(Clone, Copy)]
enum Text {
    Short { start: usize, of_type: u16, of_content: u16 },
    Long(usize),
}

impl Outbox {
    pub(super) fn push(&mut self, chat: Chat) {
        let (kind, content) = (chat.message_type(), chat.content());
        let is_same = self.last.as_ref().is_some_and(|last| std::ptr::eq(last.content(), content));
        let text = match self.entries.last() {
            Some(last) if is_same => last.text,
            _ if kind.len() + content.len() > MAX_COPIED => {
                self.long.push((kind.into(), content.into()));
                Text::Long(self.long.len() - 1)
            }
            _ => {
                let start = self.text.len();
                self.text.extend([kind, content]);
                Text::Short { start, of_type: kind.len() as u16, of_content: content.len() as u16 }
            }
        };
        self.entries.push(QueuedChat { to: chat.recipient(), from: chat.sender(), text });
        self.last = Some(chat);
    }

    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn recipient(&self, n: usize) -> u64 {
        self.entries[n].to
    }

    pub(super) fn get(&self, n: usize) -> Chat {
        let QueuedChat { to, from, text } = self.entries[n];
        let text = match text {
            Text::Long(at) => self.long[at].clone(),
            Text::Short { start, of_type, of_content } => {
                let (kind, rest) = self.text[start..].split_at(of_type.into());
                (kind.into(), rest[..of_content.into()].into())
            }
        };
        Chat::new(from, to, text)
    }

    /// Puts the messages in the order of their recipients, and then of their senders.
    pub(super) fn sort(&mut self) {
        self.entries.sort_by_key(|entry| (entry.to, entry.from));
        self.last = None;
    }
}

impl Extend<Chat> for Outbox {
    fn extend<I: IntoIterator<Item = Chat>>(&mut self, chats: I) {
        chats.into_iter().for_each(|chat| self.push(chat));
    }
}
