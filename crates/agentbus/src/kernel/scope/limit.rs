//! Counts a scope's messages against its limit.

use super::ScopeState;
use crate::error::{Error, ErrorKind, Result};
use crate::id::AgentId;
use crate::kernel::envelope::Header;
use crate::sync::Ordering::Relaxed;

/// The error at the message limit names the senders and recipients of this many last messages.
const MESSAGES_NAMED: u64 = 16;

impl ScopeState {
    /// Counts a new message, or refuses it.
    pub(in crate::kernel) fn admit(
        &self,
        header: &Header,
        recipient: Option<&AgentId>,
    ) -> Result<()> {
        self.check_live()?;
        for scope in self.lineage() {
            let (count, limit) =
                (scope.admitted.fetch_add(1, Relaxed), scope.settings.message_limit);
            if limit.saturating_sub(count) < MESSAGES_NAMED {
                scope.approach_limit(header, recipient, count >= limit);
            }
        }
        self.check_live()
    }

    pub(in crate::kernel) fn messages_left(&self) -> u64 {
        let left = |it: &Self| it.settings.message_limit.saturating_sub(it.admitted.load(Relaxed));
        self.lineage().map(left).min().unwrap_or(u64::MAX)
    }

    /// Ends the scope that has the fewest messages left, as a stand-in has used those up.
    pub(in crate::kernel) fn end_at_limit(&self, reason: Error) {
        let left = self.messages_left();
        let outermost = self.lineage().filter(|scope| scope.messages_left() == left).last();
        outermost.unwrap_or(self).end(Err(reason));
    }

    #[cold]
    fn approach_limit(&self, header: &Header, recipient: Option<&AgentId>, is_over: bool) {
        let sender = header.sender.as_ref().map_or("outside".to_owned(), |id| format!("`{id}`"));
        let message = match (recipient, header.topic()) {
            (Some(recipient), _) => format!("{sender} to `{recipient}`"),
            (None, topic) => format!("{sender} on topic `{}`", topic.map_or("", |it| it.as_str())),
        };
        let mut inner = self.inner.lock();
        inner.last_messages.insert(message);
        if is_over {
            let last = Vec::from_iter(std::mem::take(&mut inner.last_messages)).join(", ");
            drop(inner);
            let limit = self.settings.message_limit;
            let text = format!(
                "the scope reached its limit of {limit} messages; the last were from {last}"
            );
            let error = Error::new(ErrorKind::LimitExceeded, text);
            self.end(Err(header.sender.iter().fold(error, Error::at)));
        }
    }
}
