//! One runtime's metrics in Prometheus's text format. An agent type's name has nothing that a label must escape.

use std::fmt::{Display, Formatter, Result};

use agentbus::ops::{Histogram, TypeMetrics};
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;

use crate::state::Shared;

/// Its name after `agentbus_`, what it is, and where its value is.
type Metric<F> = (&'static str, &'static str, F);
type Number = fn(&TypeMetrics) -> u64;
type Times = fn(&TypeMetrics) -> &Histogram;

const NUMBERS: [Metric<Number>; 7] = [
    ("residents", "Live instances.", |it| it.residents as u64),
    ("busy_agents", "Agents that have work.", |it| it.busy as u64),
    ("queued_messages", "Messages that wait, in memory or in the store.", |it| it.queued as u64),
    ("messages_delivered_total", "Messages that have reached a handler.", |it| it.delivered),
    ("messages_failed_total", "Messages whose handler has failed.", |it| it.failed),
    ("dead_letters_total", "Dead letters.", |it| it.dead_letters),
    ("agents_crashed_total", "Instances lost to a panic or a timeout.", |it| it.crashed),
];

const HISTOGRAMS: [Metric<Times>; 3] = [
    ("queue_seconds", "From entering a mailbox to the start of the handler.", |it| &it.queue_time),
    ("handler_seconds", "From the start of a handler to its end.", |it| &it.handler_time),
    ("commit_seconds", "A durable handler's commit.", |it| &it.commit_time),
];

struct Exposition(Vec<TypeMetrics>);

impl Display for Exposition {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        for (name, help, value) in NUMBERS {
            let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
            writeln!(f, "# HELP agentbus_{name} {help}\n# TYPE agentbus_{name} {kind}")?;
            for it in &self.0 {
                writeln!(f, "agentbus_{name}{{agent_type=\"{}\"}} {}", it.agent_type, value(it))?;
            }
        }
        for (name, help, value) in HISTOGRAMS {
            writeln!(f, "# HELP agentbus_{name} {help}\n# TYPE agentbus_{name} histogram")?;
            for it in &self.0 {
                let (histogram, label, mut count) =
                    (value(it), format!("agent_type=\"{}\"", it.agent_type), 0);
                let bounds =
                    Histogram::BOUNDS.iter().map(f64::to_string).chain(["+Inf".to_owned()]);
                for (bound, own) in bounds.zip(histogram.counts) {
                    count += own;
                    writeln!(f, "agentbus_{name}_bucket{{{label},le=\"{bound}\"}} {count}")?;
                }
                writeln!(f, "agentbus_{name}_sum{{{label}}} {}", histogram.seconds)?;
                writeln!(f, "agentbus_{name}_count{{{label}}} {count}")?;
            }
        }
        Ok(())
    }
}

pub(crate) async fn metrics(State(shared): State<Shared>) -> impl IntoResponse {
    let text = Exposition(shared.operations().metrics().await).to_string();
    ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text)
}
