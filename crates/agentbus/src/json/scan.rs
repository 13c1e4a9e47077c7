//! Walks a value before it is encoded, to find what JSON would change and what is nested too deep.
//!
//! JSON writes `null` for a float that is not finite, and for a `Some` around anything that it writes
//! as `null`. It does not say which variant an untagged enum has, so that may come back as another.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};

use serde::ser::{self, Serialize, Serializer};

/// Serde recurses, so this keeps it far from the end of the stack. JSON itself is read 128 levels deep.
const MAX_DEPTH: usize = 512;

/// An error shows this many steps of its path.
pub(super) const STEPS_SHOWN: usize = 8;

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

/// What a value has in common with one that is equal to it.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Outline {
    /// How many values JSON turns into a `null` which means something else.
    pub(super) nulls: usize,
    /// A sum over its types and fields, which ignores their order as a set's may differ.
    checksum: u64,
}

#[derive(Default)]
struct Types {
    /// How often each type occurs at each path. The items of a collection share a path.
    counts: BTreeMap<Vec<Name>, BTreeMap<String, usize>>,
    ignored_fields: BTreeSet<String>,
}

pub(crate) fn check_depth(value: &impl Serialize) -> Result<(), Problem> {
    outline(value).map(drop)
}

pub(super) fn outline(value: &impl Serialize) -> Result<Outline, Problem> {
    scan(value, Refuse::Nothing, None).map(|it| it.outline)
}

pub(super) fn refuse_nulls(value: &impl Serialize) -> Result<(), Problem> {
    scan(value, Refuse::Nulls, None).map(drop)
}

pub(super) fn refuse_non_finite(value: &(impl Serialize + ?Sized)) -> Result<(), Problem> {
    scan(value, Refuse::NonFinite, None).map(drop)
}

/// Fails if a part of `value` has come `back` as another type. A part that has come back empty is its
/// type's own doing, as with `skip_deserializing`.
pub(super) fn compare_types<T: Serialize>(
    value: &T,
    back: &T,
    ignored: &BTreeSet<String>,
) -> Result<(), Problem> {
    let counts = |value| {
        let types = Types { ignored_fields: ignored.clone(), ..Types::default() };
        scan(value, Refuse::Nothing, Some(types)).map(|it| it.types.unwrap_or_default().counts)
    };
    let (before, after) = (counts(value)?, counts(back)?);
    for (path, before) in &before {
        let Some(after) = after.get(path) else { continue };
        let more_in = |a: &BTreeMap<String, usize>, b: &BTreeMap<String, usize>| {
            a.iter().find(|&(name, count)| b.get(name) < Some(count)).map(|(name, _)| name.clone())
        };
        if let Some((lost, gained)) = more_in(before, after).zip(more_in(after, before)) {
            let step = |&name: &Name| if name == ITEM { name.into() } else { format!(".{name}") };
            let text = format!("JSON would turn `{lost}` into `{gained}`; give the enum a tag");
            return Err(Problem { path: path.iter().rev().map(step).collect(), text });
        }
    }
    Ok(())
}

fn scan(
    value: &(impl Serialize + ?Sized),
    refuse: Refuse,
    types: Option<Types>,
) -> Result<Scanner, Problem> {
    let mut scanner =
        Scanner { refuse, depth: 0, outline: Outline::default(), types, path: Vec::new() };
    value.serialize(&mut scanner).map(|_| scanner)
}

struct Scanner {
    refuse: Refuse,
    depth: usize,
    outline: Outline,
    /// Present if they are to be listed. Only then is `path` kept.
    types: Option<Types>,
    path: Vec<Name>,
}

/// The step of a path to any item of a collection.
const ITEM: Name = "[..]";

/// Whether JSON writes a value as `null`.
type Scanned = Result<bool, Problem>;

impl Scanner {
    #[inline]
    fn sum(&mut self, name: Name) {
        let hash = name.bytes().fold(0_u64, |hash, byte| hash.rotate_left(7) ^ u64::from(byte));
        self.outline.checksum = self.outline.checksum.wrapping_add(hash.wrapping_mul(hash | 1));
    }

    #[inline]
    fn note(&mut self, name: Name) {
        self.sum(name);
        self.list(|| name.to_owned());
    }

    #[inline]
    fn list(&mut self, name: impl FnOnce() -> String) {
        if let Some(types) = &mut self.types {
            *types.counts.entry(self.path.clone()).or_default().entry(name()).or_default() += 1;
        }
    }

    fn enter(&mut self, value: &(impl Serialize + ?Sized)) -> Scanned {
        if self.depth == MAX_DEPTH {
            return Err(ser::Error::custom(format!("it is nested more than {MAX_DEPTH} deep")));
        }
        self.depth += 1;
        let scanned = value.serialize(&mut *self);
        self.depth -= 1;
        scanned
    }

