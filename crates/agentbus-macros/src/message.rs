//! `#[derive(Message)]`.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::{DeriveInput, Error, LitStr, Result, Type, parse_quote};

use crate::options::{option_name, set_once};

pub(crate) fn expand(input: &DeriveInput) -> Result<TokenStream> {
    let (mut reply, mut wire, mut codec) = (None::<Type>, None::<LitStr>, None::<LitStr>);
    for attribute in input.attrs.iter().filter(|attribute| attribute.path().is_ident("message")) {
        attribute.parse_nested_meta(|meta| match option_name(&meta).as_str() {
            "reply" => set_once(&mut reply, &meta, "Type"),
            "wire" => set_once(&mut wire, &meta, "\"Name\""),
            "codec" => set_once(&mut codec, &meta, "\"bincode\""),
            _ => Err(meta.error("expected `reply = Type`, `wire = \"Name\"` or `codec = \"..\"`")),
        })?;
    }
    let reply = reply.unwrap_or_else(|| parse_quote!(()));
    let mut generics = input.generics.clone();
    if !generics.params.is_empty() {
        let bounds = &mut generics.make_where_clause().predicates;
        for sent in [&parse_quote!(Self), &reply] {
            bounds.push(parse_quote!(#sent: ::core::marker::Send + 'static));
            if wire.is_some() {
                bounds
                    .push(parse_quote!(#sent: ::serde::Serialize + ::serde::de::DeserializeOwned));
            }
        }
    }
    if let Some(lifetime) = input.generics.lifetimes().next() {
        let problem = "a message outlives its sender, so it cannot borrow; own the data instead";
        return Err(Error::new_spanned(lifetime, problem));
    }
    let wire = wire_constant(wire, codec)?;
    let name = &input.ident;
    let (parameters, arguments, bounds) = generics.split_for_impl();
    Ok(quote! {
        impl #parameters ::agentbus::Message for #name #arguments #bounds {
            type Reply = #reply;
            #wire
        }
    })
}

fn wire_constant(name: Option<LitStr>, codec: Option<LitStr>) -> Result<TokenStream> {
    let Some(name) = name else {
        return codec.map_or(Ok(quote!()), |codec| {
            Err(Error::new_spanned(codec, "a codec needs a wire name: add `wire = \"Name\"`"))
        });
    };
    if name.value().is_empty() {
        return Err(Error::new_spanned(name, "a wire name must not be empty"));
    }
    let codec = match codec.as_ref().map(LitStr::value).as_deref() {
        None | Some("json") => quote!(Json),
        Some("bincode") => quote!(Bincode),
        Some(_) => return Err(Error::new_spanned(codec, "expected \"json\" or \"bincode\"")),
    };
    Ok(quote_spanned! {name.span()=>
        const WIRE: ::core::option::Option<::agentbus::Wire<Self>> =
            ::core::option::Option::Some(::agentbus::Wire::new(#name, ::agentbus::Codec::#codec));
    })
}
