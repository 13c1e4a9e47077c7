//! Agents that take turns in one shared conversation.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use agentbus::{Agent, Behavior, Context, Error, Handles, Registration, Result, Runtime};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::relay::{addressed, relay};
use crate::agent::{AgentMessage, EventType, resolve, team_type};
use crate::chat::{ChatRequest, OutputFormat};
use crate::commit;
use crate::error::ErrorKind;
use crate::model::Model;
use crate::tool::ChatEvent;
use crate::version::Version;

/// How many utterances a chat keeps for those who have yet to hear them.
const KEPT: usize = 1024;
/// How many the model reads to choose a speaker.
const SHOWN: usize = 20;

type Condition = Arc<dyn Fn(&[Utterance]) -> bool + Send + Sync>;

/// Agents that speak in turn about each request, at the address `team:NAME`. Its agent type is
/// `team.NAME`.
///
/// Each speaker is sent what it has not heard yet. One that [hands off](crate::Tool::handoff) picks
/// the next. The answer has the last thing said as its text, and as its data `messages` and a
/// `stop_reason`: `condition`, `max_turns` or `handoff`. The next request carries on from there.
/// Each utterance is also emitted to the scope, whose timeout and budget end a run with an error.
/// A durable chat gives an [error answer](AgentMessage::cause) instead, and so commits what was said.
///
/// ```
/// # use agentbus::prelude::*;
/// # use agentbus_llm::{AgentMessage, Conversational, GroupChat, Model, Scripted};
/// # #[tokio::main] async fn main() -> Result<()> {
/// # let runtime = Runtime::single_threaded();
/// # let model = Model::new(Scripted::new().say("Roses are red.").say("APPROVED"));
/// Conversational::new("poet", "Write verse.", model.clone()).register(&runtime).await?;
/// Conversational::new("critic", "Say APPROVED if it is good.", model).register(&runtime).await?;
/// GroupChat::new("verse", ["poet", "critic"]).until_mention("APPROVED").register(&runtime).await?;
/// runtime.start().await?;
///
/// let answer = runtime.send(AgentMessage::new("A poem, please."), "team.verse/1").await?;
/// assert_eq!(answer.unwrap().text(), "APPROVED");
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct GroupChat {
    name: String,
    participants: Vec<String>,
    order: Order,
    max_turns: usize,
    conditions: Vec<Condition>,
}

#[derive(Clone)]
enum Order {
    RoundRobin,
    Selected(Model),
    HandoffsOnly,
}

/// One thing said in a group chat.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Utterance {
    /// The participant's address, or the requester's name.
    pub speaker: String,
    /// What was said.
    pub content: String,
}

impl GroupChat {
    /// A chat in which these addresses speak round-robin, for 20 turns.
    pub fn new(
        name: impl Into<String>,
        participants: impl IntoIterator<Item: Into<String>>,
    ) -> Self {
        let participants = participants.into_iter().map(Into::into).collect();
        let (order, conditions) = (Order::RoundRobin, Vec::new());
        Self { name: name.into(), participants, order, max_turns: 20, conditions }
    }

    /// Has a model choose each speaker, by the participants' descriptions and the last 20
    /// utterances. If it names no participant in three tries, the next in order speaks.
    pub fn select_with(self, model: Model) -> Self {
        Self { order: Order::Selected(model), ..self }
    }

    /// Lets the first participant speak until it hands off, and so on.
    pub fn handoffs_only(self) -> Self {
        Self { order: Order::HandoffsOnly, ..self }
    }

    /// Ends a run after this many turns, but at least one.
    pub fn max_turns(self, turns: usize) -> Self {
        Self { max_turns: turns.max(1), ..self }
    }

    /// Also ends a run when a participant says something that contains this text.
    pub fn until_mention(self, text: impl Into<String>) -> Self {
        let text = text.into();
        self.until(move |said| said.last().is_some_and(|last| last.content.contains(&text)))
    }

