//! Reads the choices of a question, the rows of a matrix, and the values of a rating.

use std::collections::BTreeSet;

use serde_json::{Number, Value};

use super::fields::Fields;
use super::question::{QuestionKind, Rules};
use crate::error::Result;
use crate::values::{brief, plain, simplest};

const MAX_GENERATED: usize = 10_000;

/// The flags of the choices that SurveyJS adds, each with the key of its text and its default.
const EXCLUSIVE: [(&str, &str, &str); 3] = [
    ("showNoneItem hasNone", "noneText", "None"),
    ("showRefuseItem", "refuseText", "Refuse to answer"),
    ("showDontKnowItem", "dontKnowText", "Don't know"),
];

struct Item {
    value: Value,
    text: String,
    is_exclusive: bool,
}

/// The texts under a key, in the order of the file.
pub(super) fn texts(fields: &mut Fields<'_>, key: &'static str) -> Result<Vec<String>> {
    let texts = items(fields, key)?.into_iter().map(|item| item.text).collect();
    distinct(fields, key, texts)
}

/// All choices, and among them the one for an answer that is none of the others.
pub(super) fn choices(
    fields: &mut Fields<'_>,
    rules: &mut Rules,
) -> Result<(Vec<String>, Option<String>)> {
    let items = items(fields, "choices")?;
    rules.exclusive.extend(items.iter().filter(|it| it.is_exclusive).map(|it| it.text.clone()));
    let mut choices: Vec<_> = items.into_iter().map(|item| item.text).collect();
    let (min, step) = (fields.get("choicesMin")?, fields.get("choicesStep")?);
    if let Some(max) = fields.get("choicesMax")? {
        let numbers = steps(fields, min.unwrap_or(0.0), max, step.unwrap_or(1.0))?;
        choices.extend(numbers.iter().map(Number::to_string));
    }
    let number = |text: &String| text.parse().ok().filter(|it: &f64| it.is_finite());
    let by_number = |text: &String| number(text).unwrap_or(f64::NEG_INFINITY);
    let order = |a: &String, b: &String| by_number(a).total_cmp(&by_number(b)).then(a.cmp(b));
    match fields.word("choicesOrder")?.as_deref() {
        None | Some("none") => {}
        Some("random") => rules.shuffled = choices.len(),
        Some("asc") => choices.sort_by(order),
        Some("desc") => choices.sort_by(|a, b| order(b, a)),
        Some(other) => return Err(fields.fault(format!("`{other}` is no `choicesOrder`"))),
    }
    for (flag, key, default) in EXCLUSIVE {
        let text = fields.text(key)?.unwrap_or_else(|| default.to_owned());
        if fields.flag(flag)? {
            choices.push(text.clone());
            rules.exclusive.push(text);
        }
    }
    let other = fields.text("otherText")?.unwrap_or_else(|| "Other (describe)".to_owned());
    let other = fields.flag("showOtherItem hasOther")?.then_some(other);
    choices.extend(other.clone());
    Ok((distinct(fields, "choices", choices)?, other))
}

/// A rating's values. What they mean is added to `notes`.
pub(super) fn rating(fields: &mut Fields<'_>, notes: &mut Vec<String>) -> Result<QuestionKind> {
    let (min, max) = (fields.get("min_rating rateMin")?, fields.get("max_rating rateMax")?);
    let (count, step) = (fields.get::<u32>("rateCount")?, fields.get("rateStep")?.unwrap_or(1.0));
    let mut items = items(fields, "rateValues")?;
    if fields.flag("autoGenerate")? {
        items.clear();
    }
    let kind = if items.is_empty() {
        let width = count.map(|count| (f64::from(count) - 1.0) * step);
        let min = min.or(max.zip(width).map(|(max, width)| max - width)).unwrap_or(1.0);
        let max = max.or(width.map(|width| min + width)).unwrap_or(5.0);
        generated(fields, min, max, step, count)?
    } else {
        listed(fields, items, notes)?
    };
    for (key, end) in [("minRateDescription", "lowest"), ("maxRateDescription", "highest")] {
        notes.extend(fields.text(key)?.map(|text| format!("The {end} rating means: {text}")));
    }
    Ok(kind)
}

