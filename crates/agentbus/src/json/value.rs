//! Converts between JSON text and a [`Value`], which by itself rounds integers beyond 64 bits.
//!
//! Such an integer is an object there, as `{"$integer": "100000000000000000000"}`.

use std::borrow::Cow;

use serde_json::Value;

const OPENING: &str = r#"{"$integer":""#;
const CLOSING: &str = r#""}"#;

pub(crate) fn to_value(json: &str) -> serde_json::Result<Value> {
    let wrap = |rest: &str| {
        let end = rest.find(|it| !matches!(it, '0'..='9' | '-' | '+' | '.' | 'e' | 'E'));
        let number = &rest[..end.unwrap_or(rest.len())];
        (number.len(), is_wide(number).then(|| format!("{OPENING}{number}{CLOSING}")))
    };
    serde_json::from_str(&rewrite(json, wrap))
}

pub(crate) fn from_value(value: &Value) -> String {
    let unwrap = |rest: &str| {
        let inside = rest.strip_prefix(OPENING).and_then(|it| Some(it.split_at(it.find('"')?)));
        match inside.filter(|(number, after)| is_wide(number) && after.starts_with(CLOSING)) {
            Some((number, _)) => {
                (OPENING.len() + number.len() + CLOSING.len(), Some(number.into()))
            }
            None => (0, None),
        }
    };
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
