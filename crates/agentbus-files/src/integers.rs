//! Keeps the integers that serde_json would round.

use std::borrow::Cow;
use std::collections::BTreeSet;

/// The integers of more than 64 bits in a JSON text. A `serde_json::Value` would hold them as floats,
/// so they are read as strings of their digits, and written as numbers again.
///
/// ```
/// # use agentbus_files::LongIntegers;
/// let (text, long) = LongIntegers::quote("[7, 123456789012345678901234567890]");
/// assert_eq!(text, r#"[7, "123456789012345678901234567890"]"#);
/// assert_eq!(long.unquote(&text), "[7, 123456789012345678901234567890]");
/// ```
#[derive(Clone, Debug, Default)]
pub struct LongIntegers(BTreeSet<String>);

impl LongIntegers {
    /// Puts each in quotation marks.
    pub fn quote(json: &str) -> (Cow<'_, str>, Self) {
        let mut found = BTreeSet::new();
        let quoted = rewrite(json, |token| {
            let digits = token.strip_prefix('-').unwrap_or(token);
            let is_long = digits.len() > 18
                && digits.bytes().all(|byte| byte.is_ascii_digit())
                && token.parse::<i64>().is_err()
                && token.parse::<u64>().is_err();
            is_long.then(|| {
                found.insert(token.to_owned());
                format!("\"{token}\"")
            })
        });
        (quoted, Self(found))
    }

    /// Takes the quotation marks off those that were found.
    pub fn unquote<'a>(&self, json: &'a str) -> Cow<'a, str> {
        if self.0.is_empty() {
            return json.into();
        }
        rewrite(json, |token| self.0.get(token.strip_prefix('"')?.strip_suffix('"')?).cloned())
    }
}

/// Offers `replace` each number, and each string that is no key.
fn rewrite(json: &str, mut replace: impl FnMut(&str) -> Option<String>) -> Cow<'_, str> {
    let (bytes, mut rewritten, mut copied, mut end) = (json.as_bytes(), String::new(), 0, 0);
    while let Some(&first) = bytes.get(end) {
        let start = end;
        end += 1;
        match first {
            b'"' => {
                while bytes.get(end).is_some_and(|&byte| byte != b'"') {
                    end += if bytes[end] == b'\\' { 2 } else { 1 };
                }
                end += 1;
            }
            b'-' | b'0'..=b'9' => {
                let goes_on = |byte: &&u8| byte.is_ascii_digit() || b".eE+-".contains(byte);
                end += bytes[end..].iter().take_while(goes_on).count();
            }
            _ => continue,
        }
        let value = json.get(start..end).filter(|_| !json[end..].trim_start().starts_with(':'));
        if let Some(replacement) = value.and_then(&mut replace) {
            rewritten.extend([&json[copied..start], &replacement]);
            copied = end;
        }
    }
    if copied == 0 { json.into() } else { (rewritten + &json[copied..]).into() }
}
