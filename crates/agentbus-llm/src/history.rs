//! Keeps a conversation valid, and within a size.

use std::ops::Range;

use agentbus::Context;
use serde::{Deserialize, Serialize};

use crate::chat::{ChatMessage, Role, ToolCall};
use crate::error::Result;
use crate::model::Model;
use crate::summary::summarize;
use crate::version::Version;
use crate::window::{Window, cut_result, is_boundary, longest_result};

/// The newest images and files stay, up to this size. Providers take requests of 20 to 50 MB.
pub(crate) const MAX_MEDIA_BYTES: usize = 20 << 20;

/// The messages of one conversation, of which those outside the [`Window`] are forgotten.
///
/// A call and its results are kept or dropped together. A call that gets no result before the next
/// message is given one that says so, and a result with no call is left out. Of images and files, the
/// newest 20 MiB are kept.
///
/// ```
/// # use agentbus_llm::{ChatHistory, ChatMessage, Window};
/// let mut history = ChatHistory::new(Window::Last(2));
/// history.extend(["one", "two", "three"].map(ChatMessage::user));
/// assert_eq!(history.messages()[0].text(), "two");
/// ```
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ChatHistory {
    version: Version<2>,
    window: Window,
    messages: Vec<ChatMessage>,
    /// Where messages were last dropped. A head that ended early, before a call, must not grow past
    /// that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    gap: Option<usize>,
    /// The first message after the system's is a summary.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    has_summary: bool,
}

impl ChatHistory {
    /// An empty history.
    pub fn new(window: Window) -> Self {
        Self { version: Version, window, messages: Vec::new(), gap: None, has_summary: false }
    }

    /// Changes how much is kept, and gives what leaves the window.
    pub fn set_window(&mut self, window: Window) -> Vec<ChatMessage> {
        if self.window != window {
            (self.window, self.gap) = (window, None);
        }
        self.trim()
    }

    /// Adds a message, and gives what leaves the window.
    pub fn push(&mut self, message: ChatMessage) -> Vec<ChatMessage> {
        self.push_all([message])
    }

