//! One run of a group chat or a graph: who speaks next, and when it ends.

use std::sync::Arc;

use agentbus::{AgentId, Context, Error, Result};
use futures_util::future::join_all;
use serde_json::{Value, json};

use super::edges::Edges;
use super::minutes::{Minutes, Position, Waiting};
use super::relay::{Members, patient};
use super::speaker::select;
use super::utterance::{Utterance, limit_attachments};
use crate::agent::{AgentMessage, Caller, UNHEARD, ask, resolve, team_type, withdraw};
use crate::chat::{Attachment, ChatMessage, MAX_ATTACHED_BYTES};
use crate::error::ErrorKind;
use crate::model::Model;
use crate::provider::{context_limit, is_about_content};
use crate::telemetry;
use crate::tool::ChatEvent;

type Until = Arc<dyn Fn(&[Utterance]) -> bool + Send + Sync>;
type StopReason = Option<&'static str>;

/// In `meta`, it says that a chat passes on its requester's own words, and no news.
const PASSED_ON: &str = "passed_on";

#[derive(Clone)]
pub(super) struct Agenda {
    pub(super) participants: Vec<String>,
    pub(super) order: Order,
    pub(super) max_turns: usize,
    pub(super) conditions: Vec<Until>,
}

#[derive(Clone)]
pub(super) enum Order {
    RoundRobin,
    Selected(Model),
    HandoffsOnly,
    Graph(Arc<Edges>),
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

impl Run<'_> {
    /// Gives the answer, or `None` if a speaker waits for a person.
    pub(super) async fn begin(&mut self) -> Result<Option<AgentMessage>> {
        let (request, attachments) = (self.request, self.request.attachments.clone());
        Attachment::check_all(&attachments)?;
        let speaker = request.source.as_ref().unwrap_or(self.ctx.id()).agent_type().to_owned();
        let utterance =
            Utterance { speaker, content: request.for_model(), data: None, attachments };
        if let Order::Graph(edges) = &self.agenda.order {
            let said = Utterance { data: request.structured_content.clone(), ..utterance.clone() };
            // A chat that sends news has given up the run in which this graph had stopped.
            let is_news = request.caller().is_some_and(|it| it.is_chat)
                && !request.meta.contains_key(PASSED_ON);
            self.position.paused_at = self.minutes.paused.pop().filter(|_| !is_news);
            if self.position.paused_at.is_none() {
                self.minutes.asking.clear();
            }
            self.position.flow = edges.begin(self.position.paused_at.clone(), &said);
        }
        self.go_on(Some(utterance)).await
    }

    /// As [`begin`](Self::begin), with the answers that have come meanwhile.
    pub(super) async fn resume(&mut self) -> Result<Option<AgentMessage>> {
        self.go_on(None).await
    }

    async fn go_on(&mut self, request: Option<Utterance>) -> Result<Option<AgentMessage>> {
        let (ctx, conversation) = (self.ctx, self.request.conversation());
        let stop_reason =
            match telemetry::invoke_workflow(ctx, conversation, Box::pin(self.take_turns(request)))
                .await
            {
                Ok(Some(stop_reason)) => stop_reason,
                Ok(None) => return Ok(None),
                Err(error) if ctx.is_durable() && error.is_transient() => return Err(error),
                Err(error) => return self.abandon().await.and(Err(error)),
            };
        let Position { said, flow, .. } = &mut self.position;
        let mut answer = AgentMessage::new(said.last().map_or("", |last| &last.content));
        said.iter_mut().for_each(|it| answer.attachments.append(&mut it.attachments));
        let mut data = json!({ "messages": said, "stop_reason": stop_reason });
        if stop_reason == "human" {
            data["waits_for"] = json!(flow.waiting());
            self.minutes.paused.push(std::mem::take(flow));
        }
        Ok(Some(answer.with_structured_content(data)))
    }

    /// Takes back the questions that wait, and leaves a graph where the run has found it.
    pub(super) async fn abandon(&mut self) -> Result<()> {
        self.minutes.paused.extend(self.position.paused_at.take());
        for Waiting { speaker, id, .. } in std::mem::take(&mut self.position.waiting) {
            withdraw(
                &id,
                &resolve(&speaker, self.ctx.id().key())?,
                self.request.conversation(),
                self.ctx,
            )
            .await;
        }
        Ok(())
    }

