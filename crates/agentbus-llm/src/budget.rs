//! Limits the tokens that one scope may use.

use agentbus::__private::{Meter, synchronize};
use agentbus::{Context, Message};
use futures_util::future::join_all;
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
/// It stays one budget when it travels with a message that is stored or sent to another worker: each model call
/// asks the process that made it before it begins, and reports there afterwards. Once the budget has been dropped
/// there, or that process has gone, each message may use what was left when it was sent.
#[derive(Clone, Debug, Message, Serialize, Deserialize)]
#[message(wire = "agentbus.TokenBudget")]
pub struct TokenBudget(
    /// Its own, and then those that it is a child of.
    Vec<Account>,
);

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Account {
    limit: u64,
    /// The input and output tokens that were reported, the estimated ones, and the calls that those are for. The
    /// other parts of a [`Usage`] follow.
    used: Meter,
}

impl Account {
    fn new(limit: u64) -> Self {
        Self { limit, used: Meter::new(7) }
    }

    fn spent(&self) -> u64 {
        self.used.read::<3>().into_iter().fold(0, u64::saturating_add)
    }
}

/// Reports what has been used when it is dropped.
struct Reporter<'a>(&'a TokenBudget, &'a Context);

impl Drop for Reporter<'_> {
    fn drop(&mut self) {
        drop(self.0.synchronize(self.1));
    }
}

impl TokenBudget {
    /// A budget of this many tokens, in and out. With `u64::MAX` it only counts.
    pub fn new(limit: u64) -> Self {
        Self(vec![Account::new(limit)])
    }

    /// A budget for an inner scope, whose tokens also count against this one.
    #[must_use]
    pub fn child(&self, limit: u64) -> Self {
        Self([&[Account::new(limit)], &self.0[..]].concat())
    }

    /// The tokens used, or `None` if that of any call is unknown.
    pub fn usage(&self) -> Option<Usage> {
        let [input, output, _, unknown, cache_read_tokens, cache_write_tokens, reasoning_tokens] =
            self.0.first()?.used.read();
        (unknown == 0).then(|| Usage {
            cache_read_tokens,
            cache_write_tokens,
            reasoning_tokens,
            ..Usage::new(input, output)
        })
    }

    /// The tokens that count against the limit: those reported, and estimates for the rest.
    pub fn spent(&self) -> u64 {
        self.0.first().map_or(0, Account::spent)
    }

    fn synchronize(&self, ctx: &Context) -> impl Future<Output = Vec<()>> + use<> {
        join_all(Vec::from_iter(self.0.iter().map(|it| synchronize(ctx, &it.used))))
    }

    /// Makes a model's calls with what other workers have used, and lets them know what these use.
    pub(crate) async fn shared<T>(&self, ctx: &Context, calls: impl Future<Output = T>) -> T {
        self.synchronize(ctx).await;
        let if_dropped = Reporter(self, ctx);
        let result = calls.await;
        std::mem::forget(if_dropped);
        self.synchronize(ctx).await;
        result
    }

    pub(crate) fn check(&self) -> Result<()> {
        let Some(budget) = self.0.iter().find(|it| it.spent() >= it.limit) else {
            return Ok(());
        };
        let (limit, spent) = (budget.limit, budget.spent());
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
    use ErrorKind::{Attachment, BudgetExceeded, Config, Connection, InvalidOutput, Unexpected};
    matches!(error.kind(), Attachment | BudgetExceeded | Config | Connection | Unexpected)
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
        let amounts = match self.usage {
            Some(it) => [
                it.input_tokens,
                it.output_tokens,
                0,
                0,
                it.cache_read_tokens,
                it.cache_write_tokens,
                it.reasoning_tokens,
            ],
            None => [0, 0, input() + self.estimated_output, 1, 0, 0, 0],
        };
        self.budget.0.iter().for_each(|account| account.used.add(&amounts));
    }
}
