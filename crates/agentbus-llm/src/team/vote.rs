//! How a decentralized team decides.

use std::pin::pin;
use std::time::Duration;

use agentbus::{CancellationToken, Result};
use futures_util::stream::{FuturesUnordered, StreamExt};
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::ballot::{ballot, choice, present};
use super::relay::{Members, derived_id};
use crate::agent::{AgentMessage, EventType};

const BALLOTS: usize = 3;

pub(super) struct Vote<'a> {
    pub(super) asking: Members<'a>,
    pub(super) members: &'a [String],
    pub(super) starters: &'a [String],
    pub(super) limit: Duration,
    pub(super) token: CancellationToken,
}

impl Vote<'_> {
    pub(super) async fn decide(&self) -> Result<AgentMessage> {
        let decision = self
            .asking
            .ctx
            .cancellable(timeout(self.limit, self.hold(self.asking.request)))
            .await?;
        let late = |_| Err(format!("the limit of {:?} has passed", self.limit));
        Ok(decision.unwrap_or_else(late).unwrap_or_else(|why| {
            AgentMessage::new(format!("The team reached no decision: {why}."))
                .with_event_type(EventType::Notification)
                .with_meta("message_type", "no_decision")
        }))
    }

    async fn hold(&self, request: &AgentMessage) -> Result<AgentMessage, String> {
        let mut proposals = self.proposals(request).await?;
        let is_known = self.members.iter().all(|it| self.starters.contains(it));
        let (texts, attachments) =
            present(&proposals, if is_known { &[] } else { &request.attachments });
        let texts: Vec<_> = texts.iter().map(String::as_str).collect();
        let mut tally = Vec::new();
        for number in 0..BALLOTS {
            let mut ballot = ballot(request, &texts, &tally);
            ballot.attachments.clone_from(&attachments);
            if let Some(stored_as) = self.asking.stored_as {
                ballot.message_id = derived_id(&json!([stored_as, number, ballot.text()]));
            }
            tally = vec![0; texts.len()];
            let mut votes = self.ask_all(self.members, &ballot);
            while let Some((_, answer)) = votes.next().await {
                let choice = answer.ok().as_ref().and_then(choice).filter(|&n| n < tally.len());
                let Some(choice) = choice else { continue };
                tally[choice] += 1;
                if tally[choice] * 2 > self.members.len() {
                    return Ok(proposals.swap_remove(choice).with_meta("votes", tally[choice]));
                }
            }
        }
        Err(format!("no proposal had a majority in {BALLOTS} ballots"))
    }

    /// The distinct proposals, in the starters' order. Once there is one, a slow starter has only
    /// the first half of the time.
    async fn proposals(&self, request: &AgentMessage) -> Result<Vec<AgentMessage>, String> {
        let (mut answers, mut half_time) =
            (self.ask_all(self.starters, request), pin!(sleep(self.limit / 2)));
        let (mut proposals, mut failure) = (Vec::new(), "there are no starters".to_owned());
        loop {
            tokio::select! {
                biased;
                answer = answers.next() => match answer {
                    Some((n, Ok(proposal))) => proposals.push((n, proposal)),
                    Some((_, Err(why))) => failure = why,
                    None => break,
                },
                () = &mut half_time, if !proposals.is_empty() => break,
            }
        }
        proposals.sort_by_key(|(n, _)| *n);
        let mut seen = std::collections::HashSet::new();
        proposals.retain(|(_, it)| {
            let attached = Vec::from_iter(it.attachments.iter().map(|it| it.base64().to_owned()));
            seen.insert((it.text().trim().to_owned(), attached))
        });
        match proposals.is_empty() {
            true => Err(format!("nothing was proposed ({failure})")),
            false => Ok(proposals.into_iter().map(|(_, proposal)| proposal).collect()),
        }
    }

    /// A member that fails only abstains.
    fn ask_all<'a>(
        &'a self,
        members: &'a [String],
        message: &'a AgentMessage,
    ) -> FuturesUnordered<impl Future<Output = (usize, Result<AgentMessage, String>)> + 'a> {
        let asked = FuturesUnordered::new();
        for (n, member) in members.iter().enumerate() {
            asked.push(async move {
                let answer = async {
                    let (message, to) = self.asking.address(message.clone(), member, None).await?;
                    self.asking.send(message, &to).cancellation_token(self.token.clone()).await
                };
                let why = match answer.await {
                    Ok(Some(answer)) if !answer.is_error() => return (n, Ok(answer)),
                    Ok(Some(answer)) => answer.text().to_owned(),
                    Ok(None) => "it gave no answer".to_owned(),
                    Err(error) => error.to_string(),
                };
                tracing::warn!(team = %self.asking.ctx.id(), member, why, "a member abstains");
                (n, Err(format!("`{member}`: {why}")))
            });
        }
        asked
    }
}
