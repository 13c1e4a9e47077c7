//! Reads people from CSV, as spreadsheets, data frames and survey tools save it.

use std::sync::Arc;

use agentbus_files::did_you_mean;

use super::column::{Conventions, Evidence, Reading};
use super::ids::id_rank;
use super::layout::Layout;
use super::loader::Loader;
use super::names::keys;
use super::rows::{Row, ends_within_quotes, rows};
use crate::error::{Error, InFile, Result};
use crate::files::check_unique_keys;
use crate::memory::ValueType;

/// The columns that are known to hold amounts, and so show which decimal sign a file uses.
const AMOUNTS: [&str; 4] = ["wage", "balance", "x", "y"];

/// How a spreadsheet's last row begins if it adds the others up.
const TOTALS: [&str; 4] = ["Total", "Totals", "Grand Total", "Sum"];

struct Table<'a> {
    text: &'a str,
    layout: Layout,
    columns: Vec<Arc<str>>,
}

/// `types` has the keys of some columns, each with the type that the caller gives it.
pub(super) fn read(
    text: &str,
    types: &[(String, ValueType)],
    loader: &mut Loader<'_>,
) -> Result<()> {
    let Some(layout) = Layout::find(text) else { return Ok(()) };
    let origin = loader.origin("row", layout.header_row);
    if let Some(fault) = &layout.fault {
        return Err(Error::invalid(format!("{origin}{fault}")));
    }
    let table = Table { text, columns: keys(layout.header.iter(), &origin)?, layout };
    let names = || table.columns.iter().map(|name| &**name);
    if let Some((name, _)) = types.iter().find(|(name, _)| names().all(|it| it != name)) {
        let hint = did_you_mean(name, names());
        return Err(Error::invalid(format!("{origin}: there is no column `{name}`{hint}")));
    }
    let readings = table.readings(types, loader)?;
    for row in table.body() {
        let cells = row.with_quoting().zip(table.columns.iter().zip(&readings));
        let cells = cells.filter(|((cell, _), (column, _))| !cell.is_empty() && !column.is_empty());
        let (origin, mut fields) = (loader.origin("row", row.number), Vec::new());
        for ((cell, is_quoted), (column, reading)) in cells {
            if matches!(reading, Reading::Nested | Reading::TextList) && cell.contains('{') {
                let place = format_args!("{origin}, column `{column}`");
                check_unique_keys(&super::cells::as_json(cell)).map_err(|error| error.at(place))?;
            }
            fields.extend(reading.value(cell, is_quoted).map(|value| (column.clone(), value)));
        }
        loader.add(origin, fields)?;
    }
    Ok(())
}

impl Table<'_> {
    fn body(&self) -> impl Iterator<Item = Row<'_>> {
        let below = rows(self.text, self.layout.separator).skip(self.layout.rows_above);
        below.filter(|row| row.cells != self.layout.header)
    }

    fn readings(
        &self,
        types: &[(String, ValueType)],
        loader: &mut Loader<'_>,
    ) -> Result<Vec<Reading>> {
        let mut evidence: Vec<_> = self.columns.iter().map(|it| Evidence::of(it)).collect();
        let (mut count, mut last, mut has_empty_cells) = (0, self.layout.header_row, false);
        let mut total = None;
        let ranks = self.columns.iter().enumerate().filter_map(|(at, it)| Some((id_rank(it)?, at)));
        let id_column = ranks.min().map(|(_, at)| at);
        for row in self.body() {
            (count, last) = (count + 1, row.number);
            let first = row.cells.iter().find(|cell| !cell.is_empty()).unwrap_or_default();
            total = TOTALS
                .into_iter()
                .find(|word| word.eq_ignore_ascii_case(first.trim_end_matches(':')));
            for (at, (cell, is_quoted)) in row.with_quoting().enumerate() {
                match self.columns.get(at).filter(|column| !column.is_empty()) {
                    Some(_) if cell.is_empty() => has_empty_cells = true,
                    Some(column) if id_column == Some(at) && is_rounded(cell) => {
                        return Err(Error::invalid(format!(
                            "{}, column `{column}`: a spreadsheet has rounded the id to `{cell}`; \
                             format the column as text, and export it again",
                            loader.origin("row", row.number)
                        )));
                    }
                    Some(_) => evidence[at].note(row.number, count == 1, cell, is_quoted),
                    // Data frames write their row numbers in a first column with no name.
                    None if cell.is_empty() || (at == 0 && cell.parse::<u64>().is_ok()) => {}
                    None => {
                        return Err(Error::invalid(format!(
                            "{}, column {}: `{cell}` has no heading; name the column, or put \
                             quotation marks around a cell that holds the separator",
                            loader.origin("row", row.number),
                            at + 1
                        )));
                    }
                }
            }
        }
        if ends_within_quotes(self.text, self.layout.separator) {
            let fault = format!("row {last} opens a quotation mark that is never closed");
            return Err(Error::invalid(fault)).in_file(loader.path);
        }
        if let Some(word) = total {
            let origin = loader.origin("row", last);
            return Err(Error::invalid(format!(
                "{origin}: `{word}` seems to be no person; remove the row"
            )));
        }

        let ids = id_column.and_then(|at| evidence[at].span());
        let is_amount = |at: usize| AMOUNTS.contains(&&*self.columns[at]);
        let columns = evidence.iter().enumerate().map(|(at, it)| (it, is_amount(at)));
        let conventions =
            Conventions::new(self.layout.separator, columns, has_empty_cells, ids, count);
        let decide = |(at, (evidence, column)): (usize, (&Evidence, &Arc<str>))| {
            let is_number = (is_amount(at) || id_column == Some(at)) && evidence.is_numeric();
            let given = types.iter().find(|(name, _)| **name == **column).map(|it| it.1);
            let known = given.unwrap_or(if is_number { ValueType::Number } else { ValueType::Any });
            evidence.decide(known, &conventions).map_err(|(row, fault)| {
                Error::invalid(format!("{}, column `{column}`: {fault}", loader.origin("row", row)))
            })
        };
        evidence.iter().zip(&self.columns).enumerate().map(decide).collect()
    }
}

/// Excel saves a number of twelve digits or more as it shows it, such as `1.23457E+11`.
fn is_rounded(cell: &str) -> bool {
    cell.split_once("E+").is_some_and(|(digits, exponent)| {
        digits.replace(',', ".").parse::<f64>().is_ok()
            && exponent.parse::<u32>().is_ok_and(|it| it >= 11)
    })
}
