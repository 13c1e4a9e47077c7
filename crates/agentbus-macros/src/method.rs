//! Reads one marked method of an agent.

use proc_macro2::Span;
use syn::spanned::Spanned;
use syn::{
    Attribute, Error, Expr, FnArg, Ident, ImplItemFn, Meta, ReceiverKind, Result, ReturnType,
    Signature, Type,
};

use crate::condition::{Condition, same};
use crate::options::{flag, option_name, set_once};

pub(crate) struct Method {
    pub(crate) name: Ident,
    pub(crate) condition: Condition,
    pub(crate) returns_nothing: bool,
    pub(crate) role: Role,
}

pub(crate) enum Role {
    Handler(Box<Handler>),
    Hook(Hook),
}

pub(crate) struct Handler {
    pub(crate) message: Type,
    /// Where the return type is written, or the name if there is none.
    pub(crate) output: Span,
    /// The `Behavior` method that adds it.
    pub(crate) add: &'static str,
    /// The `RouteOptions` method that narrows it to requests or events.
    pub(crate) only: Option<Ident>,
    pub(crate) when: Option<Expr>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Hook {
    Unhandled,
    OnClose,
    SaveState,
    LoadState,
}

/// What a marked method must look like.
struct Shape {
    marker: &'static str,
    is_async: bool,
    mutable: bool,
    /// The arguments after `self`.
    arguments: &'static [&'static str],
}

const CONTEXT: &str = "ctx: &Context";
const HANDLER: Shape =
    Shape { marker: "handler", is_async: true, mutable: true, arguments: &["message: M", CONTEXT] };

impl Hook {
    const ALL: [Self; 4] = [Self::Unhandled, Self::OnClose, Self::SaveState, Self::LoadState];

    pub(crate) fn marker(self) -> &'static str {
        self.shape().marker
    }

    fn shape(self) -> Shape {
        let (marker, is_async, mutable, arguments): (_, _, _, &[_]) = match self {
            Self::Unhandled => ("unhandled", true, true, &["message: Payload", CONTEXT]),
            Self::OnClose => ("on_close", true, true, &[CONTEXT]),
            Self::SaveState => ("save_state", false, false, &[]),
            Self::LoadState => ("load_state", false, true, &["state: S"]),
        };
        Shape { marker, is_async, mutable, arguments }
    }
}

fn hook_of(attribute: &Attribute) -> Option<Hook> {
    Hook::ALL.into_iter().find(|hook| attribute.path().is_ident(hook.marker()))
}

impl Method {
    /// Removes the method's marker and reads it. Gives `None` for an ordinary method.
    pub(crate) fn take(method: &mut ImplItemFn) -> Result<Option<Self>> {
        let is_marker = |it: &mut Attribute| it.path().is_ident("handler") || hook_of(it).is_some();
        let markers: Vec<_> = method.attrs.extract_if(.., is_marker).collect();
        let role = match &markers[..] {
            [] => return Ok(None),
            [marker] => match hook_of(marker) {
                Some(hook) => {
                    marker.meta.require_path_only()?;
                    hook.shape().check(&method.sig)?;
                    Role::Hook(hook)
                }
                None => Role::Handler(Box::new(Handler::parse(marker, &method.sig)?)),
            },
            [_, second, ..] => {
                return Err(Error::new_spanned(second, "a method can be only one handler or hook"));
            }
        };
        Ok(Some(Self {
            name: method.sig.ident.clone(),
            condition: Condition::of(&method.attrs),
            returns_nothing: matches!(method.sig.output, ReturnType::Default),
            role,
        }))
    }
}

pub(crate) fn handlers(methods: &[Method]) -> impl Iterator<Item = (&Method, &Handler)> {
    methods.iter().filter_map(|method| match &method.role {
        Role::Handler(handler) => Some((method, &**handler)),
        Role::Hook(_) => None,
    })
}