    async fn take_turns(&mut self, request: Option<Utterance>) -> Result<StopReason> {
        if let Some(request) = request {
            self.note(request).await?;
        }
        let late = self.position.waiting.extract_if(.., |it| it.answer.is_some());
        let late = Vec::from_iter(late.map(|it| (it.speaker, Ok(it.answer))));
        let mut stop_reason = self.hear_all(late).await?;
        while self.position.waiting.is_empty() {
            if let Order::Graph(edges) = &self.agenda.order {
                edges.close_loops(&mut self.position.flow);
                stop_reason = self.position.flow.stop_reason();
            }
            if stop_reason.is_some() || self.position.turns_used >= self.agenda.max_turns {
                return Ok(stop_reason.or(Some("max_turns")));
            }
            self.position.turns_used += 1;
            let speakers = self.next_speakers().await?;
            let answers = self.ask_all(speakers).await?;
            stop_reason = self.hear_all(answers).await?;
        }
        Ok(None)
    }

    async fn note(&mut self, utterance: Utterance) -> Result<()> {
        let (Some(oldest), Some(requester)) =
            (self.minutes.add(utterance), self.request.requester())
        else {
            return Ok(());
        };
        let (agent, messages) =
            (self.ctx.id().clone(), vec![ChatMessage::user(oldest.to_string())]);
        self.ctx.emit(ChatEvent::Forgotten { agent, requester, messages }).await
    }

    async fn next_speakers(&mut self) -> Result<Vec<String>> {
        let (chat, minutes) = (self.agenda, &*self.minutes);
        let [last, picked] =
            [&minutes.last_speaker, &minutes.picked].map(|it| chat.position(it.as_ref()?));
        let in_order = last.map_or(0, |last| (last + 1) % chat.participants.len());
        let next = match (picked, &chat.order) {
            (_, Order::Graph(edges)) => return Ok(edges.next_speakers(&mut self.position.flow)),
            (Some(picked), _) => picked,
            (None, Order::RoundRobin) => in_order,
            (None, Order::HandoffsOnly) => last.unwrap_or(0),
            (None, Order::Selected(model)) => {
                select(&chat.participants, minutes, model, self.ctx).await?.unwrap_or(in_order)
            }
        };
        Ok(vec![chat.participants[next].clone()])
    }

    /// Sends each speaker its news, all at once.
    async fn ask_all(
        &mut self,
        speakers: Vec<String>,
    ) -> Result<Vec<(String, Result<Option<AgentMessage>>)>> {
        let (ctx, request, mut questions) = (self.ctx, self.request, Vec::new());
        for speaker in &speakers {
            let news = match self.has_asked_for_request(speaker) {
                true => passed_on(request),
                false => self.minutes.news_for(speaker),
            };
            let caller = Caller { is_chat: true, ..patient(request, ctx) };
            questions.push(
                Members { request, stored_as: None, ctx }
                    .address(news, speaker, Some(caller))
                    .await?,
            );
        }
        // A durable chat's request would go on without the scope, and so would the run.
        if ctx.is_cancelled() {
            return Err(ctx.cancelled().await);
        }
        let answers =
            join_all(Vec::from_iter(questions.into_iter().map(|(news, to)| self.ask(news, to))))
                .await;
        for (speaker, answer) in speakers.iter().zip(&answers) {
            // The speaker may have acted on the news, and must not get it again.
            let is_heard = match answer {
                Ok(Some(answer)) => {
                    !answer.meta.contains_key(UNHEARD)
                        && answer.cause().is_none_or(|it| it.kind() != ErrorKind::Attachment)
                }
                Ok(None) => true,
                Err(error) => error.may_have_run() && ctx.is_cancelled(),
            };
            if is_heard && !self.has_asked_for_request(speaker) {
                self.minutes.note_heard(speaker);
            }
        }
        Ok(speakers.into_iter().zip(answers).collect())
    }

    fn has_asked_for_request(&self, speaker: &str) -> bool {
        self.position.turns_used == 1 && self.minutes.asking.contains(speaker)
    }

