//! The `agentbus` command.

mod archives;
mod arguments;
mod client;
mod store;
mod tables;
mod text;

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use agentbus::ops::ArchiveSummary;
use axum::http::StatusCode;
use clap::Parser;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::arguments::{Arguments, Command, Limit};
use crate::client::{Client, text_of, with_query};
use crate::store::Store;
use crate::tables::Columns;
use crate::text::{Json, Result, escaped, progress};

const MAX_PAGE_LEN: usize = 1000;

#[tokio::main]
async fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let Err(error) = run(&arguments).await else { return ExitCode::SUCCESS };
    // Whoever reads the output has had enough.
    if error.downcast_ref().is_some_and(|it: &io::Error| it.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    match arguments.json {
        true => eprintln!("{}", json!({ "error": error.to_string() })),
        false => eprintln!("error: {}", escaped(&error.to_string())),
    }
    ExitCode::FAILURE
}

async fn run(arguments: &Arguments) -> Result<()> {
    let output = Output { is_json: arguments.json };
    match &arguments.command {
        Command::Verify { archive } => output.archive(&archives::verify(archive).await?),
        Command::Restore { archive, to } => output.archive(
            &archives::restore(archive, Store::named(to, &arguments.cluster, true)?).await?,
        ),
        command => {
            let session = Session { client: Client::new(arguments)?, output };
            session.run(command).await.and(session.client.close().await)
        }
    }
}

struct Output {
    is_json: bool,
}

impl Output {
    fn show(
        &self,
        answer: &RawValue,
        as_text: impl FnOnce(&mut io::Stdout, Json) -> Result<()>,
    ) -> Result<()> {
        if self.is_json {
            Ok(writeln!(io::stdout(), "{answer}")?)
        } else {
            as_text(&mut io::stdout(), Json(answer))
        }
    }

    fn say(&self, answer: &RawValue, line: impl FnOnce(Json) -> String) -> Result<()> {
        self.show(answer, |out, answer| Ok(writeln!(out, "{}", line(answer))?))
    }

    fn archive(&self, summary: &ArchiveSummary) -> Result<()> {
        let ArchiveSummary {
            time,
            states,
            mail,
            journal,
            reminders,
            dead_letters,
            subscriptions,
            unsaved,
            ..
        } = summary;
        if *unsaved > 0 {
            eprintln!(
                "warning: {unsaved} persistent agents were too busy to save, so their states are older"
            );
        }
        self.say(&serde_json::value::to_raw_value(summary)?, |_| {
            format!(
                "as of {}: {states} states, {mail} messages, {journal} journal entries, {reminders} reminders, \
                 {dead_letters} dead letters, {subscriptions} subscriptions",
                humantime::format_rfc3339_seconds(*time)
            )
        })
    }
}

struct Session {
    client: Client,
    output: Output,
}

impl Session {
    async fn run(&self, command: &Command) -> Result<()> {
        let (output, all) = (&self.output, &Limit { limit: 0 });
        match command {
            Command::Status => self.status().await,
            Command::Health => self.health().await,
            Command::Show { agent } => {
                output.show(&self.get("agent", json!({ "agent": agent })).await?, tables::agent)
            }
            Command::Agents { prefix, limit } => {
                self.list("agents", json!({ "prefix": prefix }), limit, tables::AGENTS).await
            }
            Command::Mail { agent, limit } => {
                self.list("mail", json!({ "agent": agent }), limit, tables::MAIL).await
            }
            Command::Journal { agent, limit } => {
                self.list("journal", json!({ "agent": agent }), limit, tables::JOURNAL).await
            }
            Command::Reminders { agent, limit } => {
                self.list("reminders", json!({ "agent": agent }), limit, tables::REMINDERS).await
            }
            Command::DeadLetters { filter, limit } => {
                self.list("dead-letters", json!(filter), limit, tables::DEAD_LETTERS).await
            }
            Command::Requests { agent, failed } => {
                self.list(
                    "requests",
                    json!({ "agent": agent, "failed": failed }),
                    &Limit { limit: 100 },
                    tables::REQUESTS,
                )
                .await
            }
            Command::Request { agent, message_id } => {
                self.list(
                    "request",
                    json!({ "agent": agent, "id": message_id }),
                    all,
                    tables::STEPS,
                )
                .await
            }
            Command::Approvals { limit } => {
                self.list("approvals", json!({}), limit, tables::APPROVALS).await
            }
            Command::Approve { agent, id } => {
                self.decide(json!({ "agent": agent, "id": id, "approve": true })).await
            }
            Command::Refuse { agent, id, reason } => {
                self.decide(json!({ "agent": agent, "id": id, "approve": false, "reason": reason }))
                    .await
            }
            Command::Requeue(chosen) => {
                self.repair("requeue", "requeued", json!(chosen.filter)).await
            }
            Command::Discard(chosen) => {
                self.repair("discard", "discarded", json!(chosen.filter)).await
            }
            Command::Cancel { agent, at_least } => self.cancel(agent, *at_least).await,
            Command::CancelReminder { id } => output
                .say(&self.post("reminders/cancel", json!({ "id": id })).await?, |_| {
                    "it is gone".into()
                }),
            Command::Erase { agents } => self.erase(agents).await,
            Command::Backup { archive } => {
                output.archive(&archives::backup(&self.client, archive).await?)
            }
            Command::Verify { .. } | Command::Restore { .. } => Ok(()),
        }
    }

