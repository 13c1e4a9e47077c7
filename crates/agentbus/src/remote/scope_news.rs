//! What a proxy tells the scope that it stands for: its events, and then that it is idle.

use futures_util::FutureExt;
use futures_util::stream::{self, BoxStream, StreamExt};

use super::proxies::Listing;
use crate::error::{Error, ErrorKind, Result};
use crate::packet::{Ending, News};
use crate::scope::{ScopeState, events};
use crate::wire::EncodedPayload;

pub(super) fn scope_news(listing: Listing) -> BoxStream<'static, News> {
    let start = (listing.scope.clone(), listing.unlist_when_idle().boxed().shared(), 0);
    let news = stream::unfold(Some(start), async |state| {
        let (scope, idle, sent) = state?;
        let event = tokio::select! {
            biased;
            event = events::next_encoded(&scope) => Ok(event),
            outcome = idle.clone() => events::try_next_encoded(&scope).ok_or(outcome),
        };
        Some(match event {
            Ok(EncodedPayload { wire_name, content }) => {
                (News::Event(wire_name, content), Some((scope, idle, sent + 1)))
            }
            Err(outcome) => (News::ScopeIdle(end(&scope, outcome, sent)), None),
        })
    });
    news.boxed()
}

fn end(scope: &ScopeState, outcome: Result<()>, events: u64) -> Ending {
    let ending = outcome
        .and(scope.check_live())
        .err()
        .filter(|it| !matches!(it.kind(), ErrorKind::Cancelled | ErrorKind::Timeout));
    let is_at_limit = ending.as_ref().is_some_and(|it| it.kind() == ErrorKind::LimitExceeded);
    let summary = scope.take_result().err();
    scope.cancel();
    let failures = ending.iter().chain(summary.iter().flat_map(Error::failures));
    let unlisted = summary
        .as_ref()
        .map_or(0, |it| it.failure_count().saturating_sub(it.failures().len() as u64));
    Ending { failures: failures.map(Into::into).collect(), unlisted, is_at_limit, events }
}
