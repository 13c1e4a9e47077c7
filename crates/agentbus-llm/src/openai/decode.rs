//! Reads a reply, as leniently as can be done without losing anything.

use serde_json::{Value, json};

use super::calls::Calls;
use super::decoder::{Decoder, Warnings, usage_in};
use super::merge::{join_reasoning, merge, take_text};
use super::sse::Item;
use crate::chat::{ChatMessage, ChatRequest, ChatResponse, FinishReason, Opaque, Part};
use crate::client::Delta;
use crate::error::{Error, Result};
use crate::http::cut_short;
use crate::provider::error_in;
use crate::usage::Usage;

/// Some servers give a small count that means nothing.
const MIN_REAL_COUNT: u64 = 256;
/// No server's context is too small for so many words.
const MIN_CUT: u64 = 1024;

/// A reply, as far as it has come.
#[derive(Default)]
pub(super) struct Reply {
    text: String,
    /// Parts of the content other than text, each with the length of the text before it.
    other_parts: Vec<(usize, Value)>,
    is_refusal: bool,
    calls: Calls,
    opaque: Opaque,
    finish: Option<String>,
    usage: Option<Usage>,
    warnings: Warnings,
    error: Option<Error>,
    has_events: bool,
    has_choice: bool,
    has_pieces: bool,
    /// The server has said so, in some way.
    has_finished: bool,
    is_done: bool,
    is_ollama: bool,
}

impl Decoder for Reply {
    fn has_finished(&self) -> bool {
        self.has_finished
    }

    fn is_done(&self) -> bool {
        self.is_done
    }

    fn take(&mut self, item: Item) -> Result<Vec<Delta>> {
        let mut deltas = Vec::new();
        match item {
            _ if self.is_done => {}
            Item::Done => (self.has_events, self.has_finished, self.is_done) = (true, true, true),
            Item::Unreadable(text) => self.warnings.add(format!("not JSON: {text}")),
            Item::Event(chunk) => {
                self.has_events = true;
                match error_in(&chunk) {
                    Some(error) if self.has_finished => self.warnings.add(error.to_string()),
                    Some(error) => {
                        self.usage = usage_in(&chunk["usage"]).or(self.usage);
                        return Err(error);
                    }
                    None => self.add(chunk, &mut deltas)?,
                }
            }
            Item::Document(Value::Array(chunks)) => {
                for chunk in chunks {
                    deltas.extend(self.take(Item::Document(chunk))?);
                }
            }
            Item::Document(body) => {
                // A lone chunk is a stream, which must say that it has finished.
                let is_chunk = body["choices"][0]["message"].is_null()
                    && body["choices"][0]["delta"].is_object();
                self.has_events |= is_chunk;
                self.has_finished |= !is_chunk;
                self.error = error_in(&body);
                self.add(body, &mut deltas)?;
            }
        }
        Ok(deltas)
    }

    fn usage(&self) -> Option<Usage> {
        self.usage
    }

    fn has_warnings(&self) -> bool {
        !self.warnings.0.is_empty()
    }

