//! What the ledger knows of each citizen and firm.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::money::Money;

/// The government's id. Ids from this one up are kept for the economy's own institutions.
pub const GOVERNMENT: u64 = 1_000_000_000_000;
/// The bank's id.
pub const BANK: u64 = GOVERNMENT + 1;
/// The statistics bureau's id.
pub const BUREAU: u64 = GOVERNMENT + 2;
/// The id of the first firm. The others follow it.
pub const FIRST_FIRM: u64 = GOVERNMENT + 101;

/// How much a citizen wants to work and to spend in a period.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Propensities {
    /// The share of 168 hours, from 0 to 1.
    pub work: f64,
    /// The share of the balance, from 0 to 1.
    pub consumption: f64,
}

impl Propensities {
    /// These shares of the hours and of the balance.
    pub fn new(work: f64, consumption: f64) -> Self {
        Self { work, consumption }
    }

    pub(crate) fn is_valid(self) -> bool {
        [self.work, self.consumption].iter().all(|share| (0.0..=1.0).contains(share))
    }
}

/// A citizen's account, and what passed through it in the latest period.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Household {
    /// Savings.
    pub balance: Money,
    /// The pay for an hour.
    pub wage: Money,
    /// The id of the firm that employs the citizen, if one does.
    pub employer: Option<u64>,
    /// The citizen's latest valid choice.
    pub propensities: Propensities,
    /// The wages received.
    pub income: Money,
    /// What was spent on goods.
    pub spent: Money,
    /// The tax paid.
    pub tax: Money,
    /// Tax that could not be paid, and is due in the next period.
    pub arrears: Money,
    /// What the government paid out.
    pub benefits: Money,
}

/// A firm's account.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Firm {
    /// Its id.
    pub id: u64,
    /// Its money.
    pub balance: Money,
    /// Its employees' ids, in order.
    pub employees: Arc<[u64]>,
    /// The price of a unit.
    pub price: Money,
    /// The units in stock.
    pub inventory: u64,
    /// The units that were wanted since it last set its price.
    pub demand: u64,
    /// The units sold since then.
    pub sales: u64,
}

/// What the statistics bureau records for one period. Amounts are serialized as cents.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Statistics {
    /// The period, counted from 1.
    pub period: u64,
    /// The sum of all accounts, which never changes.
    pub total_money: Money,
    /// The mean of the prices at which the firms sold.
    pub mean_price: Money,
    /// The hours that a citizen worked.
    pub mean_hours: f64,
    /// The wages that a citizen received.
    pub mean_income: Money,
    /// What a citizen spent.
    pub mean_consumption: Money,
    /// The tax that a citizen paid.
    pub mean_tax: Money,
    /// A citizen's savings at the end of the period.
    pub mean_balance: Money,
    /// The units that all firms sold.
    pub units_sold: u64,
    /// Those units at the first period's mean price.
    pub real_gdp: Money,
    /// The change between the mean prices of the last two complete years of 12 periods.
    pub inflation: Option<f64>,
    /// The yearly rate that the bank pays from the next period on.
    pub interest_rate: f64,
}