fn generated(
    fields: &Fields<'_>,
    min: f64,
    max: f64,
    step: f64,
    count: Option<u32>,
) -> Result<QuestionKind> {
    if min > max || min.abs().max(max.abs()) > 9e15 {
        return Err(fields.fault(format!("no rating is from {min} to {max}")));
    }
    if let Some(count) =
        count.filter(|&it| f64::from(it) != ((max - min) / step + 1e-9).floor() + 1.0)
    {
        return Err(fields.fault(format!("from {min} to {max} there are not {count} ratings")));
    }
    if step == 1.0 && min.fract() == 0.0 {
        return Ok(QuestionKind::Rating(min as i64..=max.floor() as i64));
    }
    steps(fields, min, max, step).map(QuestionKind::Scale)
}

fn listed(fields: &Fields<'_>, items: Vec<Item>, notes: &mut Vec<String>) -> Result<QuestionKind> {
    let numbers = items.iter().map(|item| plain(&item.value).parse().ok().map(simplest));
    let Some(numbers): Option<Vec<Number>> = numbers.collect() else {
        let texts = items.into_iter().map(|item| item.text).collect();
        return distinct(fields, "rateValues", texts).map(QuestionKind::RadioGroup);
    };
    distinct(fields, "rateValues", numbers.iter().map(Number::to_string).collect())?;
    let labelled = items.iter().filter(|item| plain(&item.value) != item.text);
    notes.extend(labelled.map(|item| format!("{} means: {}", plain(&item.value), item.text)));
    let whole: Option<Vec<_>> = numbers.iter().map(Number::as_i64).collect();
    let run = whole.filter(|it| it.array_windows().all(|[a, b]| a.checked_add(1) == Some(*b)));
    Ok(match run.as_deref() {
        Some([first, .., last]) => QuestionKind::Rating(*first..=*last),
        _ => QuestionKind::Scale(numbers),
    })
}

fn steps(fields: &Fields<'_>, min: f64, max: f64, step: f64) -> Result<Vec<Number>> {
    let count = ((max - min) / step + 1e-9).floor() + 1.0;
    if !(step > 0.0 && (1.0..=MAX_GENERATED as f64).contains(&count)) {
        let range = format!("from {min} to {max} in steps of {step}");
        return Err(fields.fault(format!("{range} are not 1 to {MAX_GENERATED} values")));
    }
    // Rounded, so that three steps of 0.1 give 0.3.
    let values = (0..count as u32).map(|n| ((min + f64::from(n) * step) * 1e9).round() / 1e9);
    Ok(values.filter_map(Number::from_f64).map(simplest).collect())
}

fn items(fields: &mut Fields<'_>, key: &'static str) -> Result<Vec<Item>> {
    let list = fields.list(key)?;
    let item = |(number, item): (usize, &Value)| {
        let no_text = || fields.fault(format!("{} in `{key}` has no text", brief(item)));
        let (value, text, is_exclusive) = match item {
            Value::Object(_) => {
                let place = format!("{}, item {number} of `{key}`", fields.place);
                Fields::read(item, fields.source(), place, |it| {
                    if it.flag("showCommentArea")? || !it.list("elements")?.is_empty() {
                        return Err(it.fault("a choice with questions of its own is not supported"));
                    }
                    Ok((it.value("value")?.cloned(), it.text("text")?, it.flag("isExclusive")?))
                })?
            }
            // SurveyJS's short form of a value and its text.
            Value::String(both) if let Some((value, text)) = both.split_once('|') => {
                (Some(value.into()), Some(text.to_owned()), false)
            }
            other => (Some(other.clone()), None, false),
        };
        let value = value.or_else(|| text.clone().map(Value::from));
        let value = value.filter(|it| it.is_string() || it.is_number() || it.is_boolean());
        let value = value.ok_or_else(no_text)?;
        Ok(Item { text: text.unwrap_or_else(|| plain(&value).into_owned()), value, is_exclusive })
    };
    (1..).zip(list).map(item).collect()
}

fn distinct(fields: &Fields<'_>, key: &str, texts: Vec<String>) -> Result<Vec<String>> {
    let mut seen = BTreeSet::new();
    match texts.iter().find(|text| !seen.insert(*text)) {
        Some(text) => Err(fields.fault(format!("`{text}` is twice in `{key}`"))),
        None if texts.is_empty() => Err(fields.missing(key)),
        None => Ok(texts),
    }
}