    fn finish(mut self, request: &ChatRequest, failure: Option<Error>) -> Result<ChatResponse> {
        if !self.has_finished {
            return Err(failure.unwrap_or_else(|| match self.warnings.0.first() {
                _ if self.has_events => cut_short("the server never said that it had finished"),
                Some(text) => Error::malformed(format!("the model server's reply is {text}")),
                None => cut_short("its body is empty"),
            }));
        }
        if self.has_pieces
            && let Some(Value::Array(details)) = self.opaque.get_mut("reasoning_details")
        {
            join_reasoning(details);
        }
        if !self.other_parts.is_empty() {
            self.opaque.insert("content".into(), self.parts());
        }
        let calls = self.calls.finish(request);
        if self.text.is_empty() && calls.is_empty() {
            if let Some(error) = self.error {
                return Err(error);
            }
            if !self.has_choice || !self.warnings.0.is_empty() {
                let why = self.warnings.0.first().map_or("it has no choices", String::as_str);
                return Err(Error::malformed(format!("the reply holds no answer: {why}")));
            }
        }
        self.warnings.0.extend(self.error.map(|error| error.to_string()));
        let finish = match self.is_refusal {
            true => FinishReason::Refused,
            false => FinishReason::read(self.finish.as_deref(), !calls.is_empty()),
        };
        let message = ChatMessage::assistant(self.text).with_opaque(self.opaque);
        let message = calls.into_iter().fold(message, ChatMessage::with_tool_call);
        let read = self.usage.map(|usage| usage.input_tokens);
        let read = read.filter(|&tokens| self.is_ollama || tokens >= MIN_REAL_COUNT);
        let cut_to = read.filter(|&tokens| has_more_than(tokens, request));
        self.warnings.0.extend(cut_to.map(|tokens| {
            format!("the server has read only {tokens} tokens of the request, as its context is too small")
        }));
        let Self { usage, warnings: Warnings(warnings), .. } = self;
        Ok(ChatResponse {
            finish,
            usage,
            warnings,
            prompt_was_cut: cut_to.is_some(),
            ..ChatResponse::new(message)
        })
    }
}

impl Reply {
    fn add(&mut self, mut chunk: Value, deltas: &mut Vec<Delta>) -> Result<()> {
        let usage = usage_in(&chunk["usage"]).or_else(|| usage_in(&chunk["choices"][0]["usage"]));
        self.usage = usage.or(self.usage);
        self.has_finished |= chunk["done"] == true;
        self.is_ollama |= chunk["system_fingerprint"] == "fp_ollama";
        let choices = match chunk.get_mut("choices").map(Value::take) {
            Some(Value::Array(choices)) => choices,
            Some(choice @ Value::Object(_)) => vec![choice],
            _ if chunk["message"].is_object() => vec![chunk],
            _ if self.has_events && (usage.is_some() || is_bookkeeping(&chunk)) => Vec::new(),
            _ => {
                self.warnings.add(format!("no choices in {chunk}"));
                Vec::new()
            }
        };
        // Usage comes by itself only at the end.
        self.has_finished |= choices.is_empty() && usage.is_some() && self.has_choice;
        for choice in choices {
            let Value::Object(mut choice) = choice else {
                self.warnings.add(format!("not a choice: {choice}"));
                continue;
            };
            let mut object = |name| match choice.remove(name) {
                Some(Value::Object(fields)) if !fields.is_empty() => Some(fields),
                Some(text @ Value::String(_)) => {
                    Some(Opaque::from_iter([("content".into(), text)]))
                }
                _ => None,
            };
            let (piece, whole) = (object("delta").or_else(|| object("text")), object("message"));
            match (whole, piece) {
                (Some(message), Some(_)) if !self.has_events => {
                    self.add_message(message, false, deltas)?;
                }
                (_, Some(piece)) => self.add_message(piece, true, deltas)?,
                (Some(mut message), None) => {
                    // Some servers end a stream of pieces with all of the message again.
                    message.retain(|name, _| !(self.has_pieces && self.holds(name)));
                    self.add_message(message, false, deltas)?;
                }
                (None, None) => {}
            }
            if let Some(reason) = take_text(&mut choice, "finish_reason") {
                if ["error", "abort"].contains(&&*reason) {
                    if self.has_events {
                        return Err(cut_short("the provider ended it with an error"));
                    }
                    self.warnings.add(format!("the provider gave the finish reason {reason:?}"));
                }
                (self.has_choice, self.has_finished, self.finish) = (true, true, Some(reason));
            }
        }
        Ok(())
    }

    /// Whether this field of the message has come already.
    fn holds(&self, field: &str) -> bool {
        match field {
            "content" | "refusal" => !self.text.is_empty() || !self.other_parts.is_empty(),
            "tool_calls" | "function_call" => !self.calls.is_empty(),
            _ => self.opaque.contains_key(field),
        }
    }