    /// `step` is how an error shows this part, and `name` how [`Types`] do.
    fn enter_at(
        &mut self,
        name: Name,
        step: impl Display,
        value: &(impl Serialize + ?Sized),
    ) -> Scanned {
        self.path.extend(self.types.as_ref().map(|_| name));
        let scanned = self.enter(value);
        self.path.pop();
        scanned.map(|_| false).map_err(|mut problem| {
            problem.path.push(step.to_string());
            problem
        })
    }

    fn float(&mut self, value: f64) -> Scanned {
        if !value.is_finite() {
            self.outline.nulls += 1;
            if self.refuse != Refuse::Nothing {
                return Err(ser::Error::custom(format!("JSON has no form for {value}")));
            }
        }
        Ok(false)
    }

    fn parts(&mut self, name: Name) -> Result<Parts<'_>, Problem> {
        self.sum(name);
        Ok(Parts { scanner: self, name, fields: Vec::new(), index: 0, key: None })
    }
}

macro_rules! scalars {
    ($($method:ident($type:ty),)+) => {
        $(fn $method(self, _: $type) -> Scanned {
            self.note(stringify!($type));
            Ok(false)
        })+
    };
}

macro_rules! compound {
    ($($method:ident($($argument:tt: $type:ty),*) => $name:expr,)+) => {
        $(fn $method(self, $($argument: $type),*) -> Result<Parts<'a>, Problem> {
            self.parts($name)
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

    scalars! {
        serialize_bool(bool),
        serialize_i8(i8),
        serialize_i16(i16),
        serialize_i32(i32),
        serialize_i64(i64),
        serialize_i128(i128),
        serialize_u8(u8),
        serialize_u16(u16),
        serialize_u32(u32),
        serialize_u64(u64),
        serialize_u128(u128),
        serialize_char(char),
        serialize_str(&str),
        serialize_bytes(&[u8]),
    }

    compound! {
        serialize_seq(_: Option<usize>) => "sequence",
        serialize_tuple(_: usize) => "tuple",
        serialize_tuple_struct(name: Name, _: usize) => name,
        serialize_tuple_variant(name: Name, _: u32, _: Name, _: usize) => name,
        serialize_map(_: Option<usize>) => "map",
        serialize_struct(name: Name, _: usize) => name,
        serialize_struct_variant(name: Name, _: u32, _: Name, _: usize) => name,
    }

    fn serialize_f32(self, value: f32) -> Scanned {
        self.note("f32");
        self.float(value.into())
    }

    fn serialize_f64(self, value: f64) -> Scanned {
        self.note("f64");
        self.float(value)
    }

    fn serialize_unit_variant(self, name: Name, _: u32, _: Name) -> Scanned {
        self.note(name);
        Ok(false)
    }

    fn serialize_none(self) -> Scanned {
        Ok(true)
    }

    fn serialize_unit(self) -> Scanned {
        Ok(true)
    }

    fn serialize_unit_struct(self, _: Name) -> Scanned {
        Ok(true)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Scanned {
        let is_null = self.enter(value)?;
        self.outline.nulls += usize::from(is_null);
        if is_null && self.refuse == Refuse::Nulls {
            return Err(ser::Error::custom("JSON cannot tell this `Some` from `None`"));
        }
        Ok(is_null)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, name: Name, value: &T) -> Scanned {
        self.note(name);
        self.enter(value)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        name: Name,
        _: u32,
        variant: Name,
        value: &T,
    ) -> Scanned {
        self.note(name);
        self.enter_at(variant, format_args!(".{variant}"), value)
    }
}

struct Parts<'a> {
    scanner: &'a mut Scanner,
    name: Name,
    /// Only if types are listed.
    fields: Vec<Name>,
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
        self.scanner.enter_at(ITEM, format_args!("[{step}]"), value).map(drop)
    }

    fn finish(self) -> Scanned {
        let Self { scanner, name, fields, index, .. } = self;
        scanner.list(|| match &fields[..] {
            // A struct that has a `flatten` is written as a map.
            [] if name == "map" => format!("{index} fields"),
            [] => name.to_owned(),
            fields => format!("{name} {{ {} }}", fields.join(", ")),
        });
        Ok(false)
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
                self.finish()
            }
        })+
    };
}

fn field(parts: &mut Parts, name: Name, value: &(impl Serialize + ?Sized)) -> Result<(), Problem> {
    parts.scanner.sum(name);
    if parts.scanner.types.as_ref().is_some_and(|it| it.ignored_fields.contains(name)) {
        return Ok(());
    }
    parts.fields.extend(parts.scanner.types.as_ref().map(|_| name));
    parts.scanner.enter_at(name, format_args!(".{name}"), value).map(drop)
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
        // The map is listed with the number of its keys.
        let types = self.scanner.types.take();
        self.scanner.enter(key)?;
        self.scanner.types = types;
        if self.scanner.refuse != Refuse::Nothing {
            self.key = serde_json::to_string(key).ok();
        }
        Ok(())
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Problem> {
        self.element(value)
    }

    fn end(self) -> Scanned {
        self.finish()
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
