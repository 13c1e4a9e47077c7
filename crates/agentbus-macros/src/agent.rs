//! `#[agent]`.

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Error, ImplItem, ItemImpl, parse_quote};

use crate::condition::same;
use crate::define::define;
use crate::method::{Method, handlers};

pub(crate) fn expand(options: TokenStream, item: TokenStream) -> TokenStream {
    let Ok(mut block) = syn::parse2::<ItemImpl>(item.clone()) else {
        let problem = "`#[agent]` goes on the `impl` block that holds the agent's handlers";
        let error = Error::new(Span::call_site(), problem).into_compile_error();
        return quote!(#error #item);
    };
    let mut errors = Vec::new();
    let mut methods = Vec::new();
    for item in &mut block.items {
        if let ImplItem::Fn(method) = item {
            match Method::take(method) {
                Ok(method) => methods.extend(method),
                Err(error) => errors.push(error.into_compile_error()),
            }
        }
    }
    if let Some((implemented, _)) = &block.trait_ {
        let problem = "`#[agent]` goes on the type's own `impl` block, not on that of a trait";
        let error = Error::new_spanned(implemented, problem).into_compile_error();
        return quote!(#error #block);
    }
    if errors.is_empty() {
        match define(options, &methods) {
            Ok(define) => {
                let (agent, handles) =
                    (agent_impl(&block, define), handles_impls(&block, &methods));
                return quote!(#block #agent #handles);
            }
            Err(error) => errors.push(error.into_compile_error()),
        }
    }
    let placeholder = placeholder(&block);
    quote!(#(#errors)* #block #placeholder)
}

fn agent_impl(block: &ItemImpl, define: TokenStream) -> TokenStream {
    let (agent, (parameters, _, bounds)) = (&block.self_ty, block.generics.split_for_impl());
    quote!(impl #parameters ::agentbus::Agent for #agent #bounds { #define })
}

/// One impl for each message type, made by the first of its handlers that is compiled.
fn handles_impls(block: &ItemImpl, methods: &[Method]) -> TokenStream {
    let (agent, (parameters, _, bounds)) = (&block.self_ty, block.generics.split_for_impl());
    let impls = handlers(methods).enumerate().map(|(index, (method, handler))| {
        let message = &handler.message;
        let condition = handlers(methods)
            .take(index)
            .filter(|(_, earlier)| same(&earlier.message, message))
            .fold(method.condition.clone(), |it, (earlier, _)| it.unless(&earlier.condition));
        quote_spanned! {message.span()=>
            #condition
            impl #parameters ::agentbus::Handles<#message> for #agent #bounds {}
        }
    });
    impls.collect()
}

/// Makes a mistaken agent handle everything, so that its uses add no errors of their own.
fn placeholder(block: &ItemImpl) -> TokenStream {
    let define = agent_impl(
        block,
        quote!(
            fn define(_: &mut ::agentbus::Behavior<Self>) {}
        ),
    );
    let mut generics = block.generics.clone();
    generics.params.push(parse_quote!(__Message: ::agentbus::Message));
    let (agent, (parameters, _, bounds)) = (&block.self_ty, generics.split_for_impl());
    quote!(#define impl #parameters ::agentbus::Handles<__Message> for #agent #bounds {})
}
