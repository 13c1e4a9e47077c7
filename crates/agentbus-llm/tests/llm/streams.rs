//! Streamed replies of the OpenAI-compatible client.

use agentbus_llm::*;
use serde_json::{Value, json};

use crate::mock::{End, Mock, Reply, events, said};
use crate::support::*;

fn delta(delta: Value) -> Value {
    json!({"choices": [{"index": 0, "delta": delta, "finish_reason": null}], "usage": null})
}

fn finish() -> Value {
    json!({"choices": [{"delta": {}, "finish_reason": "stop"}]})
}

async fn read(reply: Reply) -> Result<ChatResponse, Error> {
    stream(&client(&Mock::replying([reply]).await), &"Hi".into()).await.0
}

/// Opens as Azure does, with OpenRouter's comment.
fn body() -> String {
    let chunks = events(&[
        json!({"choices": [], "prompt_filter_results": []}),
        delta(json!({"role": "assistant", "reasoning": "Hm"})),
        delta(json!({"reasoning": "Hm", "content": "Grüße, "})),
        delta(json!({"content": "世界 🌍"})),
        delta(
            json!({"tool_calls": [{"index": 0, "id": "a", "function": {"name": "f", "arguments": "{\"n\""}}]}),
        ),
        delta(json!({"tool_calls": [{"index": 0, "function": {"arguments": ":1}"}}]})),
        finish(),
        json!({"choices": [], "usage": {"prompt_tokens": 3, "completion_tokens": 4}}),
    ]);
    format!("\u{feff}: PROCESSING\n\n{chunks}data: [DONE]\n\n")
}

