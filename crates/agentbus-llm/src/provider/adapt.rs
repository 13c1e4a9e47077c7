//! Makes a copy of a request that follows a server's rules. The history itself never changes, so it suits
//! the next model too.

use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};

use super::rules::{BUILT_IN_TOOLS, Rule, Rules};
use super::schema::{as_one_object, without_bounds};
use crate::chat::{
    ChatMessage, ChatRequest, Opaque, OutputFormat, Part, Role, ToolChoice, ToolSpec,
};

const MAX_NAME_LEN: usize = 64;
const MAX_ID_LEN: usize = 40;
/// What Gemini takes for the signature of a call that another model has made.
const NO_SIGNATURE: &str = "skip_thought_signature_validator";

#[derive(PartialEq)]
pub(super) struct Adapted {
    pub(super) request: ChatRequest,
    /// The tools that go by another name there, each with that name.
    pub(super) aliases: HashMap<String, String>,
}

pub(super) fn adapt(request: &ChatRequest, rules: &Rules) -> Adapted {
    let mut request = request.clone();
    let aliases = name_tools(&mut request);
    choose_tools(&mut request, rules);
    describe_format(&mut request, rules);
    set_options(&mut request, rules);
    request.messages.iter_mut().for_each(ChatMessage::inline_text_attachments);
    if !rules.uses_responses() {
        move_attachments_of_results(&mut request.messages);
    }
    if request.tools.is_empty() && rules.has(Rule::CallsNeedTools) {
        request.messages.iter_mut().for_each(calls_into_text);
    }
    request.messages.iter_mut().for_each(fill_blank);
    order_roles(&mut request.messages, rules);
    replace_ids(&mut request.messages, rules);
    choose_fields(&mut request.messages, rules);
    Adapted { request, aliases }
}

fn is_plain(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}

fn plain_name(name: &str) -> String {
    let plain = name.chars().take(MAX_NAME_LEN).map(|c| if is_plain(c) { c } else { '_' });
    if name.is_empty() { "_".to_owned() } else { plain.collect() }
}

/// Every provider checks the names of tools, and some those that a model has made up too.
fn name_tools(request: &mut ChatRequest) -> HashMap<String, String> {
    let mut aliases = HashMap::new();
    for n in 0..request.tools.len() {
        let tool = &request.tools[n];
        let mut name = plain_name(tool.name());
        if name != tool.name() || BUILT_IN_TOOLS.contains(&tool.name()) {
            let stem = name[..name.len().min(MAX_NAME_LEN - 8)].to_owned();
            for number in 2.. {
                let is_taken = request.tools.iter().any(|other| other.name() == name);
                if !is_taken && !BUILT_IN_TOOLS.contains(&&*name) {
                    break;
                }
                name = format!("{stem}_{number}");
            }
            aliases.insert(tool.name().to_owned(), name.clone());
        }
        let (parameters, is_blank) =
            (as_one_object(tool.parameters()), tool.description().trim().is_empty());
        if name != tool.name() || parameters.is_some() || is_blank {
            let description = if is_blank { tool.name() } else { tool.description() };
            let parameters = parameters.unwrap_or_else(|| tool.parameters().clone());
            request.tools[n] = ToolSpec::new(name, description, parameters);
        }
    }
    let chosen =
        if let ToolChoice::Named(name) = &mut request.tool_choice { Some(name) } else { None };
    let calls = request.messages.iter_mut().flat_map(|it| &mut it.tool_calls);
    for name in calls.map(|call| &mut call.name).chain(chosen) {
        *name = aliases.get(name).cloned().unwrap_or_else(|| plain_name(name));
    }
    aliases
}

/// Adds to the system message, as some servers take only one.
fn instruct(request: &mut ChatRequest, text: &str) {
    match request.messages.first_mut().filter(|it| it.role() == Role::System) {
        Some(first) => *first = ChatMessage::system(format!("{}\n\n{text}", first.text())),
        None => request.messages.insert(0, ChatMessage::system(text)),
    }
}

