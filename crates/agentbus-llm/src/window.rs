//! How much of a conversation is kept, and how a request is made to fit.

use std::borrow::Cow;

use agentbus::__private::excerpt;
use serde::{Deserialize, Serialize};

use crate::chat::{ChatMessage, ChatRequest, Part, Role};

/// However little room there is, this many bytes of each result stay.
const SHORTEST_RESULT: usize = 256;
/// Room for what a result has beside its text: its message, and the note of the cut.
const RESULT_OVERHEAD: usize = 56;

/// How much of a conversation a [`ChatHistory`](crate::ChatHistory) keeps.
///
/// System messages at the start always stay and are not counted, and so does the newest message or
/// call. What is kept begins with a user's message, if it has one. While an agent answers, its model sees
/// the question and all calls that have followed, or it would make them again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Window {
    /// Everything.
    #[default]
    Unbounded,
    /// At most this many of the newest messages.
    Last(usize),
    /// At most this many of the oldest messages, and of the newest.
    HeadAndTail {
        /// How many of the oldest.
        head: usize,
        /// How many of the newest.
        tail: usize,
    },
    /// The newest messages, up to this many [estimated tokens](ChatMessage::estimated_tokens). The
    /// results of the tools that one question leads to are cut to half of that.
    Tokens(u64),
    /// As `Tokens`, but a model's summary takes the place of the oldest messages, so that about half as many tokens
    /// remain. An agent has that made before it answers, and otherwise [`summarize`](crate::ChatHistory::summarize)
    /// does. For as long as that fails, up to four times as many tokens are kept beside the last turn.
    Summary(u64),
}

/// Which of a request's messages may be left out.
#[derive(Clone, Copy)]
pub(crate) struct Layout {
    /// How many at the start are instructions and examples.
    pub(crate) fixed: usize,
    /// The place of the message that is being answered.
    pub(crate) question: usize,
    pub(crate) window: Window,
}

impl Layout {
    pub(crate) fn of(messages: &[ChatMessage], fixed: usize, window: Window) -> Self {
        let fixed =
            fixed + messages[fixed..].iter().take_while(|it| it.role() == Role::System).count();
        let question = messages.iter().rposition(|it| it.role() == Role::User);
        Self { fixed, question: question.unwrap_or(0).max(fixed), window }
    }

    /// The request within the window, and where its question then is.
    pub(crate) fn within_window(mut self, request: &ChatRequest) -> (Cow<'_, ChatRequest>, Self) {
        let mut request = Cow::Borrowed(request);
        match self.window {
            Window::Unbounded => {}
            Window::Last(tail) => self.leave_out(&mut request, self.fixed, tail as u64, |_| 1),
            Window::HeadAndTail { head, tail } => {
                let end = self.fixed.saturating_add(head).min(self.question);
                let from = (self.fixed..=end).rfind(|&n| is_boundary(&request.messages, n));
                self.leave_out(&mut request, from.unwrap_or(self.fixed), tail as u64, |_| 1);
            }
            Window::Tokens(tokens) => self.keep_within(&mut request, tokens),
            Window::Summary(tokens) => self.cut_results(&mut request, tokens),
        }
        (request, self)
    }

    /// The request within this many estimated tokens in all, or else as short as it can be.
    pub(crate) fn within_context(
        mut self,
        request: &ChatRequest,
        tokens: u64,
    ) -> Cow<'_, ChatRequest> {
        let (total, mut request) = (request.estimated_tokens(), Cow::Borrowed(request));
        if total > tokens {
            let fixed =
                total - cost(&request.messages[self.fixed..], ChatMessage::estimated_tokens);
            self.keep_within(&mut request, tokens.saturating_sub(fixed));
        }
        request
    }

    fn keep_within(&mut self, request: &mut Cow<'_, ChatRequest>, tokens: u64) {
        self.cut_results(request, tokens);
        self.leave_out(request, self.fixed, tokens, ChatMessage::estimated_tokens);
    }

    fn cut_results(&self, request: &mut Cow<'_, ChatRequest>, tokens: u64) {
        let turn = request.messages.get(self.question..).unwrap_or_default();
        let said =
            turn.iter().filter(|it| it.role() != Role::Tool).map(ChatMessage::estimated_tokens);
        if let Some(bytes) = longest_result(turn, tokens.saturating_sub(said.sum()).min(tokens / 2))
        {
            request.to_mut().messages[self.question..]
                .iter_mut()
                .for_each(|it| cut_result(it, bytes));
        }
    }

    /// Leaves out the earlier questions from `from` on, with their answers, until the rest cost no more
    /// than `room`.
    fn leave_out(
        &mut self,
        request: &mut Cow<'_, ChatRequest>,
        from: usize,
        room: u64,
        price: fn(&ChatMessage) -> u64,
    ) {
        let (messages, mut end) = (&request.messages, from);
        let mut excess = cost(&messages[from..], price).saturating_sub(room);
        if excess == 0 || self.question >= messages.len() {
            return;
        }
        while end < self.question && (excess > 0 || messages[end].role() != Role::User) {
            (excess, end) = (excess.saturating_sub(price(&messages[end])), end + 1);
        }
        if end > from {
            self.question -= request.to_mut().messages.drain(from..end).len();
        }
    }
}

fn cost(messages: &[ChatMessage], price: fn(&ChatMessage) -> u64) -> u64 {
    messages.iter().map(price).sum()
}

/// Whether no call is parted from its result by a cut before this message.
pub(crate) fn is_boundary(messages: &[ChatMessage], n: usize) -> bool {
    messages.get(n).is_none_or(|it| it.role() != Role::Tool)
}

/// To how many bytes the longest results must be cut for all to fit in these tokens, if they do not.
pub(crate) fn longest_result(messages: &[ChatMessage], tokens: u64) -> Option<usize> {
    let results = messages.iter().filter(|it| it.role() == Role::Tool);
    let mut sizes = Vec::from_iter(results.map(|it| it.text().len()));
    let mut room = usize::try_from(tokens.saturating_mul(4)).unwrap_or(usize::MAX);
    if sizes.iter().map(|size| size + 20).sum::<usize>() <= room {
        return None;
    }
    sizes.sort_unstable();
    for (n, size) in sizes.iter().enumerate() {
        let share = (room / (sizes.len() - n)).saturating_sub(RESULT_OVERHEAD);
        if *size > share {
            return Some(share.max(SHORTEST_RESULT));
        }
        room -= size + RESULT_OVERHEAD;
    }
    None
}

/// Cuts a tool's result that is longer than this, with a note that says so.
pub(crate) fn cut_result(message: &mut ChatMessage, bytes: usize) {
    let (Role::Tool, text) = (message.role(), message.text()) else { return };
    let noted = text.strip_suffix(" bytes]").and_then(|it| it.rsplit_once("... [cut from "));
    let noted = noted.and_then(|(kept, whole)| Some((kept, whole.parse().ok()?)));
    let (kept, whole): (&str, usize) = noted.unwrap_or((&text, text.len()));
    if kept.len() > bytes {
        let cut = format!("{} [cut from {whole} bytes]", excerpt(kept, bytes));
        message.parts.retain(|part| part.as_text().is_none());
        message.parts.insert(0, Part::Text(cut));
    }
}
