//! Durations and times as JSON has them: seconds, and seconds since 1970. Use it with `#[serde(with)]`.

use std::time::{Duration, SystemTime};

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub(crate) trait Seconds: Sized {
    fn to_duration(&self) -> Option<Duration>;
    fn from_duration(duration: Option<Duration>) -> Option<Self>;
}

impl Seconds for Duration {
    fn to_duration(&self) -> Option<Duration> {
        Some(*self)
    }

    fn from_duration(duration: Option<Duration>) -> Option<Self> {
        duration
    }
}

impl Seconds for SystemTime {
    fn to_duration(&self) -> Option<Duration> {
        self.duration_since(Self::UNIX_EPOCH).ok()
    }

    fn from_duration(duration: Option<Duration>) -> Option<Self> {
        Self::UNIX_EPOCH.checked_add(duration?)
    }
}

impl<T: Seconds> Seconds for Option<T> {
    fn to_duration(&self) -> Option<Duration> {
        self.as_ref()?.to_duration()
    }

    fn from_duration(duration: Option<Duration>) -> Option<Self> {
        Some(T::from_duration(duration))
    }
}

pub(crate) fn serialize<S: Serializer>(time: &impl Seconds, to: S) -> Result<S::Ok, S::Error> {
    time.to_duration().map(|it| it.as_secs_f64()).serialize(to)
}

pub(crate) fn deserialize<'de, D: Deserializer<'de>, T: Seconds>(from: D) -> Result<T, D::Error> {
    let duration = Option::deserialize(from)?.map(Duration::try_from_secs_f64).transpose();
    T::from_duration(duration.map_err(Error::custom)?).ok_or_else(|| Error::custom("it is no time"))
}

/// A time as stores have it, in microseconds.
pub(crate) fn time_of(micros: u64) -> SystemTime {
    SystemTime::from_duration(Some(Duration::from_micros(micros))).unwrap_or(SystemTime::UNIX_EPOCH)
}
