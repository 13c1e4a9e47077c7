//! The providers that speak OpenAI's protocol. The client knows none of these hosts, and so has to learn each
//! rule from its refusal.

use agentbus_llm::{Model, OpenAi};
use serde_json::{Value, json};

use super::rules::*;
use crate::mock::{Reply, events};

pub(super) fn providers() -> Vec<Provider> {
    let client = |url: &str| Model::new(OpenAi::new(url, "m").unwrap());
    let provider = |name, check, answer| Provider { name, client, check, answer };
    vec![
        provider("openai", openai, |body, intent| plain(body, intent, "call_", 29)),
        provider("mistral", mistral, |body, intent| plain(body, intent, "", 9)),
        provider("groq", groq, |body, intent| reasoned(body, intent, "reasoning")),
        provider("cerebras", cerebras, |body, intent| plain(body, intent, "", 9)),
        provider("deepseek", deepseek, |body, intent| reasoned(body, intent, "reasoning_content")),
        provider("openrouter", openrouter, streamed_reasoning),
        provider("gemini-compatible", gemini, signed_calls),
        provider("llama.cpp", llama_cpp, thinking_aloud),
    ]
}

fn messages(body: &Value) -> &[Value] {
    items(&body["messages"])
}

fn calls(body: &Value) -> impl Iterator<Item = &Value> {
    messages(body).iter().flat_map(|message| items(&message["tool_calls"]))
}

fn has_field(body: &Value, name: &str) -> bool {
    messages(body).iter().chain(calls(body)).any(|it| it.get(name).is_some())
}

fn results_follow_calls(body: &Value) -> Checked {
    let mut open = Vec::<&Value>::new();
    for message in messages(body) {
        let answered = open.iter().position(|id| **id == message["tool_call_id"]);
        require(
            answered.is_some() == (message["role"] == "tool"),
            "a tool message must follow its call",
        )?;
        require(
            message["role"] == "user" || !message["content"].to_string().contains(";base64,"),
            "Only a user may attach",
        )?;
        require(answered.is_some() || open.is_empty(), "each call needs a tool message")?;
        answered.map(|n| open.remove(n));
        open.extend(items(&message["tool_calls"]).iter().map(|call| &call["id"]));
    }
    require(open.is_empty(), "each call needs a tool message")
}

fn openai(body: &Value) -> Checked {
    results_follow_calls(body)?;
    let unsupported = "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead.";
    require(body.get("max_tokens").is_none(), unsupported)?;
    for call in calls(body) {
        require(
            is_plain(&call["function"]["name"]),
            "Invalid 'messages[1].tool_calls[0].function.name': string does not match pattern.",
        )?;
        require(
            text(&call["id"]).len() <= 40,
            "Invalid 'messages[1].tool_calls[0].id': string too long. Expected a string with maximum length 40",
        )?;
    }
    for tool in items(&body["tools"]) {
        require(
            is_one_object(&tool["function"]["parameters"]),
            "schema must have type 'object' and not have 'oneOf'/'anyOf'/'allOf'/'enum'/'not' at the top level",
        )?;
    }
    require(
        body.get("tools").is_none() || body["reasoning_effort"] == "none",
        "Function tools with reasoning_effort are not supported for m in /v1/chat/completions. To use function tools, use /v1/responses or set reasoning_effort to 'none'.",
    )
}

fn mistral(body: &Value) -> Checked {
    for name in ["reasoning_content", "reasoning", "reasoning_details", "extra_content"] {
        let detail = json!({"type": "extra_forbidden", "loc": ["body", "messages", 2, "assistant", name], "msg": "Extra inputs are not permitted"});
        if has_field(body, name) {
            return Err((422, json!({"object": "error", "message": {"detail": [detail]}})));
        }
    }
    results_follow_calls(body)?;
    for pair in messages(body).windows(2) {
        require(
            pair[0]["role"] != "tool" || pair[1]["role"] != "user",
            "Unexpected role 'user' after role 'tool'",
        )?;
    }
    for call in calls(body) {
        let id = text(&call["id"]);
        let is_valid = id.len() == 9 && id.chars().all(|c| c.is_ascii_alphanumeric());
        require(
            is_valid,
            format!("Tool call id was {id} but must be a-z, A-Z, 0-9, with a length of 9."),
        )?;
        require(is_plain(&call["function"]["name"]), "Function name must be a-z, A-Z, 0-9")?;
    }
    require(
        messages(body).last().unwrap()["role"] != "assistant",
        "Expected last role User or Tool",
    )
}

fn groq(body: &Value) -> Checked {
    for name in ["reasoning_content", "reasoning_details", "extra_content"] {
        require(
            !has_field(body, name),
            format!("'messages.1' : property '{name}' is unsupported"),
        )?;
    }
    results_follow_calls(body)
}

