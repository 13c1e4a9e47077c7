//! What reading a chat completion and reading a response have in common.

use serde_json::Value;

use super::sse::Item;
use crate::chat::{ChatRequest, ChatResponse};
use crate::client::Delta;
use crate::error::{Error, Result};
use crate::usage::Usage;

const MAX_WARNINGS: usize = 16;

/// A reply, as far as it has come.
pub(super) trait Decoder: Default + Send {
    /// Adds an item of the body, and gives what is new for the caller to see.
    fn take(&mut self, item: Item) -> Result<Vec<Delta>>;

    /// Whether the server has said so. Its usage may still follow.
    fn has_finished(&self) -> bool;

    /// Whether nothing more can follow.
    fn is_done(&self) -> bool;

    fn has_warnings(&self) -> bool;

    fn usage(&self) -> Option<Usage>;

    /// `failure` is why the body ended early, if it did.
    fn finish(self, request: &ChatRequest, failure: Option<Error>) -> Result<ChatResponse>;
}

#[derive(Default)]
pub(super) struct Warnings(pub(super) Vec<String>);

impl Warnings {
    pub(super) fn add(&mut self, warning: String) {
        if self.0.len() < MAX_WARNINGS {
            self.0.push(warning);
        }
    }
}

fn count(value: &Value) -> Option<u64> {
    let whole = || value.as_f64().filter(|number| *number >= 0.0).map(|number| number as u64);
    value.as_u64().or_else(whole).or_else(|| value.as_str()?.parse().ok())
}

/// Gemini counts reasoning only in the total. All zeros is how some servers say that they do not know.
pub(super) fn usage_in(usage: &Value) -> Option<Usage> {
    let field = |name, other| count(&usage[name]).or_else(|| count(&usage[other]));
    let (total, stated) =
        (count(&usage["total_tokens"]), field("completion_tokens", "output_tokens"));
    let input = field("prompt_tokens", "input_tokens").or_else(|| total?.checked_sub(stated?))?;
    let output = stated.max(total.and_then(|total| total.checked_sub(input)))?;
    let detail = |groups: [&str; 2], name| groups.iter().find_map(|it| count(&usage[it][name]));
    let of_input = |name| detail(["prompt_tokens_details", "input_tokens_details"], name);
    let reasoning =
        detail(["completion_tokens_details", "output_tokens_details"], "reasoning_tokens");
    let usage = Usage {
        cache_read_tokens: of_input("cached_tokens")
            .or_else(|| count(&usage["prompt_cache_hit_tokens"]))
            .unwrap_or(0),
        cache_write_tokens: of_input("cache_write_tokens").unwrap_or(0),
        reasoning_tokens: reasoning.unwrap_or(output - stated.unwrap_or(output)),
        ..Usage::new(input, output)
    };
    Some(usage).filter(|usage| usage.total() > 0)
}
