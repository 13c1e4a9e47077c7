//! Finds an instant at which all workers were idle.
//!
//! Each is asked twice. If none has received anything between its two answers, all were idle between
//! the two rounds. A message on its way keeps its sender busy, or is in the store.

use std::time::Duration;

use agentbus::{ErrorKind, Result};
use futures_util::future::try_join_all;
use tokio::time::{Instant, sleep};

use crate::engine::RETRY_TIMEOUT;
use crate::error::refused;
use crate::ownership::Control;
use crate::post::{Question, Reply};
use crate::site::Site;

const FIRST_WAIT: Duration = Duration::from_millis(1);
const MAX_WAIT: Duration = Duration::from_millis(100);

/// This worker's answer.
pub(crate) async fn mark(site: &Site, control: &Control) -> Option<u64> {
    site.node.idle_mark()?;
    let mut shards = Vec::new();
    for kind in control.directory.kinds().iter().filter(|kind| kind.is_durable()) {
        let is_hosted = !site.members.read().hosts(kind.name()).is_empty();
        if is_hosted && !kind.is_settled() {
            return None;
        }
        shards.extend(kind.shards());
    }
    let caught_up =
        try_join_all(shards.iter().map(|shard| shard.mail.is_caught_up())).await.ok()?;
    site.node.idle_mark().filter(|_| !caught_up.contains(&false))
}

pub(crate) async fn everywhere(site: &Site, control: &Control) -> Result<()> {
    let (mut before, mut wait) = (None, FIRST_WAIT);
    let mut last_news = (control.position(), Instant::now());
    loop {
        let workers = site.members.read().all();
        let marks = match site.node.idle_mark() {
            Some(_) => site.questions.ask(&workers, Question::Idle, site.settings.lease).await,
            None => vec![None],
        };
        let number = |reply| if let Some(Reply::Number(mark)) = reply { Some(mark) } else { None };
        let marks = Vec::from_iter(marks.into_iter().map(number));
        let round = (!marks.contains(&None)).then_some((workers, marks));
        if round.is_some() && round == before {
            return Ok(());
        }
        if round.is_none() || before.is_some() {
            sleep(wait).await;
            wait = (2 * wait).min(MAX_WAIT);
        }
        before = round;
        if control.position() != last_news.0 {
            last_news = (control.position(), Instant::now());
        } else if last_news.1.elapsed() > RETRY_TIMEOUT.max(site.settings.lease) {
            let text = "cannot tell whether the workers are idle: the server does not answer";
            return Err(refused(ErrorKind::Transport, text));
        }
    }
}