    async fn ask(&self, news: AgentMessage, to: AgentId) -> Result<Option<AgentMessage>> {
        let (ctx, name) = (self.ctx, format!("node:{to}"));
        let asking = |_| ask(news, ctx, |it| ctx.send(it, &to));
        match self.agenda.order {
            // So the order in which its nodes answer counts for nothing, and none that has is asked again.
            Order::Graph(_) => ctx.effect(&name, asking).await,
            _ => asking(name).await,
        }
    }

    /// Hears all of them, also after one that has failed.
    async fn hear_all(
        &mut self,
        answers: Vec<(String, Result<Option<AgentMessage>>)>,
    ) -> Result<StopReason> {
        let mut outcome = Ok(None);
        for (speaker, answer) in answers {
            let heard = async { self.hear(speaker.clone(), answer?).await }.await;
            let cause = heard.as_ref().err().and_then(crate::Error::find);
            if let Some(refusal) = cause.filter(|it| is_about_content(it)) {
                self.minutes.note_refusal(&speaker, context_limit(refusal).is_some());
            }
            // A durable run is taken up again after a fault, whatever else has failed.
            if outcome.is_ok() || heard.as_ref().is_err_and(agentbus::Error::is_transient) {
                outcome = heard;
            }
        }
        outcome
    }

    /// Gives why the run ends with this answer, if it does.
    async fn hear(&mut self, speaker: String, answer: Option<AgentMessage>) -> Result<StopReason> {
        answer.iter().try_for_each(|answer| check(&speaker, answer))?;
        self.minutes.note_turn(&speaker);
        if let Some(notice) = answer.as_ref().filter(|it| it.is_pending()) {
            let id = notice.in_reply_to().unwrap_or_default().to_owned();
            self.position.waiting.push(Waiting { speaker, id, answer: None });
            return Ok(None);
        }
        let (is_silent, answer) = (answer.is_none(), answer.unwrap_or_else(|| "".into()));
        let agent = resolve(&speaker, self.ctx.id().key())?;
        let handoff = answer.field("handoff").and_then(Value::as_str);
        let is_asking = agent.agent_type().starts_with(&team_type(""))
            && answer.field("stop_reason").is_some_and(|it| it == "human" || it == "handoff");
        match is_asking {
            true => self.minutes.asking.insert(speaker.clone()),
            false => self.minutes.asking.remove(&speaker),
        };
        let data =
            answer.structured_content.clone().filter(|it| handoff.is_none() && !it.is_null());
        let (content, attachments) = (answer.text().to_owned(), answer.attachments.clone());
        let utterance =
            Utterance { speaker: speaker.clone(), content: content.clone(), data, attachments };
        match &self.agenda.order {
            Order::Graph(_) if is_asking => self.position.flow.hold(&speaker),
            Order::Graph(edges) => edges.follow(&mut self.position.flow, &speaker, &utterance),
            _ => {}
        }
        if is_silent {
            return Ok(None);
        }
        if !self.position.said.push_mut(utterance.clone()).attachments.is_empty() {
            // They must fit into the answer.
            limit_attachments(self.position.said.iter_mut(), &mut { MAX_ATTACHED_BYTES });
        }
        let emitted = self
            .note(utterance)
            .await
            .and(self.ctx.emit(ChatEvent::Spoke { agent, content }).await);
        let stop_reason = match (handoff.or(is_asking.then_some("human")), &self.agenda.order) {
            (_, Order::Graph(_)) => None,
            // The human's reply goes to whoever asked for it.
            (Some("human"), _) => {
                self.minutes.picked = Some(speaker);
                Some("handoff")
            }
            (Some(target), _) if self.agenda.position(target).is_none() => {
                return Err(Error::other(format!(
                    "`{speaker}` handed off to {target:?}, who is no participant"
                )));
            }
            (target, order) => {
                self.minutes.picked = target.map(str::to_owned);
                (target.is_none() && matches!(order, Order::HandoffsOnly)).then_some("answer")
            }
        };
        // Only now, so that a run which ends here has noted the handoff.
        emitted?;
        let holds = self.agenda.conditions.iter().any(|holds| holds(&self.position.said));
        Ok(if holds { Some("condition") } else { stop_reason })
    }
}

/// The request as it is, so that the conditions of a graph hold of it.
fn passed_on(request: &AgentMessage) -> AgentMessage {
    let AgentMessage { structured_content, attachments, .. } = request.clone();
    AgentMessage { structured_content, attachments, ..request.text().into() }
        .with_meta(PASSED_ON, true)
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
