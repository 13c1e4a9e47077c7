//! Values as a terminal shows them.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use indicatif::{ProgressBar, ProgressStyle};
use serde_json::Value;
use serde_json::value::RawValue;

pub(crate) type Result<T, E = agentbus::BoxError> = std::result::Result<T, E>;

/// How many characters a table shows of one value.
const WIDEST: usize = 160;

/// Users' text may have what a terminal would take for a command, a new row, or another direction of writing.
pub(crate) fn escaped(text: &str) -> String {
    let is_unsafe = |it: char| {
        it.is_control() || matches!(it, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    text.chars()
        .map(|it| if is_unsafe(it) { it.escape_default().to_string() } else { it.to_string() })
        .collect()
}

/// A value in an answer. It stays text until it is read, so that users' numbers keep all their digits.
#[derive(Clone, Copy)]
pub(crate) struct Json<'a>(pub(crate) &'a RawValue);

impl<'a> Json<'a> {
    /// It is null if there is no such field.
    pub(crate) fn get(self, name: &str) -> Self {
        let fields =
            serde_json::from_str::<BTreeMap<String, &RawValue>>(self.0.get()).unwrap_or_default();
        Self(fields.get(name).copied().unwrap_or(RawValue::NULL))
    }

    pub(crate) fn items(self) -> impl Iterator<Item = Self> {
        serde_json::from_str::<Vec<&RawValue>>(self.0.get())
            .unwrap_or_default()
            .into_iter()
            .map(Self)
    }

    pub(crate) fn value(self) -> Value {
        serde_json::from_str(self.0.get()).unwrap_or_default()
    }

    pub(crate) fn is_true(self) -> bool {
        self.0.get() == "true"
    }

    pub(crate) fn number(self) -> Option<f64> {
        self.0.get().parse().ok()
    }

    /// A string without its quotes, or `-` for null.
    pub(crate) fn whole(self) -> String {
        match serde_json::from_str::<Option<String>>(self.0.get()) {
            Ok(text) => escaped(text.as_deref().unwrap_or("-")),
            Err(_) => escaped(self.0.get()),
        }
    }

    /// As [`whole`](Self::whole), cut to fit a table.
    pub(crate) fn short(self) -> String {
        let text = self.whole();
        text.char_indices()
            .nth(WIDEST)
            .map_or_else(|| text.clone(), |(end, _)| format!("{}…", &text[..end]))
    }

    pub(crate) fn time(self) -> String {
        // The last second of the year 9999.
        let seconds = self.number().filter(|it| (0.0..253_402_300_799.0).contains(it));
        seconds.map_or("-".into(), |it| {
            humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + Duration::from_secs_f64(it))
                .to_string()
        })
    }

    pub(crate) fn duration(self) -> String {
        self.number().map_or("-".into(), duration)
    }
}

pub(crate) fn duration(seconds: f64) -> String {
    match Duration::try_from_secs_f64(seconds).unwrap_or_default() {
        short if seconds < 60.0 => format!("{short:.1?}"),
        long => humantime::format_duration(Duration::from_secs(long.as_secs())).to_string(),
    }
}

/// It is drawn on a terminal alone. `template` is indicatif's.
pub(crate) fn progress(template: &str) -> ProgressBar {
    let style =
        ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_spinner());
    let bar =
        ProgressBar::no_length().with_style(style).with_finish(indicatif::ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(120));
    bar
}