    /// Also ends a run when this holds of what the participants have said in it.
    pub fn until(
        mut self,
        condition: impl Fn(&[Utterance]) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.conditions.push(Arc::new(condition));
        self
    }

    /// Registers the chat. Its participants are registered on their own.
    pub fn register(self, runtime: &Runtime) -> Registration<'_, GroupChatActor> {
        let (name, chat) = (team_type(&self.name), Arc::new(self));
        runtime.register_fallible(name, move |_| match chat.participants.is_empty() {
            true => Err("a group chat needs a participant"),
            false => Ok(GroupChatActor { chat: chat.clone(), minutes: Minutes::default() }),
        })
    }

    fn position(&self, participant: &str) -> Option<usize> {
        self.participants.iter().position(|other| other == participant)
    }
}

/// The runtime's agent for a [`GroupChat`].
pub struct GroupChatActor {
    chat: Arc<GroupChat>,
    minutes: Minutes,
}

#[derive(Default, Serialize, Deserialize)]
struct Minutes {
    version: Version<1>,
    recent: VecDeque<Utterance>,
    /// How many utterances there have been, and how many each participant has heard.
    count: usize,
    heard: BTreeMap<String, usize>,
    last_speaker: Option<String>,
    /// Whom a handoff has picked to speak next.
    picked: Option<String>,
}

impl Minutes {
    fn add(&mut self, utterance: Utterance) {
        if self.recent.len() >= KEPT {
            self.recent.pop_front();
        }
        self.recent.push_back(utterance);
        self.count += 1;
    }

    fn last(&self, utterances: usize) -> String {
        let last = self.recent.iter().skip(self.recent.len().saturating_sub(utterances));
        last.map(|it| format!("{}: {}", it.speaker, it.content)).collect::<Vec<_>>().join("\n\n")
    }

    fn news_for(&self, participant: &str) -> String {
        match self.count.saturating_sub(self.heard.get(participant).copied().unwrap_or(0)) {
            0 => "Go on.".to_owned(),
            unheard => self.last(unheard),
        }
    }
}

impl Agent for GroupChatActor {
    fn define(behavior: &mut Behavior<Self>) {
        behavior.state(|actor| &mut actor.minutes).handle(Self::receive);
    }
}

impl Handles<AgentMessage> for GroupChatActor {}

impl GroupChatActor {
    async fn receive(
        &mut self,
        request: AgentMessage,
        ctx: &Context,
    ) -> Result<Option<AgentMessage>> {
        let request = request.received(ctx)?;
        if request.event_type != EventType::Message || request.in_reply_to().is_some() {
            return Ok(None);
        }
        let speaker = request.source.as_ref().unwrap_or(ctx.id()).agent_type().to_owned();
        self.minutes.add(Utterance { speaker, content: request.for_model() });
        let answer = match self.run(ctx).await {
            Ok(answer) => answer,
            Err(error) => {
                let can_fail = ctx.is_request() || ctx.is_cancelled();
                if can_fail && !commit::would_be_lost(ctx, &error) {
                    return Err(error);
                }
                AgentMessage::failure(&error)
            }
        };
        let sent = relay(ctx, ctx.is_request(), answer.answering(&request)).await;
        commit::after_answer(ctx, sent).await
    }