impl Handler {
    fn parse(marker: &Attribute, signature: &Signature) -> Result<Self> {
        let marker_span = marker.span();
        let (mut shared, mut only, mut when) = (None, None, None);
        if !matches!(marker.meta, Meta::Path(_)) {
            marker.parse_nested_meta(|meta| {
                match option_name(&meta).as_str() {
                    "concurrent" | "query" if shared.is_some() => {
                        return Err(meta.error("give `concurrent` or `query`, not both"));
                    }
                    "concurrent" => shared = Some(("handler(concurrent)", "handle_concurrent")),
                    "query" => shared = Some(("handler(query)", "handle_query")),
                    "request" | "event" if only.is_some() => {
                        return Err(
                            meta.error("give `request` or `event`, or neither to accept both")
                        );
                    }
                    "request" => only = Some(Ident::new("requests_only", meta.path.span())),
                    "event" => only = Some(Ident::new("events_only", meta.path.span())),
                    "when" => return set_once(&mut when, &meta, "|message, ctx| .."),
                    _ => {
                        return Err(meta.error(
                            "expected `request`, `event`, `when = ..`, `concurrent` or `query`",
                        ));
                    }
                }
                flag(&meta)
            })?;
        }
        let (marker, add) = shared.unwrap_or(("handler", "handle"));
        if add == "handle_query" {
            only = Some(Ident::new("requests_only", marker_span));
        }
        let arguments = Shape { marker, mutable: shared.is_none(), ..HANDLER }.check(signature)?;
        if let Type::Reference(borrowed) = arguments[0] {
            return Err(Error::new_spanned(borrowed, "a handler owns its message; remove the `&`"));
        }
        let output = match &signature.output {
            ReturnType::Type(_, output) => output.span(),
            ReturnType::Default => signature.ident.span(),
        };
        Ok(Self { message: arguments[0].clone(), output, add, only, when })
    }

    /// Whether this accepts every message that `other` does.
    pub(crate) fn covers(&self, other: &Self) -> bool {
        same(&self.message, &other.message)
            && self.when.is_none()
            && (self.only.is_none() || self.only == other.only)
    }
}

impl Shape {
    /// Gives the types of the arguments after `self`.
    fn check<'a>(&self, signature: &'a Signature) -> Result<Vec<&'a Type>> {
        let receiver = if self.mutable { "&mut self" } else { "&self" };
        let wrong = |tokens: &dyn quote::ToTokens, problem: &str| {
            let arguments = [&[receiver], self.arguments].concat().join(", ");
            let keyword = if self.is_async { "async fn" } else { "fn" };
            let (marker, name) = (self.marker, &signature.ident);
            let text = format!("{problem}; `#[{marker}]` needs `{keyword} {name}({arguments})`");
            Err(Error::new_spanned(tokens, text))
        };
        match (signature.asyncness, self.is_async) {
            (None, true) => return wrong(&signature.fn_token, "this method is not async"),
            (Some(keyword), false) => return wrong(&keyword, "this method must not be async"),
            _ => {}
        }
        if signature.generics.type_params().next().is_some() {
            return wrong(&signature.generics, "this method must not be generic");
        }
        let Some(own) = signature.receiver() else {
            return wrong(&signature.ident, "this method does not take `self`");
        };
        match &own.kind {
            ReceiverKind::Reference(_, _, mutable) if mutable.is_some() == self.mutable => {}
            ReceiverKind::Reference(..) if self.marker == "handler" => {
                return wrong(own, "only a `concurrent` or `query` handler takes `&self`");
            }
            _ => return wrong(own, &format!("this method must take `{receiver}`")),
        }
        let types = Vec::from_iter(signature.inputs.iter().filter_map(|input| match input {
            FnArg::Typed(argument) => Some(ungrouped(&argument.ty)),
            FnArg::Receiver(_) => None,
        }));
        if types.len() != self.arguments.len() {
            return wrong(&signature.inputs, "this method has the wrong number of arguments");
        }
        if let Some(generic) = types.iter().find(|it| matches!(it, Type::ImplTrait(_))) {
            return wrong(generic, "this method must name the type that it takes");
        }
        if self.arguments.last() == Some(&CONTEXT)
            && let Some(context) = types.last()
            && !matches!(context, Type::Reference(it) if it.mutability.is_none())
        {
            return wrong(context, "the last argument must be `&Context`");
        }
        Ok(types)
    }
}

/// Looks through the invisible group round a type that came from `macro_rules!`.
fn ungrouped(ty: &Type) -> &Type {
    match ty {
        Type::Group(group) => ungrouped(&group.elem),
        _ => ty,
    }
}
