//! Helps with mistyped keys.

/// The name that is most like `name`, if one is near enough to be what was meant.
pub fn nearest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let bare = |name: &str| -> String {
        name.chars()
            .filter(|c| c.is_alphanumeric())
            .flat_map(char::to_lowercase)
            .take(100)
            .collect()
    };
    let name = bare(name);
    let likeness = |other: &str| strsim::normalized_damerau_levenshtein(&name, &bare(other));
    let near = known.into_iter().map(|other| (likeness(other), other)).filter(|it| it.0 >= 0.6);
    near.min_by(|a, b| b.0.total_cmp(&a.0)).map(|(_, other)| other)
}

/// The end of a message that suggests the [`nearest`] name. It is empty if none is near.
pub fn did_you_mean<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    nearest(name, known).map(|it| format!("; did you mean `{it}`?")).unwrap_or_default()
}

/// A warning that names a key, and the [`nearest`] known one.
///
/// ```
/// let warning = agentbus_files::unknown_key("max_turn", ["max_turns", "seed"]);
/// assert_eq!(warning, "the key `max_turn` is unknown and has no effect; did you mean `max_turns`?");
/// ```
pub fn unknown_key<'a>(key: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    format!("the key `{key}` is unknown and has no effect{}", did_you_mean(key, known))
}