fn cerebras(body: &Value) -> Checked {
    if has_field(body, "reasoning_content") {
        let message = "messages.2.assistant.reasoning_content: property 'messages.2.assistant.reasoning_content' is unsupported";
        return Err((400, json!({"message": message, "code": "wrong_api_format"})));
    }
    results_follow_calls(body)
}

fn deepseek(body: &Value) -> Checked {
    let format = &body["response_format"]["type"];
    require(format != "json_schema", "This response_format type is unavailable now")?;
    let says_json = body["messages"].to_string().to_lowercase().contains("json");
    require(
        format != "json_object" || says_json,
        "Prompt must contain the word 'json' in some form",
    )?;
    require(
        ["", "auto", "none"]
            .iter()
            .any(|it| body.get("tool_choice").map_or(it.is_empty(), |choice| choice == it)),
        "Thinking mode does not support this tool_choice",
    )?;
    let is_bare =
        |it: &Value| it.get("tool_calls").is_some() && it.get("reasoning_content").is_none();
    require(
        !messages(body).iter().any(is_bare),
        "The `reasoning_content` in the thinking mode must be passed back to the API.",
    )?;
    results_follow_calls(body)
}

fn openrouter(body: &Value) -> Checked {
    for block in messages(body).iter().flat_map(|it| items(&it["reasoning_details"])) {
        // Nothing may be done about this, so that the test sees it.
        require(
            block["signature"] == sign(&[&block["text"]]),
            "the pieces of a block have not been joined",
        )?;
    }
    results_follow_calls(body)
}

fn gemini(body: &Value) -> Checked {
    let since_question = messages(body).iter().rev().take_while(|it| it["role"] != "user");
    for first in since_question.filter_map(|it| it["tool_calls"].get(0)) {
        let is_signed = first["extra_content"]["google"]["thought_signature"].is_string();
        require(is_signed, "Function call is missing a thought_signature in functionCall parts.")
            .map_err(|(status, body)| (status, json!([body])))?;
    }
    results_follow_calls(body)
}

fn llama_cpp(body: &Value) -> Checked {
    require(
        messages(body).iter().skip(1).all(|it| it["role"] != "system"),
        "System message must be at the beginning.",
    )?;
    results_follow_calls(body)
}

fn message(body: &Value, intent: Intent, prefix: &str, length: usize) -> Value {
    let call = |(n, (name, arguments)): (usize, (String, Value))| {
        let id = format!("{prefix}{}", sign(&[body, &n.into()]).repeat(3));
        json!({"id": id[..length], "type": "function", "function": {"name": name, "arguments": arguments.to_string()}})
    };
    match intent {
        Intent::Say(text) => json!({"role": "assistant", "content": text}),
        Intent::Call(calls) => {
            json!({"role": "assistant", "tool_calls": Vec::from_iter(calls.into_iter().enumerate().map(call))})
        }
    }
}

fn usage() -> Value {
    json!({"prompt_tokens": 3, "completion_tokens": 4})
}

fn whole(message: Value) -> Reply {
    Reply::json(
        json!({"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage()}),
    )
}

fn plain(body: &Value, intent: Intent, prefix: &str, length: usize) -> Reply {
    whole(message(body, intent, prefix, length))
}

fn reasoned(body: &Value, intent: Intent, field: &str) -> Reply {
    let mut message = message(body, intent, "functions.call:", 44);
    message[field] = "Let me think.".into();
    whole(message)
}

fn signed_calls(body: &Value, intent: Intent) -> Reply {
    let mut message = message(body, intent, "function-call-", 30);
    if let Some(first) = message.pointer_mut("/tool_calls/0") {
        first["extra_content"] = json!({"google": {"thought_signature": "c2ln"}});
    }
    whole(message)
}

fn thinking_aloud(body: &Value, intent: Intent) -> Reply {
    let aloud = |text| Intent::Say(format!("<think>Is it {{\"urgency\": 9}}?</think>\n{text}"));
    plain(body, if let Intent::Say(text) = intent { aloud(text) } else { intent }, "", 32)
}

fn streamed_reasoning(body: &Value, intent: Intent) -> Reply {
    let piece = |field: &str, value: &str| json!({"choices": [{"delta": {"reasoning_details": [{"type": "reasoning.text", "index": 0, field: value}]}}]});
    let last = json!({"choices": [{"delta": message(body, intent, "toolu_", 22), "finish_reason": "stop"}], "usage": usage()});
    let signature = sign(&[&"Hm hm hm".into()]);
    let pieces = [
        piece("text", "Hm"),
        piece("text", " hm"),
        piece("text", " hm"),
        piece("signature", &signature),
        last,
    ];
    Reply::stream([events(&pieces), "data: [DONE]\n\n".into()])
}
