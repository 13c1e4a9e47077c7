//! Puts tool calls together, from servers that differ in how they tell them apart.

use std::collections::HashSet;

use serde::de::IgnoredAny;
use serde_json::Value;

use super::merge::{merge, take_text};
use crate::chat::{ChatMessage, ChatRequest, Opaque, ToolCall};
use crate::error::{Error, Result};

const MAX_CALLS: usize = 1024;

#[derive(Default)]
pub(super) struct Calls(Vec<Draft>);

/// A call, or a piece of one.
#[derive(Default)]
struct Draft {
    index: Option<String>,
    id: Option<String>,
    name: Option<String>,
    arguments: String,
    opaque: Opaque,
}

impl Draft {
    fn read(mut fields: Opaque) -> Self {
        let (index, id) = (take_text(&mut fields, "index"), take_text(&mut fields, "id"));
        fields.remove("type");
        let mut nested = match fields.remove("function") {
            Some(Value::Object(function)) => Some(function),
            Some(Value::String(name)) => {
                fields.insert("name".into(), name.into());
                None
            }
            _ => None,
        };
        let function = nested.as_mut().unwrap_or(&mut fields);
        let name = take_text(function, "name");
        let arguments =
            take_text(function, "arguments").or_else(|| take_text(function, "parameters"));
        if let Some(mut rest) = nested {
            rest.retain(|name, value| name != "index" && !value.is_null());
            fields.extend((!rest.is_empty()).then(|| ("function".into(), rest.into())));
        }
        fields.retain(|_, value| !value.is_null());
        Self { index, id, name, arguments: arguments.unwrap_or_default(), opaque: fields }
    }

    fn has_whole_arguments(&self) -> bool {
        self.arguments.trim_end().ends_with('}')
            && serde_json::from_str::<IgnoredAny>(&self.arguments).is_ok()
    }

    /// Whether `piece` begins another call, though it has this one's index or none.
    fn is_followed_by(&self, piece: &Self) -> bool {
        if piece.name.is_none() || self.name.is_none() {
            return false;
        }
        match (&self.id, &piece.id) {
            (Some(ours), Some(theirs)) if ours == theirs => {
                let is_fresh = piece.arguments.starts_with('{')
                    && ![&*self.arguments, "{}"].contains(&&*piece.arguments)
                    && self.arguments != "{}";
                (self.name != piece.name || is_fresh) && self.has_whole_arguments()
            }
            (Some(_), Some(_)) => true,
            _ => {
                let only_repeats_name =
                    self.name == piece.name && piece.arguments.is_empty() && piece.index.is_some();
                // With nothing else to go by, two names with no arguments between are two calls.
                let is_bare = self.arguments.is_empty() && piece.index.is_none();
                (!only_repeats_name && self.has_whole_arguments())
                    || (is_bare && self.name != piece.name)
            }
        }
    }

    fn absorb(&mut self, piece: Self) {
        self.id = self.id.take().or(piece.id);
        match (&mut self.name, piece.name) {
            (Some(name), Some(more)) if *name != more => name.push_str(&more),
            (name @ None, more) => *name = more,
            _ => {}
        }
        // Some servers open with `{}`, or close with all of the arguments again.
        if piece.arguments.starts_with('{') && self.has_whole_arguments() {
            if piece.arguments == "{}" {
                return merge(&mut self.opaque, piece.opaque);
            }
            if self.arguments == "{}" || self.arguments == piece.arguments {
                self.arguments.clear();
            }
        }
        self.arguments.push_str(&piece.arguments);
        merge(&mut self.opaque, piece.opaque);
    }
}

impl Calls {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds a whole call, or a piece of one from a stream.
    pub(super) fn add(&mut self, fields: Opaque, is_piece: bool) -> Result<()> {
        let piece = Draft::read(fields);
        let known =
            |same: fn(&Draft, &Draft) -> bool| self.0.iter().rposition(|it| same(it, &piece));
        let same_id = known(|a, b| {
            b.id.is_some() && a.id == b.id && (b.index.is_none() || a.index == b.index)
        });
        let earlier = same_id.or_else(|| match piece.index {
            // A piece with no name cannot begin a call, whatever its index.
            Some(_) if piece.name.is_none() && piece.id.is_none() => {
                known(|a, b| a.index == b.index).or_else(|| known(|a, _| a.index.is_none()))
            }
            Some(_) => known(|a, b| a.index == b.index),
            None => self.0.len().checked_sub(1),
        });
        match earlier.filter(|&n| is_piece && !self.0[n].is_followed_by(&piece)) {
            Some(n) => self.0[n].absorb(piece),
            None if self.0.len() == MAX_CALLS => {
                return Err(Error::malformed(format!("the reply has over {MAX_CALLS} tool calls")));
            }
            None => self.0.push(piece),
        }
        Ok(())
    }

    /// Gives an id to each call that has none of its own. One with no name is kept, so that the
    /// model hears of its mistake.
    pub(super) fn finish(mut self, request: &ChatRequest) -> Vec<ToolCall> {
        self.0.retain(|draft| draft.name.is_some() || !draft.arguments.is_empty());
        if self.0.is_empty() {
            return Vec::new();
        }
        let earlier = request.messages.iter().flat_map(ChatMessage::tool_calls).map(ToolCall::id);
        let given = self.0.iter().filter_map(|draft| draft.id.as_deref());
        let taken: HashSet<_> = earlier.chain(given).map(str::to_owned).collect();
        // Nine letters and digits, which is what Mistral's models require.
        let mut spare = (1..).map(|n| format!("call{n:05}")).filter(|id| !taken.contains(id));
        let mut seen = HashSet::new();
        let finish = |Draft { id, name, arguments, opaque, .. }| {
            let id = id.filter(|id| seen.insert(id.clone())).or_else(|| spare.next());
            let name = name.unwrap_or_else(|| "unnamed".into());
            ToolCall::new(id.unwrap_or_default(), name, arguments).with_opaque(opaque)
        };
        self.0.into_iter().map(finish).collect()
    }
}
