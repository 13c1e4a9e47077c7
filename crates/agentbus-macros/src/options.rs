//! Reads the options in an attribute's parentheses.

use syn::meta::ParseNestedMeta;
use syn::parse::Parse;
use syn::{Result, Token};

pub(crate) fn option_name(meta: &ParseNestedMeta) -> String {
    meta.path.get_ident().map(ToString::to_string).unwrap_or_default()
}

/// Whether nothing follows the option's name.
pub(crate) fn is_bare(meta: &ParseNestedMeta) -> bool {
    meta.input.is_empty() || meta.input.peek(Token![,])
}

/// Checks an option that has no value.
pub(crate) fn flag(meta: &ParseNestedMeta) -> Result<()> {
    match is_bare(meta) {
        true => Ok(()),
        false => Err(meta.error(format!("`{}` takes no value", option_name(meta)))),
    }
}

/// Parses the value of `name = value`. An error shows `example` in its place.
pub(crate) fn value<T: Parse>(meta: &ParseNestedMeta, example: &str) -> Result<T> {
    let expected = |_| meta.error(format!("expected `{} = {example}`", option_name(meta)));
    meta.value().and_then(|input| input.parse()).map_err(expected)
}

/// As [`value`], for an option that may not be repeated.
pub(crate) fn set_once<T: Parse>(
    slot: &mut Option<T>,
    meta: &ParseNestedMeta,
    example: &str,
) -> Result<()> {
    if slot.is_some() {
        return Err(meta.error(format!("`{}` is given twice", option_name(meta))));
    }
    *slot = Some(value(meta, example)?);
    Ok(())
}
