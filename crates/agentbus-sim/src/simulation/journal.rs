//! The built-in replay tables.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use super::outcome::{Activity, Failure};
use super::registry::Population;
use super::resident::{Reply, Task};
use crate::environment::Environment;
use crate::error::{ErrorKind, Result};
use crate::profile::{LABEL, Profile};
use crate::replay::{Extent, Record, Replay, Stamp, Writer};
use crate::town::{Town, TrafficReport};

const FAILURES: &str = "core_failure";

/// Names one turn of a run.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Deserialize)]
pub(super) struct TurnId {
    pub(super) step: u64,
    #[serde(rename = "agent_id")]
    pub(super) agent: u64,
    pub(super) activity: Activity,
    /// Tells apart an agent's messages in a step, or the host's questions before one.
    pub(super) index: u64,
}

/// The turns that timed out in a run, each with the number of model calls that it had begun.
pub(super) type Timeouts = HashMap<TurnId, u64>;

pub(super) fn read_timeouts(replay: &Replay) -> Result<Timeouts> {
    let mut timeouts = Timeouts::new();
    for row in replay.table(FAILURES).iter().flat_map(|table| table.rows()) {
        let row = Value::from(row?);
        if row["status"] == "timed_out" {
            timeouts.insert(TurnId::deserialize(&row)?, u64::deserialize(&row["model_calls"])?);
        }
    }
    Ok(timeouts)
}

/// Records what happens, if there is an output folder.
pub(super) struct Journal {
    writer: Option<Writer>,
    population: Arc<Population>,
    pub(super) arm: Option<String>,
    step: u64,
    time: String,
}

impl Journal {
    pub(super) fn new(
        writer: Option<Writer>,
        population: Arc<Population>,
        arm: Option<String>,
        environment: &Environment,
    ) -> Self {
        Self {
            writer,
            population,
            arm,
            step: environment.step(),
            time: environment.time().to_string(),
        }
    }

    pub(super) fn record(&mut self, agent_id: Option<u64>, mut record: Record) -> Result<()> {
        let Some(writer) = &mut self.writer else { return Ok(()) };
        let profile = agent_id.and_then(|id| self.population.profile(id));
        record.prepend("arm", self.arm.as_deref());
        record.prepend(LABEL, profile.and_then(Profile::label));
        writer.push(Stamp { step: self.step, t: &self.time, agent_id }, record)
    }

    /// The row is made only if it will be written.
    pub(super) fn row(
        &mut self,
        table: &str,
        agent: Option<u64>,
        row: impl FnOnce() -> Value,
    ) -> Result<()> {
        match self.writer {
            Some(_) => self.record(agent, Record::new(table, row())?),
            None => Ok(()),
        }
    }

    pub(super) fn profiles(&mut self) -> Result<()> {
        self.population.clone().people().try_for_each(|(kind, profile)| {
            self.row("core_agent_profile", Some(profile.id()), || {
                let fields: BTreeMap<_, _> = profile.fields().collect();
                json!({"kind": kind.name, "name": profile.name(), "profile": fields})
            })
        })
    }

    /// `said` is absent if the turn failed.
    pub(super) fn turn(&mut self, agent: u64, task: &Task, reply: Option<&Reply>) -> Result<()> {
        let (agent, text, answers) = match reply {
            Some(Reply::Text(text)) => (Some(agent), Some(text), &[][..]),
            Some(Reply::Answers(answers)) => (Some(agent), None, &answers[..]),
            Some(Reply::Nothing) | None => (Some(agent), None, &[][..]),
        };
        match task {
            Task::Step => Ok(()),
            Task::Chat(chat) => self.row("core_chat", agent, || {
                let (from, kind, content) = (chat.sender(), chat.message_type(), chat.content());
                json!({"from": from, "type": kind, "content": content, "response": text})
            }),
            Task::Intervention(text) => {
                self.row("core_intervention", agent, || json!({"text": text}))
            }
            Task::Interview(question) => {
                self.row("core_interview", agent, || json!({"question": question, "answer": text}))
            }
            Task::Survey(survey) => answers.iter().try_for_each(|it| {
                self.row("core_survey", agent, || {
                    let (id, name, answer, error) = (survey.id(), &it.name, &it.answer, &it.error);
                    json!({"survey_id": id, "name": name, "answer": answer, "error": error})
                })
            }),
        }
    }

    pub(super) fn failure(
        &mut self,
        failure: &Failure,
        index: u64,
        model_calls: u64,
    ) -> Result<()> {
        self.row(FAILURES, Some(failure.agent), || {
            let status = match failure.error.kind() {
                ErrorKind::Timeout => "timed_out",
                ErrorKind::Panicked => "panicked",
                _ => "failed",
            };
            json!({
                "activity": failure.activity,
                "index": index,
                "status": status,
                "error": failure.error.to_string(),
                "model_calls": model_calls,
            })
        })
    }

    pub(super) fn traffic(&mut self, town: &Town, report: TrafficReport) -> Result<()> {
        let TrafficReport { departures, travelling, arrivals } = report;
        let seconds = |milliseconds: u64| milliseconds as f64 / 1000.0;
        for trip in &arrivals {
            self.row("town_trip", Some(trip.agent), || {
                json!({
                    "from": town.places()[trip.from].name(),
                    "to": town.places()[trip.to].name(),
                    "departure": seconds(trip.departure),
                    "seconds": seconds(trip.duration),
                    "delay_seconds": seconds(trip.delay),
                    "metres": trip.metres.round() as u64,
                })
            })?;
        }
        self.row("town_traffic", None, || {
            json!({"departures": departures, "arrivals": arrivals.len(), "travelling": travelling})
        })
    }

    /// Records the step that has ended, and stamps later rows with the next.
    pub(super) fn end_step(&mut self, environment: &Environment) -> Result<()> {
        self.row("core_simulation_timeline", None, || json!({"tick": environment.tick()}))?;
        (self.step, self.time) = (environment.step(), environment.time().to_string());
        self.flush()
    }

    pub(super) fn flush(&mut self) -> Result<()> {
        self.writer.as_mut().map_or(Ok(()), Writer::flush)
    }

    pub(super) fn sync(&mut self) -> Result<Option<Extent>> {
        self.writer.as_mut().map(Writer::sync).transpose()
    }
}
