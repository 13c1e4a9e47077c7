//! What the government takes and gives.

use super::money::Money;
use crate::error::{Error, Result};

/// Where each bracket starts, in units a year, and its rate in percent.
const BRACKETS: [(u64, u64); 7] =
    [(0, 10), (9_875, 12), (40_125, 22), (85_525, 24), (163_300, 32), (207_350, 35), (518_400, 37)];

const MILLION: u128 = 1_000_000;

/// A marginal income tax, and what is paid out.
///
/// ```
/// # use agentbus_sim::economy::{Money, TaxPolicy};
/// let policy = TaxPolicy::default().basic_income(Money::from_units(500));
/// assert_eq!(policy.tax_on(Money::from_units(1000)).to_string(), "103.54");
/// ```
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct TaxPolicy {
    /// The yearly income at which each starts, and its rate in millionths.
    brackets: Vec<(Money, u64)>,
    pub(super) redistribute: bool,
    pub(super) basic_income: Money,
}

/// Seven brackets from 10% to 37%, and nothing paid out.
impl Default for TaxPolicy {
    fn default() -> Self {
        let brackets = BRACKETS.map(|(from, percent)| (Money::from_units(from), percent * 10_000));
        Self { brackets: brackets.into(), redistribute: false, basic_income: Money::ZERO }
    }
}

impl TaxPolicy {
    /// Replaces the brackets. Each is the yearly income at which it starts, in rising order, and a
    /// rate from 0 to 1. A period is taxed as a twelfth of a year.
    pub fn brackets(self, brackets: impl IntoIterator<Item = (Money, f64)>) -> Result<Self> {
        let brackets: Vec<_> = brackets.into_iter().collect();
        if !brackets.is_sorted_by(|a, b| a.0 < b.0) {
            return Err(Error::invalid("each tax bracket must start above the one before"));
        }
        if let Some((_, rate)) = brackets.iter().find(|(_, rate)| !(0.0..=1.0).contains(rate)) {
            return Err(Error::invalid(format!("the tax rate {rate} is not between 0 and 1")));
        }
        let exact = |(from, rate): (Money, f64)| (from, (rate * MILLION as f64).round() as u64);
        Ok(Self { brackets: brackets.into_iter().map(exact).collect(), ..self })
    }

    /// Whether each period's tax is shared evenly among the citizens. Odd cents are kept.
    pub fn redistribute(self, redistribute: bool) -> Self {
        Self { redistribute, ..self }
    }

    /// Pays each citizen this much in every period.
    pub fn basic_income(self, basic_income: Money) -> Self {
        Self { basic_income, ..self }
    }

    /// The tax on one period's income, to the nearest cent.
    pub fn tax_on(&self, income: Money) -> Money {
        // Twelve times the income meets the yearly brackets, so nothing is rounded until the end.
        let (mut untaxed, mut tax) = (u128::from(income.0) * 12, 0);
        for &(from, rate) in self.brackets.iter().rev() {
            let within = untaxed.saturating_sub(from.0.into());
            tax += within * u128::from(rate);
            untaxed -= within;
        }
        let per_cent = 12 * MILLION;
        // Dividing 128 bits is slow, and only fortunes need it.
        Money(match u64::try_from(tax + per_cent / 2) {
            Ok(tax) => tax / per_cent as u64,
            Err(_) => ((tax + per_cent / 2) / per_cent) as u64,
        })
    }
}