    async fn run(&mut self, ctx: &Context) -> Result<AgentMessage> {
        let (mut said, mut stop_reason) = (Vec::new(), "max_turns");
        for _ in 0..self.chat.max_turns {
            let speaker = self.next_speaker(ctx).await?;
            let (news, agent) =
                addressed(&self.minutes.news_for(&speaker).into(), &speaker, ctx).await?;
            // A durable chat's request would go on without the scope, and so would the run.
            if ctx.is_cancelled() {
                return Err(ctx.cancelled().await);
            }
            let answer = ctx.send(news, &agent).await?;
            if let Some(failure) = answer.as_ref().filter(|answer| answer.is_error()) {
                let text = format!("`{speaker}` failed: {}", failure.text());
                return Err(match failure.cause() {
                    Some(cause) => cause.map_text(|_| text).into(),
                    None => Error::other(text),
                });
            }
            let utterance = answer
                .as_ref()
                .map(|it| Utterance { speaker: speaker.clone(), content: it.text().into() });
            utterance.iter().for_each(|utterance| self.minutes.add(utterance.clone()));
            self.minutes.heard.insert(speaker.clone(), self.minutes.count);
            (self.minutes.last_speaker, self.minutes.picked) = (Some(speaker.clone()), None);
            let Some((answer, utterance)) = answer.zip(utterance) else { continue };
            let spoke =
                ctx.emit(ChatEvent::Spoke { agent, content: utterance.content.clone() }).await;
            said.push(utterance);

            match answer.field("handoff").and_then(Value::as_str) {
                // The human's reply goes to whoever asked for it.
                Some("human") => (self.minutes.picked, stop_reason) = (Some(speaker), "handoff"),
                Some(target) if self.chat.position(target).is_none() => {
                    let text =
                        format!("`{speaker}` handed off to {target:?}, who is no participant");
                    return Err(Error::other(text));
                }
                target => self.minutes.picked = target.map(str::to_owned),
            }
            // Only now, so that a run which ends here has noted the handoff.
            spoke?;
            if self.chat.conditions.iter().any(|holds| holds(&said)) {
                stop_reason = "condition";
            }
            if stop_reason != "max_turns" {
                break;
            }
        }
        let text = said.last().map_or("", |last| &last.content);
        Ok(AgentMessage::new(text)
            .with_structured_content(json!({ "messages": said, "stop_reason": stop_reason })))
    }

    async fn next_speaker(&self, ctx: &Context) -> Result<String> {
        let (chat, minutes) = (&self.chat, &self.minutes);
        let [last, picked] =
            [&minutes.last_speaker, &minutes.picked].map(|it| chat.position(it.as_ref()?));
        let in_order = last.map_or(0, |last| (last + 1) % chat.participants.len());
        let next = match (picked, &chat.order) {
            (Some(picked), _) => picked,
            (None, Order::RoundRobin) => in_order,
            (None, Order::HandoffsOnly) => last.unwrap_or(0),
            (None, Order::Selected(model)) => self.select(model, ctx).await?.unwrap_or(in_order),
        };
        Ok(chat.participants[next].clone())
    }

    async fn select(&self, model: &Model, ctx: &Context) -> Result<Option<usize>> {
        let (names, runtime) = (&self.chat.participants, ctx.runtime());
        let mut prompt =
            "Choose who speaks next in a group chat. The participants are:\n".to_owned();
        for name in names {
            let described = runtime.metadata(resolve(name, ctx.id().key())?).await?;
            prompt += &format!("- {name}: {}\n", described.description);
        }
        let schema = json!({
            "type": "object",
            "properties": { "speaker": { "type": "string", "enum": names } },
            "required": ["speaker"],
        });
        let request = ChatRequest::new()
            .system(prompt + r#"Answer with JSON of the form {"speaker": NAME}."#)
            .user(self.minutes.last(SHOWN))
            .format(OutputFormat::JsonSchema(schema));
        match model.structured::<Value>(&request, ctx).await {
            Ok(choice) => Ok(choice["speaker"].as_str().and_then(|name| self.chat.position(name))),
            Err(error) if error.kind() == ErrorKind::InvalidOutput => {
                tracing::warn!(chat = %ctx.id(), %error, "the next in order speaks");
                Ok(None)
            }
            Err(error) => Err(error.into()),
        }
    }
}

impl std::fmt::Debug for GroupChat {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("GroupChat").field(&self.name).field(&self.participants).finish()
    }
}

impl std::fmt::Debug for GroupChatActor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("GroupChatActor").field(&self.chat).finish()
    }
}
