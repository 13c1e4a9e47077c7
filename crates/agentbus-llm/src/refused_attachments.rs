//! Asks again without the images and files that a server refuses, so that one of them does not end a conversation.

use std::borrow::Cow;

use crate::chat::{ChatMessage, ChatRequest, ChatResponse, Role};
use crate::error::{ErrorKind, Result};
use crate::provider::is_about_attachments;

pub(crate) const REFUSED: &str = ", which the model's server has refused";

/// Where the results of the last calls begin, if the messages end with any.
pub(crate) fn newest_results(messages: &[ChatMessage]) -> usize {
    messages.iter().rposition(|it| it.role() != Role::Tool).map_or(0, |n| n + 1)
}

/// Has `ask` make the call. Those of the `question` are never left out, as its answer would be a guess.
pub(crate) async fn ask<'a, F: Future<Output = Result<ChatResponse>>>(
    request: Cow<'a, ChatRequest>,
    question: Option<&ChatMessage>,
    ask: impl Fn(Cow<'a, ChatRequest>) -> F,
    can_repeat: impl Fn() -> bool,
) -> Result<ChatResponse> {
    if !request.messages.iter().any(ChatMessage::has_media) {
        return ask(request).await;
    }
    let refusal = match ask(request.clone()).await {
        Err(error) if is_about_attachments(&error) && can_repeat() => error,
        result => return result,
    };
    let (messages, results) = (&request.messages, newest_results(&request.messages));
    let asked = messages.iter().rposition(|it| Some(it) == question);
    let (newest, earlier): (Vec<_>, Vec<_>) = (0..messages.len())
        .filter(|&n| messages[n].has_media() && Some(n) != asked)
        .partition(|&n| n >= results);
    let both = if newest.is_empty() || earlier.is_empty() {
        Vec::new()
    } else {
        [&earlier[..], &newest].concat()
    };
    let mut last = refusal.clone();
    for left_out in [newest, earlier, both].into_iter().filter(|it| !it.is_empty()) {
        let mut shorter = ChatRequest::clone(&request);
        left_out.iter().for_each(|&n| shorter.messages[n].remove_media(REFUSED));
        match ask(Cow::Owned(shorter)).await {
            Ok(mut response) => {
                response.results_were_refused = left_out.last() >= Some(&results);
                response
                    .warnings
                    .push(format!("the model has not seen all attachments: {refusal}"));
                return Ok(response);
            }
            Err(error) if is_about_attachments(&error) && can_repeat() => last = error,
            Err(error) => return Err(error),
        }
    }
    if question.is_some_and(ChatMessage::has_media) {
        last.context_limit = None;
        last = last
            .with_kind(ErrorKind::Attachment)
            .map_text(|why| format!("an attachment was refused: {why}"));
    }
    Err(last)
}
