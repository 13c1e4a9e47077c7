//! Shortens text for a prompt, a chart or a log.

/// The first `max_chars` characters of a text, followed by `mark` if it has more.
pub fn truncate(text: &str, max_chars: usize, mark: &str) -> String {
    match text.char_indices().nth(max_chars) {
        Some((end, _)) => format!("{}{mark}", &text[..end]),
        None => text.to_owned(),
    }
}
