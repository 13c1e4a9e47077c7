//! Walks a value before it is encoded, to find what JSON would change and what is nested too deep.
//!
//! JSON writes `null` for a float that is not finite, and for a `Some` around anything that it writes
//! as `null`.

use std::fmt::{self, Display};

use serde::ser::{self, Serialize, Serializer};

/// Serde recurses, so this keeps it far from the end of the stack. JSON itself is read 128 levels deep.
const MAX_DEPTH: usize = 512;

/// An error shows this many steps of its path.
const STEPS_SHOWN: usize = 8;

#[derive(Clone, Copy, PartialEq)]
enum Refuse {
    Nothing,
    NonFinite,
    Nulls,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Problem {
    /// From the inside out.
    path: Vec<String>,
    text: String,
}

pub(crate) fn check_depth(value: &impl Serialize) -> Result<(), Problem> {
    count_nulls(value).map(drop)
}

pub(super) fn count_nulls(value: &impl Serialize) -> Result<usize, Problem> {
    scan(value, Refuse::Nothing)
}

pub(super) fn refuse_nulls(value: &impl Serialize) -> Result<usize, Problem> {
    scan(value, Refuse::Nulls)
}

pub(super) fn refuse_non_finite(value: &(impl Serialize + ?Sized)) -> Result<usize, Problem> {
    scan(value, Refuse::NonFinite)
}

fn scan(value: &(impl Serialize + ?Sized), refuse: Refuse) -> Result<usize, Problem> {
    let mut scanner = Scanner { refuse, depth: 0, nulls: 0 };
    value.serialize(&mut scanner).map(|_| scanner.nulls)
}

struct Scanner {
    refuse: Refuse,
    depth: usize,
    nulls: usize,
}

/// Whether JSON writes a value as `null`.
type Scanned = Result<bool, Problem>;

impl Scanner {
    fn enter(&mut self, value: &(impl Serialize + ?Sized)) -> Scanned {
        if self.depth == MAX_DEPTH {
            return Err(ser::Error::custom(format!("it is nested more than {MAX_DEPTH} deep")));
        }
        self.depth += 1;
        let scanned = value.serialize(&mut *self);
        self.depth -= 1;
        scanned
    }

    fn enter_at(&mut self, step: impl Display, value: &(impl Serialize + ?Sized)) -> Scanned {
        self.enter(value).map(|_| false).map_err(|mut problem| {
            problem.path.push(step.to_string());
            problem
        })
    }

    fn float(&mut self, value: f64) -> Scanned {
        if !value.is_finite() {
            self.nulls += 1;
            if self.refuse != Refuse::Nothing {
                return Err(ser::Error::custom(format!("JSON has no form for {value}")));
            }
        }
        Ok(false)
    }

    fn parts(&mut self) -> Result<Parts<'_>, Problem> {
        Ok(Parts { scanner: self, index: 0, key: None })
    }
}

macro_rules! unchanged {
    ($($method:ident($($type:ty),*) => $is_null:literal,)+) => {
        $(fn $method(self, $(_: $type),*) -> Scanned {
            Ok($is_null)
        })+
    };
}

macro_rules! compound {
    ($($method:ident($($type:ty),*),)+) => {
        $(fn $method(self, $(_: $type),*) -> Result<Parts<'a>, Problem> {
            self.parts()
        })+
    };
}

type Name = &'static str;

impl<'a> Serializer for &'a mut Scanner {
    type Ok = bool;
    type Error = Problem;
    type SerializeSeq = Parts<'a>;
    type SerializeTuple = Parts<'a>;
    type SerializeTupleStruct = Parts<'a>;
    type SerializeTupleVariant = Parts<'a>;
    type SerializeMap = Parts<'a>;
    type SerializeStruct = Parts<'a>;
    type SerializeStructVariant = Parts<'a>;

