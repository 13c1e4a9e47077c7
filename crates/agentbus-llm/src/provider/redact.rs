//! Takes a request's text out of what a server says about it.
//!
//! Servers quote in JSON, in Python's notation, or in part. So only letters and digits are compared, in runs.

use std::collections::HashMap;

use agentbus::__private::excerpt;

/// So many letters and digits in a row make a quotation. A shorter text must be quoted whole.
const RUN: usize = 12;
/// Hiding less would only garble the server's own words.
const SHORTEST: usize = 6;
/// How many bytes of a text are read, and how many are kept.
const MAX_TEXT_BYTES: usize = 64 << 10;
const KEPT: usize = 2000;

/// Replaces each quotation of one of `sources` in `text` with `[request]`, and then shortens that.
pub(crate) fn redact(text: &str, sources: impl IntoIterator<Item: AsRef<str>>) -> String {
    let text = excerpt(text, MAX_TEXT_BYTES);
    let (spans, letters): (Vec<_>, Vec<_>) = letters_of(&text).unzip();
    let mut runs = HashMap::<&[char], Vec<usize>>::new();
    letters.windows(RUN).enumerate().for_each(|(at, run)| runs.entry(run).or_default().push(at));
    let mut is_quoted = vec![false; letters.len()];
    for source in sources {
        let source = Vec::from_iter(letters_of(source.as_ref()).map(|(_, letter)| letter));
        for at in source.windows(RUN).filter_map(|run| runs.remove(run)).flatten() {
            is_quoted[at..at + RUN].fill(true);
        }
        if (SHORTEST..RUN).contains(&source.len()) {
            for (at, _) in letters.windows(source.len()).enumerate().filter(|(_, it)| *it == source)
            {
                is_quoted[at..at + source.len()].fill(true);
            }
        }
    }
    let (mut redacted, mut copied, mut at) = (String::new(), 0, 0);
    for stretch in is_quoted.chunk_by(PartialEq::eq) {
        if stretch[0] {
            redacted.extend([&text[copied..spans[at].0], "[request]"]);
            copied = spans[at + stretch.len() - 1].1;
        }
        at += stretch.len();
    }
    excerpt(&(redacted + &text[copied..]), KEPT)
}

/// Each letter and digit with its first and last byte, after escapes have been read.
fn letters_of(text: &str) -> impl Iterator<Item = ((usize, usize), char)> {
    let mut at = 0;
    let characters = std::iter::from_fn(move || {
        let (start, rest) = (at, &text[at..]);
        let first = rest.chars().next()?;
        let code = |digits: usize| {
            let number = u32::from_str_radix(rest.get(2..2 + digits)?, 16).ok()?;
            Some((2 + digits, char::from_u32(number).unwrap_or(' ')))
        };
        let escape = match rest.as_bytes() {
            [b'\\', b'n' | b'r' | b't', ..] => Some((2, ' ')),
            [b'\\', b'u', ..] => code(4),
            [b'\\', b'x', ..] => code(2),
            _ => None,
        };
        let (length, character) = escape.unwrap_or((first.len_utf8(), first));
        at += length;
        Some(((start, at), character))
    });
    characters.filter(|(_, character)| character.is_alphanumeric())
}
