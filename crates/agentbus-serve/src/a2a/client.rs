//! Makes another program's agent one of ours.

use std::collections::BTreeMap;
use std::time::Duration;

use agentbus::{AgentId, Context, Error, ErrorKind, Result};
use agentbus_llm::{AgentContext, AgentMessage, Logic};
use reqwest::header::{AUTHORIZATION, HeaderValue};
use reqwest::{Client, RequestBuilder, Url};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::OnceCell;
use tokio::time::{Instant, sleep, timeout};

use super::parts;
use super::rpc::{CARD_PATH, TASK_NOT_FOUND, UNSUPPORTED_OPERATION, VERSION, VERSION_HEADER};

const MAX_REPLY_BYTES: usize = 16 << 20;
const MAX_POLL: Duration = Duration::from_secs(2);
/// For how long a task is asked for while its server cannot be reached.
const OUTAGE: Duration = Duration::from_secs(60);
const CANCEL_WITHIN: Duration = Duration::from_secs(2);

/// The [`Logic`] of an agent that passes each message on to a remote one, by A2A 1.0 over JSON-RPC.
///
/// Like any other agent, it can then be a [tool](agentbus_llm::Tool::agent) or a member of a team. Each conversation has
/// a context of its own. If a task needs input, its question is the answer, and the next message goes to that task,
/// unless that has ended. A cancel is passed on. A durable one goes on with the same task after a restart.
///
/// ```
/// # use agentbus::prelude::*;
/// use agentbus_llm::Persona;
/// use agentbus_serve::A2aClient;
///
/// # async fn register(runtime: &Runtime) -> Result<()> {
/// let remote = A2aClient::new("https://weather.example")?.bearer_token("secret")?;
/// Persona::new("weather").with_description("Knows the weather").passive(runtime, remote).await
/// # }
/// ```
#[derive(Debug)]
#[must_use]
pub struct A2aClient {
    card: Url,
    authorization: Option<HeaderValue>,
    timeout: Duration,
    endpoint: OnceCell<Endpoint>,
}

#[derive(Debug)]
struct Endpoint {
    client: Client,
    url: Url,
    tenant: Value,
}

/// What an agent remembers of each of its conversations with the remote one. It is stored.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct A2aContexts(BTreeMap<String, Place>);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Place {
    context: Option<String>,
    /// It needs input.
    task: Option<String>,
}

struct Failure(Error, Cause);

#[derive(Clone, Copy, PartialEq)]
enum Cause {
    /// The same request may succeed later.
    Passing,
    /// The task is gone, or takes no message.
    TaskIsOver,
    Other,
}

fn failure(text: impl std::fmt::Display) -> Error {
    Error::other(format!("the remote agent {text}"))
}

impl A2aClient {
    /// `url` is that of the agent's card, or else the one below which it is at `/.well-known/agent-card.json`. The card
    /// is read at the first message.
    pub fn new(url: &str) -> Result<Self> {
        let card = if url.ends_with(".json") {
            url.to_owned()
        } else {
            format!("{}{CARD_PATH}", url.trim_end_matches('/'))
        };
        let card = Url::parse(&card).ok().filter(|it| matches!(it.scheme(), "http" | "https"));
        let card = card.ok_or_else(|| {
            Error::new(ErrorKind::InvalidOption, "an A2A agent needs an HTTP URL")
        })?;
        Ok(Self {
            card,
            authorization: None,
            timeout: Duration::from_secs(3600),
            endpoint: OnceCell::new(),
        })
    }

    /// Sends this token, and only to the origin of the card.
    pub fn bearer_token(self, token: &str) -> Result<Self> {
        let invalid =
            |_| Error::new(ErrorKind::InvalidOption, "the token does not fit into a header");
        let mut value =
            HeaderValue::try_from(format!("Bearer {}", token.trim())).map_err(invalid)?;
        value.set_sensitive(true);
        Ok(Self { authorization: Some(value), ..self })
    }

