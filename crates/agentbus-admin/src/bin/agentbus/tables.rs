//! What each answer looks like as text.

use std::io::Write;

use tabwriter::TabWriter;

use crate::text::{Json, Result, duration};

/// Each column's heading, and its text for an item.
pub(crate) type Columns = &'static [(&'static str, fn(Json) -> String)];

pub(crate) const AGENTS: Columns = &[
    ("AGENT", |it| it.get("id").whole()),
    ("STATUS", |it| status(it).to_owned()),
    ("QUEUED", |it| it.get("busy").get("queued").short()),
];
pub(crate) const BUSY: Columns = &[
    ("AGENT", |it| it.get("id").whole()),
    ("HANDLING", |it| it.get("handling").short()),
    ("FOR", |it| it.get("busy_for").duration()),
    ("QUEUED", |it| it.get("queued").short()),
    ("WAITS FOR", waits),
];
pub(crate) const MAIL: Columns = &[
    ("ID", |it| it.get("message").get("id").whole()),
    ("MESSAGE", |it| it.get("message").get("name").short()),
    ("FROM", |it| it.get("message").get("sender").short()),
    ("CRASHES", |it| it.get("tries").short()),
    ("JSON", |it| it.get("message").get("json").short()),
];
pub(crate) const JOURNAL: Columns = &[
    ("MESSAGE ID", |it| it.get("message").whole()),
    ("KIND", |it| it.get("kind").short()),
    ("NAME", |it| it.get("name").short()),
    ("ERROR", |it| it.get("error").short()),
    ("JSON", |it| it.get("json").short()),
];
pub(crate) const REMINDERS: Columns = &[
    ("ID", |it| it.get("id").whole()),
    ("DUE", |it| it.get("due").time()),
    ("EVERY", |it| it.get("every").duration()),
    ("TO", |it| destination(it.get("message"))),
    ("MESSAGE", |it| it.get("message").get("name").short()),
    ("JSON", |it| it.get("message").get("json").short()),
];
pub(crate) const DEAD_LETTERS: Columns = &[
    ("NUMBER", |it| it.get("number").short()),
    ("TIME", |it| it.get("time").time()),
    ("TRIES", |it| it.get("tries").short()),
    ("TO", |it| destination(it.get("message"))),
    ("MESSAGE", |it| it.get("message").get("name").short()),
    ("REASON", |it| it.get("reason").short()),
    ("JSON", |it| it.get("message").get("json").short()),
];
pub(crate) const REQUESTS: Columns = &[
    ("TIME", |it| it.get("first").get("time").time()),
    ("AGENT", |it| it.get("first").get("recipient").whole()),
    ("MESSAGE ID", |it| it.get("first").get("id").whole()),
    ("MESSAGE", |it| it.get("first").get("name").short()),
    ("TOOK", |it| {
        if it.get("is_under_way").is_true() {
            "under way".into()
        } else {
            it.get("duration").duration()
        }
    }),
    ("ERROR", |it| it.get("error").short()),
];
pub(crate) const STEPS: Columns = &[
    ("TIME", |it| it.get("time").time()),
    ("STEP", |it| it.get("kind").short()),
    ("FROM", |it| it.get("sender").short()),
    ("TO", |it| it.get("recipient").short()),
    ("NAME", |it| it.get("name").short()),
    ("ERROR", |it| it.get("error").short()),
];
pub(crate) const APPROVALS: Columns = &[
    ("AGENT", |it| it.get("agent").whole()),
    ("ID", |it| it.get("id").whole()),
    ("TOOL", |it| it.get("tool").short()),
    ("ARGUMENTS", |it| it.get("arguments").whole()),
];
const TYPES: Columns = &[
    ("TYPE", |it| it.get("agent_type").short()),
    ("RESIDENT", |it| it.get("residents").short()),
    ("BUSY", |it| it.get("busy").short()),
    ("QUEUED", |it| it.get("queued").short()),
    ("DELIVERED", |it| it.get("delivered").short()),
    ("FAILED", |it| it.get("failed").short()),
    ("MEAN WAIT", |it| mean(it.get("queue_time"))),
    ("MEAN HANDLER", |it| mean(it.get("handler_time"))),
    ("MEAN COMMIT", |it| mean(it.get("commit_time"))),
];
const PARTITIONS: Columns = &[
    ("PARTITIONS OF", |it| it.get("agent_type").short()),
    ("OWNED", |it| it.get("owners").items().filter(|it| !it.value().is_null()).count().to_string()),
    ("ALL", |it| it.get("owners").items().count().to_string()),
];

