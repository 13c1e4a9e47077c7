//! Between our chat types and genai's.

use genai::adapter::AdapterKind;
use genai::chat::{self as theirs, ChatOptions, ChatResponseFormat, ContentPart, MessageContent};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::chat::{
    Attachment, ChatMessage, ChatRequest, ChatResponse, FinishReason, Opaque, OutputFormat, Part,
    Role, ToolCall, ToolChoice,
};
use crate::error::{Error, ErrorKind, Result};
use crate::usage::Usage;

/// The opaque field that holds what came through genai.
const GENAI_FIELD: &str = "agentbus.genai";
/// genai leaves other files out of a request to Bedrock.
const FOR_BEDROCK: &str = "image/png image/jpeg image/gif image/webp application/pdf application/msword \
                           application/vnd.openxmlformats-officedocument.wordprocessingml.document \
                           application/vnd.ms-excel application/vnd.openxmlformats-officedocument.spreadsheetml.sheet";

fn unsupported(kind: AdapterKind, what: &str) -> Error {
    Error::config(format!("the client for {kind} cannot send {what}"))
}

pub(super) fn request(
    kind: AdapterKind,
    ours: &ChatRequest,
) -> Result<(theirs::ChatRequest, ChatOptions)> {
    if kind == AdapterKind::BedrockApi && !ours.extra.is_empty() {
        return Err(unsupported(kind, "extra fields"));
    }
    let mut request = theirs::ChatRequest::new(messages(kind, &ours.messages)?);
    request.tools = (!ours.tools.is_empty()).then(|| {
        let tools = ours.tools.iter().map(|tool| {
            let described = theirs::Tool::new(tool.name()).with_description(tool.description());
            described.with_schema(tool.parameters().clone())
        });
        tools.collect()
    });
    let mut options = ChatOptions {
        temperature: ours.temperature,
        max_tokens: ours.max_tokens,
        // The field moves with the conversation. This marks the tools and the system message, for other conversations.
        cache_control: ours
            .extra
            .get("cache_control")
            .filter(|it| it.get("ttl").is_none())
            .map(|_| theirs::CacheControl::Ephemeral),
        capture_usage: Some(true),
        capture_content: Some(true),
        capture_reasoning_content: Some(true),
        capture_tool_calls: Some(true),
        extra_body: (!ours.extra.is_empty()).then(|| ours.extra.clone().into()),
        tool_choice: match &ours.tool_choice {
            ToolChoice::Auto => None,
            ToolChoice::None => Some(theirs::ToolChoice::None),
            ToolChoice::Required => Some(theirs::ToolChoice::Required),
            ToolChoice::Named(name) => Some(theirs::ToolChoice::tool(name)),
        },
        ..ChatOptions::default()
    };
    if let OutputFormat::JsonSchema(schema) = &ours.format {
        let spec = theirs::JsonSpec::new("answer", schema.clone());
        options.response_format = Some(ChatResponseFormat::JsonSpec(spec));
    }
    Ok((request, options))
}

fn messages(kind: AdapterKind, ours: &[ChatMessage]) -> Result<Vec<theirs::ChatMessage>> {
    let (mut messages, mut calls) = (Vec::new(), &[][..]);
    // The results of one turn must be in one message.
    for group in ours.chunk_by(|a, b| a.role() == Role::Tool && b.role() == Role::Tool) {
        let first = &group[0];
        messages.push(match first.role() {
            Role::System => theirs::ChatMessage::system(first.text().into_owned()),
            Role::User => theirs::ChatMessage::user(content(kind, first)?),
            Role::Assistant => {
                calls = first.tool_calls();
                theirs::ChatMessage::assistant(content(kind, first)?)
            }
            Role::Tool => {
                let results = group.iter().map(|message| result(message, calls)).collect();
                theirs::ChatMessage::tool(MessageContent::from_tool_responses(results))
            }
        });
    }
    Ok(messages)
}

/// Gemini matches a result by the tool's name.
fn result(message: &ChatMessage, calls: &[ToolCall]) -> theirs::ToolResponse {
    let mut result =
        theirs::ToolResponse::new(message.tool_call_id().unwrap_or_default(), message.text());
    result.fn_name =
        calls.iter().find(|call| call.id() == result.call_id).map(|call| call.name().into());
    result
}

