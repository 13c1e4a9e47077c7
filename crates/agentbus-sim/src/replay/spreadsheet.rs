//! Writes CSV in which text stays text.

use std::borrow::Cow;
use std::path::Path;

use agentbus_files::write_atomically_with;
use csv::{QuoteStyle, WriterBuilder};
use serde_json::Value;

use crate::error::{Error, ErrorKind, InFile, Result};
use crate::values::{Values, plain};

pub(super) fn write(
    path: &Path,
    columns: &[&str],
    rows: impl Iterator<Item = Result<Values>>,
) -> Result<()> {
    let unwritten = |error| Error::from_source(ErrorKind::Io, error).at(path.display());
    write_atomically_with(path, |file| {
        // Without the mark, Excel reads the file in the system's legacy encoding.
        file.write_all("\u{feff}".as_bytes()).in_file(path)?;
        let mut csv = WriterBuilder::new().quote_style(QuoteStyle::NonNumeric).from_writer(file);
        let header = columns.iter().map(|&name| defuse(name.into()).into_owned());
        csv.write_record(header).map_err(unwritten)?;
        for row in rows {
            let row = Value::from(row?);
            let cells = columns.iter().map(|&name| cell(&row[name]).into_owned());
            csv.write_record(cells).map_err(unwritten)?;
        }
        csv.flush().in_file(path)
    })
}

fn cell(value: &Value) -> Cow<'_, str> {
    match value {
        Value::Null => "".into(),
        Value::Number(_) => plain(value),
        Value::Array(_) | Value::Object(_) => match plain(value) {
            json if defuse(json.clone()) == json => json,
            // An escape keeps the value, where a `'` within it would not.
            json => json.replace(';', "\\u003b").into(),
        },
        _ => defuse(plain(value)),
    }
}

/// Spreadsheets may skip white space before a formula, and some take the full-width signs too.
///
/// One that splits on `;` or tabs does not see the quotation marks around the text, so a cell may
/// also begin after one of those or a line break.
fn defuse(text: Cow<'_, str>) -> Cow<'_, str> {
    let signs = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];
    let mut safe = String::with_capacity(text.len() + 1);
    if text.starts_with(char::is_control) || text.trim_start().starts_with(signs) {
        safe.push('\'');
    }
    let mut begins_cell = false;
    for c in text.chars() {
        if begins_cell && signs.contains(&c) {
            safe.push('\'');
        }
        safe.push(c);
        begins_cell = matches!(c, ';' | '\t' | '\r' | '\n')
            || (begins_cell && (c.is_whitespace() || c == '"'));
    }
    safe.into()
}
