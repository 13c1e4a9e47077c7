//! Splits a body into JSON values, whether it is server-sent events, JSON lines or one document.
//!
//! A parser that keeps to the standard would drop what servers really send: a last event with no
//! blank line after it, events with none between them, and llama.cpp's `error:` field.

use serde_json::{Value, json};

/// What a body is made of.
pub(super) enum Item {
    /// One event of a stream.
    Event(Value),
    /// A body that is a single JSON value.
    Document(Value),
    /// `[DONE]`.
    Done,
    Unreadable(String),
}

#[derive(Default)]
pub(super) struct Splitter {
    /// The line that has not ended yet.
    line: Vec<u8>,
    after_return: bool,
    is_stream: bool,
    /// The event's data, while it is not yet valid JSON.
    data: String,
    data_lines: usize,
    is_error: bool,
    /// The lines before the first field of an event, which are all if this is no stream.
    document: String,
}

/// An event with more lines than this is parsed only at its end, which keeps the work linear.
const EAGER_LINES: usize = 4;

impl Splitter {
    pub(super) fn push(&mut self, bytes: &[u8]) -> Vec<Item> {
        let mut items = Vec::new();
        for piece in bytes.split_inclusive(|byte| matches!(byte, b'\n' | b'\r')) {
            let after_return = std::mem::replace(&mut self.after_return, piece.ends_with(b"\r"));
            match piece {
                b"\n" if after_return => {}
                [line @ .., b'\n' | b'\r'] => {
                    self.line.extend_from_slice(line);
                    self.end_line(&mut items);
                }
                _ => self.line.extend_from_slice(piece),
            }
        }
        items
    }

    /// Whether part of a value has come, so that the server has no reason to pause.
    pub(super) fn is_within_value(&self) -> bool {
        !(self.line.trim_ascii().is_empty() && self.data.is_empty() && self.document.is_empty())
    }

    pub(super) fn finish(&mut self) -> Vec<Item> {
        let mut items = Vec::new();
        self.end_line(&mut items);
        self.end_event(&mut items);
        self.end_document(&mut items);
        items
    }

    fn end_line(&mut self, items: &mut Vec<Item>) {
        let bytes = std::mem::take(&mut self.line);
        let line = String::from_utf8_lossy(&bytes);
        let line = line.trim_start_matches('\u{feff}').trim_start();
        match line.split_once(':') {
            Some((field @ ("data" | "error"), data)) => {
                self.is_stream = true;
                self.end_document(items);
                self.is_error |= field == "error";
                self.add_data(data.trim(), items);
            }
            Some(("event", name)) => self.is_error = name.trim() == "error",
            Some(("" | "id" | "retry", _)) => {}
            _ if line.is_empty() => self.end_event(items),
            _ if self.is_stream => self.add_data(line, items),
            _ => self.document.extend([line, "\n"]),
        }
    }

    fn add_data(&mut self, data: &str, items: &mut Vec<Item>) {
        if data == "[DONE]" {
            self.end_event(items);
            return items.push(Item::Done);
        }
        self.data.extend([data, "\n"]);
        self.data_lines += 1;
        if self.data_lines <= EAGER_LINES
            && let Ok(value) = parse(&self.data)
        {
            items.push(self.event(value));
        }
    }

    fn end_event(&mut self, items: &mut Vec<Item>) {
        let data = std::mem::take(&mut self.data);
        match (!data.trim().is_empty()).then(|| parse(&data)) {
            None => {}
            Some(Ok(value)) => items.push(self.event(value)),
            Some(Err(_)) if self.is_error => items.push(self.event(data.trim().into())),
            // With no blank lines between events, good ones may follow a bad one.
            Some(Err(_)) => items.extend(data.lines().map(event_or_text)),
        }
        (self.data_lines, self.is_error) = (0, false);
    }

    fn event(&mut self, value: Value) -> Item {
        self.data.clear();
        self.data_lines = 0;
        match std::mem::take(&mut self.is_error) && value.get("error").is_none() {
            true => Item::Event(json!({ "error": value })),
            false => Item::Event(value),
        }
    }

    fn end_document(&mut self, items: &mut Vec<Item>) {
        let text = std::mem::take(&mut self.document);
        let is_json = |line: &str| parse(line).is_ok_and(|it| it.is_object());
        if text.is_empty() {
            return;
        }
        match parse(&text) {
            Ok(value) if !self.is_stream => items.push(Item::Document(value)),
            _ if text.lines().next().is_some_and(is_json) => {
                items.extend(text.lines().map(event_or_text));
            }
            _ => items.push(Item::Unreadable(text.trim().to_owned())),
        }
    }
}

fn event_or_text(line: &str) -> Item {
    parse(line).map_or_else(|_| Item::Unreadable(line.to_owned()), Item::Event)
}

/// Also reads half of a surrogate pair, which JavaScript and Python write for an emoji that is cut.
fn parse(text: &str) -> serde_json::Result<Value> {
    serde_json::from_str(text).or_else(|error| match text.contains("\\u") {
        true => serde_json::from_str(&without_lone_surrogates(text)),
        false => Err(error),
    })
}

fn without_lone_surrogates(mut rest: &str) -> String {
    let unit = |text: &str| u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok();
    let mut mended = String::new();
    while let Some(at) = rest.find('\\') {
        let (before, escape) = rest.split_at(at);
        let (length, is_lone) = match (unit(escape), escape.get(6..).and_then(unit)) {
            (Some(0xd800..0xdc00), Some(0xdc00..0xe000)) => (12, false),
            (Some(0xd800..0xe000), _) => (6, true),
            _ => (escape.ceil_char_boundary(2), false),
        };
        mended.extend([before, if is_lone { "\\ufffd" } else { &escape[..length] }]);
        rest = &escape[length..];
    }
    mended + rest
}
