//! A model that says what it was told to.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use agentbus::__private::excerpt;
use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::Value;

use crate::chat::{ChatMessage, ChatRequest, ChatResponse};
use crate::client::{Call, Delta, ModelClient};
use crate::error::{Error, ErrorKind, Result};

const KEPT_REQUESTS: usize = 1024;

type Rule = Arc<dyn Fn(&ChatRequest) -> Result<ChatResponse> + Send + Sync>;

/// A model for tests and offline examples. It gives its replies in order, and streams them word by
/// word. Clones share the replies and the requests.
///
/// ```
/// # use agentbus_llm::{Model, Scripted};
/// # use serde_json::json;
/// let script = Scripted::new().call("get_weather", json!({"city": "Oslo"})).say("Take a coat.");
/// let model = Model::new(script.clone());
/// assert!(script.requests().is_empty());
/// ```
#[derive(Clone)]
#[must_use]
pub struct Scripted {
    name: String,
    latency: Duration,
    rule: Option<Rule>,
    script: Arc<Mutex<Script>>,
}

#[derive(Default)]
struct Script {
    replies: VecDeque<Result<ChatResponse>>,
    requests: VecDeque<ChatRequest>,
}

impl Scripted {
    /// A model named `scripted` with no replies yet. A call beyond its last reply fails.
    pub fn new() -> Self {
        let script = Arc::default();
        Self { name: "scripted".into(), latency: Duration::ZERO, rule: None, script }
    }

    /// A model that works out its replies, once any that are added in order have been given.
    pub fn from_fn(
        rule: impl Fn(&ChatRequest) -> Result<ChatResponse> + Send + Sync + 'static,
    ) -> Self {
        Self { rule: Some(Arc::new(rule)), ..Self::new() }
    }

    /// Sets the model's name.
    pub fn with_name(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Makes each call take this long, on tokio's clock.
    pub fn latency(self, latency: Duration) -> Self {
        Self { latency, ..self }
    }

    /// Adds a reply: some text, or a whole [`ChatResponse`].
    pub fn say(self, reply: impl Into<ChatResponse>) -> Self {
        self.script.lock().replies.push_back(Ok(reply.into()));
        self
    }

    /// Adds a reply that calls one tool.
    pub fn call(self, tool: &str, arguments: Value) -> Self {
        self.say(ChatResponse::calling([(tool, arguments)]))
    }

    /// Adds a failure.
    pub fn fail(self, error: Error) -> Self {
        self.script.lock().replies.push_back(Err(error));
        self
    }

    /// The last 1,024 requests, oldest first.
    pub fn requests(&self) -> Vec<ChatRequest> {
        self.script.lock().requests.iter().cloned().collect()
    }

    fn next(&self, request: &ChatRequest) -> Result<ChatResponse> {
        let kept = request.clone();
        let reply = {
            let mut script = self.script.lock();
            if script.requests.len() == KEPT_REQUESTS {
                script.requests.pop_front();
            }
            script.requests.push_back(kept);
            script.replies.pop_front()
        };
        reply.or_else(|| self.rule.as_ref().map(|rule| rule(request))).unwrap_or_else(|| {
            let last = request.messages.last().map(|it| excerpt(&it.text(), 200));
            let text = format!("the script has no reply left for {:?}", last.unwrap_or_default());
            Err(Error::new(ErrorKind::Unexpected, text))
        })
    }
}

/// Raises ids of the form `call_N` above those in the request. That depends on the request alone, so
/// a run repeats however its conversations overlap.
fn renumber(reply: &mut ChatMessage, request: &ChatRequest) {
    let number = |id: &str| id.strip_prefix("call_")?.parse::<u64>().ok();
    let earlier = request.messages.iter().flat_map(ChatMessage::tool_calls);
    let Some(highest) = earlier.filter_map(|call| number(call.id())).max() else { return };
    let lowest = reply.tool_calls().iter().filter_map(|call| number(call.id())).min();
    let Some(overlap) = lowest.and_then(|lowest| highest.checked_sub(lowest)) else { return };
    for id in reply.tool_calls.iter_mut().map(|call| &mut call.id) {
        if let Some(n) = number(id) {
            *id = format!("call_{}", u128::from(n) + u128::from(overlap) + 1);
        }
    }
}

#[async_trait]
impl ModelClient for Scripted {
    fn name(&self) -> &str {
        &self.name
    }

    async fn complete(&self, call: Call<'_>) -> Result<ChatResponse> {
        let reply = self.next(call.request());
        if !self.latency.is_zero() {
            tokio::time::sleep(self.latency).await;
        }
        let mut reply = reply?;
        renumber(&mut reply.message, call.request());
        if call.is_streaming() {
            for word in reply.text().split_inclusive(' ') {
                call.send(Delta::Text(word.to_owned())).await;
            }
        }
        Ok(reply)
    }
}

impl Default for Scripted {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Scripted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scripted").field("name", &self.name).finish_non_exhaustive()
    }
}
