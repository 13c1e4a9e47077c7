//! Gives each column of a table one type, from all of its cells.

use std::ops::RangeInclusive;

use serde_json::Value;

use super::cells::{self, Decimal};
use super::ids::lists_people;
use crate::memory::ValueType;

/// How the cells of a column are read.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reading {
    Boolean,
    Number(Decimal),
    /// JSON, or whole numbers with commas between them.
    Nested,
    /// Whole numbers, with any usual sign between them.
    Ids,
    TextList,
    Text,
    /// Text, in which an `NA` without quotation marks is a missing value.
    TextWithGaps,
}

impl Reading {
    /// A cell's value, unless it is missing.
    pub(super) fn value(self, cell: &str, is_quoted: bool) -> Option<Value> {
        match self {
            Self::TextWithGaps if cell == "NA" && !is_quoted => None,
            Self::Text | Self::TextWithGaps => Some(cells::text(cell).into()),
            _ if cells::is_missing(cell) => None,
            Self::Boolean => cells::boolean(cell).map(Value::from),
            Self::Number(decimal) => cells::number(cell, decimal).map(Value::from),
            Self::Nested => {
                cells::nested(cell).or_else(|| Some(cells::whole_numbers(cell)?.into()))
            }
            Self::Ids => cells::ids(cell).map(Value::from),
            Self::TextList => cells::nested(cell).or_else(|| Some(cells::items(cell).collect())),
        }
    }
}

/// A cell, with the number of its row.
pub(super) type Example = (u64, String);

/// What the cells of one column have shown. Each example is the first cell that is so.
#[derive(Clone, Default)]
pub(super) struct Evidence {
    has_values: bool,
    not_boolean: Option<Example>,
    not_number: Option<Example>,
    /// It is `Inf` or the like, which counts as a number but cannot be stored.
    infinite: Option<Example>,
    not_point: Option<Example>,
    not_comma: Option<Example>,
    /// It is a number by either sign, but not the same one.
    two_numbers: Option<Example>,
    /// There is a point in a number, and not only zeros after it.
    has_fraction: bool,
    not_list: bool,
    not_ids: bool,
    not_object: bool,
    /// It has brackets, or more than one item.
    list: Option<Example>,
    /// The least and the greatest of the items, or of the whole numbers.
    span: Option<(u64, u64)>,
    /// Some cell has several items, and the first is not 0.
    has_list_above_zero: bool,
    /// The first person's cell starts with the item 0.
    starts_with_zero: bool,
    /// It is `NA`, without quotation marks.
    bare_na: Option<Example>,
    has_bare_value: bool,
    /// Its name says that it lists people, who need not all be in the file.
    names_people: bool,
    /// Some value is not like `DE` or `APAC`.
    not_code: bool,
}

/// What the rest of a file says about how it was written.
pub(super) struct Conventions {
    pub(super) separator: u8,
    /// The sign of the columns that are known to hold amounts, if they show one.
    pub(super) of_amounts: Option<Decimal>,
    /// Some numbers have a decimal point.
    pub(super) has_points: bool,
    pub(super) has_bare_numbers: bool,
    /// Some numbers are missing, and written as `NA`.
    pub(super) has_na: bool,
    pub(super) has_empty_cells: bool,
    /// The range of the id column, if there is one and it holds numbers.
    pub(super) ids: Option<RangeInclusive<u64>>,
    pub(super) people: u64,
}

impl Conventions {
    /// `columns` says of each whether it is known to hold amounts.
    pub(super) fn new<'a>(
        separator: u8,
        columns: impl Iterator<Item = (&'a Evidence, bool)> + Clone,
        has_empty_cells: bool,
        ids: Option<RangeInclusive<u64>>,
        people: u64,
    ) -> Self {
        let typed = columns.filter(|(it, _)| it.not_number.is_none() || it.not_boolean.is_none());
        let numbers = typed.clone().filter(|(it, _)| it.has_values && it.not_number.is_none());
        let shown =
            |sign| numbers.clone().any(|(it, is_amount)| is_amount && it.sign() == Some(sign));
        let of_amounts = match (shown(Decimal::Point), shown(Decimal::Comma)) {
            (true, false) => Some(Decimal::Point),
            (false, true) => Some(Decimal::Comma),
            _ => None,
        };
        let has_points = numbers.clone().any(|(it, is_amount)| {
            let is_sure = it.sign() == Some(Decimal::Point) || (is_amount && separator == b',');
            it.has_fraction && is_sure
        });
        Self {
            separator,
            of_amounts,
            has_points: has_points && !shown(Decimal::Comma),
            has_bare_numbers: numbers.clone().any(|(it, _)| it.has_bare_value),
            has_na: typed.clone().any(|(it, _)| it.bare_na.is_some()),
            has_empty_cells,
            ids,
            people,
        }
    }
}

