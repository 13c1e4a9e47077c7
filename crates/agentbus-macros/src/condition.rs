//! The `#[cfg]` attributes of a method, which all that is made from it must repeat.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::Attribute;

/// Predicates that must all hold. As tokens, it is their `#[cfg]` attributes.
#[derive(Clone)]
pub(crate) struct Condition(Vec<TokenStream>);

impl Condition {
    pub(crate) fn of(attributes: &[Attribute]) -> Self {
        let cfgs = attributes.iter().filter(|attribute| attribute.path().is_ident("cfg"));
        Self(cfgs.filter_map(|cfg| Some(cfg.meta.require_list().ok()?.tokens.clone())).collect())
    }

    /// Whether `other` is sure to hold when this does, going by their text alone.
    pub(crate) fn implies(&self, other: &Self) -> bool {
        other.0.iter().all(|theirs| self.0.iter().any(|ours| same(ours, theirs)))
    }

    pub(crate) fn unless(mut self, Self(other): &Self) -> Self {
        self.0.push(quote!(not(all(#(#other),*))));
        self
    }
}

impl ToTokens for Condition {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        tokens.extend(self.0.iter().map(|predicate| quote!(#[cfg(#predicate)])));
    }
}

/// Whether the two are written alike, which is all that a macro can know.
pub(crate) fn same(a: &impl ToTokens, b: &impl ToTokens) -> bool {
    a.to_token_stream().to_string() == b.to_token_stream().to_string()
}
