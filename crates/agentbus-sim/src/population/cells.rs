//! The ways in which one cell of a table can be read.

use std::borrow::Cow;

use agentbus_files::LongIntegers;
use serde_json::{Number, Value};

use crate::values::simplest;

/// What R, pandas, Excel, SPSS, Stata and databases write for a number that is missing.
const MISSING: [&str; 13] = [
    "NA", "N/A", "NaN", "<NA>", "NULL", "None", ".", "\\N", "#N/A", "#NULL!", "#DIV/0!", "#VALUE!",
    "#NUM!",
];

/// The sign that parts a number from its fraction.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Decimal {
    Point,
    Comma,
}

pub(super) fn is_missing(cell: &str) -> bool {
    MISSING.iter().any(|mark| mark.eq_ignore_ascii_case(cell))
}

/// How R, pandas, JavaScript and spreadsheets write an infinite number.
pub(super) fn is_infinite(cell: &str) -> bool {
    let unsigned = cell.strip_prefix(['+', '-', '−']).unwrap_or(cell);
    ["Inf", "Infinity", "∞"].iter().any(|word| word.eq_ignore_ascii_case(unsigned))
}

pub(super) fn boolean(cell: &str) -> Option<bool> {
    ["false", "true"].iter().position(|word| word.eq_ignore_ascii_case(cell)).map(|at| at == 1)
}

/// `="02139"` is how exports keep Excel from dropping a zero.
pub(super) fn text(cell: &str) -> String {
    let inner = cell.strip_prefix("=\"").and_then(|rest| rest.strip_suffix('"'));
    inner.filter(|inner| !inner.contains('"')).unwrap_or(cell).replace("\r\n", "\n")
}

/// A list or an object, in JSON or as pandas writes one that holds plain text.
pub(super) fn nested(cell: &str) -> Option<Value> {
    if !cell.starts_with(['[', '{']) {
        return None;
    }
    serde_json::from_str(&LongIntegers::quote(&as_json(cell)).0).ok()
}

/// Replaces Python's single quotation marks.
pub(super) fn as_json(cell: &str) -> Cow<'_, str> {
    if cell.contains('"') { cell.into() } else { cell.replace('\'', "\"").into() }
}

/// Whole numbers with commas between them, such as `1,3,4`.
pub(super) fn whole_numbers(cell: &str) -> Option<Vec<u64>> {
    let item = |item: &str| {
        let is_plain = item == "0" || item.starts_with(|c| matches!(c, '1'..='9'));
        item.parse().ok().filter(|_| is_plain)
    };
    cell.split(',').map(str::trim).map(item).collect()
}

/// Whole numbers as people, R and NumPy list them: `2;3`, `2 3`, `c(2, 3)`, `(2,)` or `[2 3]`.
pub(super) fn ids(cell: &str) -> Option<Vec<u64>> {
    let brackets = [("c(", ')'), ("(", ')'), ("[", ']'), ("{", '}')];
    let inner = brackets.iter().find_map(|(open, end)| cell.strip_prefix(open)?.strip_suffix(*end));
    let items = items(inner.unwrap_or(cell)).flat_map(str::split_whitespace);
    items.map(|item| whole_numbers(item.strip_suffix(".0").unwrap_or(item))?.pop()).collect()
}

/// The items of a cell that is known to be a list.
pub(super) fn items(cell: &str) -> impl Iterator<Item = &str> {
    cell.split([',', ';', '|']).map(str::trim).filter(|item| !item.is_empty())
}

/// The cell as a number, if it is one when written with this decimal sign. Codes with leading
/// zeros, and whole numbers too long to hold exactly, are not.
pub(super) fn number(cell: &str, decimal: Decimal) -> Option<Number> {
    // Chinese and Japanese keyboards type digits and signs in full width.
    let is_wide = |c: char| ('＋'..='９').contains(&c);
    if cell.contains(is_wide) {
        let narrow =
            |c: char| if is_wide(c) { char::from((u32::from(c) - 0xfee0) as u8) } else { c };
        return number(&String::from_iter(cell.chars().map(narrow)), decimal);
    }
    let (sign, thousands) = if decimal == Decimal::Point { ('.', ',') } else { (',', '.') };
    let unsigned = cell.strip_prefix(['-', '−']);
    let minus = if unsigned.is_some() { "-" } else { "" };
    let unsigned = unsigned.unwrap_or(cell);
    if !unsigned.starts_with(|c: char| c.is_ascii_digit() || c == sign) || unsigned.len() > 64 {
        return None;
    }
    let (whole, fraction) = unsigned.split_once(sign).unzip();
    let whole = whole.unwrap_or(unsigned);
    let groups: Vec<_> = whole.split([thousands, '\u{a0}', '\u{202f}', '\'', '’']).collect();
    if let [first, rest @ ..] = &groups[..]
        && !rest.is_empty()
        && (!(1..=3).contains(&first.len()) || rest.iter().any(|group| group.len() != 3))
    {
        return None;
    }
    let whole = if whole.is_empty() { "0".to_owned() } else { groups.concat() };
    let Some(fraction) = fraction else {
        let number: Number = format!("{minus}{whole}").parse().ok()?;
        let scientific = whole.contains("E+") || whole.contains("e+") || whole.contains('-');
        return (!number.is_f64() || scientific).then(|| simplest(number));
    };
    format!("{minus}{whole}.{fraction}").parse().ok().map(simplest)
}

/// A whole number from 0 up, also if it was written with a fraction of zero.
pub(super) fn whole(value: &Value) -> Option<u64> {
    simplest(value.as_number()?.clone()).as_u64()
}
