//! The citizen, who works and spends.

use std::fmt;
use std::sync::Arc;

use agentbus_llm::ChatRequest;
use serde_json::Value;

use crate::agent::SimAgent;
use crate::economy::{FULL_TIME, Household, Money, Order, Propensities};
use crate::error::{Error, Result};
use crate::memory::{Attribute, ValueType};
use crate::random::Random;
use crate::respond::profile_facts;
use crate::turn::Turn;
use crate::values::{Values, plain};

const AWARENESS: &str = "policy_awareness";

/// What a citizen knows when it decides.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Situation {
    /// Its account, with its wage, its savings and the last period's figures.
    pub household: Household,
    /// The mean price of a unit of goods.
    pub mean_price: Money,
    /// What it would earn in 168 hours.
    pub full_income: Money,
    /// The tax on that.
    pub full_tax: Money,
    /// The yearly interest on savings.
    pub interest_rate: f64,
}

type Rule = dyn Fn(&Situation, &mut Random) -> Propensities + Send + Sync;

/// The role of choosing, in each period, how much to work and to spend. A choice outside 0 to 1
/// fails the turn and leaves the last one standing, which at first is 0 and 0.
///
/// It is a whole [`SimAgent`]. To give an agent of your own the role, keep one as a field and call
/// [`act`](Self::act) in `forward`.
#[derive(Clone)]
pub struct Citizen(Option<Arc<Rule>>);

impl Citizen {
    /// Always makes the same choice.
    pub fn fixed(work: f64, consumption: f64) -> Self {
        Self::by_rule(move |_, _| Propensities { work, consumption })
    }

    /// Chooses by a function.
    pub fn by_rule(
        rule: impl Fn(&Situation, &mut Random) -> Propensities + Send + Sync + 'static,
    ) -> Self {
        Self(Some(Arc::new(rule)))
    }

    /// Asks the default model, which also sees the profile and `policy_awareness`.
    pub fn by_model() -> Self {
        Self(None)
    }

    /// Makes the period's choice, if this step ends a period. Dropping the future, or a failure of
    /// the model, leaves the last choice standing.
    pub async fn act(&self, turn: &mut Turn<'_>) -> Result<()> {
        let ledger = turn.toolbox().ledger()?;
        if !ledger.is_due() {
            return Ok(());
        }
        let household = ledger.household(turn.id())?;
        let full_income =
            Money::from_cents(household.wage.cents().saturating_mul(FULL_TIME as u64));
        let situation = Situation {
            household,
            mean_price: ledger.mean_price(),
            full_income,
            full_tax: ledger.tax_policy().tax_on(full_income),
            interest_rate: ledger.interest_rate(),
        };
        let choice = match &self.0 {
            Some(rule) => rule(&situation, turn.random()),
            // Boxed, so that a rule's turn does not carry a model call's large future.
            None => Box::pin(ask(&situation, turn)).await?,
        };
        if !choice.is_valid() {
            let Propensities { work, consumption } = choice;
            let text = format!("work {work} and consumption {consumption} must be from 0 to 1");
            return Err(Error::invalid(text));
        }
        turn.toolbox().order(Order::Choose(choice))
    }
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Choice {
    /// The share of 168 hours to work.
    #[schemars(range(min = 0, max = 1))]
    work: f64,
    /// The share of savings to spend.
    #[schemars(range(min = 0, max = 1))]
    consumption: f64,
}

async fn ask(situation: &Situation, turn: &Turn<'_>) -> Result<Propensities> {
    let Situation { household, mean_price, full_income, full_tax, interest_rate } = situation;
    let Household { wage, balance, income, spent, tax, benefits, .. } = household;
    let about = "Your background: ${profile.background_story}\n\
                 The latest policy that you know of: ${status.policy_awareness}";
    let about = turn.memory().render(about, &Values::new());
    let is_told = |key: &str| ["wage", "balance", "employer", "x", "y", AWARENESS].contains(&key);
    let facts = Some(profile_facts(turn, is_told)).filter(|facts| !facts.is_empty());
    let facts = facts.map(|facts| format!("\nAbout you:\n{facts}")).unwrap_or_default();
    let request = ChatRequest::new()
        .system(format!("You are {}.\n{about}{facts}", turn.name()))
        .user(format!(
            "Your wage is {wage} an hour. A full month of 168 hours pays {full_income}, of which \
         {full_tax} is tax. A unit of goods costs {mean_price}. You have saved {balance}, which \
         earns {:.2}% a year. Last month you earned {income}, spent {spent}, paid {tax} in tax and \
         got {benefits} from the government.\nDecide on this month. Answer with only a JSON object \
         with two numbers from 0 to 1: \"work\", the share of a full month that you work, and \
         \"consumption\", the share of your savings that you spend.",
            interest_rate * 100.0
        ));
    let Choice { work, consumption } = turn.structured(&request).await?;
    Ok(Propensities { work, consumption })
}

impl SimAgent for Citizen {
    type State = ();

    fn description(&self) -> String {
        "A citizen who chooses in each period how much to work and to spend".into()
    }

    fn attributes(&self) -> Vec<Attribute> {
        let awareness = Attribute::new(AWARENESS, ValueType::Text, Value::Null);
        vec![
            awareness
                .with_description("The latest change of policy that the citizen heard of")
                .embedded(),
        ]
    }

    async fn forward(&self, (): &mut (), turn: &mut Turn<'_>) -> Result<()> {
        self.act(turn).await
    }

    /// Remembers the text under the topic `intervention`. If it is
    /// `{"type": "policy_change", "content": …}`, the content becomes the `policy_awareness`.
    async fn react_to_intervention(
        &self,
        (): &mut (),
        text: &str,
        turn: &mut Turn<'_>,
    ) -> Result<()> {
        let json: Value = serde_json::from_str(text).unwrap_or_default();
        let content = json.get("content").map_or(text.into(), plain);
        if json["type"] == "policy_change" {
            turn.status_mut().set(AWARENESS, &content)?;
        }
        turn.remember("intervention", content).map(drop)
    }
}

impl fmt::Debug for Citizen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.0.is_some() { "Citizen(by rule)" } else { "Citizen(by model)" })
    }
}
