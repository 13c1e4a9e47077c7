//! The providers that have protocols of their own.

use std::collections::HashSet;

use agentbus_llm::{GenAi, Model, Result};
use serde_json::{Value, json};

use super::rules::*;
use crate::mock::Reply;

fn at(url: &str, client: Result<GenAi>) -> Model {
    Model::new(client.unwrap().base_url(url).unwrap())
}

pub(super) fn providers() -> [Provider; 3] {
    [
        Provider {
            name: "anthropic",
            client: |url| at(url, GenAi::anthropic("claude-x", "key")),
            check: anthropic,
            answer: as_anthropic,
        },
        Provider {
            name: "gemini",
            client: |url| at(url, GenAi::gemini("gemini-3-x", "key")),
            check: gemini,
            answer: as_gemini,
        },
        Provider {
            name: "bedrock",
            client: |url| at(url, GenAi::bedrock("eu-west-1", "x", "key")),
            check: bedrock,
            answer: as_bedrock,
        },
    ]
}

/// Whether the results of each message are those of the calls in the one before.
fn is_paired<'a>(
    messages: &'a [Value],
    call: impl Fn(&'a Value) -> Option<&'a Value>,
    result: impl Fn(&'a Value) -> Option<&'a Value>,
) -> bool {
    let blocks = |n: usize| {
        messages.get(n).map_or(&[][..], |it| items(it.get("content").unwrap_or(&it["parts"])))
    };
    (0..=messages.len()).all(|n| {
        let calls = n.checked_sub(1).map_or(&[][..], blocks).iter().filter_map(&call);
        calls.eq(blocks(n).iter().filter_map(&result))
    })
}

/// What thinking is bound to, when it follows so many messages.
fn prefix(body: &Value, messages: usize) -> String {
    let system = body.pointer("/system/0/text").unwrap_or(&body["system"]);
    let tools = items(&body["tools"]).iter().map(|it| json!([it["name"], it["input_schema"]]));
    sign(&[system, &tools.collect(), &items(&body["messages"])[..messages].into()])
}

fn anthropic(body: &Value) -> Checked {
    let (messages, mut ids) = (items(&body["messages"]), HashSet::new());
    require(messages[0]["role"] == "user", "messages: first message must use the \"user\" role")?;
    require(
        messages.last().unwrap()["role"] == "user",
        "The conversation must end with a user message.",
    )?;
    let is_paired = is_paired(messages, |it| it.get("id"), |it| it.get("tool_use_id"));
    require(is_paired, "`tool_use` ids were found without `tool_result` blocks immediately after")?;
    for (n, message) in messages.iter().enumerate() {
        let texts = items(&message["content"])
            .iter()
            .filter_map(|it| it.get("text"))
            .chain([&message["content"]]);
        require(
            texts.filter_map(Value::as_str).all(|it| !it.trim().is_empty()),
            "text content blocks must contain non-whitespace text",
        )?;
        for block in items(&message["content"]) {
            require(
                block["type"] != "tool_use" || is_plain(&block["id"]) && ids.insert(&block["id"]),
                "tool_use ids must be plain and unique",
            )?;
            require(
                block["type"] != "thinking" || block["signature"] == prefix(body, n),
                "Invalid `signature` in `thinking` block. The block is bound to a different conversation.",
            )?;
        }
    }
    for tool in items(&body["tools"]) {
        require(tool.get("type").is_none(), "this mock has no built-in tools")?;
        require(
            is_one_object(&tool["input_schema"]),
            "input_schema does not support oneOf, allOf, or anyOf at the top level",
        )?;
    }
    let schema = body["output_config"].to_string();
    require(
        !schema.contains("minimum") && !schema.contains("uint32"),
        "For 'integer' type, property 'minimum' is not supported",
    )
}

fn as_anthropic(body: &Value, intent: Intent) -> Reply {
    let thinking = json!({"type": "thinking", "thinking": "Hm", "signature": prefix(body, items(&body["messages"]).len())});
    let call = |(n, (name, input)): (usize, (String, Value))| json!({"type": "tool_use", "id": format!("toolu_{}", sign(&[body, &n.into()])), "name": name, "input": input});
    let blocks = match intent {
        Intent::Say(text) => vec![json!({"type": "text", "text": text})],
        Intent::Call(calls) => [json!({"type": "text", "text": "\n"})]
            .into_iter()
            .chain(calls.into_iter().enumerate().map(call))
            .collect(),
    };
    let content = [vec![thinking], blocks].concat();
    Reply::json(
        json!({"content": content, "stop_reason": "end_turn", "usage": {"input_tokens": 3, "output_tokens": 4}}),
    )
}

fn gemini(body: &Value) -> Checked {
    let contents = items(&body["contents"]);
    require(
        contents[0]["role"] == "user",
        "Please ensure that function call turn comes immediately after a user turn",
    )?;
    let is_paired = is_paired(
        contents,
        |it| it.pointer("/functionCall/name"),
        |it| it.pointer("/functionResponse/name"),
    );
    require(
        is_paired,
        "Please ensure that the number of function response parts is equal to the number of function call parts",
    )?;
    for parts in contents.iter().map(|it| items(&it["parts"])) {
        require(!parts.is_empty(), "contents.parts must not be empty")?;
        let first = parts.iter().find(|it| it.get("functionCall").is_some());
        require(
            first.is_none_or(|it| it["thoughtSignature"].is_string()),
            "Function call is missing a thought_signature",
        )?;
    }
    Ok(())
}

fn as_gemini(_: &Value, intent: Intent) -> Reply {
    let mut parts = match intent {
        Intent::Say(text) => vec![json!({"text": text})],
        Intent::Call(calls) => calls
            .into_iter()
            .map(|(name, args)| json!({"functionCall": {"name": name, "args": args}}))
            .collect(),
    };
    parts[0]["thoughtSignature"] = "c2ln".into();
    let usage = json!({"promptTokenCount": 3, "candidatesTokenCount": 4, "totalTokenCount": 7});
    Reply::json(
        json!({"candidates": [{"content": {"parts": parts}, "finishReason": "STOP"}], "usageMetadata": usage}),
    )
}

fn bedrock(body: &Value) -> Checked {
    let messages = items(&body["messages"]);
    let takes_turns = messages
        .iter()
        .zip(["user", "assistant"].iter().cycle())
        .all(|(it, role)| it["role"] == *role);
    require(takes_turns, "A conversation must alternate between user and assistant roles.")?;
    let is_paired = is_paired(
        messages,
        |it| it.pointer("/toolUse/toolUseId"),
        |it| it.pointer("/toolResult/toolUseId"),
    );
    require(is_paired, "Expected toolResult blocks")?;
    for block in messages.iter().flat_map(|it| items(&it["content"])) {
        let texts = items(&block["toolResult"]["content"])
            .iter()
            .chain([block])
            .filter_map(|it| it["text"].as_str());
        require(
            texts.into_iter().all(|it| !it.trim().is_empty()),
            "The text field in the ContentBlock object is blank.",
        )?;
        if let Some(call) = block.get("toolUse") {
            require(
                is_plain(&call["name"]) && is_plain(&call["toolUseId"]),
                "Member must satisfy regular expression pattern: [a-zA-Z0-9_-]+",
            )?;
            require(
                body.get("toolConfig").is_some(),
                "The toolConfig field must be defined when using toolUse and toolResult content blocks.",
            )?;
        }
    }
    for tool in items(&body["toolConfig"]["tools"]).iter().map(|it| &it["toolSpec"]) {
        require(tool["description"] != "", "Member must have length greater than or equal to 1")?;
        require(
            is_one_object(&tool["inputSchema"]["json"]),
            "The value at inputSchema.json.type must be one of the following: object.",
        )?;
    }
    Ok(())
}

fn as_bedrock(body: &Value, intent: Intent) -> Reply {
    let call = |(n, (name, input)): (usize, (String, Value))| json!({"toolUse": {"toolUseId": format!("tooluse_{}", sign(&[body, &n.into()])), "name": name, "input": input}});
    let content = match intent {
        Intent::Say(text) => vec![json!({"text": text})],
        Intent::Call(calls) => calls.into_iter().enumerate().map(call).collect(),
    };
    let usage = json!({"inputTokens": 3, "outputTokens": 4, "totalTokens": 7});
    Reply::json(
        json!({"output": {"message": {"content": content}}, "stopReason": "end_turn", "usage": usage}),
    )
}
