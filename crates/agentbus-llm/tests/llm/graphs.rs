//! Graphs of agents.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use agentbus::prelude::*;
use agentbus::{Event, Result};
use agentbus_llm::*;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::store::{Watched, killed_after};
use crate::support::*;

/// `tests/graphs/record_graphs.py` says what these mean.
#[derive(serde::Deserialize)]
struct Recorded {
    name: String,
    edges: String,
    on_any: String,
    says: BTreeMap<String, Vec<String>>,
    /// For each time that a node spoke, all that it had heard by then.
    heard: Heard,
}

type Heard = BTreeMap<String, Vec<String>>;

fn recorded() -> Vec<Recorded> {
    serde_json::from_str(include_str!("../graphs/recorded.json")).unwrap()
}

fn builder(edges: &str) -> GraphBuilder {
    edges.split(' ').fold(Graph::builder("g"), |graph, edge| {
        let (from, rest) = edge.split_once(['>', '<']).unwrap();
        match rest.rsplit_once(':').filter(|(_, word)| word.len() <= 1) {
            None => graph.edge(from, rest),
            Some((to, "")) => graph.edge_else(from, to),
            Some((to, word)) => graph.edge_if(from, to, Condition::mentions(word)),
        }
    })
}

impl Recorded {
    /// No two nodes answer at the same instant.
    async fn register(
        &self,
        runtime: &Runtime,
        durable: [bool; 2],
        heard: &Arc<Mutex<Heard>>,
        finished: &Notes,
    ) -> Result<()> {
        for (n, node) in ('a'..='h').enumerate() {
            let (lines, heard) =
                (self.says.get(&node.to_string()).cloned().unwrap_or_default(), heard.clone());
            let script = Scripted::from_fn(move |request| {
                let (own, others): (Vec<_>, Vec<_>) =
                    request.messages.iter().partition(|it| it.role() == Role::Assistant);
                let text = String::from_iter(others.iter().map(|it| format!("{} ", it.text())));
                let labels =
                    text.split_whitespace().filter(|it| it.ends_with(|c: char| c.is_ascii_digit()));
                let (mut labels, label) =
                    (Vec::from_iter(labels.map(str::to_owned)), format!("{node}{}", own.len() + 1));
                labels.sort();
                heard.lock().unwrap().insert(label.clone(), labels);
                Ok(format!("{label} {}", lines.get(own.len()).or(lines.last()).map_or("", |it| it))
                    .into())
            });
            let script = script.latency(Duration::from_millis(1010 - 70 * n as u64));
            let model = Model::new(Slow { script, finished: finished.clone() });
            register(
                Conversational::new(&*node.to_string(), "", model).register(runtime),
                durable[1],
            )
            .await?;
        }
        let graph = self
            .on_any
            .chars()
            .fold(builder(&self.edges), |graph, node| graph.on_any(&node.to_string()));
        register(graph.max_turns(12).build()?.register(runtime), durable[0]).await
    }
}