    fn add_message(
        &mut self,
        mut fields: Opaque,
        is_piece: bool,
        deltas: &mut Vec<Delta>,
    ) -> Result<()> {
        self.has_choice = true;
        self.has_pieces |= is_piece;
        let reasoning = ["reasoning_content", "reasoning"].map(|name| fields.get(name)?.as_str());
        deltas.extend(reasoning.into_iter().flatten().next().map(|it| Delta::Reasoning(it.into())));

        let before = self.text.len();
        self.add_content(fields.remove("content").unwrap_or_default());
        if let Some(refusal) = take_text(&mut fields, "refusal") {
            self.is_refusal = true;
            self.text.push_str(&refusal);
        }
        deltas.push(Delta::Text(self.text[before..].to_owned()));

        let (calls, legacy) = (fields.remove("tool_calls"), fields.remove("function_call"));
        let calls = match calls {
            Some(Value::Array(calls)) if !calls.is_empty() => calls,
            Some(Value::Array(_) | Value::Null) | None => Vec::from_iter(legacy),
            Some(call) => vec![call],
        };
        for call in calls {
            match call {
                Value::Object(call) => self.calls.add(call, is_piece)?,
                Value::Null => {}
                other => self.warnings.add(format!("not a tool call: {other}")),
            }
        }
        fields.remove("role");
        fields.remove("index");
        merge(&mut self.opaque, fields);
        Ok(())
    }

    fn add_content(&mut self, content: Value) {
        match content {
            Value::Null => {}
            Value::String(text) => self.text.push_str(&text),
            Value::Array(parts) => parts.into_iter().for_each(|part| self.add_content(part)),
            Value::Object(_) => match (content["type"].as_str(), content["text"].as_str()) {
                (None | Some("text" | "output_text"), Some(text)) => self.text.push_str(text),
                (Some("refusal"), _) => {
                    self.is_refusal = true;
                    self.text.push_str(content["refusal"].as_str().unwrap_or_default());
                }
                (Some(_), _) => self.other_parts.push((self.text.len(), content)),
                // Structured output that the server has already parsed.
                (None, None) => self.text.push_str(&content.to_string()),
            },
            other => self.text.push_str(&other.to_string()),
        }
    }

    /// The content in its parts, for a reply that had more than text.
    fn parts(&self) -> Value {
        let text = |text: &str| (!text.is_empty()).then(|| json!({ "type": "text", "text": text }));
        let (mut parts, mut from) = (Vec::new(), 0);
        for (to, part) in &self.other_parts {
            parts.extend(text(&self.text[from..*to]).into_iter().chain([part.clone()]));
            from = *to;
        }
        parts.into_iter().chain(text(&self.text[from..])).collect()
    }
}

/// Whether the messages have clearly more tokens than this in any tokenizer, none of which joins two words, or many
/// letters, into one. Ollama shows in no other way that it has cut a prompt.
fn has_more_than(tokens: u64, request: &ChatRequest) -> bool {
    let texts = || request.messages.iter().flat_map(ChatMessage::parts).filter_map(Part::as_text);
    let at_least = |text: &str| -> usize {
        let words = text.split(|c: char| !c.is_alphanumeric() && c != '_' && c != '\'');
        words.filter(|word| !word.is_empty()).map(|word| word.len().div_ceil(24)).sum()
    };
    let is_above = |count: usize| count as u64 > tokens.saturating_add(tokens / 8).max(MIN_CUT);
    is_above(texts().map(str::len).sum::<usize>() / 2) && is_above(texts().map(at_least).sum())
}

/// Whether an event with no choices has nothing to say.
fn is_bookkeeping(chunk: &Value) -> bool {
    let known = "id object created model system_fingerprint service_tier usage done type timings \
                 prompt_filter_results prompt_annotations obfuscation provider";
    let is_known = |name: &str| known.split(' ').any(|known| known == name);
    chunk
        .as_object()
        .is_some_and(|it| it.iter().all(|(name, value)| value.is_null() || is_known(name)))
}
