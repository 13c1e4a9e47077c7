//! Converts between JSON text and a [`Value`], which by itself rounds integers beyond 64 bits.
//!
//! Such an integer is an object there, as `{"$integer": "100000000000000000000"}`. An object that
//! already looks so gets one more `$`.

use std::borrow::Cow;

use serde_json::Value;

/// An object that stands for an integer, or looks like one that does.
struct Marked<'a> {
    dollars: usize,
    number: &'a str,
}

impl<'a> Marked<'a> {
    fn at_start_of(text: &'a str) -> Option<Self> {
        let key = text.strip_prefix(r#"{""#)?;
        let rest = key.trim_start_matches('$');
        let (number, after) = rest.strip_prefix(r#"integer":""#)?.split_once('"')?;
        let dollars = key.len() - rest.len();
        (dollars > 0 && is_wide(number) && after.starts_with('}'))
            .then_some(Self { dollars, number })
    }

    /// Without a `$`, it is the integer itself.
    fn with(&self, dollars: usize) -> String {
        match dollars {
            0 => self.number.to_owned(),
            _ => format!(r#"{{"{}integer":"{}"}}"#, "$".repeat(dollars), self.number),
        }
    }

    /// Its length, and what it is with this many `$` instead.
    fn replace(&self, dollars: usize) -> (usize, Option<String>) {
        (self.with(self.dollars).len(), Some(self.with(dollars)))
    }
}

pub(crate) fn to_value(json: &str) -> serde_json::Result<Value> {
    let wrap = |rest: &str| {
        if let Some(marked) = Marked::at_start_of(rest) {
            return marked.replace(marked.dollars + 1);
        }
        let end = rest.find(|it| !matches!(it, '0'..='9' | '-' | '+' | '.' | 'e' | 'E'));
        let number = &rest[..end.unwrap_or(rest.len())];
        (number.len(), is_wide(number).then(|| Marked { dollars: 0, number }.with(1)))
    };
    serde_json::from_str(&rewrite(json, wrap))
}

pub(crate) fn from_value(value: &Value) -> String {
    let unwrap =
        |rest: &str| Marked::at_start_of(rest).map_or((0, None), |it| it.replace(it.dollars - 1));
    rewrite(&value.to_string(), unwrap).into_owned()
}

fn is_wide(number: &str) -> bool {
    let digits = number.strip_prefix('-').unwrap_or(number);
    digits.len() >= 19
        && digits.bytes().all(|it| it.is_ascii_digit())
        && number.parse::<u64>().is_err()
        && number.parse::<i64>().is_err()
}

/// Offers `edit` the text from each place outside a string. It says how many bytes it has read, and
/// what goes in their place.
fn rewrite(json: &str, edit: impl Fn(&str) -> (usize, Option<String>)) -> Cow<'_, str> {
    let (bytes, mut edited, mut copied, mut at) = (json.as_bytes(), String::new(), 0, 0);
    while let Some(&byte) = bytes.get(at) {
        if byte == b'"' {
            at += 1;
            while let Some(&inner) = bytes.get(at).filter(|&&it| it != b'"') {
                at += 1 + usize::from(inner == b'\\');
            }
            at += 1;
            continue;
        }
        let (read, replacement) = json.get(at..).map_or((0, None), &edit);
        if let Some(replacement) = replacement {
            edited.extend([&json[copied..at], &replacement]);
            copied = at + read;
        }
        at += read.max(1);
    }
    if copied == 0 { json.into() } else { (edited + &json[copied..]).into() }
}