    unchanged! {
        serialize_bool(bool) => false,
        serialize_i8(i8) => false,
        serialize_i16(i16) => false,
        serialize_i32(i32) => false,
        serialize_i64(i64) => false,
        serialize_i128(i128) => false,
        serialize_u8(u8) => false,
        serialize_u16(u16) => false,
        serialize_u32(u32) => false,
        serialize_u64(u64) => false,
        serialize_u128(u128) => false,
        serialize_char(char) => false,
        serialize_str(&str) => false,
        serialize_bytes(&[u8]) => false,
        serialize_unit_variant(Name, u32, Name) => false,
        serialize_none() => true,
        serialize_unit() => true,
        serialize_unit_struct(Name) => true,
    }

    compound! {
        serialize_seq(Option<usize>),
        serialize_tuple(usize),
        serialize_tuple_struct(Name, usize),
        serialize_tuple_variant(Name, u32, Name, usize),
        serialize_map(Option<usize>),
        serialize_struct(Name, usize),
        serialize_struct_variant(Name, u32, Name, usize),
    }

    fn serialize_f32(self, value: f32) -> Scanned {
        self.float(value.into())
    }

    fn serialize_f64(self, value: f64) -> Scanned {
        self.float(value)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Scanned {
        let is_null = self.enter(value)?;
        self.nulls += usize::from(is_null);
        if is_null && self.refuse == Refuse::Nulls {
            return Err(ser::Error::custom("JSON cannot tell this `Some` from `None`"));
        }
        Ok(is_null)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: Name, value: &T) -> Scanned {
        self.enter(value)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: Name,
        _: u32,
        variant: Name,
        value: &T,
    ) -> Scanned {
        self.enter_at(format_args!(".{variant}"), value)
    }
}

struct Parts<'a> {
    scanner: &'a mut Scanner,
    index: usize,
    /// That of a map's next value, if it may be needed for an error.
    key: Option<String>,
}

impl Parts<'_> {
    fn element(&mut self, value: &(impl Serialize + ?Sized)) -> Result<(), Problem> {
        self.index += 1;
        let step: &dyn Display = match &self.key {
            Some(key) => key,
            None => &(self.index - 1),
        };
        self.scanner.enter_at(format_args!("[{step}]"), value).map(drop)
    }
}

macro_rules! parts {
    ($($trait:ident::$method:ident($($name:ident: $type:ty)?) => $scan:expr,)+) => {
        $(impl ser::$trait for Parts<'_> {
            type Ok = bool;
            type Error = Problem;

            fn $method<T: Serialize + ?Sized>(
                &mut self,
                $($name: $type,)?
                value: &T,
            ) -> Result<(), Problem> {
                $scan(self, $($name,)? value)
            }

            fn end(self) -> Scanned {
                Ok(false)
            }
        })+
    };
}

fn field(parts: &mut Parts, name: Name, value: &(impl Serialize + ?Sized)) -> Result<(), Problem> {
    parts.scanner.enter_at(format_args!(".{name}"), value).map(drop)
}

parts! {
    SerializeSeq::serialize_element() => Parts::element,
    SerializeTuple::serialize_element() => Parts::element,
    SerializeTupleStruct::serialize_field() => Parts::element,
    SerializeTupleVariant::serialize_field() => Parts::element,
    SerializeStruct::serialize_field(name: Name) => field,
    SerializeStructVariant::serialize_field(name: Name) => field,
}

impl ser::SerializeMap for Parts<'_> {
    type Ok = bool;
    type Error = Problem;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<(), Problem> {
        self.scanner.enter(key)?;
        if self.scanner.refuse != Refuse::Nothing {
            self.key = serde_json::to_string(key).ok();
        }
        Ok(())
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Problem> {
        self.element(value)
    }

    fn end(self) -> Scanned {
        Ok(false)
    }
}

impl Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path: String = self.path.iter().rev().take(STEPS_SHOWN).map(String::as_str).collect();
        let more = if self.path.len() > STEPS_SHOWN { "..." } else { "" };
        match path.trim_start_matches('.') {
            "" => f.write_str(&self.text),
            path => write!(f, "at `{path}{more}`, {}", self.text),
        }
    }
}

impl std::error::Error for Problem {}

impl ser::Error for Problem {
    fn custom<T: Display>(text: T) -> Self {
        Self { path: Vec::new(), text: text.to_string() }
    }
}