    async fn call(&self, path: &str, body: Option<&Value>) -> Result<Box<RawValue>> {
        let _spinner = progress("{spinner} {elapsed}");
        let text = text_of(self.client.fetch(path, body).await?).await?;
        Ok(RawValue::from_string(text)
            .map_err(|_| "the answer is no JSON; is this the address of the console?")?)
    }

    async fn get(&self, path: &str, parameters: Value) -> Result<Box<RawValue>> {
        self.call(&with_query(path, &parameters), None).await
    }

    async fn post(&self, path: &str, body: Value) -> Result<Box<RawValue>> {
        self.call(path, Some(&body)).await
    }

    /// Prints each page as it comes.
    async fn list(
        &self,
        path: &str,
        mut parameters: Value,
        &Limit { limit }: &Limit,
        columns: Columns,
    ) -> Result<()> {
        let (mut left, mut is_first) = (if limit == 0 { usize::MAX } else { limit }, true);
        loop {
            parameters["limit"] = left.min(MAX_PAGE_LEN).into();
            let page = self.get(path, parameters.clone()).await?;
            let (items, next) =
                (Vec::from_iter(Json(&page).get("items").items()), Json(&page).get("next").value());
            if self.output.is_json {
                items.iter().try_for_each(|item| writeln!(io::stdout(), "{}", item.0))?;
            } else if !items.is_empty() || (is_first && next.is_null()) {
                tables::table(&mut io::stdout(), columns, items.iter().copied())?;
                is_first = false;
            }
            left = left.saturating_sub(items.len());
            if next.is_null() {
                return Ok(());
            } else if left == 0 {
                eprintln!("there may be more; `--limit 0` lists all");
                return Ok(());
            }
            parameters["after"] = next;
        }
    }

    async fn status(&self) -> Result<()> {
        let (overview, is_direct) =
            (self.get("overview", json!({})).await?, self.client.is_direct());
        self.output.show(&overview, |out, it| tables::overview(out, it, is_direct))?;
        if is_direct { Ok(()) } else { self.check_is_ready().await }
    }

    async fn health(&self) -> Result<()> {
        if self.client.is_direct() {
            return Err("only a service can be ready; give `--url` in place of `--store`".into());
        }
        self.check_is_ready().await?;
        self.output.say(&self.get("health", json!({})).await?, |_| "ready".into())
    }

    async fn check_is_ready(&self) -> Result<()> {
        let response = self.client.call("health", None).await?;
        if response.status() != StatusCode::SERVICE_UNAVAILABLE {
            return Ok(());
        }
        let answer =
            RawValue::from_string(text_of(response.into_body()).await?).unwrap_or_default();
        let faults = Vec::from_iter(Json(&answer).get("faults").items().map(Json::whole));
        Err(format!("not ready: {}", faults.join("; ")).into())
    }

    async fn cancel(&self, agent: &str, at_least: Duration) -> Result<()> {
        let answer = self
            .post("cancel", json!({ "agent": agent, "at_least": at_least.as_secs_f64() }))
            .await?;
        match (Json(&answer).get("cancelled").is_true(), at_least.is_zero()) {
            (true, _) => self.output.say(&answer, |_| "cancelled".into()),
            (false, true) => Err(format!("`{agent}` is in no handler").into()),
            (false, false) => {
                Err(format!("`{agent}` is in no handler that has had {at_least:?} or more").into())
            }
        }
    }

    async fn erase(&self, agents: &[String]) -> Result<()> {
        let answer = self.post("erase", json!({ "agents": agents })).await?;
        self.output.say(&answer, |it| {
            let [agents, mail, reminders, letters] = ["agents", "mail", "reminders", "dead_letters"].map(|name| it.get(name).whole());
            format!("erased {agents} agents, with {mail} messages, {reminders} reminders and {letters} dead letters")
        })?;
        let missing = Vec::from_iter(Json(&answer).get("not_found").items().map(Json::whole));
        if missing.is_empty() {
            Ok(())
        } else {
            Err(format!("there was nothing of {}", missing.join(", ")).into())
        }
    }

    async fn decide(&self, decision: Value) -> Result<()> {
        let answer = self.post("approvals/decide", decision).await?;
        if !Json(&answer).get("decided").is_true() {
            return Err("no such call waits for approval".into());
        }
        self.output.say(&answer, |_| "decided".into())
    }

    async fn repair(&self, verb: &str, done: &str, filter: Value) -> Result<()> {
        let answer = self.post(&format!("dead-letters/{verb}"), filter.clone()).await?;
        let [count, failed, error] =
            ["done", "failed", "error"].map(|name| Json(&answer).get(name).whole());
        if count == "0" && failed == "0" && !filter["number"].is_null() {
            return Err(format!(
                "there is no such dead letter with the number {}",
                filter["number"]
            )
            .into());
        }
        self.output.say(&answer, |_| format!("{done} {count}"))?;
        if failed == "0" {
            Ok(())
        } else {
            Err(format!("{failed} could not be {done}; the first is {error}").into())
        }
    }
}
