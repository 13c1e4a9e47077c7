//! What became of each message, and the guarantees that this must meet.

use std::collections::{BTreeMap, HashMap};

use agentbus::prelude::*;
use agentbus::{DeadLetter, MessageId};

/// Numbers go up in the order in which each sender's messages are accepted.
pub(super) type Number = usize;

/// An agent or an outside caller, by index.
pub(super) type Party = usize;

/// What a request's caller saw.
#[derive(Debug)]
pub(super) enum Answer {
    Reply(Number),
    Failed(Error),
    /// It was cancelled, timed out or dropped its future.
    GaveUp,
}

/// One message's way to one recipient.
#[derive(Debug, Default)]
struct Fate {
    is_request: bool,
    /// Whether an intervention is to drop it.
    is_doomed: bool,
    is_from_outside: bool,
    begun: u32,
    succeeded: Option<bool>,
    answer: Option<Answer>,
    letters: Vec<Error>,
}

#[derive(Default)]
pub(super) struct Record {
    senders: Vec<Party>,
    fates: BTreeMap<(Number, Party), Fate>,
    numbers: HashMap<MessageId, Number>,
    latest: HashMap<(Party, Party), Number>,
    /// The handlers under way, and whether each is concurrent.
    running: BTreeMap<(Number, Party), bool>,
    is_stopped: bool,
    /// Kept for later, as the runtime would catch a panic within a handler.
    violations: Vec<String>,
}

/// How a message is sent.
pub(super) struct Manner {
    pub(super) is_request: bool,
    pub(super) is_doomed: bool,
    pub(super) is_from_outside: bool,
}

impl Record {
    pub(super) fn send(&mut self, from: Party, to: &[Party], manner: Manner) -> Number {
        let Manner { is_request, is_doomed, is_from_outside } = manner;
        let number = self.senders.len();
        self.senders.push(from);
        for &recipient in to {
            let fate = Fate { is_request, is_doomed, is_from_outside, ..Fate::default() };
            self.fates.insert((number, recipient), fate);
        }
        number
    }

    pub(super) fn begin(&mut self, number: Number, agent: Party, id: MessageId, shared: bool) {
        let mut complain = |text| self.violations.push(format!("{number} at {agent}: {text}"));
        if self.is_stopped {
            complain("began while the runtime was stopped".to_owned());
        }
        let clashes =
            |&(&(_, at), &other): &(&(_, Party), &bool)| at == agent && !(shared && other);
        if let Some(((other, _), _)) = self.running.iter().find(clashes) {
            complain(format!("overlaps with {other}"));
        }
        let before = self.latest.insert((self.senders[number], agent), number);
        if let Some(before) = before.filter(|&before| before >= number) {
            complain(format!("came after the same sender's {before}"));
        }
        match self.fates.get_mut(&(number, agent)) {
            Some(fate) => fate.begun += 1,
            None => complain("was not meant for this agent".to_owned()),
        }
        self.numbers.insert(id, number);
        self.running.insert((number, agent), shared);
    }

    pub(super) fn end(&mut self, number: Number, agent: Party, succeeded: bool) {
        self.running.remove(&(number, agent));
        self.fates.entry((number, agent)).or_default().succeeded = Some(succeeded);
    }

    pub(super) fn answer(&mut self, number: Number, agent: Party, answer: Answer) {
        self.fates.entry((number, agent)).or_default().answer = Some(answer);
    }

    /// Files a dead letter, whose message `unwrap` reads the number from if it still has it.
    pub(super) fn file(&mut self, letter: DeadLetter, unwrap: fn(DeadLetter) -> Option<Number>) {
        let (delivery, reason) = (letter.delivery().clone(), letter.reason().clone());
        let number = unwrap(letter).unwrap_or_else(|| self.numbers[delivery.message_id()]);
        // A publish that is dropped before it is routed has one letter for all its subscribers.
        let agents = delivery.recipient().map(party).map_or(0..=Party::MAX, |it| it..=it);
        let copies = self.fates.range_mut((number, *agents.start())..=(number, *agents.end()));
        copies.for_each(|(_, fate)| fate.letters.push(reason.clone()));
    }

    pub(super) fn set_stopped(&mut self, is_stopped: bool) {
        if is_stopped && !self.running.is_empty() {
            self.violations.push(format!("stopped while these ran: {:?}", self.running));
        }
        self.is_stopped = is_stopped;
    }

    /// All that is wrong, for a runtime that claims to be idle.
    pub(super) fn violations(&self) -> Vec<String> {
        let unaccounted = self.fates.iter().filter(|&(&(number, _), fate)| !fate.adds_up(number));
        let unaccounted = unaccounted.map(|((number, to), fate)| {
            format!("{number} from {} to {to} does not add up: {fate:?}", self.senders[*number])
        });
        self.violations.iter().cloned().chain(unaccounted).collect()
    }

    pub(super) fn handled(&self) -> usize {
        self.fates.values().filter(|fate| fate.begun > 0).count()
    }
}

impl Fate {
    /// Whether the message was handled, failed to its caller or is a dead letter, exactly once.
    fn adds_up(&self, number: Number) -> bool {
        let ran = self.begun == 1;
        if self.begun > 1 || ran != self.succeeded.is_some() || (ran && self.is_doomed) {
            return false;
        }
        let succeeded = self.succeeded == Some(true);
        let explains = |error: &Error| {
            error.may_have_run() == ran
                && match error.kind() {
                    ErrorKind::HandlerFailed | ErrorKind::Panicked => ran && !succeeded,
                    ErrorKind::Dropped => self.is_doomed || (self.is_request && succeeded),
                    ErrorKind::Deadlock => !ran && !self.is_from_outside,
                    // A stop can last five seconds on a very busy machine.
                    ErrorKind::NotStarted => !ran && self.is_from_outside,
                    _ => false,
                }
        };
        match (&self.answer, &self.letters[..]) {
            (None, []) => !self.is_request && succeeded,
            (None, [reason]) => !self.is_request && explains(reason),
            (Some(Answer::Reply(reply)), []) => succeeded && *reply == number,
            (Some(Answer::Failed(error)), []) => explains(error),
            // A refusal may have reached the caller just as it gave up.
            (Some(Answer::GaveUp), []) => ran || self.is_doomed || !self.is_from_outside,
            (Some(Answer::GaveUp), [reason]) => explains(reason),
            _ => false,
        }
    }
}

/// Agent `n` has the type `n`, so that each can have its own subscriptions.
pub(super) fn party(id: &AgentId) -> Party {
    id.agent_type().parse().unwrap()
}