#[tokio::test(start_paused = true)]
async fn the_same_agents_speak_as_in_autogen_and_have_heard_the_same() -> Result<()> {
    assert_eq!(recorded().len(), 40);
    for (graph, is_durable) in recorded().iter().flat_map(|it| [(it, false), (it, true)]) {
        let (runtime, heard) = (Watched::default().runtime(), Arc::default());
        graph.register(&runtime, [is_durable; 2], &heard, &Notes::default()).await?;
        runtime.start().await?;
        let answer = ask(&runtime, "team.g/1", "go").await;
        assert_eq!(*heard.lock().unwrap(), graph.heard, "{}", graph.name);
        assert_eq!(
            answer.structured_content.unwrap()["messages"].as_array().unwrap().len(),
            graph.heard.len()
        );
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_graph_that_is_killed_after_any_write_repeats_no_finished_call() -> Result<()> {
    // A node that is not durable forgets its history, so here each speaks once.
    for (name, has_durable_nodes) in [
        ("loop around a diamond", true),
        ("uneven diamond on any", true),
        ("uneven diamond", false),
    ] {
        let graph = recorded().into_iter().find(|it| it.name == name).unwrap();
        for writes in 1.. {
            let (heard, finished) = (Arc::default(), Notes::default());
            let launch = async |runtime: &Runtime| {
                graph.register(runtime, [true, has_durable_nodes], &heard, &finished).await
            };
            let Some(answer) = killed_after(writes, launch, "team.g/1").await? else {
                assert!(writes > 8);
                break;
            };
            let mut labels =
                Vec::from_iter(finished.all().into_iter().map(|it| it[..2].to_owned()));
            labels.sort();
            assert!(
                labels.iter().eq(graph.heard.keys()),
                "{name} after {writes} writes: {labels:?}"
            );
            assert_eq!((&*heard.lock().unwrap(), stop_reason(&answer)), (&graph.heard, "end"));
        }
    }
    Ok(())
}

fn stop_reason(answer: &AgentMessage) -> &str {
    answer
        .structured_content
        .as_ref()
        .and_then(|it| it["stop_reason"].as_str())
        .unwrap_or(answer.text())
}

fn speakers(answer: &AgentMessage) -> String {
    let said = answer.structured_content.as_ref().and_then(|it| it["messages"].as_array());
    let speakers = said.into_iter().flatten().filter_map(|it| it["speaker"].as_str());
    Vec::from_iter(speakers.chain([stop_reason(answer)])).join(" ")
}

#[test]
fn a_fault_in_a_graph_names_its_node() {
    let long = (0..2000)
        .fold(Graph::builder("g"), |it, n| it.edge(&format!("n{n}"), &format!("n{}", n + 1)));
    for (graph, words) in [
        (Graph::builder("g"), "it has no nodes"),
        (builder("a>b b>c c>b"), "`c` is in a loop"),
        (builder("a>b b>a b>c:X"), "`b` is in a loop"),
        (builder("a>b c>d:X d>c"), "no edge leads to `c`"),
        (builder("a>b c>b").start("a"), "no edge leads to `c`"),
        (builder("a>b:"), "`a` has an `edge_else`"),
        (builder("a>b").on_any("c"), "no node `c`"),
        (builder("a>b").start("c"), "no node `c`"),
        (Graph::builder("g").edge("a", "the critic"), "`the critic` is no address"),
        (builder("a>human/ann"), "`human/ann` is no node"),
        (long, "`n1024` is beyond the limit"),
    ] {
        let error = graph.build().unwrap_err().to_string();
        assert!(error.starts_with("the graph `g`") && error.contains(words), "{error}");
    }
}

#[test]
fn a_graph_prints_itself_and_its_labels_stay_text() -> Result<()> {
    let graph = builder("a>end end>human human>a:")
        .edge_if("human", "b", Condition::field("ok", "\"]\nclick"))
        .on_any("a");
    let expected = r#"flowchart TD
    request((request))
    n0["a, on any"]
    n1["end"]
    n2(["human"])
    n3["b"]
    request --> n0
    n0 --> n1
    n1 --> n2
    n2 -.->|else| n0
    n2 -.->|"ok = #34;#92;#34;#93;#92;nclick#34;"| n3
"#;
    assert_eq!(graph.build()?.to_mermaid(), expected);
    Ok(())
}

/// Nodes that take a second. `pay` and `ship` need approval, and `shaky` fails the first time.
async fn office(
    store: &Watched,
    graph: GraphBuilder,
    is_durable: bool,
    ran: &Notes,
) -> Result<Runtime> {
    let runtime = store.runtime();
    for name in ["a", "b", "c", "pay", "ship", "shaky"] {
        let (failures, done) = (ran.clone(), ran.clone());
        let script = Scripted::from_fn(move |request| {
            match (name, request.messages.last().unwrap().role()) {
                ("pay" | "ship", Role::User) => Ok(ChatResponse::calling([("act", json!({}))])),
                ("shaky", _) if !failures.all().contains(&"failed".into()) => {
                    failures.add("failed");
                    Err(agentbus_llm::Error::provider(503, "busy"))
                }
                _ => Ok(ChatResponse::from(format!("{name} speaks")).with_usage(Usage::new(6, 4))),
            }
        });
        let act = Tool::new("act", "", move |()| {
            done.add(name);
            std::future::ready(Ok(()))
        });
        let agent = Conversational::new(name, "", model(&script.latency(SECOND))).tool(act);
        let tool_loop = ToolLoop::new().stream(true).approver(Approvals::new());
        register(agent.tool_loop(tool_loop).register(&runtime), is_durable).await?;
    }
    Approvals::register(&runtime).await?;
    register(graph.build()?.register(&runtime), is_durable).await?;
    runtime.start().await.map(|()| runtime)
}

#[tokio::test(start_paused = true)]
async fn a_graph_stops_for_a_person_and_goes_on_from_their_answer_after_a_restart() -> Result<()> {
    let (store, ran) = (Watched::default(), Notes::default());
    let graph = || {
        builder("a>human a>b human>a: b>c shaky>c").edge_if(
            "human",
            "shaky",
            Condition::field("ok", true),
        )
    };
    let verdict = |ok: bool| AgentMessage::structured(json!({ "ok": ok }));
    for (message, expected) in [
        ("Write".into(), "a b human"),
        (verdict(false), "a b human"),
        (verdict(true), "`shaky` failed"),
        (verdict(true), "shaky c end"),
        ("Another".into(), "a b human"),
    ] {
        let runtime = office(&store, graph(), true, &ran).await?;
        let said = speakers(&ask(&runtime, "team.g/1", message).await);
        assert!(said == expected || expected.contains("failed") && said.contains("503"), "{said}");
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn the_request_can_choose_the_way_and_a_join_that_is_not_reached_says_so() -> Result<()> {
    let graph = builder("human>a:X human>b: a>c b>c");
    let runtime = office(&Watched::default(), graph, false, &Notes::default()).await?;
    assert_eq!(speakers(&ask(&runtime, "team.g/1", "X").await), "a blocked");
    assert_eq!(speakers(&ask(&runtime, "team.g/1", "Y").await), "b blocked");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn branches_wait_for_approvals_that_come_in_any_order() -> Result<()> {
    for (is_durable, order) in [(false, ["pay", "ship"]), (true, ["ship", "pay"])] {
        let (store, ran, graph) =
            (Watched::default(), Notes::default(), || builder("a>pay a>ship a>b pay>c ship>c b>c"));
        let mut runtime = office(&store, graph(), is_durable, &ran).await?;
        runtime.tell(AgentMessage::new("Go"), "team.g/1").await?;
        for name in order {
            sleep(SECOND * 10).await;
            if is_durable {
                drop(runtime);
                runtime = office(&store, graph(), true, &ran).await?;
            }
            let approval = Approvals::pending(&runtime, (name, "1")).await?.remove(0);
            assert!(
                Approvals::decide(&runtime, approval.agent, &approval.id, Decision::approve())
                    .await?
            );
        }
        let answer = Human::join(&runtime, "1").await?.next().await.unwrap();
        assert_eq!(speakers(&answer), format!("a b {} {} c end", order[0], order[1]));
        assert_eq!(ran.all(), order);
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_branch_that_fails_withdraws_the_approvals_of_the_others() -> Result<()> {
    for is_durable in [false, true] {
        let runtime =
            office(&Watched::default(), builder("a>shaky a>pay"), is_durable, &Notes::default())
                .await?;
        let answer = runtime.send(AgentMessage::new("Go"), "team.g/1").await;
        assert!(format!("{answer:?}").contains("503"), "{answer:?}");
        assert_eq!(Approvals::pending(&runtime, "pay/1").await?, []);
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn branches_overlap_stream_and_share_the_budget() -> Result<()> {
    for is_durable in [false, true] {
        let runtime = office(
            &Watched::default(),
            builder("a>b a>c b>a:X c>pay"),
            is_durable,
            &Notes::default(),
        )
        .await?;
        let (scope, began) = (runtime.scope().value(TokenBudget::new(25)).open(), Instant::now());
        let mut run =
            scope.stream(async |scope| scope.send(AgentMessage::new("Go"), "team.g/1").await)?;
        let mut streamed = Vec::new();
        let end = loop {
            match run.next().await.unwrap() {
                Event::Item(ChatEvent::Delta { agent, .. }) => {
                    streamed.push(Value::from(agent.agent_type()))
                }
                Event::Item(_) => {}
                Event::End(end) => break format!("{end:?}"),
            }
        };
        assert!(end.contains("budget of 25") && began.elapsed().as_secs() == 2, "{end}");
        assert!(["a", "b", "c"].iter().all(|it| streamed.contains(&json!(it))), "{streamed:?}");
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn each_of_two_reviews_in_a_row_can_send_the_work_back() -> Result<()> {
    let graph =
        builder("a>human:one human:one>a:N human:one>b: b>human:two human:two>a:N human:two>c:");
    let runtime = office(&Watched::default(), graph, false, &Notes::default()).await?;
    for (text, expected) in [
        ("Write", "a human"),
        ("N", "a human"),
        ("Y", "b human"),
        ("N", "a human"),
        ("Y", "b human"),
        ("Y", "c end"),
    ] {
        assert_eq!(speakers(&ask(&runtime, "team.g/1", text).await), expected);
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_verdict_on_an_earlier_draft_does_not_count_towards_a_join() -> Result<()> {
    let graph = || builder("a>b a>c b>a:N c>a:N b>d: c>d:");
    for graph in [graph(), graph().on_any("a")] {
        let runtime = started().await;
        for (name, lines) in [
            ("a", ["1", "2", "3"]),
            ("b", ["N", "Y", "Y"]),
            ("c", ["Y", "N", "Y"]),
            ("d", ["Done"; 3]),
        ] {
            Conversational::new(name, "", model(&saying(&lines))).register(&runtime).await?;
        }
        graph.build()?.register(&runtime).await?;
        assert_eq!(speakers(&ask(&runtime, "team.g/1", "Go").await), "a b c a b c a b c d end");
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_stop_for_a_person_within_a_node_stops_the_graph_or_the_chat_around_it() -> Result<()> {
    for (to, waits, ends) in
        [("team.outer/1", "human", "end"), ("team.chat/1", "handoff", "max_turns")]
    {
        let store = Watched::default();
        let verdict = |ok: bool| AgentMessage::structured(json!({ "ok": ok }));
        for (message, expected) in [
            ("Write".into(), format!("team:g {waits}")),
            (verdict(false), format!("team:g {waits}")),
            (verdict(true), format!("team:g c {ends}")),
        ] {
            let inner =
                builder("a>human human>a:").edge_if("human", "b", Condition::field("ok", true));
            let runtime = office(&store, inner, true, &Notes::default()).await?;
            Graph::builder("outer")
                .edge("team:g", "c")
                .build()?
                .register(&runtime)
                .durable()
                .await?;
            GroupChat::new("chat", ["team:g", "c"])
                .max_turns(2)
                .register(&runtime)
                .durable()
                .await?;
            assert_eq!(speakers(&ask(&runtime, to, message).await), expected);
        }
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn the_answer_says_which_stop_for_a_person_it_has_come_to() -> Result<()> {
    let graph = builder("a>human:legal human:legal>b b>human:final human:final>c");
    let runtime = office(&Watched::default(), graph, false, &Notes::default()).await?;
    for expected in [json!(["human:legal"]), json!(["human:final"]), Value::Null] {
        let answer = ask(&runtime, "team.g/1", "Yes").await;
        assert_eq!(answer.structured_content.unwrap()["waits_for"], expected);
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_new_run_is_not_taken_for_the_answer_that_an_inner_graph_has_waited_for() -> Result<()> {
    let runtime =
        office(&Watched::default(), builder("a>human human>b"), false, &Notes::default()).await?;
    Graph::builder("outer").node("team:g").node("shaky").build()?.register(&runtime).await?;
    runtime.send(AgentMessage::new("Write"), "team.outer/1").await.unwrap_err();
    assert_eq!(speakers(&ask(&runtime, "team.outer/1", "Write").await), "team:g shaky human");
    assert_eq!(speakers(&ask(&runtime, "team.outer/1", "Yes").await), "team:g end");
    Ok(())
}
