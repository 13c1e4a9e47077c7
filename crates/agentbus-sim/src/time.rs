//! Simulated time.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::str::FromStr;

use chrono::{DateTime, NaiveDateTime};
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

pub(crate) const DAY: u64 = 86_400;

/// 2000-01-01T00:00:00, in seconds since 1970.
const DEFAULT_MIDNIGHT: i64 = 946_684_800;

/// 9999-12-31T23:59:59, the last time that ISO 8601 writes with four digits.
const LATEST: i64 = 253_402_300_799;

/// A simulated date and time, with no time zone. Days are counted from the simulation's first.
///
/// The default is 08:00 on day 0, which is 1 January 2000. It is shown and parsed as ISO 8601.
/// Times are compared and hashed by their date and time alone, so equal ones may differ in their
/// [`day`](Self::day).
///
/// ```
/// # use agentbus_sim::SimTime;
/// let time = "2030-05-01T23:30:00".parse::<SimTime>()?.after(3600)?;
/// assert_eq!((time.day(), time.second_of_day()), (1, 1800));
/// assert_eq!(time.clock(), "00:30:00");
/// assert_eq!(time.to_string(), "2030-05-02T00:30:00");
/// assert!(time < "2030-05-02T01:00:00".parse()?);
/// # Ok::<(), agentbus_sim::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct SimTime {
    /// The start of day 0, in seconds since 1970.
    midnight: i64,
    /// Seconds since then.
    seconds: u64,
}

impl SimTime {
    /// The day, counted from 0.
    pub fn day(self) -> u64 {
        self.seconds / DAY
    }

    /// Seconds since this day's midnight.
    pub fn second_of_day(self) -> u32 {
        (self.seconds % DAY) as u32
    }

    /// The time of day as `HH:MM:SS`.
    pub fn clock(self) -> String {
        clock(self.second_of_day())
    }

    /// The time this many seconds later. It fails beyond the year 9999.
    pub fn after(self, seconds: u64) -> Result<Self> {
        let later = Self { seconds: self.seconds.saturating_add(seconds), ..self };
        match later.timestamp() <= LATEST {
            true => Ok(later),
            false => Err(Error::limit("simulated time cannot pass the year 9999")),
        }
    }

    fn timestamp(self) -> i64 {
        self.midnight.saturating_add_unsigned(self.seconds)
    }
}

pub(crate) fn clock(second_of_day: u32) -> String {
    let (minutes, seconds) = (second_of_day / 60, second_of_day % 60);
    format!("{:02}:{:02}:{seconds:02}", minutes / 60, minutes % 60)
}

impl Default for SimTime {
    fn default() -> Self {
        Self { midnight: DEFAULT_MIDNIGHT, seconds: 8 * 3600 }
    }
}

impl PartialEq for SimTime {
    fn eq(&self, other: &Self) -> bool {
        self.timestamp() == other.timestamp()
    }
}

impl Eq for SimTime {}

impl Hash for SimTime {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.timestamp().hash(state);
    }
}

impl Ord for SimTime {
    fn cmp(&self, other: &Self) -> Ordering {
        self.timestamp().cmp(&other.timestamp())
    }
}

impl PartialOrd for SimTime {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for SimTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = DateTime::from_timestamp(self.timestamp(), 0).unwrap_or_default().naive_utc();
        write!(f, "{}T{}", time.date(), time.time())
    }
}

/// The date that is given becomes day 0.
impl FromStr for SimTime {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let time = NaiveDateTime::from_str(text.trim()).map_err(|cause| {
            Error::invalid(format!("`{text}` is not a time like 2030-05-01T08:00:00: {cause}"))
        })?;
        let timestamp = time.and_utc().timestamp();
        let seconds = timestamp.rem_euclid(DAY as i64);
        Self { midnight: timestamp - seconds, seconds: 0 }.after(seconds.unsigned_abs())
    }
}
