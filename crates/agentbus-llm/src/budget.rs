//! Limits the tokens that one scope may use.

use std::sync::Arc;

use agentbus::Message;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::chat::{ChatMessage, ChatRequest, ChatResponse};
use crate::error::{Error, ErrorKind, Result};
use crate::usage::Usage;

/// Counts the tokens of every model call in a scope, whichever agent makes it, and refuses further
/// calls once the limit is reached. Calls under way finish, so the total can pass the limit.
///
/// A call whose provider reports no usage, or that is cut off, counts with an estimate.
///
/// ```
/// # use agentbus_llm::TokenBudget;
/// # fn open(runtime: &agentbus::Runtime) {
/// let budget = TokenBudget::new(50_000);
/// let scope = runtime.scope().value(budget.clone()).open();
/// # }
/// ```
///
/// It travels with a message that is stored or sent to another worker, as an allowance of the tokens that
/// were left then. Each such message that is handled apart from the scope, as after a restart, may use
/// its whole allowance, and [`spent`](Self::spent) does not count that.
#[derive(Clone, Debug, Message, Serialize, Deserialize)]
#[message(wire = "agentbus.TokenBudget")]
#[serde(from = "Allowance", into = "Allowance")]
pub struct TokenBudget(Arc<Account>);

#[derive(Serialize, Deserialize)]
struct Allowance {
    tokens: u64,
}

impl From<TokenBudget> for Allowance {
    fn from(budget: TokenBudget) -> Self {
        let left = budget.lineage().map(|it| it.0.limit.saturating_sub(it.spent()));
        Self { tokens: left.min().unwrap_or(0) }
    }
}

impl From<Allowance> for TokenBudget {
    fn from(allowance: Allowance) -> Self {
        Self::new(allowance.tokens)
    }
}

#[derive(Debug)]
struct Account {
    limit: u64,
    parent: Option<TokenBudget>,
    tally: Mutex<Tally>,
}

#[derive(Debug, Default)]
struct Tally {
    reported: Usage,
    /// Present once some call's usage is unknown.
    estimated: Option<u64>,
}

impl TokenBudget {
    /// A budget of this many tokens, in and out. With `u64::MAX` it only counts.
    pub fn new(limit: u64) -> Self {
        Self(Arc::new(Account { limit, parent: None, tally: Mutex::default() }))
    }

    /// A budget for an inner scope, whose tokens also count against this one.
    #[must_use]
    pub fn child(&self, limit: u64) -> Self {
        Self(Arc::new(Account { limit, parent: Some(self.clone()), tally: Mutex::default() }))
    }

    /// The tokens used, or `None` if that of any call is unknown.
    pub fn usage(&self) -> Option<Usage> {
        let tally = self.0.tally.lock();
        tally.estimated.is_none().then_some(tally.reported)
    }

    /// The tokens that count against the limit: those reported, and estimates for the rest.
    pub fn spent(&self) -> u64 {
        let tally = self.0.tally.lock();
        tally.reported.total().saturating_add(tally.estimated.unwrap_or(0))
    }

    fn lineage(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |budget| budget.0.parent.as_ref())
    }

    pub(crate) fn check(&self) -> Result<()> {
        let Some(budget) = self.lineage().find(|budget| budget.spent() >= budget.0.limit) else {
            return Ok(());
        };
        let (limit, spent) = (budget.0.limit, budget.spent());
        let text = format!("the scope's budget of {limit} tokens is spent ({spent} counted)");
        Err(Error::new(ErrorKind::BudgetExceeded, text))
    }

    /// Charges for a failed attempt that is about to be repeated.
    pub(crate) fn charge_attempt(&self, request: &ChatRequest, usage: Option<Usage>) {
        drop(Bill { budget: self, request, usage, estimated_output: 0 });
    }

    /// Makes a call if there are tokens left, and charges for it even if it is dropped.
    pub(crate) async fn spend(
        &self,
        request: &ChatRequest,
        call: impl Future<Output = Result<ChatResponse>>,
        has_streamed: impl FnOnce() -> bool,
    ) -> Result<ChatResponse> {
        self.check()?;
        let mut bill = Bill { budget: self, request, usage: None, estimated_output: 0 };
        let result = call.await;
        match &result {
            Ok(response) => {
                bill.usage = response.usage;
                bill.estimated_output = response.message.estimated_tokens();
            }
            Err(error) if error.usage().is_some() => bill.usage = error.usage(),
            Err(error) if never_ran(error) && !has_streamed() => {
                bill.usage = Some(Usage::default())
            }
            Err(_) => {}
        }
        result
    }
}

pub(crate) fn never_ran(error: &Error) -> bool {
    use ErrorKind::{BudgetExceeded, Config, Connection, InvalidOutput, Unexpected};
    matches!(error.kind(), BudgetExceeded | Config | Connection | Unexpected)
        || error.status().is_some() && error.kind() != InvalidOutput && error.usage().is_none()
}

struct Bill<'a> {
    budget: &'a TokenBudget,
    request: &'a ChatRequest,
    usage: Option<Usage>,
    estimated_output: u64,
}

impl Drop for Bill<'_> {
    fn drop(&mut self) {
        let input = || self.request.messages.iter().map(ChatMessage::estimated_tokens).sum::<u64>();
        for budget in self.budget.lineage() {
            let mut tally = budget.0.tally.lock();
            match self.usage {
                Some(usage) => tally.reported = tally.reported + usage,
                None => *tally.estimated.get_or_insert(0) += input() + self.estimated_output,
            }
        }
    }
}
