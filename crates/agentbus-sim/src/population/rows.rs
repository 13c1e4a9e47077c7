//! Splits a table's text into rows and cells.

use csv::{ReaderBuilder, StringRecord, Trim};

/// A row that holds something.
#[derive(Clone)]
pub(super) struct Row<'a> {
    /// The number that a spreadsheet shows for it.
    pub(super) number: u64,
    pub(super) cells: StringRecord,
    text: &'a str,
    separator: u8,
}

impl Row<'_> {
    /// Each cell, and whether it is in quotation marks, which the reader does not tell.
    pub(super) fn with_quoting(&self) -> impl Iterator<Item = (&str, bool)> {
        let (separator, mut is_within) = (char::from(self.separator), false);
        let written = self.text.split(move |c| {
            is_within ^= c == '"';
            c == separator && !is_within
        });
        let quoted = written.map(|cell| cell.trim_start().starts_with('"'));
        self.cells.iter().zip(quoted.chain(std::iter::repeat(false)))
    }

    pub(super) fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }
}

pub(super) fn rows(text: &str, separator: u8) -> impl Iterator<Item = Row<'_>> {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(separator).has_headers(false).flexible(true).trim(Trim::All);
    let mut reader = builder.from_reader(text.as_bytes());
    let mut number = 0;
    let all = std::iter::from_fn(move || {
        // The reader passes over blank lines, which are rows all the same.
        let start = usize::try_from(reader.position().byte()).ok()?;
        let (before, ahead) = text.split_at_checked(start)?;
        let breaks = &ahead[..ahead.len() - ahead.trim_start_matches(['\r', '\n']).len()];
        let unfinished = usize::from(before.ends_with('\r') && breaks.starts_with('\n'));
        number += 1 + breaks[unfinished..].replace("\r\n", "\n").len() as u64;
        // Text in memory, with rows of any length, leaves the reader no way to fail.
        let mut cells = StringRecord::new();
        let was_read = reader.read_record(&mut cells).ok()?;
        let text = text.get(start..usize::try_from(reader.position().byte()).ok()?)?;
        was_read.then_some(Row { number, cells, text, separator })
    });
    all.filter(|row| row.filled() > 0)
}

/// The reader takes all that follows an unclosed quotation mark as one cell, so a line that is
/// added to the text does not come out as a row.
pub(super) fn ends_within_quotes(text: &str, separator: u8) -> bool {
    text.contains('"') && {
        let extended = format!("{text}\nend");
        rows(&extended, separator).last().is_some_and(|row| row.cells != vec!["end"])
    }
}
