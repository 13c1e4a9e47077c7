//! `#[derive(Message)]`.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::{DeriveInput, Error, LitStr, Result, Type, parse_quote};

use crate::options::{option_name, set_once, value};

pub(crate) fn expand(input: &DeriveInput) -> Result<TokenStream> {
    let (mut reply, mut wire, mut codec) = (None::<Type>, None::<LitStr>, None::<LitStr>);
    let mut aliases = Vec::<LitStr>::new();
    for attribute in input.attrs.iter().filter(|attribute| attribute.path().is_ident("message")) {
        attribute.parse_nested_meta(|meta| match option_name(&meta).as_str() {
            "reply" => set_once(&mut reply, &meta, "Type"),
            "wire" => set_once(&mut wire, &meta, "\"Name\""),
            "codec" => set_once(&mut codec, &meta, "\"bincode\""),
            "alias" => value(&meta, "\"OldName\"").map(|alias| aliases.push(alias)),
            _ => Err(meta.error(
                "expected `reply = Type`, `wire = \"Name\"`, `alias = \"OldName\"` or `codec = \"..\"`",
            )),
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
    let name = &input.ident;
    // Only a type that is not generic can be listed among those that a scope's value may have.
    let listing = (wire.is_some() && generics.params.is_empty()).then(|| {
        quote! {
            ::agentbus::__private::inventory::submit! {
                ::agentbus::__private::Submitted(|| {
                    #[allow(unused_imports)]
                    use ::agentbus::__private::Otherwise as _;
                    ::agentbus::__private::Probe::<#name>(::core::marker::PhantomData).value_coder()
                })
            }
        }
    });
    let wire = wire_constant(wire, codec, &aliases)?;
    let (parameters, arguments, bounds) = generics.split_for_impl();
    Ok(quote! {
        impl #parameters ::agentbus::Message for #name #arguments #bounds {
            type Reply = #reply;
            #wire
        }
        #listing
    })
}

fn wire_constant(
    name: Option<LitStr>,
    codec: Option<LitStr>,
    aliases: &[LitStr],
) -> Result<TokenStream> {
    let Some(name) = name else {
        if let Some(alias) = aliases.first() {
            return Err(Error::new_spanned(
                alias,
                "an alias needs a wire name: add `wire = \"Name\"`",
            ));
        }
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
    let wire =
        quote_spanned!(name.span()=> ::agentbus::Wire::new(#name, ::agentbus::Codec::#codec));
    Ok(quote! {
        const WIRE: ::core::option::Option<::agentbus::Wire<Self>> = ::core::option::Option::Some(
            #wire.with_aliases(&[#(#aliases),*]).with_equality(|a: &Self, b: &Self| {
                #[allow(unused_imports)]
                use ::agentbus::__private::Otherwise as _;
                ::agentbus::__private::Probe::<Self>(::core::marker::PhantomData).equal(a, b)
            }),
        );
    })
}
