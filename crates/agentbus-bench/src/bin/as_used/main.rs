//! Measures messaging in one of the forms that the manual teaches, checks the result, and prints one
//! JSON line. `as_used.py` runs each form beside its baseline.

mod ask;
mod console;
mod form;
mod hops;
#[path = "../../../../../tests/contract/harness/lone_transport.rs"]
mod lone_transport;
mod node;
mod quiet;
mod service;
mod service_by_hand;
mod spans;

use std::time::Duration;

use agentbus::{BoxError, Runtime};
use agentbus_bench::drive;
use clap::{CommandFactory, Parser, ValueEnum, value_parser};
use form::Form;
use quiet::Load;
use serde_json::{Value, json};

/// A deadline that no run reaches.
const MINUTE: Duration = Duration::from_secs(60);

#[derive(Parser)]
struct Arguments {
    workload: Workload,
    form: Form,
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u8).range(1..=2))]
    threads: u8,
    /// How many requests or hops. A latency workload stops sooner if its time is up
    #[arg(long, value_parser = value_parser!(u32).range(1..))]
    n: Option<u32>,
    /// For how long a latency workload makes requests, and how long each may take
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..))]
    seconds: u32,
}

#[derive(Clone, Copy, ValueEnum)]
#[value(rename_all = "snake_case")]
enum Workload {
    /// Requests to one agent, one at a time
    Ask,
    /// Two agents publish to each other in turn
    Hops,
    /// 64 clients ask 10,000 sessions by name, each of which asks its tool and tells its log
    Service,
    /// The latency of a quiet agent beside two pipelines that are fed from outside
    Pipelines,
    /// The same beside four pairs with 1,000 messages each
    Backlog,
    /// The same beside 500 pairs with one message each
    Pairs,
}

impl Workload {
    fn forms(self) -> &'static [Form] {
        use Form::*;
        match self {
            Self::Ask => &[
                Plain,
                Name,
                Scope,
                Timeout,
                Token,
                Intervention,
                Store,
                Transport,
                Exported,
                ByHandExported,
            ],
            Self::Hops => &[Plain, Scope, Intervention, Store, Transport],
            Self::Service => &[
                Scoped,
                NoScope,
                Traced,
                Console,
                Intervention,
                Store,
                Transport,
                Exported,
                ByHand,
                ByHandTraced,
                ByHandExported,
            ],
            Self::Pipelines | Self::Backlog | Self::Pairs => &[Plain, Queued, ByHand],
        }
    }

    fn default_size(self, form: Form) -> u64 {
        match self {
            // A span takes far longer than the request that it describes.
            Self::Ask if form.is_exported() => 200_000,
            Self::Service if form.is_exported() => 64_000,
            Self::Ask | Self::Hops => 1_000_000,
            Self::Service => 256_000,
            Self::Pipelines | Self::Backlog | Self::Pairs => 500,
        }
    }
}

/// What a workload that measures a rate has done.
struct Measurement {
    ops: u64,
    elapsed: Duration,
    /// How many messages were handled, with those that check the result.
    deliveries: u64,
}

fn main() -> Result<(), BoxError> {
    let Arguments { workload, form, threads, n, seconds } = Arguments::parse();
    if !workload.forms().contains(&form) {
        let forms: Vec<_> = workload.forms().iter().map(name).collect();
        let text = format!("the forms of `{}` are {}", name(&workload), forms.join(", "));
        Arguments::command().error(clap::error::ErrorKind::InvalidValue, text).exit();
    }
    let (threads, n) = (threads.into(), n.map_or(workload.default_size(form), u64::from));
    let latency =
        |load| quiet::measure(load, form, threads, n, Duration::from_secs(seconds.into()));
    let mut line = match workload {
        Workload::Ask if form.is_by_hand() => rate(form, threads, |_| ask::by_hand(n)),
        Workload::Ask => rate(form, threads, |runtime| ask::run(runtime, form, n)),
        Workload::Hops => rate(form, threads, |runtime| hops::run(runtime, form, n)),
        Workload::Service => match form {
            Form::ByHandExported => rate(form, threads, |_| service_by_hand::run::<true>(n)),
            _ if form.is_by_hand() => rate(form, threads, |_| service_by_hand::run::<false>(n)),
            _ => rate(form, threads, |runtime| service::run(runtime, form, n)),
        },
        Workload::Pipelines => latency(Load::Pipelines),
        Workload::Backlog => latency(Load::Pairs { count: 4, messages: 1_000 }),
        Workload::Pairs => latency(Load::Pairs { count: 500, messages: 1 }),
    }?;
    line["workload"] = name(&workload).into();
    line["form"] = name(&form).into();
    line["threads"] = threads.into();
    println!("{line}");
    Ok(())
}

fn rate<F>(form: Form, threads: usize, run: impl FnOnce(Runtime) -> F) -> Result<Value, BoxError>
where
    F: Future<Output = Result<Measurement, BoxError>> + Send + 'static,
{
    form.install_subscriber();
    let Measurement { ops, elapsed, deliveries } = drive(threads, form.builder(), run)?;
    // The tasks are gone by now, so every span has closed.
    let spans = spans::exported();
    assert_eq!(spans, if form.is_exported() { deliveries } else { 0 }, "`deliver` spans");
    let seconds = elapsed.as_secs_f64();
    let ops_per_second = (ops as f64 / seconds).round();
    Ok(json!({ "ops": ops, "seconds": seconds, "ops_per_second": ops_per_second, "spans": spans }))
}

fn name(value: &impl ValueEnum) -> String {
    value.to_possible_value().map(|it| it.get_name().to_owned()).unwrap_or_default()
}