#[tokio::test]
async fn a_stream_split_at_any_byte_gives_the_same_result() {
    let message = ChatMessage::assistant("Grüße, 世界 🌍")
        .with_tool_call(ToolCall::new("a", "f", r#"{"n":1}"#))
        .with_opaque([("reasoning".into(), json!("HmHm"))].into_iter().collect());
    let expected = ChatResponse::new(message).with_usage(Usage::new(3, 4));
    let (thought, text) = (Delta::Reasoning("Hm".into()), |text: &str| Delta::Text(text.into()));
    let pieces = [thought.clone(), thought, text("Grüße, "), text("世界 🌍")];

    let folded = body().replace("\"choices\":", "\ndata: \"choices\":").replace('\n', "\r\n");
    let forms = [
        folded,
        body().replace('\n', "\r"),
        body().replace("\n\n", "\n").replace("data: ", "data:"),
    ];
    let mut replies =
        Vec::from_iter(forms.iter().map(|form| Reply::stream(form.as_bytes().chunks(1))));
    let bytes = forms[0].as_bytes();
    replies.extend((0..bytes.len()).map(|at| Reply::stream([&bytes[..at], &bytes[at..]])));
    let server = Mock::replying(replies.clone()).await;
    let model = client(&server);
    for n in 0..replies.len() {
        let (response, deltas) = stream(&model, &"Hi".into()).await;
        assert_eq!((&response.unwrap(), &deltas[..]), (&expected, &pieces[..]), "reply {n}");
    }
}

#[tokio::test]
async fn a_stream_cut_at_any_byte_before_it_has_finished_is_an_error() {
    let body = body();
    let last = finish().to_string();
    let finished = body.find(&last).unwrap() + last.len();
    let cut = |at: usize| {
        Reply::stream([&body.as_bytes()[..at]]).ending([End::Properly, End::Abruptly][at % 2])
    };
    let server = Mock::replying((0..body.len()).map(cut)).await;
    let model = client(&server);
    for at in 0..body.len() {
        let result = stream(&model, &"Hi".into()).await.0;
        assert_eq!(result.is_ok(), at >= finished, "cut at {at}: {result:?}");
        if let Err(error) = result
            && at > body.find("Grüße").unwrap()
        {
            assert_eq!(error.kind(), ErrorKind::Incomplete, "cut at {at}");
        }
    }
}

#[tokio::test]
async fn any_way_of_saying_that_it_has_finished_will_do() {
    let text = events(&[delta(json!({"content": "Hi"}))]);
    let usage = json!({"choices": [], "usage": {"prompt_tokens": 1, "completion_tokens": 1}});
    for reply in [
        Reply::stream([text.clone(), "data: [DONE]".into()]),
        Reply::stream([text.clone(), "data: [DONE]\n\n".into()]).ending(End::Never),
        Reply::stream([text.clone(), format!("data: {}", finish())]),
        Reply::stream([text.clone(), events(&[usage])]),
        Reply::stream([format!("{}\n{}\n", delta(json!({"content": "Hi"})), finish())]),
        Reply::stream([
            r#"{"message": {"content": "H"}}"#,
            "\n",
            r#"{"message": {"content": "i"}, "done": true}"#,
        ]),
        Reply::stream([
            text,
            events(&[
                json!({"choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}]}),
            ]),
        ]),
    ] {
        assert_eq!(read(reply).await.unwrap().text(), "Hi");
    }
}

#[tokio::test]
async fn a_closing_message_adds_only_what_the_pieces_lacked() {
    let call = json!({"id": "a", "function": {"name": "f", "arguments": "{}"}});
    let message = json!({"content": "Hi", "tool_calls": [call], "signature": "c2ln"});
    let closing = json!({"choices": [{"message": message, "finish_reason": "tool_calls"}]});
    for piece in [json!({"role": "assistant"}), json!({"content": "Hi"}), message] {
        let chunks = events(&[delta(piece), closing.clone()]);
        let response = read(Reply::stream([chunks])).await.unwrap();
        assert_eq!((response.text().as_ref(), response.tool_calls().len()), ("Hi", 1));
        assert_eq!(response.message.opaque()["signature"], "c2ln");
    }
}

#[tokio::test]
async fn only_a_stream_gives_up_its_plain_connection() {
    let server = Mock::replying([said("Hi"), said("Hi")]).await;
    let model = client(&server);
    model.complete(&"Hi".into(), None).await.unwrap();
    stream(&model, &"Hi".into()).await.0.unwrap();
    let closes = server.requests().into_iter().map(|it| it.head.contains("connection: close"));
    assert_eq!(closes.collect::<Vec<_>>(), [false, true]);
}

#[tokio::test]
async fn an_error_in_a_stream_keeps_the_providers_text() {
    for error in [
        r#"data: {"error": {"code": 502, "message": "It broke"}, "choices": [{"finish_reason": "error"}]}"#,
        r#"error: {"code": 500, "message": "It broke"}"#,
        "event: error\ndata: It broke",
    ] {
        let reply = Reply::stream([
            &events(&[delta(json!({"content": "Hi"}))]),
            error,
            "\n\ndata: [DONE]\n\n",
        ]);
        let error = read(reply).await.unwrap_err();
        assert!(
            error.kind() == ErrorKind::Provider && error.to_string().contains("It broke"),
            "{error:?}"
        );
    }
}

#[tokio::test]
async fn a_garbled_event_is_a_warning() {
    let rest = events(&[delta(json!({"content": "Hi"})), finish()]);
    for garbled in ["data: {oops\n\n", "data: {oops\n"] {
        let response = read(Reply::stream([garbled, &rest])).await.unwrap();
        assert_eq!(
            (response.text().as_ref(), &response.warnings[..]),
            ("Hi", &["not JSON: {oops".to_owned()][..])
        );
    }
}

#[tokio::test]
async fn streamed_calls_are_told_apart_however_the_server_marks_them() {
    let piece = |index: Option<u32>, id: Option<&str>, name: Option<&str>, arguments: Value| json!({"index": index, "id": id, "function": {"name": name, "arguments": arguments}});
    let (zero, one, a, b, f) = (Some(0), Some(1), Some("a"), Some("b"), Some("f"));
    let (head, first, second) = (|| json!("{\"n\":"), || json!({"n": 1}), || json!({"n": 2}));
    let styles = [
        (
            "interleaved",
            vec![
                piece(zero, a, f, head()),
                piece(one, b, f, head()),
                piece(zero, None, None, json!("1}")),
                piece(one, None, None, json!("2}")),
            ],
        ),
        (
            "no index",
            vec![
                piece(None, a, f, head()),
                piece(None, None, None, json!("1}")),
                piece(None, b, f, second()),
            ],
        ),
        (
            "only ids",
            vec![
                piece(None, a, f, head()),
                piece(None, b, f, second()),
                piece(None, a, None, json!("1}")),
            ],
        ),
        ("one index", vec![piece(zero, a, f, first()), piece(zero, b, f, second())]),
        ("one id", vec![piece(zero, a, f, first()), piece(one, a, f, second())]),
        ("no marks", vec![piece(None, Some(""), f, first()), piece(None, None, f, second())]),
        (
            "repeats",
            vec![
                piece(zero, a, f, head()),
                piece(zero, a, f, json!("1}")),
                piece(one, b, f, json!("{}")),
                piece(one, None, None, second()),
            ],
        ),
    ];
    for (style, pieces) in styles {
        let chunks = Vec::from_iter(
            pieces.iter().map(|piece| delta(json!({"tool_calls": [piece]}))).chain([finish()]),
        );
        let response = read(Reply::stream([events(&chunks)])).await.unwrap();
        let calls = response.tool_calls();
        let got: Vec<_> =
            calls.iter().map(|it| (it.name(), it.parse_arguments().unwrap())).collect();
        assert_eq!(got, [("f", first()), ("f", second())], "{style}");
        assert!(
            calls[0].id() != calls[1].id() && response.finish == FinishReason::ToolCalls,
            "{style}"
        );
    }
}

#[tokio::test]
async fn whole_calls_that_look_alike_stay_apart() {
    let call = |call: Value| delta(json!({"tool_calls": [call]}));
    let with_id = |city| {
        call(
            json!({"id": "a", "function": {"name": "f", "arguments": json!({"city": city}).to_string()}}),
        )
    };
    let bare = |name| call(json!({"function": {"name": name}}));
    for chunks in [[with_id("Oslo"), with_id("Rome"), finish()], [bare("f"), bare("g"), finish()]] {
        let response = read(Reply::stream([events(&chunks)])).await.unwrap();
        assert_eq!(response.message.tool_calls().len(), 2, "{chunks:?}");
    }
}

#[tokio::test]
async fn an_event_that_is_not_understood_is_a_warning_and_an_abort_is_an_error() {
    let text = || delta(json!({"content": "Half"}));
    let odd = events(&[text(), json!({"detail": "upstream failed"}), json!({"id": "1"}), finish()]);
    let warnings = read(Reply::stream([odd])).await.unwrap().warnings;
    assert!(warnings.len() == 1 && warnings[0].contains("upstream failed"));
    let aborted = events(&[text(), json!({"choices": [{"delta": {}, "finish_reason": "abort"}]})]);
    assert_eq!(read(Reply::stream([aborted])).await.unwrap_err().kind(), ErrorKind::Incomplete);
}

#[tokio::test]
async fn half_of_an_emoji_loses_no_other_text() {
    let body = r#"{"choices": [{"message": {"content": "\\ud83d \ud83c\udf0d é\ud83d"}}]}"#;
    assert_eq!(read(Reply::status(200, body)).await.unwrap().text(), "\\ud83d 🌍 é\u{fffd}");
}