fn choose_tools(request: &mut ChatRequest, rules: &Rules) {
    if !rules.has(Rule::NoForcedTool) || request.tools.is_empty() {
        return;
    }
    match std::mem::take(&mut request.tool_choice) {
        ToolChoice::Auto => {}
        ToolChoice::None => request.tools.clear(),
        ToolChoice::Required => instruct(request, "Answer by calling a tool."),
        ToolChoice::Named(name) => {
            request.tools.retain(|tool| tool.name() == name);
            instruct(request, &format!("Answer by calling the tool `{name}`."));
        }
    }
}

/// The prompt always has the format, as llama.cpp only holds the model to it and does not show it.
fn describe_format(request: &mut ChatRequest, rules: &Rules) {
    let text = match &request.format {
        OutputFormat::Text => return,
        OutputFormat::JsonObject => "Answer with only a JSON object.".to_owned(),
        OutputFormat::JsonSchema(schema) => {
            format!("Answer with only JSON that follows this schema: {schema}")
        }
    };
    instruct(request, &text);
    match &mut request.format {
        format if rules.has(Rule::NoFormat) => *format = OutputFormat::Text,
        OutputFormat::JsonSchema(schema) if rules.has(Rule::NoJsonSchema) => {
            let is_object = schema.get("type").is_none_or(|it| it == "object");
            request.format = if is_object { OutputFormat::JsonObject } else { OutputFormat::Text };
        }
        OutputFormat::JsonSchema(schema) if rules.has(Rule::PlainSchema) => without_bounds(schema),
        _ => {}
    }
}

fn set_options(request: &mut ChatRequest, rules: &Rules) {
    let extra = &mut request.extra;
    if let Some(tokens) = request.max_tokens.take_if(|_| rules.has(Rule::MaxCompletionTokens)) {
        extra.entry("max_completion_tokens").or_insert(tokens.into());
    }
    if rules.uses_responses() && !rules.has(Rule::NoEncryptedReasoning) {
        extra.entry("include").or_insert(json!(["reasoning.encrypted_content"]));
    }
    if rules.has(Rule::NoCacheControl) {
        extra.shift_remove("cache_control");
    }
    if rules.has(Rule::ToolsNeedNoReasoningEffort) && !request.tools.is_empty() {
        extra.entry("reasoning_effort").or_insert("none".into());
    }
    if rules.has(Rule::NoThinkingOption) {
        extra.shift_remove("thinking");
    }
}

/// A result can hold only text, so its images and files follow the results of its turn as a user's message.
fn move_attachments_of_results(messages: &mut Vec<ChatMessage>) {
    let (mut moved, mut rest) = (Vec::new(), std::mem::take(messages).into_iter().peekable());
    while let Some(mut message) = rest.next() {
        if message.role() == Role::Tool {
            moved.extend(message.parts.extract_if(.., |part| part.as_text().is_none()));
        }
        messages.push(message);
        if !moved.is_empty() && rest.peek().is_none_or(|next| next.role() != Role::Tool) {
            messages
                .push_mut(ChatMessage::user("The tools gave these attachments:"))
                .parts
                .append(&mut moved);
        }
    }
}

fn calls_into_text(message: &mut ChatMessage) {
    if message.role() == Role::Tool {
        *message = ChatMessage::user(format!("The tool gave: {}", message.text()));
    } else if !message.tool_calls.is_empty() {
        let calls = message.tool_calls.iter();
        let calls = calls.map(|it| format!("\nI call `{}` with {}", it.name(), it.arguments()));
        *message = ChatMessage::assistant((message.text() + &*String::from_iter(calls)).trim());
    }
}

fn fill_blank(message: &mut ChatMessage) {
    message.parts.retain(|part| !matches!(part, Part::Text(text) if text.trim().is_empty()));
    if message.parts.is_empty() && message.tool_calls.is_empty() {
        message.parts.push(Part::Text("(empty)".to_owned()));
    }
}

