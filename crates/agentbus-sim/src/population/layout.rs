//! Finds a table's separator and its header.

use csv::StringRecord;

use super::ids::id_rank;
use super::names::{key, letters};
use super::rows::{Row, rows};

const SEPARATORS: [u8; 4] = *b",;\t|";

/// How many filled rows are looked at.
const SAMPLE: usize = 50;

/// How a file reads with one separator.
pub(super) struct Layout {
    pub(super) separator: u8,
    pub(super) header: StringRecord,
    pub(super) header_row: u64,
    /// The filled rows that come before the first person.
    pub(super) rows_above: usize,
    /// Why the file cannot be read so.
    pub(super) fault: Option<String>,
    /// Whether the header is recognized, whether it looks like one, and the cells in rows that are
    /// as wide as it.
    fit: (bool, bool, usize),
}

impl Layout {
    /// The one that fits best, unless the text is blank.
    pub(super) fn find(text: &str) -> Option<Self> {
        let layouts =
            SEPARATORS.into_iter().rev().filter_map(|separator| Self::of(text, separator));
        layouts.max_by_key(|layout| layout.fit)
    }

    fn of(text: &str, separator: u8) -> Option<Self> {
        let sample: Vec<_> = rows(text, separator).take(SAMPLE).collect();
        let widest = sample.iter().map(Row::filled).max()?;
        // A title fills few cells, and a header most.
        let wide = |&at: &usize| {
            let index = sample.get(at + 1).is_some_and(|next| has_index(&sample[at], next));
            (sample[at].filled() + usize::from(index)) * 2 > widest
        };
        let known = (0..sample.len()).find(|&at| {
            let (row, next) = (&sample[at].cells, sample.get(at + 1).map(|row| &row.cells));
            let heads = |name| heads_numbers(name, row, next);
            let has_known =
                row.iter().any(is_known) || ["x", "y", "employer"].into_iter().any(heads);
            heads("id") || (wide(&at) && has_known && !row.iter().any(starts_with_digit))
        });
        let at = known.or_else(|| (0..sample.len()).find(wide))?;
        let (Row { number: header_row, cells, .. }, below) = (&sample[at], &sample[at + 1..]);
        let header = with_row_names(cells, below);
        let alike = 1 + below.iter().filter(|row| row.cells.len() == header.len()).count();
        let is_named = known.is_some() || header.iter().any(|it| is_known(it) || key(it) == "id");
        let stray_number = header.iter().position(starts_with_digit).filter(|_| !is_named);
        let is_split = header.len() > 1 && !header.iter().any(|it| it.contains([';', '\t', '|']));
        let is_likely = is_split && alike > 1 && stray_number.is_none();
        let fault = stray_number.map(|at| {
            format!(
                ", column {}: `{}` could be a heading or a value; begin the file with a header \
                 whose names start with letters, or that has a column `id`",
                at + 1,
                &header[at]
            )
        });
        let spaces = ": the columns seem to be parted by spaces; save the file with commas or tabs";
        Some(Self {
            separator,
            header_row: *header_row,
            rows_above: at + 1 + label_rows(&header, below),
            fault: (known.is_none() && is_parted_by_spaces(&sample[0].cells, &sample[1..]))
                .then(|| spaces.to_owned())
                .or(fault),
            fit: (known.is_some(), is_likely, alike * (header.len() - 1)),
            header,
        })
    }
}

/// pandas and R leave the heading above their row numbers empty.
fn has_index(header: &Row<'_>, next: &Row<'_>) -> bool {
    header.cells[0].is_empty()
        && header.cells.len() == next.cells.len()
        && next.cells[0].parse::<u64>().is_ok()
}

/// R's `write.table` numbers its rows, in quotation marks, and gives that column no heading.
fn with_row_names(header: &StringRecord, below: &[Row<'_>]) -> StringRecord {
    let is_numbered = |row: &Row<'_>| {
        let first = row.with_quoting().next();
        row.cells.len() == header.len() + 1
            && first.is_some_and(|(cell, is_quoted)| is_quoted && cell.parse::<u64>().is_ok())
    };
    let has_names = !below.is_empty() && below.iter().all(is_numbered);
    has_names.then_some("").into_iter().chain(header).collect()
}

/// Qualtrics puts the questions' texts under the header, and under those their import ids.
fn label_rows(header: &StringRecord, below: &[Row<'_>]) -> usize {
    let has_import_ids = |row: &Row<'_>| row.cells.iter().any(|it| it.starts_with("{\"ImportId\""));
    let repeats_names = |row: &&Row<'_>| {
        let same = |(name, cell): &(&str, &str)| !name.is_empty() && letters(name) == letters(cell);
        header.iter().zip(&row.cells).filter(same).count() > 1
    };
    let last = below.iter().take(2).position(has_import_ids);
    last.or(below.first().filter(repeats_names).map(|_| 0)).map_or(0, |last| last + 1)
}

fn is_parted_by_spaces(header: &StringRecord, below: &[Row<'_>]) -> bool {
    let is_alike = |row: &Row<'_>| {
        let words = || row.cells.iter().flat_map(str::split_whitespace);
        words().count() >= header[0].split_whitespace().count() && words().any(starts_with_digit)
    };
    // What is left of `"id" "name"` once the first cell's quotation marks are off.
    let is_quoted = header[0].split_once(' ').is_some_and(|(_, rest)| rest.starts_with('"'))
        && header[0].ends_with('"');
    header.len() == 1
        && header[0].contains(' ')
        && (is_quoted
            || (below.iter().all(|row| row.cells.len() == 1 && is_alike(row)) && !below.is_empty()))
}

/// `ID` is also a state, and `Y` an answer, so there must be a number under such a name.
fn heads_numbers(name: &str, row: &StringRecord, next: Option<&StringRecord>) -> bool {
    let column = row.iter().position(|cell| key(cell) == name);
    let is_code = |cell: &str| name == "id" && cell.ends_with(|c: char| c.is_ascii_digit());
    column.and_then(|at| next?.get(at)).is_some_and(|it| starts_with_digit(it) || is_code(it))
}

fn is_known(cell: &str) -> bool {
    matches!(&*key(cell), "name" | "wage" | "balance" | "background_story")
        || id_rank(cell).is_some_and(|rank| rank > 0)
}

fn starts_with_digit(cell: &str) -> bool {
    cell.trim_start_matches(['-', '−']).starts_with(|c: char| c.is_ascii_digit())
}
