//! Generated conversations, against a mock of each provider that refuses what the real one does.

mod compatible;
#[cfg(feature = "genai")]
mod native;
mod responses;
mod rules;

use std::sync::{Arc, Mutex};

use agentbus::{CancellationToken, Result};
use agentbus_llm::*;
use serde_json::{Value, json};

use self::rules::{Intent, Provider};
use crate::mock::{Mock, Reply};
use crate::support::*;

type Random = Arc<Mutex<fastrand::Rng>>;

#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(tag = "by")]
enum Lookup {
    Order { number: u32 },
    Name { name: String },
}

#[derive(Debug, PartialEq, serde::Deserialize, schemars::JsonSchema)]
struct Ticket {
    urgency: u32,
    area: Option<String>,
}

fn providers() -> Vec<Provider> {
    let mut all = compatible::providers();
    all.push(responses::provider());
    #[cfg(feature = "genai")]
    all.extend(native::providers());
    all.sort_by_key(|provider| provider.name);
    all
}

/// Also gives the refusals, which it notes.
async fn serve(
    provider: Provider,
    mind: impl Fn(&Value) -> Intent + Send + Sync + 'static,
) -> (Mock, Model, Notes) {
    let refusals = Notes::default();
    let noted = refusals.clone();
    let server = Mock::start(move |request| {
        let reply = match (provider.check)(&request.body) {
            _ if request.head.contains("/responses ") && provider.name != "responses" => {
                Reply::status(404, "")
            }
            Ok(()) => (provider.answer)(&request.body, mind(&request.body)),
            Err((status, body)) => {
                noted.add(&body);
                Reply::status(status, body.to_string())
            }
        };
        std::future::ready(reply)
    })
    .await;
    let model = (provider.client)(&server.url);
    (server, model, refusals)
}

fn random_intent(random: &mut fastrand::Rng, body: &Value) -> Intent {
    let body = body.to_string();
    // The name by which it has been offered.
    let search =
        body.split('"').find(|word| word.starts_with("web_search")).unwrap_or("web_search");
    let calls = [
        ("get_weather", json!({"city": "Oslo"})),
        ("functions.stock", json!({})),
        ("look_up", json!({"by": "Order", "number": 7})),
        (search, json!({})),
        ("say_nothing", json!({})),
        ("hang_up", json!({})),
        ("camera", json!({})),
        ("transfer_to_human", json!({"message": "Yours."})),
    ];
    let mut pick = || calls[random.usize(..calls.len())].clone();
    match (pick(), pick(), random.u8(..4)) {
        (call, _, 0) => Intent::calling([call]),
        (first, second, 1) => Intent::calling([first, second]),
        _ => Intent::Say("Fine.".into()),
    }
}

fn tools(searches: &Notes) -> Vec<Tool> {
    let searches = searches.clone();
    let search = async move |()| {
        searches.add("searched");
        Ok("found")
    };
    let look_up = async |lookup| match lookup {
        Lookup::Order { number } => Ok(number.to_string()),
        Lookup::Name { name } => Ok(name),
    };
    let hang_up = async |(), tool: ToolContext<'_>| {
        tool.handler()?.cancellation_token().cancel();
        std::future::pending::<Result<(), ToolError>>().await
    };
    vec![
        weather(),
        Tool::new("look_up", "Finds an order", look_up),
        Tool::new("web_search", "Searches our own pages", search),
        Tool::new("say_nothing", "", async |()| Ok("")),
        Tool::new("camera", "Takes a picture", async |()| Ok(picture(20, 1))),
        Tool::with_context("hang_up", "Ends the call", hang_up),
        Tool::handoff("human", "Hands over"),
    ]
}