fn order_roles(messages: &mut Vec<ChatMessage>, rules: &Rules) {
    let (alternates, user_first) = (rules.has(Rule::Alternate), rules.has(Rule::UserFirst));
    if !(alternates || user_first) {
        return;
    }
    for message in std::mem::take(messages) {
        let last = messages.last_mut().filter(|it| it.role() != Role::System);
        match (last.as_ref().map(|it| it.role()), message.role(), last) {
            (None, Role::Assistant, _) => messages.push(ChatMessage::user("Begin.")),
            _ if !alternates => {}
            (Some(Role::Tool), Role::User, _) => messages.push(ChatMessage::assistant("OK")),
            (Some(Role::Assistant), Role::Assistant, _) => {
                messages.push(ChatMessage::user("Go on."))
            }
            (Some(Role::User), Role::User, Some(last)) => {
                last.parts.extend(message.parts);
                if last.parts.iter().all(|part| matches!(part, Part::Text(_))) {
                    let texts = last.parts.iter().filter_map(Part::as_text);
                    *last = ChatMessage::user(Vec::from_iter(texts).join("\n\n"));
                }
                continue;
            }
            _ => {}
        }
        messages.push(message);
    }
}

/// A call's new id depends only on those before it, so that a growing history keeps its start.
fn replace_ids(messages: &mut [ChatMessage], rules: &Rules) {
    let is_valid = match (rules.has(Rule::ShortIds), rules.has(Rule::PlainIds)) {
        (true, _) => |id: &str| id.len() == 9 && id.chars().all(|c| c.is_ascii_alphanumeric()),
        (_, true) => |id: &str| (1..=MAX_ID_LEN).contains(&id.len()) && id.chars().all(is_plain),
        _ => return,
    };
    let (mut taken, mut unanswered) = (HashSet::new(), Vec::new());
    for message in messages {
        if let Some(id) = &mut message.tool_call_id {
            if let Some(n) = unanswered.iter().position(|(old, _)| old == id) {
                (_, *id) = unanswered.remove(n);
            }
            continue;
        }
        unanswered.clear();
        for call in &mut message.tool_calls {
            let (old, mut number) = (call.id.clone(), taken.len());
            while !is_valid(&call.id) || !taken.insert(call.id.clone()) {
                (call.id, number) = (format!("id{number:07}"), number + 1);
            }
            unanswered.push((old, call.id.clone()));
        }
    }
}

/// The names of a message's fields that only some server understands. Its content counts by its parts' types.
pub(super) fn opaque_names(message: &ChatMessage) -> impl Iterator<Item = &str> {
    let calls = message.tool_calls.iter().flat_map(|call| call.opaque.keys());
    let names = message.opaque.keys().chain(calls).map(String::as_str);
    names.filter(|name| !["content", "function"].contains(name)).chain(part_types(&message.opaque))
}

fn part_types(opaque: &Opaque) -> impl Iterator<Item = &str> {
    let parts = opaque.get("content").and_then(Value::as_array).into_iter().flatten();
    parts.filter_map(|part| part["type"].as_str()).filter(|name| *name != "text")
}

fn choose_fields(messages: &mut [ChatMessage], rules: &Rules) {
    let question = messages.iter().rposition(|it| it.role() == Role::User).unwrap_or(0);
    let answers = messages.iter_mut().enumerate().filter(|(_, it)| it.role() == Role::Assistant);
    for (n, ChatMessage { opaque, tool_calls, .. }) in answers {
        let drops_all =
            rules.has(Rule::NoReasoning) || n < question && rules.has(Rule::NoEarlierReasoning);
        if part_types(opaque).any(|name| rules.refused_fields.contains(name)) {
            opaque.shift_remove("content");
        }
        for fields in tool_calls.iter_mut().map(|call| &mut call.opaque).chain([&mut *opaque]) {
            fields.retain(|name, _| !drops_all && !rules.refused_fields.contains(name));
        }
        if rules.has(Rule::NeedsReasoning) {
            // Kimi refuses an empty one.
            opaque.entry("reasoning_content").or_insert(" ".into());
        }
        if let Some(first) = tool_calls.first_mut().filter(|_| rules.has(Rule::NeedsSignatures)) {
            let unsigned = || json!({ "google": { "thought_signature": NO_SIGNATURE } });
            first.opaque.entry("extra_content").or_insert_with(unsigned);
        }
    }
}
