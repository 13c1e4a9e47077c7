//! Gives a file's people their ids, also where the file has labels such as `P001`.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::cells;
use super::names::letters;
use crate::values::brief;

/// Of these, the first that a file has is its id column.
const COLUMNS: [&str; 7] =
    ["id", "agentid", "personid", "participantid", "respondentid", "responseid", "subjectid"];

/// Whether a column can hold the ids. The lowest rank wins.
pub(super) fn id_rank(name: &str) -> Option<usize> {
    let ends_so =
        name.as_bytes().last_chunk::<2>().is_some_and(|it| it.eq_ignore_ascii_case(b"id"));
    let name = ends_so.then(|| letters(name))?;
    COLUMNS.iter().position(|column| *column == name)
}

/// Whether a column's name says that it lists people.
pub(super) fn lists_people(name: &str) -> bool {
    let names =
        ["friends", "neighbours", "neighbors", "contacts", "ties", "followers", "following"];
    names.contains(&name) || name.ends_with("_ids")
}

/// The id of each person, and of each text that the file uses for one.
pub(super) struct Ids {
    pub(super) of_people: Vec<u64>,
    /// Whether the file's ids are more than numbers, and must be kept beside these.
    pub(super) are_labels: bool,
    by_text: HashMap<String, u64>,
    /// What stands before the number in every id.
    prefix: Option<String>,
}

/// A person's place in the file, and what is wrong with their id.
type Fault = (usize, String);

impl Ids {
    /// Labels that are one prefix and a number stand for that number, and others for their place.
    /// `row` gives the number of a place's row.
    pub(super) fn of(given: &[Value], row: impl Fn(usize) -> u64) -> Result<Self, Fault> {
        if let Some(at) = given.iter().position(Value::is_null) {
            return Err((at, "give everyone an id, or no one".to_owned()));
        }
        let numbers: Vec<_> = given.iter().map(number).collect();
        // A few words among numbers are more likely a row of totals.
        let are_labels = numbers.iter().flatten().count() * 2 < given.len();
        let is_wrong =
            |at: &usize| numbers[*at].is_none() && !(are_labels && given[*at].is_string());
        if let Some(at) = (0..given.len()).find(is_wrong) {
            return Err((at, format!("{} is not a whole number from 0 up", brief(&given[at]))));
        }
        let names = given.iter().zip(&numbers).map(|(given, number)| match number {
            Some(number) if !are_labels => number.to_string(),
            _ => crate::values::plain(given).trim().to_owned(),
        });
        let (names, mut seen): (Vec<_>, _) = (names.collect(), HashMap::new());
        for (at, name) in names.iter().enumerate() {
            if let Some(first) = seen.insert(name, at) {
                return Err((
                    at,
                    format!("the id {name} is used twice, at {} and here", row(first)),
                ));
            }
        }
        if let [others @ .., last] = &names[..]
            && split(last).is_none()
            && others.len() > 1
            && numbered(others).is_some()
        {
            return Err((others.len(), format!("`{last}` is not like the other ids")));
        }
        let (prefix, of_people) = match numbered(&names) {
            Some((prefix, numbers)) => (Some(prefix), numbers),
            None => (None, (1..=given.len() as u64).collect()),
        };
        let texts = given.iter().zip(&of_people);
        let by_text = texts.filter_map(|(it, &id)| Some((it.as_str()?.trim().to_owned(), id)));
        let mut by_text: HashMap<_, _> = by_text.collect();
        // Plain numbers need no translation, and those such as `007` do.
        by_text.retain(|text, _| are_labels || (text.len() > 1 && text.starts_with('0')));
        Ok(Self { of_people, are_labels, by_text, prefix })
    }

    /// Replaces the labels in a column with their ids, if it holds nothing else.
    pub(super) fn resolve(&self, column: &mut [&mut Value]) {
        let labels = || column.iter().map(|value| labels_in(value));
        let is_known = |label: &&str| self.by_text.contains_key(*label);
        let is_list = |value: &Value| labels_in(value).is_some_and(|it| it.len() != 1);
        let has_lists = column.iter().any(|value| value.is_array() || is_list(value));
        // `A` alone may as well be a grade.
        let is_coded = |label: &str| has_lists || label.contains(|c: char| c.is_ascii_digit());
        let is_distinct = |label: &str| is_coded(label) || label.chars().count() > 2;
        if !labels().flatten().flatten().any(|label| is_known(&label) && is_distinct(label)) {
            return;
        }
        let ids = labels().map(|labels| labels?.into_iter().map(|it| self.id(it)).collect());
        let Some(ids): Option<Vec<Vec<u64>>> = ids.collect() else { return };
        // Words that repeat each person's own id are names.
        let is_own = ids.iter().flatten().eq(&self.of_people);
        if is_own && !labels().flatten().flatten().any(is_coded) {
            return;
        }
        // With no prefix to tell them from ids, postcodes show by being nobody's.
        if !has_lists && self.prefix.as_deref() == Some("") {
            let people: HashSet<_> = self.of_people.iter().collect();
            if !ids.iter().flatten().all(|id| people.contains(id)) {
                return;
            }
        }
        for (value, ids) in column.iter_mut().zip(ids) {
            **value = if has_lists { ids.into() } else { ids.first().copied().into() };
        }
    }

    pub(super) fn need_resolving(&self) -> bool {
        !self.by_text.is_empty()
    }

    /// As with numbers, one that has the prefix need not be in the file.
    fn id(&self, label: &str) -> Option<u64> {
        let by_prefix = || split(label).filter(|it| Some(it.0) == self.prefix.as_deref());
        self.by_text.get(label).copied().or_else(|| Some(by_prefix()?.1))
    }
}

fn number(given: &Value) -> Option<u64> {
    cells::whole(given).or_else(|| given.as_str()?.trim().parse().ok())
}

fn split(label: &str) -> Option<(&str, u64)> {
    let prefix = label.trim_end_matches(|c: char| c.is_ascii_digit());
    Some((prefix, label[prefix.len()..].parse().ok()?))
}

/// The prefix that all labels share and the numbers after it, if those differ.
fn numbered(labels: &[String]) -> Option<(String, Vec<u64>)> {
    let (prefix, _) = split(labels.first()?)?;
    let numbers = labels.iter().map(|label| Some(split(label).filter(|it| it.0 == prefix)?.1));
    let numbers: Vec<_> = numbers.collect::<Option<_>>()?;
    let mut sorted = numbers.clone();
    sorted.sort_unstable();
    sorted.array_windows().all(|[a, b]| a != b).then(|| (prefix.to_owned(), numbers))
}

fn labels_in(value: &Value) -> Option<Vec<&str>> {
    match value {
        Value::String(text) => Some(cells::items(text).collect()),
        Value::Array(items) => items.iter().map(Value::as_str).collect(),
        _ => None,
    }
}
