//! One run of a group chat: who speaks next, and when it ends.

use std::sync::Arc;

use agentbus::{Context, Error, Result};
use serde_json::{Value, json};

use super::minutes::{Minutes, Position, Utterance};
use super::relay::{addressed, patient};
use crate::agent::{AgentMessage, Caller, ask, resolve};
use crate::chat::{ChatMessage, ChatRequest, OutputFormat};
use crate::error::ErrorKind;
use crate::model::Model;
use crate::tool::ChatEvent;

/// How many utterances the model reads to choose a speaker.
const SHOWN: usize = 20;

type Condition = Arc<dyn Fn(&[Utterance]) -> bool + Send + Sync>;

#[derive(Clone)]
pub(super) struct Agenda {
    pub(super) participants: Vec<String>,
    pub(super) order: Order,
    pub(super) max_turns: usize,
    pub(super) conditions: Vec<Condition>,
}

#[derive(Clone)]
pub(super) enum Order {
    RoundRobin,
    Selected(Model),
    HandoffsOnly,
}

impl Agenda {
    fn position(&self, participant: &str) -> Option<usize> {
        self.participants.iter().position(|other| other == participant)
    }
}

pub(super) struct Run<'a> {
    pub(super) agenda: &'a Agenda,
    pub(super) minutes: &'a mut Minutes,
    pub(super) request: &'a AgentMessage,
    pub(super) position: Position,
    pub(super) ctx: &'a Context,
}

pub(super) enum Halt {
    Answer(Box<AgentMessage>),
    /// This speaker's answer to the question with this id waits for a person.
    Pending {
        speaker: String,
        id: String,
    },
}

impl Run<'_> {
    pub(super) async fn note(&mut self, utterance: Utterance) -> Result<()> {
        let (Some(oldest), Some(requester)) =
            (self.minutes.add(utterance), self.request.requester())
        else {
            return Ok(());
        };
        let (agent, messages) =
            (self.ctx.id().clone(), vec![ChatMessage::user(oldest.to_string())]);
        self.ctx.emit(ChatEvent::Forgotten { agent, requester, messages }).await
    }

    /// Goes on, first with the `late` answer of a speaker if there is one.
    pub(super) async fn go_on(&mut self, late: Option<(String, AgentMessage)>) -> Result<Halt> {
        let (ctx, mut stop_reason) = (self.ctx, None);
        if let Some((speaker, answer)) = late {
            check(&speaker, &answer)?;
            stop_reason = self.hear(speaker, answer).await?;
        }
        while stop_reason.is_none() && self.position.turns_used < self.agenda.max_turns {
            self.position.turns_used += 1;
            let speaker = self.next_speaker().await?;
            let (news, caller) = (
                self.minutes.news_for(&speaker).into(),
                Caller { is_chat: true, ..patient(self.request, ctx) },
            );
            let (news, agent) = addressed(&news, self.request, &speaker, Some(caller), ctx).await?;
            // A durable chat's request would go on without the scope, and so would the run.
            if ctx.is_cancelled() {
                return Err(ctx.cancelled().await);
            }
            let answer = ask(news, ctx, |it| ctx.send(it, &agent)).await;
            // The speaker may have acted on the news, and must not get it again.
            if answer.as_ref().err().is_none_or(|it| it.may_have_run() && ctx.is_cancelled()) {
                self.minutes.note_heard(&speaker);
            }
            let answer = answer?;
            answer.iter().try_for_each(|answer| check(&speaker, answer))?;
            self.minutes.note_turn(&speaker);
            match answer {
                Some(notice) if notice.is_pending() => {
                    return Ok(Halt::Pending {
                        speaker,
                        id: notice.in_reply_to().unwrap_or_default().to_owned(),
                    });
                }
                Some(answer) => stop_reason = self.hear(speaker, answer).await?,
                None => {}
            }
        }
        let said = &self.position.said;
        let data = json!({ "messages": said, "stop_reason": stop_reason.unwrap_or("max_turns") });
        let answer = AgentMessage::new(said.last().map_or("", |last| &last.content));
        Ok(Halt::Answer(Box::new(answer.with_structured_content(data))))
    }

    /// Gives why the run ends with this answer, if it does.
    async fn hear(
        &mut self,
        speaker: String,
        answer: AgentMessage,
    ) -> Result<Option<&'static str>> {
        let handoff = answer.field("handoff").and_then(Value::as_str);
        let data =
            answer.structured_content.clone().filter(|it| handoff.is_none() && !it.is_null());
        let utterance = Utterance { speaker: speaker.clone(), content: answer.text().into(), data };
        let (agent, content) = (resolve(&speaker, self.ctx.id().key())?, utterance.content.clone());
        self.position.said.push(utterance.clone());
        let emitted = self
            .note(utterance)
            .await
            .and(self.ctx.emit(ChatEvent::Spoke { agent, content }).await);
        let stop_reason = match handoff {
            // The human's reply goes to whoever asked for it.
            Some("human") => {
                self.minutes.picked = Some(speaker);
                Some("handoff")
            }
            Some(target) if self.agenda.position(target).is_none() => {
                return Err(Error::other(format!(
                    "`{speaker}` handed off to {target:?}, who is no participant"
                )));
            }
            target => {
                self.minutes.picked = target.map(str::to_owned);
                (target.is_none() && matches!(self.agenda.order, Order::HandoffsOnly))
                    .then_some("answer")
            }
        };
        // Only now, so that a run which ends here has noted the handoff.
        emitted?;
        let holds = self.agenda.conditions.iter().any(|holds| holds(&self.position.said));
        Ok(if holds { Some("condition") } else { stop_reason })
    }

    async fn next_speaker(&self) -> Result<String> {
        let (chat, minutes) = (self.agenda, &*self.minutes);
        let [last, picked] =
            [&minutes.last_speaker, &minutes.picked].map(|it| chat.position(it.as_ref()?));
        let in_order = last.map_or(0, |last| (last + 1) % chat.participants.len());
        let next = match (picked, &chat.order) {
            (Some(picked), _) => picked,
            (None, Order::RoundRobin) => in_order,
            (None, Order::HandoffsOnly) => last.unwrap_or(0),
            (None, Order::Selected(model)) => self.select(model).await?.unwrap_or(in_order),
        };
        Ok(chat.participants[next].clone())
    }

    async fn select(&self, model: &Model) -> Result<Option<usize>> {
        let ctx = self.ctx;
        let (names, runtime) = (&self.agenda.participants, ctx.runtime());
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
            Ok(choice) => {
                Ok(choice["speaker"].as_str().and_then(|name| self.agenda.position(name)))
            }
            Err(error) if error.kind() == ErrorKind::InvalidOutput => {
                tracing::warn!(chat = %ctx.id(), %error, "the next in order speaks");
                Ok(None)
            }
            Err(error) => Err(error.into()),
        }
    }
}

fn check(speaker: &str, answer: &AgentMessage) -> Result<()> {
    if !answer.is_error() {
        return Ok(());
    }
    let text = format!("`{speaker}` failed: {}", answer.text());
    Err(match answer.cause() {
        Some(cause) => cause.map_text(|_| text).into(),
        None => Error::other(text),
    })
}
