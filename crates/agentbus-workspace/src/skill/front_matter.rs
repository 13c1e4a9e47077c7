//! Reads the YAML at the top of `SKILL.md`.

use std::collections::BTreeMap;

use agentbus_files::{nearest, unknown_key};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::error::{Result, invalid};

const MAX_DEPTH: usize = 16;
const KEYS: [&str; 4] = ["name", "description", "script", "hooks"];
const HOOKS: [&str; 2] = ["pre_step", "post_step"];

#[derive(Default, Deserialize)]
pub(super) struct FrontMatter {
    pub(super) name: Option<String>,
    pub(super) description: Option<String>,
    pub(super) script: Option<String>,
    pub(super) hooks: Option<Hooks>,
}

#[derive(Default, Deserialize)]
pub(super) struct Hooks {
    pub(super) pre_step: Option<String>,
    pub(super) post_step: Option<String>,
}

type Keys = BTreeMap<String, IgnoredAny>;

#[derive(Default, Deserialize)]
struct HookKeys {
    hooks: Option<Keys>,
}

/// A file's front matter, its instructions, and warnings of keys that have no effect.
pub(super) fn read(text: &str) -> Result<(FrontMatter, &str, Vec<String>)> {
    let (yaml, instructions) = split(text)?;
    let (front, yaml) = match parse(yaml) {
        Ok(front) => (front, yaml.to_owned()),
        Err(error) => {
            let mended = quote_colons(yaml);
            (parse(&mended).map_err(|_| error)?, mended)
        }
    };
    let (keys, HookKeys { hooks }): (Keys, _) =
        (parse(&yaml).unwrap_or_default(), parse(&yaml).unwrap_or_default());
    // Other clients have keys of their own, so only one that is like ours is likely a mistake.
    let near =
        keys.keys().filter(|key| nearest(key, KEYS).is_some() || nearest(key, HOOKS).is_some());
    let near = near.filter(|key| !KEYS.contains(&key.as_str())).map(|key| unknown_key(key, KEYS));
    let hooks = hooks.into_iter().flat_map(Keys::into_keys).filter(|key| !HOOKS.contains(&&**key));
    let warnings = near.chain(hooks.map(|key| unknown_key(&key, HOOKS))).collect();
    Ok((front, instructions, warnings))
}

/// The front matter keeps its first `---`, so that its lines have the file's numbers.
fn split(text: &str) -> Result<(&str, &str)> {
    let is_rule = |line: &str| line.trim_end() == "---";
    let (mut end, mut opened) = (0, None);
    for (number, line) in (1..).zip(text.split_inclusive('\n')) {
        let start = end;
        end += line.len();
        match opened {
            Some(_) if is_rule(line) => return Ok((&text[..start], &text[end..])),
            None if is_rule(line) => opened = Some(number),
            None if !line.trim().is_empty() => break,
            _ => {}
        }
    }
    match opened {
        Some(line) => {
            Err(invalid(format!("the front matter from line {line} has no closing `---`")))
        }
        None => Ok(("", text)),
    }
}

fn parse<T: DeserializeOwned + Default>(yaml: &str) -> Result<T> {
    if yaml.is_empty() {
        return Ok(T::default());
    }
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! { max_depth: MAX_DEPTH },
        with_snippet: false,
    };
    let parsed: Result<Option<T>, _> = serde_saphyr::from_str_with_options(yaml, options);
    parsed.map(Option::unwrap_or_default).map_err(|fault| invalid(fault.to_string()))
}

/// `description: Use when: x` is no YAML, but other clients take it. The Agent Skills guide advises
/// to quote such values and try again.
fn quote_colons(yaml: &str) -> String {
    let indent = |line: &str| line.len() - line.trim_start().len();
    let (mut mended, mut lines) = (String::new(), yaml.lines().peekable());
    while let Some(first) = lines.next() {
        let entry = first.split_once(": ").filter(|(_, value)| !value.trim().is_empty());
        let mut all = vec![first];
        let goes_on = |next: &&str| next.trim().is_empty() || indent(next) > indent(first);
        all.extend(std::iter::from_fn(|| lines.next_if(|next| entry.is_some() && goes_on(next))));
        let whole = all.join("\n");
        if let Some((key, start)) = entry
            && let words = Vec::from_iter([start].iter().chain(&all[1..]).map(|it| it.trim()))
            && let value = words.join(" ")
            && (value.contains(": ") || value.ends_with(':'))
            && parse::<IgnoredAny>(&whole).is_err()
        {
            mended += &format!("{key}: {}\n", serde_json::Value::from(value.trim()));
        } else {
            mended.extend([&whole, "\n"]);
        }
    }
    mended
}
