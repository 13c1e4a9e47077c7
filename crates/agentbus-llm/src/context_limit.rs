//! Finds out how long a request a model takes, and keeps to that.

use std::borrow::Cow;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::chat::{ChatRequest, ChatResponse};
use crate::error::Result;
use crate::provider::context_limit;
use crate::usage::Usage;
use crate::window::Layout;

/// A server's settings and quotas change, so a limit is found anew after this long.
const KEPT_FOR: Duration = Duration::from_secs(3600);

/// In estimated tokens, with the time at which it was found.
#[derive(Default)]
pub(crate) struct ContextLimit(Mutex<Option<(u64, Instant)>>);

impl ContextLimit {
    fn get(&self) -> u64 {
        let known = self.0.lock().filter(|(_, found)| found.elapsed() < KEPT_FOR);
        known.map_or(u64::MAX, |(tokens, _)| tokens)
    }

    fn set(&self, tokens: u64) {
        *self.0.lock() = Some((tokens, Instant::now()));
    }

    /// Has `ask` make the call with as much of the request as fits. `can_repeat` says that the caller has
    /// seen nothing of an answer yet.
    pub(crate) async fn ask<'a, F: Future<Output = Result<ChatResponse>>>(
        &self,
        whole: &'a ChatRequest,
        layout: Layout,
        ask: impl Fn(Cow<'a, ChatRequest>) -> F,
        can_repeat: impl Fn() -> bool,
    ) -> Result<ChatResponse> {
        let (mut room, mut found, mut wasted) = (self.get(), None, Some(Usage::default()));
        let mut request = layout.within_context(whole, room);
        loop {
            let (size, is_whole) =
                (request.estimated_tokens(), matches!(request, Cow::Borrowed(_)));
            let result = ask(request).await;
            let stated = result.as_ref().err().and_then(context_limit);
            let counted =
                result.as_ref().ok().filter(|it| it.prompt_was_cut).and_then(|it| it.usage);
            room = match (stated, counted) {
                (Some(0), _) => size * 3 / 4,
                (Some(context), _) => {
                    let answer = whole.max_tokens.map_or(context / 8, u64::from).min(context / 2);
                    (size * 3 / 4).min(context - answer)
                }
                // The server has dropped whole messages, so its count may be far below its context.
                (_, Some(usage)) => (usage.input_tokens * 7 / 8).clamp(size / 2, size * 7 / 8),
                (None, None) => {
                    let mut response = result?;
                    found.inspect(|&tokens| self.set(tokens));
                    response.usage = response.usage.zip(wasted).map(|(last, before)| last + before);
                    response.warnings.extend((!is_whole).then(|| {
                        format!("the conversation was shortened to {size} tokens, to fit the model's context")
                    }));
                    return Ok(response);
                }
            };
            // One conversation's dense text must not take the room of all others.
            found = Some(room.max(stated.unwrap_or(0) / 2));
            request = layout.within_context(whole, room);
            if request.estimated_tokens() >= size {
                return result;
            }
            if !can_repeat() {
                self.set(room);
                return result;
            }
            wasted = counted.map_or(wasted, |usage| wasted.map(|it| it + usage));
        }
    }
}