    /// Adds messages, and gives what leaves the window.
    pub fn push_all(
        &mut self,
        messages: impl IntoIterator<Item = ChatMessage>,
    ) -> Vec<ChatMessage> {
        for message in messages {
            let unanswered = self.unanswered();
            match message.tool_call_id() {
                Some(id) if !unanswered.iter().any(|asked| asked == id) => continue,
                Some(_) => {}
                None => self.messages.extend(unanswered.into_iter().map(|id| {
                    ChatMessage::tool_result(id, r#"{"error":"the call was interrupted"}"#)
                })),
            }
            self.messages.push(message);
        }
        self.trim()
    }

    /// Replaces the result of a call that is still `before`. Gives whether that was one of the newest
    /// messages, with nothing said since, or else `None` if it has left the window.
    pub(crate) fn replace_result(
        &mut self,
        call: &ToolCall,
        before: &str,
        result: ChatMessage,
    ) -> Option<bool> {
        let messages = &mut self.messages;
        let asked = |n: usize| messages[..n].iter().rfind(|it| it.role() != Role::Tool);
        let n = (0..messages.len()).rfind(|&n| {
            messages[n].tool_call_id() == Some(call.id())
                && messages[n].text() == before
                && asked(n).is_some_and(|it| it.tool_calls().contains(call))
        })?;
        messages[n] = result;
        self.cut_results(n);
        Some(self.messages[n..].iter().all(|it| it.role() == Role::Tool))
    }

    /// Cuts the results that one question has led to, of which this message is part.
    fn cut_results(&mut self, n: usize) {
        let (Window::Tokens(tokens) | Window::Summary(tokens)) = self.window else { return };
        let is_question = |it: &ChatMessage| it.role() == Role::User;
        let start = self.messages[..n].iter().rposition(is_question).unwrap_or(0);
        let length = self.messages[n..].iter().position(is_question);
        let end = length.map_or(self.messages.len(), |length| n + length);
        if let Some(bytes) = longest_result(&self.messages[start..end], tokens / 2) {
            self.messages[start..end].iter_mut().for_each(|it| cut_result(it, bytes));
        }
    }

    /// If the history has outgrown its [`Window::Summary`], this has the model sum up the oldest messages, and gives
    /// those. A long history takes several calls, of which the last gives none. If it fails or the future is dropped,
    /// nothing changes.
    pub async fn summarize(
        &mut self,
        model: &Model,
        ctx: impl Into<Option<&Context>>,
    ) -> Result<Vec<ChatMessage>> {
        let Window::Summary(tokens) = self.window else { return Ok(Vec::new()) };
        let Some(oldest) = self.to_summarize(tokens) else { return Ok(Vec::new()) };
        let summary = summarize(&self.messages[oldest.clone()], tokens, model, ctx.into()).await?;
        let earlier_summary = usize::from(std::mem::replace(&mut self.has_summary, true));
        self.gap = None;
        Ok(self.messages.splice(oldest, [summary]).skip(earlier_summary).collect())
    }

    /// Whole questions with their answers, until half of `tokens` remain or they have that many themselves.
    fn to_summarize(&self, tokens: u64) -> Option<Range<usize>> {
        let (messages, start) = (&self.messages, self.pinned());
        let total: u64 = messages[start..].iter().map(ChatMessage::estimated_tokens).sum();
        let (enough, mut taken) = (total.saturating_sub(tokens / 2).min(tokens), 0);
        let is_question = |n: usize| messages.get(n).is_none_or(|it| it.role() == Role::User);
        let end = (start + 1..=messages.len()).find(|&n| {
            taken += messages[n - 1].estimated_tokens();
            taken >= enough && is_question(n) && n > start + usize::from(self.has_summary)
        })?;
        (total > tokens && self.unanswered().is_empty()).then_some(start..end)
    }

    /// How many system messages it begins with.
    fn pinned(&self) -> usize {
        self.messages.iter().take_while(|it| it.role() == Role::System).count()
    }

    /// How many messages at its start a request must have, if any is a summary.
    pub(crate) fn summary_end(&self) -> usize {
        if self.has_summary { self.pinned() + 1 } else { 0 }
    }

    /// Keeps the newest images and files that have `room`, and takes that from it. Gives the messages that lose
    /// theirs, as they were.
    pub(crate) fn limit_media(&mut self, room: &mut usize) -> Vec<ChatMessage> {
        let mut before = Vec::new();
        for message in self.messages.iter_mut().rev().filter(|it| it.has_media()) {
            match room.checked_sub(message.media_bytes()) {
                Some(left) => *room = left,
                None => {
                    before.insert(0, message.clone());
                    message.remove_media(", which is no longer kept");
                }
            }
        }
        before
    }

    /// What is kept, oldest first.
    pub fn messages(&self) -> &[ChatMessage] {
        &self.messages
    }

    pub(crate) fn into_messages(self) -> Vec<ChatMessage> {
        self.messages
    }

    /// Forgets everything.
    pub fn clear(&mut self) {
        *self = Self::new(self.window);
    }

    /// The ids of the newest calls that have no result yet.
    fn unanswered(&self) -> Vec<String> {
        let Some(asked) = self.messages.iter().rposition(|it| it.role() != Role::Tool) else {
            return Vec::new();
        };
        let has_result = |id| self.messages[asked..].iter().any(|it| it.tool_call_id() == Some(id));
        let ids = self.messages[asked].tool_calls().iter().map(|call| call.id());
        ids.filter(|&id| !has_result(id)).map(str::to_owned).collect()
    }

    fn trim(&mut self) -> Vec<ChatMessage> {
        self.cut_results(self.messages.len());
        let dropped = match self.window {
            Window::Unbounded => 0..0,
            Window::Last(tail) => self.excess(0, tail as u64, |_| 1),
            Window::HeadAndTail { head, tail } => self.excess(head, tail as u64, |_| 1),
            Window::Tokens(tokens) => self.excess(0, tokens, ChatMessage::estimated_tokens),
            Window::Summary(tokens) => {
                // However long the last turn is, there must be a chance to sum up what it would push out.
                let question = self.messages.iter().rposition(|it| it.role() == Role::User);
                let turn = question.map_or(&[][..], |n| &self.messages[n..]);
                let turn = turn.iter().map(ChatMessage::estimated_tokens).sum();
                let room = tokens.saturating_mul(4).saturating_add(turn);
                self.excess(self.has_summary.into(), room, ChatMessage::estimated_tokens)
            }
        };
        if !dropped.is_empty() {
            self.gap = Some(dropped.start);
            self.has_summary &= dropped.start > self.pinned();
        }
        let mut forgotten = Vec::from_iter(self.messages.drain(dropped));
        forgotten.extend(self.limit_media(&mut { MAX_MEDIA_BYTES }));
        forgotten
    }

    /// What lies between the first `head` messages and the last that cost `room` in all.
    fn excess(&self, head: usize, mut room: u64, cost: fn(&ChatMessage) -> u64) -> Range<usize> {
        let (messages, pinned) = (&self.messages, self.pinned());
        let is_boundary = |n: &usize| is_boundary(messages, *n);
        let newest = (0..messages.len()).rfind(is_boundary).unwrap_or(0).max(pinned);
        let head_end = pinned.saturating_add(head).min(newest).min(self.gap.unwrap_or(usize::MAX));
        let from = (pinned..=head_end).rfind(is_boundary).unwrap_or(pinned);
        let fits = |it: &&ChatMessage| room.checked_sub(cost(it)).map(|left| room = left).is_some();
        let to = messages.len() - messages[from..].iter().rev().take_while(fits).count();
        // An answer whose question has gone stays only until there is another question.
        let is_orphan = self.gap == Some(pinned) && from == pinned;
        if to == from && !is_orphan {
            return from..from;
        }
        let question =
            (to..=newest).find(|&n| messages.get(n).is_some_and(|it| it.role() == Role::User));
        from..question.or_else(|| (to..newest).find(is_boundary)).unwrap_or(newest)
    }
}

impl Extend<ChatMessage> for ChatHistory {
    fn extend<I: IntoIterator<Item = ChatMessage>>(&mut self, messages: I) {
        self.push_all(messages);
    }
}
