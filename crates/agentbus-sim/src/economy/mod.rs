//! Accounts, a market for work and goods, tax, interest and statistics.
//!
//! Give a simulation an [`Economy`], and agents the role of a [`Citizen`](crate::Citizen). Wages,
//! purchases, tax and interest are all transfers, so the total of money never changes.
//!
//! Money is counted in whole cents. By default, this happens in each period of 30 days:
//!
//! | Role | Does |
//! |---|---|
//! | Citizen | Chooses, by rule or model, the share of 168 hours to work and the share of savings to spend. An hour makes one unit. The budget is split among firms by the softmax of −0.01 × price. Scarce goods go to the lowest ids. An invalid choice is a failed turn, and the last one stands. |
//! | Firm | Moves its price and wages by up to 5%, with the gap between demand and supply |
//! | Government | Collects a marginal tax of 10 to 37%. It can share that out, and pay a basic income. |
//! | Bank | Pays a twelfth of the yearly rate on savings |
//! | Bureau | Records `Statistics`. From period 24 it sets the rate to max(0, 0.03 + 0.5 × (inflation − 0.02)). |

mod accounts;
mod books;
mod ledger;
mod market;
mod money;
mod setup;
mod statistics;
mod tax;

pub use accounts::{
    BANK, BUREAU, FIRST_FIRM, Firm, GOVERNMENT, Household, Propensities, Statistics,
};
pub(crate) use books::{Books, Order};
pub use ledger::Ledger;
pub(crate) use ledger::{Bookkeeper, Settle};
pub(crate) use market::FULL_TIME;
pub use money::Money;
pub use setup::Economy;
pub(crate) use statistics::measure;
pub use tax::TaxPolicy;