/// The row of a cell that has two readings, and why.
type Ambiguous = (u64, String);

impl Evidence {
    pub(super) fn of(column: &str) -> Self {
        Self { names_people: lists_people(column), ..Self::default() }
    }

    pub(super) fn note(&mut self, row: u64, is_first: bool, cell: &str, is_quoted: bool) {
        let example = |of: &mut Option<Example>, is_so: bool| {
            if is_so && of.is_none() {
                *of = Some((row, cell.to_owned()));
            }
        };
        if cells::is_missing(cell) {
            return example(&mut self.bare_na, cell == "NA" && !is_quoted);
        }
        self.has_values = true;
        self.has_bare_value |= !is_quoted;
        self.not_code |= !cell.bytes().all(|byte| byte.is_ascii_uppercase());
        example(&mut self.not_boolean, cells::boolean(cell).is_none());
        if cells::is_infinite(cell) {
            example(&mut self.infinite, true);
        } else if self.not_number.is_none() {
            let [point, comma] = [Decimal::Point, Decimal::Comma].map(|it| cells::number(cell, it));
            example(&mut self.not_number, point.is_none() && comma.is_none());
            example(&mut self.not_point, point.is_none());
            example(&mut self.not_comma, comma.is_none());
            example(&mut self.two_numbers, point.is_some() && comma.is_some() && point != comma);
            self.has_fraction |= point.is_some_and(|number| number.is_f64());
        }
        self.not_ids = self.not_ids || cells::ids(cell).is_none();
        if self.not_list && self.not_object {
            return;
        }
        let (nested, items) = (cells::nested(cell), cells::whole_numbers(cell));
        let is_array = nested.as_ref().is_some_and(Value::is_array);
        self.not_object |= !nested.is_some_and(|value| value.is_object());
        self.not_list |= !is_array && items.is_none();
        example(&mut self.list, is_array || items.as_ref().is_some_and(|items| items.len() > 1));
        self.has_list_above_zero |= matches!(items.as_deref(), Some([first, _, ..]) if *first > 0);
        self.starts_with_zero |= is_first && matches!(items.as_deref(), Some([0, ..]));
        for item in items.into_iter().flatten() {
            let (least, greatest) = self.span.unwrap_or((item, item));
            self.span = Some((least.min(item), greatest.max(item)));
        }
    }

    /// From the least to the greatest, if the column has whole numbers.
    pub(super) fn span(&self) -> Option<RangeInclusive<u64>> {
        self.span.map(|(least, greatest)| least..=greatest)
    }

    /// `known` is the type that the column's name or the caller gives it.
    pub(super) fn decide(
        &self,
        known: ValueType,
        file: &Conventions,
    ) -> Result<Reading, Ambiguous> {
        let refuse = |(row, cell): &Example| Err((*row, format!("`{cell}` is not {known}")));
        let is_list = !self.not_list && self.list.is_some();
        match known {
            ValueType::Text => Ok(Reading::Text),
            ValueType::List if self.not_list && !self.not_ids => Ok(Reading::Ids),
            ValueType::List if self.not_list => Ok(Reading::TextList),
            ValueType::List => Ok(Reading::Nested),
            ValueType::Boolean => self.not_boolean.as_ref().map_or(Ok(Reading::Boolean), refuse),
            ValueType::Number | ValueType::Integer => match &self.not_number {
                Some(example) => refuse(example),
                None => self.number(file),
            },
            _ if self.not_boolean.is_none() => Ok(Reading::Boolean),
            _ if self.not_number.is_none() && is_list => self.number_or_list(file),
            _ if self.not_number.is_none() => self.number(file),
            _ if is_list || !self.not_object => Ok(Reading::Nested),
            _ if self.names_people && !self.not_ids => Ok(Reading::Ids),
            _ => self.text(file),
        }
    }

