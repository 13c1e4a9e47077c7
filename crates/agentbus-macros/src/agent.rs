//! `#[agent]`.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote, quote_spanned};
use syn::parse::Parser;
use syn::spanned::Spanned;
use syn::{Error, Expr, Ident, ImplItem, ItemImpl, Member, Result, Token};

use crate::method::{Handler, Hook, Method, Role};
use crate::options::option_name;

pub(crate) fn expand(options: TokenStream, item: TokenStream) -> TokenStream {
    let Ok(mut block) = syn::parse2::<ItemImpl>(item.clone()) else {
        let problem = "`#[agent]` goes on the `impl` block that holds the agent's handlers";
        let error = Error::new(proc_macro2::Span::call_site(), problem).into_compile_error();
        return quote!(#error #item);
    };
    let mut errors = Vec::new();
    let mut methods = Vec::new();
    for item in &mut block.items {
        if let ImplItem::Fn(method) = item {
            match Method::take(method) {
                Ok(method) => methods.extend(method),
                Err(error) => errors.push(error),
            }
        }
    }
    // After an error the impls are still made, so that it is the only one that the user sees.
    let statements = statements(options, &methods).unwrap_or_else(|error| {
        errors.push(error);
        Vec::new()
    });
    if let Some((implemented, _)) = &block.trait_ {
        errors.push(Error::new_spanned(implemented, "`#[agent]` goes on an inherent `impl` block"));
        let errors = errors.into_iter().map(Error::into_compile_error);
        return quote!(#(#errors)* #block);
    }
    let errors = errors.into_iter().map(Error::into_compile_error);
    let agent = &block.self_ty;
    let (parameters, _, bounds) = block.generics.split_for_impl();
    let handled = handlers(&methods).enumerate().filter(|&(index, (method, handler))| {
        let covers = |(other, theirs): (&Method, &Handler)| {
            same(&theirs.message, &handler.message) && is_present_with(other, method)
        };
        !handlers(&methods).take(index).any(covers)
    });
    let handles = handled.map(|(_, (Method { conditions, .. }, Handler { message, .. }))| {
        quote_spanned! {message.span()=>
            #(#conditions)*
            impl #parameters ::agentbus::Handles<#message> for #agent #bounds {}
        }
    });
    quote! {
        #(#errors)*
        #block

        impl #parameters ::agentbus::Agent for #agent #bounds {
            fn define(behavior: &mut ::agentbus::Behavior<Self>) {
                let _ = &behavior;
                #(#statements)*
            }
        }

        #(#handles)*
    }
}

fn handlers(methods: &[Method]) -> impl Iterator<Item = (&Method, &Handler)> {
    methods.iter().filter_map(|method| match &method.role {
        Role::Handler(handler) => Some((method, &**handler)),
        Role::Hook(_) => None,
    })
}

fn same(a: &impl ToTokens, b: &impl ToTokens) -> bool {
    a.to_token_stream().to_string() == b.to_token_stream().to_string()
}

/// Whether `method` is compiled whenever `other` is.
fn is_present_with(method: &Method, other: &Method) -> bool {
    method.conditions.iter().all(|ours| other.conditions.iter().any(|theirs| same(ours, theirs)))
}

/// The body of `Agent::define`.
fn statements(options: TokenStream, methods: &[Method]) -> Result<Vec<TokenStream>> {
    // Spanned at the macro, so that it resolves wherever the statement's own span points.
    let behavior = Ident::new("behavior", proc_macro2::Span::call_site());
    let (mut statements, has_state) = option_statements(options, &behavior)?;
    for (index, (method, handler)) in handlers(methods).enumerate() {
        let Method { name, conditions, .. } = method;
        if let Some((earlier, _)) = handlers(methods).take(index).find(|(other, theirs)| {
            theirs.accepts_all()
                && same(&theirs.message, &handler.message)
                && is_present_with(other, method)
        }) {
            let problem = format!(
                "this handler can never run, as `{}` accepts every such message first; narrow that \
                 one with `request`, `event` or `when = ..`, or move it below",
                earlier.name
            );
            return Err(Error::new_spanned(name, problem));
        }
        let add = Ident::new(
            if handler.concurrent { "handle_concurrent" } else { "handle" },
            name.span(),
        );
        let (only, when) = (handler.only.iter(), handler.when.iter());
        statements.push(quote_spanned! {name.span()=>
            #(#conditions)*
            #behavior.#add(Self::#name) #(.#only())* #(.when(#when))*;
        });
    }
    for hook in [Hook::Unhandled, Hook::OnClose] {
        if let Some(Method { name, conditions, .. }) = find_hook(methods, hook)? {
            let set = Ident::new(hook.marker(), name.span());
            statements
                .push(quote_spanned!(name.span()=> #(#conditions)* #behavior.#set(Self::#name);));
        }
    }
    match (find_hook(methods, Hook::SaveState)?, find_hook(methods, Hook::LoadState)?) {
        (None, None) => {}
        (Some(save), _) if has_state => {
            return Err(Error::new_spanned(
                &save.name,
                "`#[agent(state)]` already declares the state",
            ));
        }
        (Some(Method { name: save, conditions, .. }), Some(Method { name: load, .. })) => {
            statements.push(quote_spanned! {load.span()=>
                #(#conditions)* #behavior.state_with(Self::#save, Self::#load);
            });
        }
        (Some(alone), None) | (None, Some(alone)) => {
            let problem = "`#[save_state]` and `#[load_state]` come as a pair";
            return Err(Error::new_spanned(&alone.name, problem));
        }
    }
    Ok(statements)
}

fn find_hook(methods: &[Method], hook: Hook) -> Result<Option<&Method>> {
    let mut found =
        methods.iter().filter(|method| matches!(method.role, Role::Hook(it) if it == hook));
    match (found.next(), found.next()) {
        (first, None) => Ok(first),
        (_, Some(second)) => {
            let problem = format!("an agent has only one `#[{}]` method", hook.marker());
            Err(Error::new_spanned(&second.name, problem))
        }
    }
}

/// Also says whether the options declare state.
fn option_statements(options: TokenStream, behavior: &Ident) -> Result<(Vec<TokenStream>, bool)> {
    let (mut statements, mut has_state) = (Vec::new(), false);
    let parser = syn::meta::parser(|meta| {
        let (method, span) = (&meta.path, meta.path.span());
        statements.push(match option_name(&meta).as_str() {
            "default_subscription" => quote!(#behavior.#method();),
            "subscribe" | "subscribe_prefix" | "description" => {
                let text: Expr = meta.value()?.parse()?;
                quote!(#behavior.#method(#text);)
            }
            "state" if std::mem::replace(&mut has_state, true) => {
                return Err(meta.error("`state` is given twice; gather the fields in one struct"));
            }
            "state" if meta.input.peek(Token![=]) => {
                let field: Member = meta.value()?.parse()?;
                quote_spanned!(span=> #behavior.state(|agent| &mut agent.#field);)
            }
            "state" => quote_spanned!(span=> #behavior.state(|agent| agent);),
            _ => {
                return Err(meta.error(
                    "expected `default_subscription`, `subscribe = ..`, `subscribe_prefix = ..`, \
                     `description = ..` or `state`",
                ));
            }
        });
        Ok(())
    });
    parser.parse2(options)?;
    Ok((statements, has_state))
}