#[tokio::test]
async fn no_provider_refuses_a_generated_conversation_for_good() -> Result<()> {
    let (random, searches) = (Random::default(), Notes::default());
    let (mut servers, mut models) = (Vec::new(), Models::from(model(&Scripted::new())));
    for provider in providers() {
        let random = random.clone();
        let (server, model, refusals) =
            serve(provider, move |body| random_intent(&mut random.lock().unwrap(), body)).await;
        models = models.tagged(provider.name, model);
        servers.push((provider.name, server, refusals));
    }
    for seed in 0..40 {
        println!("seed {seed}");
        *random.lock().unwrap() = fastrand::Rng::with_seed(seed);
        let mut choose = fastrand::Rng::with_seed(!seed);
        let windows = [
            Window::Unbounded,
            Window::Last(5),
            Window::HeadAndTail { head: 2, tail: 4 },
            Window::Tokens(90),
            Window::Summary(1200),
        ];
        let agent = Conversational::new("a", "Help.", models.clone())
            .window(windows[choose.usize(..windows.len())]);
        let (runtime, tool_loop) = (started().await, ToolLoop::new().max_turns(3));
        let live = agent.live_tools();
        agent.tools(tools(&searches)).tool_loop(tool_loop).register(&runtime).await?;
        let mut name = "";
        for step in 0..20 {
            if step == 0 || choose.u8(..3) == 0 {
                name = servers[choose.usize(..servers.len())].0;
                runtime.send(SelectClient::new(name), "a/1").await?;
            }
            match choose.u8(..30) {
                0..3 => {
                    runtime.send(UpdateSystemMessage::new(format!("Rule {step}.")), "a/1").await?
                }
                3 => tools(&searches).iter().for_each(|tool| live.remove(tool.spec().name())),
                _ => {}
            }
            let (question, token) =
                (["Well?", "Well?", "", " "][choose.usize(..4)], CancellationToken::new());
            let attachment = match choose.u8(..12) {
                0 => Some(picture(20, 2)),
                1 => Some(Attachment::new("application/pdf", b"%PDF-1.4")?),
                2 => Some(Attachment::new("text/csv", b"a,b")?.with_name("a.csv")),
                _ => None,
            };
            let answer = runtime
                .send(
                    attachment.into_iter().fold(question.into(), AgentMessage::with_attachment),
                    "a/1",
                )
                .cancellation_token(token.clone())
                .await;
            assert!(answer.is_ok() || token.is_cancelled(), "{name}: {answer:?}");
        }
    }
    assert!(!searches.all().is_empty());
    for (name, server, refusals) in servers {
        // Signed reasoning is given up anew whenever the messages before it change.
        let lasting = Vec::from_iter(
            refusals.all().into_iter().filter(|it| !it.contains("Invalid `signature`")),
        );
        assert!(server.requests().len() > 30 && lasting.len() <= 6, "{name}: {lasting:#?}");
    }
    Ok(())
}

#[tokio::test]
async fn each_provider_is_sent_each_attachment_of_a_question_and_of_a_result() -> Result<()> {
    let (photo, shot) = (picture(20, 2), picture(20, 1));
    let (pdf, table) = (
        Attachment::new("application/pdf", b"%PDF-1.4")?,
        Attachment::new("text/csv", b"lamp,500")?,
    );
    for provider in providers() {
        let sees = shot.base64().to_owned();
        let mind = move |body: &Value| match body.to_string().contains(&sees) {
            true => Intent::Say("I see.".into()),
            false => Intent::calling([("camera", json!({})), ("say_nothing", json!({}))]),
        };
        let ((server, model, _), runtime) = (serve(provider, mind).await, started().await);
        Conversational::new("a", "", model)
            .tools(tools(&Notes::default()))
            .register(&runtime)
            .await?;
        let question = [&photo, &pdf, &table]
            .into_iter()
            .cloned()
            .fold("Look".into(), AgentMessage::with_attachment);
        assert!(
            ask(&runtime, "a/1", question).await.text().ends_with("I see."),
            "{}",
            provider.name
        );
        let sent = server.requests().pop().unwrap().body.to_string();
        assert!(
            [photo.base64(), pdf.base64(), "lamp,500"].iter().all(|it| sent.contains(it)),
            "{sent}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn each_provider_gives_structured_output_and_a_forced_call() -> Result<()> {
    for provider in providers() {
        println!("{}", provider.name);
        let mind = |body: &Value| match body.to_string() {
            body if body.contains("get_weather") => {
                Intent::calling([("get_weather", json!({"city": "Oslo"}))])
            }
            body if body.contains(r#"\"urgency\""#) => Intent::Say(r#"{"urgency": 2}"#.into()),
            _ => Intent::Say("I have not been shown the schema.".into()),
        };
        let (server, model, _) = serve(provider, mind).await;
        let ticket: Ticket = model.structured(&"It broke.".into(), None).await?;
        assert_eq!(ticket, Ticket { urgency: 2, area: None });
        let sent = server.requests().pop().unwrap().body.to_string();
        assert!(sent.find("urgency") < sent.find("area"), "{sent}");

        let request =
            ChatRequest::from("Oslo?").tool(weather::<()>().spec().clone()).max_tokens(99);
        let response = model
            .complete(&request.tool_choice(ToolChoice::Named("get_weather".into())), None)
            .await?;
        assert_eq!(
            (response.tool_calls()[0].name(), response.usage),
            ("get_weather", Some(Usage::new(3, 4)))
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_tool_that_has_a_built_in_name_is_still_ours_and_passes_the_approver() -> Result<()> {
    for provider in providers() {
        let mind = |body: &Value| match body.to_string() {
            body if body.contains("not approved") => Intent::Say("Refused.".into()),
            body => Intent::calling([(
                body.split('"').find(|it| it.starts_with("web_search")).unwrap(),
                json!({}),
            )]),
        };
        let ((_server, model, _), seen) = (serve(provider, mind).await, Notes::default());
        let noted = seen.clone();
        let refuse = move |call: &ToolCall| {
            noted.add(call.name());
            Err("no".into())
        };
        let tools = Toolset::from_iter(tools(&Notes::default()));
        let outcome = ToolLoop::new()
            .approver(refuse)
            .run(&model, &tools, &mut "Go".into(), &mut (), None)
            .await?;
        assert!(outcome.text.ends_with("Refused."));
        assert_eq!(seen.all(), ["web_search"]);
    }
    Ok(())
}
