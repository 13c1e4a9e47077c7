//! The spans of agents, teams, model calls and tools, with the attributes of OpenTelemetry's GenAI conventions.
//!
//! `tracing-opentelemetry` reads the fields that begin with `otel.`.

use std::cell::Cell;

use agentbus::{AgentId, Context};
use serde_json::json;
use tracing::field::{Empty, display};
use tracing::{Instrument, Span, info_span};

use crate::chat::{ChatRequest, ChatResponse, FinishReason, OutputFormat, ToolCall};
use crate::error::{Error, Result};
use crate::usage::Usage;

tokio::task_local! {
    /// What an agent's own model calls have used. One handler may run within the task of another.
    static USED: (AgentId, Cell<Option<Usage>>);
}

/// Adds the fields for tokens and errors.
macro_rules! span_with_usage {
    ($name:literal, $($fields:tt)*) => {
        info_span!(
            $name,
            $($fields)*
            gen_ai.usage.input_tokens = Empty,
            gen_ai.usage.output_tokens = Empty,
            gen_ai.usage.cache_read.input_tokens = Empty,
            gen_ai.usage.cache_creation.input_tokens = Empty,
            gen_ai.usage.reasoning.output_tokens = Empty,
            "error.type" = Empty,
            otel.status_code = Empty,
        )
    };
}

fn record_usage(span: &Span, usage: Usage) {
    // OpenTelemetry has no unsigned integers.
    let record = |field, tokens| span.record(field, i64::try_from(tokens).unwrap_or(i64::MAX));
    record("gen_ai.usage.input_tokens", usage.input_tokens);
    record("gen_ai.usage.output_tokens", usage.output_tokens);
    record("gen_ai.usage.cache_read.input_tokens", usage.cache_read_tokens);
    record("gen_ai.usage.cache_creation.input_tokens", usage.cache_write_tokens);
    record("gen_ai.usage.reasoning.output_tokens", usage.reasoning_tokens);
}

pub(crate) fn record_failure(span: &Span, error_type: &str) {
    span.record("error.type", error_type).record("otel.status_code", "ERROR");
}

pub(crate) fn record_error(span: &Span, error: &Error) {
    if !span.is_disabled() {
        let kind = json!(error.kind());
        let status = error.status().map(|status| status.to_string());
        record_failure(span, status.as_deref().or(kind.as_str()).unwrap_or("_OTHER"));
    }
}

/// Marks the span of the agent or team that gives an error answer, with its cause if it has one.
pub(crate) fn record_error_answer(cause: Option<Error>) {
    let span = Span::current();
    // Where ours is disabled, the current one is somebody else's.
    if span.metadata().is_some_and(|it| it.target() == module_path!()) {
        match cause {
            Some(cause) => record_error(&span, &cause),
            None => record_failure(&span, "_OTHER"),
        }
    }
}

/// Runs an agent's work for a conversation in its span.
pub(crate) async fn invoke_agent<T>(
    ctx: &Context,
    conversation: &str,
    work: impl Future<Output = agentbus::Result<T>>,
) -> agentbus::Result<T> {
    let (id, name) = (ctx.id(), ctx.id().agent_type());
    let span = span_with_usage!(
        "agent",
        id = %id,
        otel.name = format!("invoke_agent {name}"),
        gen_ai.operation.name = "invoke_agent",
        gen_ai.agent.name = name,
        gen_ai.agent.id = id.as_str(),
        gen_ai.conversation.id = conversation,
    );
    let counted = async {
        let result = work.await;
        USED.with(|(_, used)| used.get()).inspect(|&used| record_usage(&span, used));
        result.inspect_err(|error| record_error(&span, &error.clone().into()))
    };
    USED.scope((id.clone(), Cell::new(None)), counted).instrument(span.clone()).await
}

/// Runs a team's work for a conversation in its span.
pub(crate) async fn invoke_workflow<T>(
    ctx: &Context,
    conversation: &str,
    work: impl Future<Output = agentbus::Result<T>>,
) -> agentbus::Result<T> {
    let name = ctx.id().agent_type();
    let span = info_span!(
        "team",
        id = %ctx.id(),
        otel.name = format!("invoke_workflow {name}"),
        gen_ai.operation.name = "invoke_workflow",
        gen_ai.workflow.name = name,
        gen_ai.conversation.id = conversation,
        "error.type" = Empty,
        otel.status_code = Empty,
    );
    let result = work.instrument(span.clone()).await;
    result.inspect_err(|error| record_error(&span, &error.clone().into()))
}

/// `is_known` says that the model has not made the name up, which would give spans of any name.
pub(crate) fn tool_span(call: &ToolCall, is_known: bool) -> Span {
    let name = if is_known { call.name() } else { "unknown" };
    info_span!(
        "react.tool",
        tool = name,
        ok = Empty,
        otel.name = format!("execute_tool {name}"),
        gen_ai.operation.name = "execute_tool",
        gen_ai.tool.name = name,
        gen_ai.tool.call.id = call.id(),
        "gen_ai.tool.type" = "function",
        "error.type" = Empty,
        otel.status_code = Empty,
    )
}

/// The span of a model call. If it is dropped before it has finished, it says that the call was cancelled.
pub(crate) struct ChatSpan {
    pub(crate) span: Span,
    has_finished: bool,
}

impl ChatSpan {
    pub(crate) fn new(model: &str, request: &ChatRequest, is_streaming: bool) -> Self {
        let span = span_with_usage!(
            "llm.completion",
            model,
            error = Empty,
            otel.name = format!("chat {model}"),
            otel.kind = "client",
            gen_ai.operation.name = "chat",
            gen_ai.request.model = model,
            gen_ai.request.temperature = request.temperature,
            gen_ai.request.max_tokens = request.max_tokens.map(i64::from),
            gen_ai.request.stream = is_streaming,
            "gen_ai.output.type" =
                if request.format == OutputFormat::Text { "text" } else { "json" },
            gen_ai.provider.name = Empty,
            server.address = Empty,
            gen_ai.response.finish_reasons = Empty,
            gen_ai.input.messages = Empty,
            gen_ai.output.messages = Empty,
        );
        Self { span, has_finished: false }
    }

    pub(crate) fn finish(&mut self, result: &Result<ChatResponse>, caller: Option<&AgentId>) {
        self.has_finished = true;
        let span = &self.span;
        if let Some(usage) = result.as_ref().map_or_else(Error::usage, |it| it.usage) {
            record_usage(span, usage);
            let _ = USED.try_with(|(agent, used)| {
                if Some(agent) == caller {
                    used.set(Some(used.get().unwrap_or_default() + usage));
                }
            });
        }
        match result {
            _ if span.is_disabled() => {}
            Ok(response) => {
                span.record(
                    "gen_ai.response.finish_reasons",
                    display(json!([finish_reason(response)])),
                );
            }
            Err(error) => record_error(span.record("error", display(error)), error),
        }
    }
}

impl Drop for ChatSpan {
    fn drop(&mut self) {
        if !self.has_finished {
            record_failure(self.span.record("error", "the call was cancelled"), "cancelled");
        }
    }
}

pub(crate) fn finish_reason(response: &ChatResponse) -> &str {
    match &response.finish {
        FinishReason::Stop => "stop",
        FinishReason::ToolCalls => "tool_call",
        FinishReason::Length => "length",
        FinishReason::Refused => "content_filter",
        FinishReason::Other(word) => word,
    }
}