    pub(super) fn is_numeric(&self) -> bool {
        self.not_number.is_none()
    }

    /// The sign that the cells show beyond doubt, as `2.5` does and `2.500` does not.
    fn sign(&self) -> Option<Decimal> {
        match (&self.not_point, &self.not_comma) {
            (None, Some(_)) => Some(Decimal::Point),
            (Some(_), None) => Some(Decimal::Comma),
            _ => None,
        }
    }

    fn number(&self, file: &Conventions) -> Result<Reading, Ambiguous> {
        if let Some((row, cell)) = &self.infinite {
            let fix = "write a finite number, or leave the cell empty";
            return Err((
                *row,
                format!("`{cell}` is infinite, which a profile cannot hold; {fix}"),
            ));
        }
        if let (Some((row, one)), Some((_, other))) = (&self.not_point, &self.not_comma) {
            return Err((*row, format!("`{one}` and `{other}` have different decimal signs")));
        }
        let Some((row, cell)) = self.two_numbers.as_ref().filter(|_| self.sign().is_none()) else {
            return Ok(Reading::Number(self.sign().unwrap_or(Decimal::Point)));
        };
        // Where commas part the cells, a point in a number is the decimal sign.
        let usual = (file.separator == b',' && !cell.contains(',')).then_some(Decimal::Point);
        let agree = usual.zip(file.of_amounts).is_none_or(|(usual, shown)| usual == shown);
        usual.or(file.of_amounts).filter(|_| agree).map(Reading::Number).ok_or_else(|| {
            let [point, comma] =
                [Decimal::Point, Decimal::Comma].map(|sign| Value::from(cells::number(cell, sign)));
            let fix = "write it without a thousands separator, or with other than three decimals";
            (*row, format!("`{cell}` could be {point} or {comma}; {fix}"))
        })
    }

    /// Whether each item could be the id of someone in the file.
    fn fits_ids(&self, file: &Conventions) -> bool {
        let Some((low, high)) = self.span else { return false };
        match &file.ids {
            Some(ids) => ids.contains(&low) && ids.contains(&high),
            None if low > 0 => high <= file.people,
            // With no ids, people may be counted from 0. But `0,5` and `0,25` are fractions if the
            // first person has one too, as everyone would list that person, who would list itself.
            None => high < file.people && (self.has_list_above_zero || !self.starts_with_zero),
        }
    }

    /// For cells such as `2,3` and `101,102`.
    fn number_or_list(&self, file: &Conventions) -> Result<Reading, Ambiguous> {
        let could_be_ids = self.names_people || self.fits_ids(file);
        let has_decimal_commas = self.sign() == Some(Decimal::Comma);
        // R puts text in quotation marks, and numbers never.
        let is_marked_as_text =
            file.separator != b',' && !self.has_bare_value && file.has_bare_numbers;
        let is_no_number = self.not_point.is_some() && self.not_comma.is_some();
        let is_number = match file.separator {
            _ if is_no_number || is_marked_as_text => return Ok(Reading::Nested),
            _ if !has_decimal_commas => !could_be_ids,
            b',' if file.has_points => return Ok(Reading::Nested),
            b',' => false,
            // Decimal commas in other columns say nothing about this one.
            _ => !could_be_ids,
        };
        match self.list.as_ref().filter(|_| !is_number) {
            None => self.number(file),
            Some((row, cell)) => {
                let fix = "write a list in brackets and a number without commas, or give the \
                           column's type to `load_population_as`";
                Err((*row, format!("`{cell}` could be a list or a number; {fix}")))
            }
        }
    }

    /// `NA` is R's missing value, and also Namibia and North America.
    fn text(&self, file: &Conventions) -> Result<Reading, Ambiguous> {
        match &self.bare_na {
            None => Ok(Reading::Text),
            Some(_) if !self.has_bare_value || (file.has_na && self.not_code) => {
                Ok(Reading::TextWithGaps)
            }
            Some(_) if file.has_empty_cells && !file.has_na => Ok(Reading::Text),
            Some((row, _)) => {
                let fix = "leave a missing value empty, and put text in quotation marks";
                Err((*row, format!("`NA` could be text or a missing value; {fix}")))
            }
        }
    }
}
