//! Opens the accounts.

use super::accounts::{BANK, BUREAU, FIRST_FIRM, Firm, GOVERNMENT, Household};
use super::books::Books;
use super::money::Money;
use super::tax::TaxPolicy;
use crate::error::{Error, Result};
use crate::profile::Profile;
use crate::roster::Roster;
use crate::time::DAY;

const SAVINGS: Money = Money::from_units(30_000);
const WAGE: Money = Money::from_units(20);
const TREASURY: Money = Money::from_units(1_000_000_000_000);
const MAX_FIRMS: usize = 100_000;

/// The settings of an economy: firms, a government, a bank and a statistics bureau.
///
/// Every agent that is no institution gets an account, from three fields of its profile:
///
/// | Field | Meaning | Default |
/// |---|---|---|
/// | `balance` | Savings | 30,000 |
/// | `wage` | The pay for an hour | 20 |
/// | `employer` | A firm's number from 1, or 0 for none | Each firm in turn |
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Economy {
    firms: usize,
    pub(crate) period: u64,
    pub(super) policy: TaxPolicy,
}

impl Default for Economy {
    fn default() -> Self {
        Self::new()
    }
}

impl Economy {
    /// A period of 30 days, in seconds. As the [tick](crate::World::tick), it makes each step one
    /// period.
    pub const PERIOD: u64 = 30 * DAY;

    /// One firm, a period of 30 days, and the default [`TaxPolicy`].
    pub fn new() -> Self {
        Self { firms: 1, period: Self::PERIOD, policy: TaxPolicy::default() }
    }

    /// The number of firms, from 1 to 100,000. Each budget is split among all of them and buys
    /// whole units, so with thousands of firms little is bought.
    pub fn firms(self, firms: usize) -> Self {
        Self { firms, ..self }
    }

    /// The seconds between the roles' turns, which must not be less than the tick. Tax and
    /// interest still take a period as a twelfth of a year.
    pub fn period(self, seconds: u64) -> Self {
        Self { period: seconds, ..self }
    }

    /// What the government takes and gives.
    pub fn tax_policy(self, policy: TaxPolicy) -> Self {
        Self { policy, ..self }
    }

    pub(crate) fn firm_ids(&self) -> Result<std::ops::Range<u64>> {
        match (1..=MAX_FIRMS).contains(&self.firms) {
            true => Ok(FIRST_FIRM..FIRST_FIRM + self.firms as u64),
            false => Err(Error::invalid(format!("there must be 1 to {MAX_FIRMS} firms"))),
        }
    }

    /// `citizens` are in the order of their ids, and `institutions` are the user's own.
    pub(crate) fn open(&self, citizens: &[&Profile], institutions: &[&Profile]) -> Result<Books> {
        let mut staff = vec![Vec::new(); self.firms];
        let mut households = Vec::with_capacity(citizens.len());
        for (at, profile) in citizens.iter().enumerate() {
            let firm = self.employer(profile, at)?;
            let (balance, wage) =
                (money(profile, "balance", SAVINGS)?, money(profile, "wage", WAGE)?);
            if let Some(firm) = firm {
                staff[firm].push((profile.id(), wage));
            }
            let employer = firm.map(|firm| FIRST_FIRM + firm as u64);
            households.push(Household { balance, wage, employer, ..Household::default() });
        }

        let usual_wage = Money::mean(households.iter().map(|household| household.wage));
        let firms = self.firm_ids()?.zip(staff).map(|(id, staff)| {
            let wages = staff.iter().map(|&(_, wage)| wage);
            let price = if staff.is_empty() { usual_wage } else { Money::mean(wages) };
            let (price, employees) = (price.max(Money::from_units(1)), staff.iter().map(|it| it.0));
            let employees = employees.collect();
            Firm { id, balance: TREASURY, employees, price, inventory: 0, demand: 0, sales: 0 }
        });
        let built_in = [GOVERNMENT, BANK, BUREAU].map(|id| Ok((id, TREASURY)));
        let own = institutions.iter().map(|it| Ok((it.id(), money(it, "balance", TREASURY)?)));
        let mut books = Books {
            roster: Roster::new(citizens.iter().map(|profile| profile.id())),
            households,
            firms: firms.collect(),
            treasuries: own.chain(built_in).collect::<Result<_>>()?,
            ..Books::default()
        };
        books.note_prices();
        books.total().map(|_| books)
    }

    /// The place of the firm that employs the citizen at place `at`.
    fn employer(&self, profile: &Profile, at: usize) -> Result<Option<usize>> {
        match profile.number("employer")? {
            None => Ok(at.checked_rem(self.firms)),
            Some(number)
                if number.fract() == 0.0 && (0.0..=self.firms as f64).contains(&number) =>
            {
                Ok((number as usize).checked_sub(1))
            }
            Some(number) => Err(profile.fault(
                "employer",
                format_args!("{number} is not a firm from 1 to {}, or 0 for none", self.firms),
            )),
        }
    }
}

fn money(profile: &Profile, key: &str, default: Money) -> Result<Money> {
    let amount = profile.number(key)?.map_or(Ok(default), Money::checked);
    amount.map_err(|fault| profile.fault(key, fault))
}
