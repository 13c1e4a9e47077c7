//! Reads a reply, which is a response or a stream of events that ends with one.

use serde_json::{Value, json};

use super::ITEMS;
use crate::chat::{ChatMessage, ChatRequest, ChatResponse, FinishReason, Opaque};
use crate::client::Delta;
use crate::error::{Error, Result};
use crate::http::cut_short;
use crate::openai::calls::Calls;
use crate::openai::decoder::{Decoder, Warnings, usage_in};
use crate::openai::sse::Item;
use crate::provider::error_in;
use crate::usage::Usage;

#[derive(Default)]
pub(in crate::openai) struct Reply {
    /// Some servers do not repeat these in the response.
    finished_items: Vec<Value>,
    response: Option<Value>,
    has_streamed_text: bool,
    warnings: Warnings,
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn contents(items: &[Value]) -> impl Iterator<Item = &Value> {
    items.iter().filter(|it| it["type"] == "message").flat_map(|it| list(&it["content"]))
}

fn text_of(items: &[Value]) -> String {
    contents(items).filter_map(|it| it["text"].as_str().or(it["refusal"].as_str())).collect()
}

/// The items to send again, if they say more than the message does.
fn to_keep(mut items: Vec<Value>) -> Option<Vec<Value>> {
    // The server has stored nothing, so it could not look such reasoning up.
    let is_bare = |it: &Value| {
        it["type"] == "reasoning"
            && it["encrypted_content"].is_null()
            && list(&it["content"]).is_empty()
    };
    // Reasoning is refused unless something follows it.
    let end = items.iter().rposition(|it| it["type"] != "reasoning")?;
    items.truncate(end + 1);
    if items.extract_if(.., |it| is_bare(it)).count() > 0 {
        // An id would make the server ask for the reasoning that went with it.
        let followers = items.iter_mut().filter(|it| it["type"] != "reasoning");
        followers.filter_map(Value::as_object_mut).for_each(|it| drop(it.shift_remove("id")));
    }
    let is_plain = |it: &Value| {
        it["type"] == "function_call" || it["type"] == "message" && it["phase"].is_null()
    };
    (!items.iter().all(is_plain)).then_some(items)
}

impl Reply {
    fn end_with(&mut self, mut response: Value) -> Result<Vec<Delta>> {
        let error = error_in(&response);
        if list(&response["output"]).is_empty() && response.is_object() {
            response["output"] = std::mem::take(&mut self.finished_items).into();
        }
        let unseen =
            (!self.has_streamed_text).then(|| Delta::Text(text_of(list(&response["output"]))));
        let has_failed = ["failed", "cancelled"].iter().any(|it| response["status"] == *it);
        self.response = Some(response);
        match error {
            Some(error) => Err(error),
            None if has_failed => Err(cut_short("the provider ended it with an error")),
            None => Ok(Vec::from_iter(unseen)),
        }
    }
}

impl Decoder for Reply {
    fn take(&mut self, item: Item) -> Result<Vec<Delta>> {
        let mut event = match item {
            _ if self.is_done() => return Ok(Vec::new()),
            Item::Done => return Ok(Vec::new()),
            Item::Document(response) => return self.end_with(response),
            Item::Unreadable(text) => {
                self.warnings.add(format!("not JSON: {text}"));
                return Ok(Vec::new());
            }
            Item::Event(event) => event,
        };
        let piece = event["delta"].as_str().unwrap_or_default().to_owned();
        Ok(match event["type"].as_str().and_then(|it| it.strip_prefix("response.")) {
            Some("output_text.delta" | "refusal.delta") => {
                self.has_streamed_text = true;
                vec![Delta::Text(piece)]
            }
            Some("reasoning_summary_text.delta" | "reasoning_text.delta") => {
                vec![Delta::Reasoning(piece)]
            }
            Some("output_item.done") => {
                self.finished_items.push(event["item"].take());
                Vec::new()
            }
            Some("completed" | "incomplete" | "failed") => {
                self.end_with(event["response"].take())?
            }
            _ if event["type"] == "error" && event["error"].is_null() => {
                error_in(&json!({ "error": event })).map_or(Ok(Vec::new()), Err)?
            }
            _ => error_in(&event).map_or(Ok(Vec::new()), Err)?,
        })
    }

    fn has_finished(&self) -> bool {
        self.response.is_some()
    }

    fn is_done(&self) -> bool {
        self.response.is_some()
    }

    fn has_warnings(&self) -> bool {
        !self.warnings.0.is_empty()
    }

    fn usage(&self) -> Option<Usage> {
        usage_in(&self.response.as_ref()?["usage"])
    }

    fn finish(self, request: &ChatRequest, failure: Option<Error>) -> Result<ChatResponse> {
        let (usage, Self { response, warnings: Warnings(warnings), .. }) = (self.usage(), self);
        let Some(response) = response else {
            return Err(failure.unwrap_or_else(|| match warnings.first() {
                Some(text) => Error::malformed(format!("the model server's reply is {text}")),
                None => cut_short("the server never said that it had finished"),
            }));
        };
        let (items, mut calls) = (list(&response["output"]), Calls::default());
        if items.is_empty()
            && !["completed", "incomplete"].iter().any(|it| response["status"] == *it)
        {
            return Err(Error::malformed("the reply holds no answer: it is no finished response"));
        }
        for call in items.iter().filter(|it| it["type"] == "function_call") {
            let fields = [("id", "call_id"), ("name", "name"), ("arguments", "arguments")];
            calls.add(
                Opaque::from_iter(fields.map(|(ours, theirs)| (ours.into(), call[theirs].clone()))),
                false,
            )?;
        }
        let calls = calls.finish(request);
        let finish = match contents(items).any(|it| it["type"] == "refusal") {
            true => FinishReason::Refused,
            false => FinishReason::read(
                response["incomplete_details"]["reason"].as_str(),
                !calls.is_empty(),
            ),
        };
        let opaque =
            Opaque::from_iter(to_keep(items.to_vec()).map(|it| (ITEMS.to_owned(), it.into())));
        let message = ChatMessage::assistant(text_of(items)).with_opaque(opaque);
        let message = calls.into_iter().fold(message, ChatMessage::with_tool_call);
        Ok(ChatResponse { finish, usage, warnings, ..ChatResponse::new(message) })
    }
}
