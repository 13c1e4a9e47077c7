//! OpenAI's Responses API, with a model that reasons.

use agentbus_llm::{Model, OpenAi};
use serde_json::{Value, json};

use super::rules::*;
use crate::mock::{Reply, events};

pub(super) fn provider() -> Provider {
    let client = |url: &str| Model::new(OpenAi::new(url, "m").unwrap().responses());
    Provider { name: "responses", client, check, answer }
}

fn check(body: &Value) -> Checked {
    let known = "model store stream input tools tool_choice text temperature max_output_tokens include reasoning";
    for name in body.as_object().unwrap().keys() {
        require(known.split(' ').any(|it| it == name), format!("Unknown parameter: '{name}'."))?;
    }
    let input = items(&body["input"]);
    let ids = |kind: &'static str| {
        input.iter().filter(move |it| it["type"] == kind).map(|it| &it["call_id"])
    };
    require(
        ids("function_call").eq(ids("function_call_output")),
        "No tool output found for function call",
    )?;
    for (n, item) in input.iter().enumerate() {
        let foreign = ["reasoning_content", "reasoning_details", "tool_calls", "extra_content"];
        require(foreign.iter().all(|it| item.get(it).is_none()), "Unknown parameter in input")?;
        let follows_reasoning = input[..n].iter().any(|it| it["type"] == "reasoning");
        require(
            item["type"] == "reasoning" || item["id"].is_null() || follows_reasoning,
            "An item lacks its 'reasoning' item",
        )?;
        match text(&item["type"]) {
            "reasoning" => {
                require(
                    item["encrypted_content"].is_string(),
                    "Items are not persisted when `store` is set to false.",
                )?;
                require(
                    input.get(n + 1).is_some_and(|it| it["id"].is_string()),
                    "'reasoning' lacks its following item",
                )?;
            }
            "function_call" => {
                require(
                    is_plain(&item["name"]),
                    "Invalid 'input[1].name': string does not match pattern.",
                )?;
                require(
                    text(&item["call_id"]).len() <= 40,
                    "Invalid 'input[1].call_id': string too long.",
                )?;
            }
            _ => {}
        }
    }
    for tool in items(&body["tools"]) {
        require(
            is_plain(&tool["name"]) && is_one_object(&tool["parameters"]),
            "Invalid schema for function",
        )?;
    }
    Ok(())
}

fn answer(body: &Value, intent: Intent) -> Reply {
    let id = |prefix: &str, n: usize| format!("{prefix}_{}", sign(&[body, &n.into()]));
    let mut output = vec![json!({"type": "reasoning", "id": id("rs", 0), "summary": []})];
    // Some servers give none, whatever they are asked.
    if !items(&body["input"]).len().is_multiple_of(3) {
        output[0]["encrypted_content"] = "e30=".into();
    }
    match intent {
        Intent::Say(text) => {
            let content = json!([{"type": "output_text", "text": text, "annotations": []}]);
            output.push(json!({"type": "message", "id": id("msg", 0), "role": "assistant", "phase": "final_answer", "content": content}));
        }
        Intent::Call(calls) => output.extend(calls.into_iter().enumerate().map(|(n, (name, arguments))| {
            json!({"type": "function_call", "id": id("fc", n), "call_id": id("call", n), "name": name, "arguments": arguments.to_string()})
        })),
    }
    let response = json!({"status": "completed", "output": output, "usage": {"input_tokens": 3, "output_tokens": 4}});
    Reply::stream([events(&[json!({"type": "response.completed", "response": response})])])
}