    /// How long to wait for a task before it is cancelled. The default is an hour.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    async fn fetch(&self, request: RequestBuilder) -> Result<Value, Failure> {
        let request =
            self.authorization.iter().fold(request, |it, value| it.header(AUTHORIZATION, value));
        let unreachable = |error: reqwest::Error| {
            let text = format!("at {} cannot be reached", self.card.origin().ascii_serialization());
            Failure(failure(text).with_source(error.without_url()), Cause::Passing)
        };
        let mut response =
            request.header(VERSION_HEADER, VERSION).send().await.map_err(unreachable)?;
        let (status, mut body) = (response.status(), Vec::new());
        while let Some(chunk) = response.chunk().await.map_err(unreachable)? {
            if body.len() + chunk.len() > MAX_REPLY_BYTES {
                return Err(Failure(
                    failure(format!("has sent more than {} MiB", MAX_REPLY_BYTES >> 20)),
                    Cause::Other,
                ));
            }
            body.extend(chunk);
        }
        let may_recover = status.is_server_error() || status.as_u16() == 429;
        let cause = if may_recover { Cause::Passing } else { Cause::Other };
        match serde_json::from_slice::<Value>(&body) {
            Ok(ref reply) if let Some(text) = reply["error"]["message"].as_str() => {
                let is_over = [TASK_NOT_FOUND, UNSUPPORTED_OPERATION]
                    .iter()
                    .any(|it| reply["error"]["code"] == *it);
                let cause = if is_over { Cause::TaskIsOver } else { cause };
                Err(Failure(failure(format!("has refused: {text:.500}")), cause))
            }
            Ok(ref mut reply) if status.is_success() => Ok(reply.take()),
            _ => {
                Err(Failure(failure(format!("has answered {status}, with no JSON of A2A")), cause))
            }
        }
    }

    async fn discover(&self) -> Result<Endpoint, Failure> {
        let lasting = |error| Failure(error, Cause::Other);
        let connect = |url| agentbus_llm::http_client(url)?.build().map_err(Error::other);
        let card = self.fetch(connect(&self.card).map_err(lasting)?.get(self.card.clone())).await?;
        let is_ours = |it: &&Value| {
            it["protocolBinding"] == "JSONRPC"
                && it["protocolVersion"].as_str().is_none_or(|it| it.starts_with("1."))
        };
        let interface = card["supportedInterfaces"].as_array().into_iter().flatten().find(is_ours);
        let found = interface
            .and_then(|it| Some((self.card.join(it["url"].as_str()?).ok()?, it["tenant"].clone())));
        let (url, tenant) = found
            .ok_or_else(|| lasting(failure(format!("offers no A2A {VERSION} over JSON-RPC"))))?;
        if self.authorization.is_some() && url.origin() != self.card.origin() {
            let origin = url.origin().ascii_serialization();
            return Err(lasting(failure(format!(
                "is at {origin}, and the token is only for the origin of its card"
            ))));
        }
        Ok(Endpoint { client: connect(&url).map_err(lasting)?, url, tenant })
    }

    async fn call(&self, method: &str, mut params: Value) -> Result<Value, Failure> {
        let Endpoint { client, url, tenant } =
            self.endpoint.get_or_try_init(|| self.discover()).await?;
        if tenant.is_string() {
            params["tenant"] = tenant.clone();
        }
        let request = json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params });
        Ok(self.fetch(client.post(url.clone()).json(&request)).await?["result"].clone())
    }

    /// A message for a task that has ended meanwhile begins a new one.
    async fn send(&self, mut message: Value) -> Result<Value> {
        loop {
            let params =
                json!({ "message": message, "configuration": { "returnImmediately": true } });
            let had_task = message.as_object_mut().and_then(|it| it.remove("taskId")).is_some();
            match self.call("SendMessage", params).await {
                Err(Failure(_, Cause::TaskIsOver)) if had_task => {}
                sent => return sent.map_err(|Failure(error, _)| error),
            }
        }
    }

    /// Asks for the task until it is no longer at work.
    async fn poll(&self, mut task: Value) -> Result<Value> {
        let (id, mut pause, mut answered) =
            (task["id"].clone(), Duration::from_millis(10), Instant::now());
        while matches!(state_of(&task), "SUBMITTED" | "WORKING") {
            sleep(pause).await;
            pause = (pause * 3 / 2).min(MAX_POLL);
            match self.call("GetTask", json!({ "id": id, "historyLength": 0 })).await {
                Ok(now) => (task, answered) = (now, Instant::now()),
                Err(Failure(_, Cause::Passing)) if answered.elapsed() < OUTAGE => {}
                Err(Failure(error, _)) => return Err(error),
            }
        }
        Ok(task)
    }

    async fn wait(&self, task: Value, ctx: &Context) -> Result<Value> {
        let id = task["id"].clone();
        let error = match ctx.cancellable(timeout(self.timeout, self.poll(task))).await {
            Ok(Ok(result)) => return result,
            Ok(Err(_)) => Error::new(
                ErrorKind::Timeout,
                format!("the remote agent has taken over {:?}", self.timeout),
            ),
            // It runs again after the restart, and still wants the answer.
            Err(error) if ctx.is_durable() && !is_called_off(&error, ctx) => return Err(error),
            Err(error) => error,
        };
        let _ = timeout(CANCEL_WITHIN, self.call("CancelTask", json!({ "id": id }))).await;
        Err(error)
    }

    async fn exchange(
        &self,
        place: &mut Place,
        question: &AgentMessage,
        ctx: &Context,
    ) -> Result<AgentMessage> {
        let mut message = json!({ "role": "ROLE_USER", "parts": parts::encode(question) });
        for (name, id) in [("contextId", place.context.clone()), ("taskId", place.task.clone())] {
            id.into_iter().for_each(|id| message[name] = id.into());
        }
        let send = |key: String| async move {
            message["messageId"] = key.into();
            let mut sending = std::pin::pin!(self.send(message));
            match ctx.cancellable(&mut sending).await {
                Ok(sent) => sent,
                // The task can be cancelled only once its id is known.
                Err(cancelled) => timeout(CANCEL_WITHIN, sending).await.map_err(|_| cancelled)?,
            }
        };
        let sent = ctx.effect("a2a.send", send).await?;
        place.task = None;
        let text = |value: &Value| value.as_str().map(str::to_owned);
        if let Some(message) = sent.get("message") {
            place.context = text(&message["contextId"]).or(place.context.take());
            return Ok(parts::decode(parts_of(message), "\n")?);
        }
        let task = ctx.effect("a2a.wait", |_| self.wait(sent["task"].clone(), ctx)).await?;
        let waiting = text(&task["id"]).filter(|_| state_of(&task) == "INPUT_REQUIRED");
        *place = Place { context: text(&task["contextId"]), task: waiting };
        answer_of(&task)
    }
}