fn status(agent: Json) -> &'static str {
    match (agent.get("busy").value().is_null(), agent.get("is_resident").is_true()) {
        (false, _) => "busy",
        (true, true) => "idle",
        (true, false) => "stored",
    }
}

fn destination(message: Json) -> String {
    let recipient = message.get("recipient");
    if recipient.value().is_null() { message.get("topic").short() } else { recipient.short() }
}

fn mean(histogram: Json) -> String {
    let count: f64 = histogram.get("counts").items().filter_map(Json::number).sum();
    histogram
        .get("seconds")
        .number()
        .filter(|_| count > 0.0)
        .map_or("-".into(), |sum| duration(sum / count))
}

fn waits(busy: Json) -> String {
    let reason = |it: Json| match it.get("kind").whole().as_str() {
        "deferred_reply" => format!("a deferred reply of {}", it.get("agent").short()),
        "effect" => format!("the effect {}", it.get("name").short()),
        "retry" => format!(
            "a retry after attempt {}: {}",
            it.get("attempts").short(),
            it.get("error").whole()
        ),
        _ => it.get("name").short(),
    };
    let all = busy
        .get("waiting_for")
        .items()
        .map(Json::short)
        .chain(busy.get("reasons").items().map(reason));
    Some(Vec::from_iter(all).join("; ")).filter(|it| !it.is_empty()).unwrap_or_else(|| "-".into())
}

pub(crate) fn table<'a>(
    out: &mut impl Write,
    columns: Columns,
    items: impl Iterator<Item = Json<'a>>,
) -> Result<()> {
    let mut table = TabWriter::new(out);
    writeln!(table, "{}", Vec::from_iter(columns.iter().map(|(heading, _)| *heading)).join("\t"))?;
    for item in items {
        writeln!(
            table,
            "{}",
            Vec::from_iter(columns.iter().map(|(_, text)| text(item))).join("\t")
        )?;
    }
    Ok(table.flush()?)
}

pub(crate) fn overview(out: &mut impl Write, overview: Json, is_direct: bool) -> Result<()> {
    // The first is then the command's own runtime.
    for worker in overview.get("workers").items().skip(usize::from(is_direct)) {
        let status = match worker.get("error").value().is_null() {
            true => format!(
                "{}, {}",
                worker.get("process").whole(),
                if worker.get("is_running").is_true() { "running" } else { "stopped" }
            ),
            false => worker.get("error").whole(),
        };
        writeln!(out, "worker {}: {status}", worker.get("id").whole())?;
        if worker.get("types").items().next().is_some() {
            table(out, TYPES, worker.get("types").items())?;
        }
        writeln!(out)?;
    }
    if overview.get("partitions").items().next().is_some() {
        table(out, PARTITIONS, overview.get("partitions").items())?;
        writeln!(out)?;
    }
    match overview.get("busy").items().next() {
        Some(_) => table(out, BUSY, overview.get("busy").items()),
        None => Ok(writeln!(out, "no agent is busy")?),
    }
}

pub(crate) fn agent(out: &mut impl Write, agent: Json) -> Result<()> {
    writeln!(out, "{} is {}", agent.get("id").whole(), status(agent))?;
    if status(agent) == "busy" {
        table(out, &BUSY[1..], std::iter::once(agent.get("busy")))?;
    }
    Ok(writeln!(out, "state: {}", crate::text::escaped(agent.get("state").0.get()))?)
}
