//! Writes `Agent::define`: a call on the `Behavior` for each option and each marked method.

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::parse::Parser;
use syn::spanned::Spanned;
use syn::{Error, Expr, Ident, Member, Result};

use crate::method::{Hook, Method, Role, handlers};
use crate::options::{flag, is_bare, option_name, value};

pub(crate) fn define(options: TokenStream, methods: &[Method]) -> Result<TokenStream> {
    let (options, has_state) = option_calls(options)?;
    let calls =
        [options, handler_calls(methods)?, hook_calls(methods)?, state_calls(methods, has_state)?];
    let behavior = behavior(Span::call_site());
    Ok(quote! {
        fn define(#behavior: &mut ::agentbus::Behavior<Self>) {
            let _ = &#behavior;
            #(#calls)*
        }
    })
}

/// The parameter of `define`. It is hygienic, so it hides nothing that an option names.
fn behavior(at: Span) -> Ident {
    Ident::new("behavior", Span::mixed_site().located_at(at))
}

/// Also says whether the options declare state.
fn option_calls(options: TokenStream) -> Result<(TokenStream, bool)> {
    let (mut calls, mut has_state) = (TokenStream::new(), false);
    let parser = syn::meta::parser(|meta| {
        let (method, span) = (&meta.path, meta.path.span());
        let argument = match option_name(&meta).as_str() {
            "default_subscription" => flag(&meta).map(|()| quote!())?,
            "subscribe" | "subscribe_prefix" | "description" => {
                let text: Expr = value(&meta, "\"text\"")?;
                quote!(#text)
            }
            "state" if std::mem::replace(&mut has_state, true) => {
                return Err(meta.error("`state` is given twice; gather the fields in one struct"));
            }
            "state" if is_bare(&meta) => {
                quote_spanned!(span=> |agent| agent)
            }
            "state" => {
                let field: Member = value(&meta, "field")?;
                quote_spanned!(span=> |agent| &mut agent.#field)
            }
            _ => {
                return Err(meta.error(
                    "expected `default_subscription`, `subscribe = ..`, `subscribe_prefix = ..`, \
                     `description = ..` or `state`",
                ));
            }
        };
        let behavior = behavior(span);
        calls.extend(quote_spanned!(span=> #behavior.#method(#argument);));
        Ok(())
    });
    parser.parse2(options)?;
    Ok((calls, has_state))
}

fn handler_calls(methods: &[Method]) -> Result<TokenStream> {
    let calls = handlers(methods).enumerate().map(|(index, (method, handler))| {
        let Method { name, condition, .. } = method;
        if let Some((earlier, _)) = handlers(methods).take(index).find(|(earlier, theirs)| {
            theirs.covers(handler) && condition.implies(&earlier.condition)
        }) {
            let problem = format!(
                "this handler can never run, as `{}` accepts every such message first; narrow that \
                 one with `request`, `event` or `when = ..`, or move it below",
                earlier.name
            );
            return Err(Error::new_spanned(name, problem));
        }
        let (behavior, add) = (behavior(name.span()), Ident::new(handler.add, name.span()));
        let only = handler.only.iter();
        let when = handler.when.iter().map(|test| quote_spanned!(test.span()=> .when(#test)));
        // With the message named, rustc blames a wrong reply on the return type, not the message.
        let (message, output) = (&handler.message, quote_spanned!(handler.output=> _));
        Ok(quote_spanned! {name.span()=>
            #condition #behavior.#add::<#message, _, #output>(Self::#name) #(.#only())* #(#when)*;
        })
    });
    calls.collect()
}

fn hook_calls(methods: &[Method]) -> Result<TokenStream> {
    let mut calls = TokenStream::new();
    for hook in [Hook::Unhandled, Hook::OnClose] {
        for Method { name, condition, .. } in marked(methods, hook)? {
            let (behavior, set) = (behavior(name.span()), Ident::new(hook.marker(), name.span()));
            calls.extend(quote_spanned!(name.span()=> #condition #behavior.#set(Self::#name);));
        }
    }
    Ok(calls)
}

fn state_calls(methods: &[Method], has_state: bool) -> Result<TokenStream> {
    let (saves, loads) = (marked(methods, Hook::SaveState)?, marked(methods, Hook::LoadState)?);
    if let Some(Method { name, .. }) = saves.first().or(loads.first()) {
        if has_state {
            return Err(Error::new_spanned(name, "`#[agent(state)]` already declares the state"));
        }
        if saves.is_empty() || loads.is_empty() {
            let problem = "`#[save_state]` and `#[load_state]` come as a pair";
            return Err(Error::new_spanned(name, problem));
        }
    }
    let mut calls = TokenStream::new();
    for Method { name: save, condition: can_save, .. } in saves {
        for Method { name, condition: can_load, returns_nothing, .. } in &loads {
            let load = match returns_nothing {
                true => quote_spanned! {name.span()=>
                    |agent, state| {
                        Self::#name(agent, state);
                        ::agentbus::Result::<()>::Ok(())
                    }
                },
                false => quote_spanned!(name.span()=> Self::#name),
            };
            let behavior = behavior(name.span());
            calls.extend(quote_spanned! {name.span()=>
                #can_save #can_load #behavior.state_with(Self::#save, #load);
            });
        }
    }
    Ok(calls)
}

/// The methods with this marker. There may be several only under different `#[cfg]`s.
fn marked(methods: &[Method], hook: Hook) -> Result<Vec<&Method>> {
    let mut found = Vec::<&Method>::new();
    for method in methods.iter().filter(|it| matches!(it.role, Role::Hook(it) if it == hook)) {
        let ours = &method.condition;
        if found.iter().any(|it| it.condition.implies(ours) || ours.implies(&it.condition)) {
            let problem = format!("an agent has only one `#[{}]` method", hook.marker());
            return Err(Error::new_spanned(&method.name, problem));
        }
        found.push(method);
    }
    Ok(found)
}