fn content(kind: AdapterKind, message: &ChatMessage) -> Result<MessageContent> {
    // Signatures hold only for the provider that made them.
    let signed = message.opaque().get(GENAI_FIELD).and_then(|field| field.get(kind.as_lower_str()));
    if let Some(mut parts) = signed.and_then(|parts| Vec::<ContentPart>::deserialize(parts).ok()) {
        // Their names and ids may have been made to suit the provider.
        let mut ours = message.tool_calls().iter();
        for part in &mut parts {
            if let ContentPart::ToolCall(call) = part
                && let Some(ours) = ours.next()
            {
                (call.call_id, call.fn_name) = (ours.id().into(), ours.name().into());
            }
        }
        // Gemini may sign a blank text, which the others refuse.
        parts.retain(|it| {
            kind == AdapterKind::Gemini || it.as_text().is_none_or(|it| !it.trim().is_empty())
        });
        return Ok(MessageContent::from_parts(parts));
    }
    let mut parts = Vec::new();
    for part in message.parts() {
        parts.push(match part {
            Part::Text(text) => ContentPart::from_text(text),
            Part::Image(url) => image(kind, url)?,
            Part::Attachment(it) => attachment(kind, it)?,
        });
    }
    parts.extend(message.tool_calls().iter().map(|call| {
        ContentPart::ToolCall(theirs::ToolCall {
            call_id: call.id().into(),
            fn_name: call.name().into(),
            fn_arguments: call.arguments_object(),
            thought_signatures: None,
        })
    }));
    Ok(MessageContent::from_parts(parts))
}

fn attachment(kind: AdapterKind, it: &Attachment) -> Result<ContentPart> {
    if kind == AdapterKind::BedrockApi
        && !FOR_BEDROCK.split(' ').any(|known| known == it.media_type())
    {
        let what = format!("a file of the type {}", it.media_type());
        return Err(unsupported(kind, &what).with_kind(ErrorKind::Attachment));
    }
    Ok(ContentPart::from_binary_base64(it.media_type(), it.base64(), it.name().map(str::to_owned)))
}

fn image(kind: AdapterKind, url: &str) -> Result<ContentPart> {
    match url.strip_prefix("data:").and_then(|rest| rest.split_once(";base64,")) {
        Some((media_type, data)) => Ok(ContentPart::from_binary_base64(media_type, data, None)),
        None if kind == AdapterKind::Gemini => {
            let path = url.split(['?', '#']).next().unwrap_or(url).to_lowercase();
            let format = ["png", "webp", "gif"].into_iter().find(|format| path.ends_with(format));
            Ok(ContentPart::from_binary_url(
                format!("image/{}", format.unwrap_or("jpeg")),
                url,
                None,
            ))
        }
        None => Err(unsupported(kind, "an image by URL; give its bytes")),
    }
}

pub(super) fn response(
    kind: AdapterKind,
    mut parts: Vec<ContentPart>,
    stop: Option<theirs::StopReason>,
    usage: &theirs::Usage,
) -> Result<ChatResponse> {
    if parts.is_empty() && stop.is_none() {
        return Err(Error::malformed("the reply holds no answer"));
    }
    let mut message =
        ChatMessage::assistant(String::from_iter(parts.iter().filter_map(ContentPart::as_text)));
    for part in &mut parts {
        let ContentPart::ToolCall(call) = part else { continue };
        let ours = match &call.fn_arguments {
            Value::String(text) => ToolCall::new(&call.call_id, &call.fn_name, text),
            arguments => ToolCall::new(&call.call_id, &call.fn_name, arguments),
        };
        call.fn_arguments = ours.arguments_object();
        message = message.with_tool_call(ours);
    }
    let is_plain = |part: &ContentPart| {
        part.is_text() || part.as_tool_call().is_some_and(|call| call.thought_signatures.is_none())
    };
    if !parts.iter().all(is_plain) {
        let field = (GENAI_FIELD.to_owned(), json!({ kind.as_lower_str(): parts }));
        message = message.with_opaque(Opaque::from_iter([field]));
    }
    let finish = match &stop {
        Some(theirs::StopReason::ContentFilter(_)) => FinishReason::Refused,
        stop => {
            FinishReason::read(stop.as_ref().map(|it| it.raw()), !message.tool_calls().is_empty())
        }
    };
    // genai reads a count of zero as none.
    let count = |tokens: Option<i32>| u64::try_from(tokens?).ok();
    let (of_input, of_output) =
        (usage.prompt_tokens_details.as_ref(), usage.completion_tokens_details.as_ref());
    let usage = count(usage.prompt_tokens).map(|input| Usage {
        cache_read_tokens: of_input.and_then(|it| count(it.cached_tokens)).unwrap_or(0),
        cache_write_tokens: of_input.and_then(|it| count(it.cache_creation_tokens)).unwrap_or(0),
        reasoning_tokens: of_output.and_then(|it| count(it.reasoning_tokens)).unwrap_or(0),
        ..Usage::new(input, count(usage.completion_tokens).unwrap_or(0))
    });
    Ok(ChatResponse {
        finish,
        usage: usage.filter(|usage| usage.total() > 0),
        ..ChatResponse::new(message)
    })
}
