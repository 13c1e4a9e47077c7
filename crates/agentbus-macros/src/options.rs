//! Reads the options in an attribute's parentheses.

use syn::Result;
use syn::meta::ParseNestedMeta;
use syn::parse::Parse;

pub(crate) fn option_name(meta: &ParseNestedMeta) -> String {
    meta.path.get_ident().map(ToString::to_string).unwrap_or_default()
}

/// Parses the value of `name = value`.
pub(crate) fn set_once<T: Parse>(slot: &mut Option<T>, meta: &ParseNestedMeta) -> Result<()> {
    if slot.is_some() {
        return Err(meta.error(format!("`{}` is given twice", option_name(meta))));
    }
    *slot = Some(meta.value()?.parse()?);
    Ok(())
}
