//! Bounds text that comes from outside.

/// The first `max_bytes` of a text, in whole characters, and `...` if there was more.
pub fn excerpt(text: &str, max_bytes: usize) -> String {
    let shown = &text[..text.floor_char_boundary(max_bytes)];
    format!("{shown}{}", if shown.len() < text.len() { "..." } else { "" })
}
