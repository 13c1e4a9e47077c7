//! How far an agent has come with its mail.

use serde::{Deserialize, Serialize};

/// For how long a sender's last mail is remembered, in nanoseconds. It repeats mail for a third of that.
const SENDERS_KEPT: u64 = 60_000_000_000;

/// What tells one piece of mail from all others.
#[derive(Clone, Copy)]
pub(super) struct Stamp {
    pub(super) sequence: u64,
    pub(super) time: u64,
    /// The worker and its count, for mail that has no idempotency key. Each agent gets that in order.
    pub(super) sender: Option<(u64, u64)>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Progress {
    pub(super) handled: Handled,
    /// The latest time of any mail that is finished. Later mail is new, whatever its number.
    newest: u64,
    /// The last finished mail of each worker that has lately sent some without a key.
    senders: Vec<LastOf>,
}

/// By sequence numbers.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Handled {
    /// All up to this is finished.
    through: u64,
    /// These were finished while earlier mail was waiting out a fault.
    early: Vec<u64>,
    /// The mail that was last tried, and how often.
    pub(super) tries: (u64, u32),
}

#[derive(Clone, Serialize, Deserialize)]
struct LastOf {
    worker: u64,
    count: u64,
    sequence: u64,
    time: u64,
}

impl Progress {
    pub(super) fn new(handled: Handled, newest: u64) -> Self {
        Self { handled, newest, senders: Vec::new() }
    }

    pub(super) fn last(&self) -> u64 {
        self.handled.early.iter().copied().fold(self.handled.through, u64::max)
    }

    /// Whether mail of this time was there when the agent last finished some.
    pub(super) fn covers(&self, time: u64) -> bool {
        time <= self.newest
    }

    /// Whether it has lately finished mail that only this can know a repeat of.
    pub(super) fn has_senders(&self) -> bool {
        !self.senders.is_empty()
    }

    /// Whether this is new mail under a number that has been passed.
    pub(super) fn is_ahead_of(&self, mail: Stamp) -> bool {
        !self.covers(mail.time) && mail.sequence <= self.last()
    }

    pub(super) fn go_back_to(&mut self, mail: Stamp) {
        self.senders.iter_mut().for_each(|last| last.sequence = 0);
        self.handled =
            Handled { through: self.handled.through.min(mail.sequence - 1), ..Handled::default() };
    }

    /// Gives nothing if the mail, or an earlier copy of it, is finished.
    pub(super) fn tries(&self, Stamp { sequence, sender, .. }: Stamp) -> Option<u32> {
        let Handled { through, early, tries } = &self.handled;
        let is_copy = |last: &LastOf| {
            sender.is_some_and(|(worker, count)| {
                worker == last.worker
                    && (count == last.count || (count < last.count && sequence > last.sequence))
            })
        };
        let is_finished =
            sequence <= *through || early.contains(&sequence) || self.senders.iter().any(is_copy);
        (!is_finished).then_some(if tries.0 == sequence { tries.1 } else { 0 })
    }

    pub(super) fn finish(
        &mut self,
        Stamp { sequence, time, sender }: Stamp,
        first_unfinished: Option<u64>,
    ) {
        let Handled { through, early, .. } = &mut self.handled;
        early.push(sequence);
        *through = early
            .extract_if(.., |it| first_unfinished.is_none_or(|first| *it < first))
            .fold(*through, u64::max);
        self.newest = self.newest.max(time);
        let is_replaced = |last: &LastOf| {
            sender.is_some_and(|(worker, count)| worker == last.worker && count > last.count)
        };
        self.senders.retain(|last| !is_replaced(last) && last.time + SENDERS_KEPT > time);
        if let Some((worker, count)) =
            sender.filter(|it| self.senders.iter().all(|last| last.worker != it.0))
        {
            self.senders.push(LastOf { worker, count, sequence, time });
        }
    }
}