/// Whether the sender has given up, rather than a runtime having closed or lost its worker.
fn is_called_off(error: &Error, ctx: &Context) -> bool {
    use ErrorKind::{Closed, Store, Transport, WorkerLost};
    ctx.is_cancelled() && !matches!(error.kind(), Closed | Store | Transport | WorkerLost)
}

fn state_of(task: &Value) -> &str {
    task["status"]["state"].as_str().unwrap_or_default().trim_start_matches("TASK_STATE_")
}

fn parts_of(holder: &Value) -> impl Iterator<Item = &Value> {
    holder["parts"].as_array().into_iter().flatten()
}

fn answer_of(task: &Value) -> Result<AgentMessage> {
    let (artifacts, between) =
        (task["artifacts"].as_array().map_or(&[][..], |it| it), json!({ "text": "\n\n" }));
    let status = || parts::decode(parts_of(&task["status"]["message"]), "\n");
    Ok(match state_of(task) {
        // An artifact that was streamed has a part for each piece.
        "COMPLETED" if !artifacts.is_empty() => parts::decode(
            artifacts.iter().flat_map(|it| [&between].into_iter().chain(parts_of(it))).skip(1),
            "",
        )?,
        "COMPLETED" | "INPUT_REQUIRED" => status()?,
        state => {
            return Err(failure(format!(
                "has left its task as {state:.50}: {:.500}",
                status()?.text()
            )));
        }
    })
}

impl Logic for A2aClient {
    type State = A2aContexts;

    fn init_state(&self, _: &AgentId) -> A2aContexts {
        A2aContexts::default()
    }

    async fn respond(
        &self,
        A2aContexts(contexts): &mut A2aContexts,
        question: &AgentMessage,
        cx: AgentContext<'_>,
    ) -> Result<Option<AgentMessage>> {
        let (ctx, requester) =
            (cx.handler(), json!([question.source, question.meta.get("conversation")]).to_string());
        let place = contexts.entry(requester).or_default();
        match self.exchange(place, question, ctx).await {
            // After a failure it would run again without its scope.
            Err(error) if ctx.is_durable() && is_called_off(&error, ctx) => {
                Ok(Some(AgentMessage::error(format!("the answer was cut short: {error}"))))
            }
            answer => answer.map(Some),
        }
    }
}
