//! The macros of agentbus. Use them through that crate.

mod agent;
mod condition;
mod define;
mod message;
mod method;
mod options;

use proc_macro::TokenStream;

/// Implements `Message`.
///
/// ```
/// # use agentbus::Message;
/// #[derive(Message, serde::Serialize, serde::Deserialize)]
/// #[message(wire = "Deposit", reply = u64)]
/// struct Deposit {
///     cents: u64,
/// }
/// ```
///
/// | `#[message(..)]` | Meaning |
/// |---|---|
/// | `reply = Type` | What a request answers. The default is `()`. |
/// | `wire = "Name"` | A stable name, for a message that is stored or leaves the process. The message and its reply need serde. |
/// | `alias = "OldName"` | A wire name that it has had before. It may be repeated. |
/// | `codec = "json"` or `"bincode"` | The encoding of a message with a wire name. The default is JSON. |
#[proc_macro_derive(Message, attributes(message))]
pub fn derive_message(input: TokenStream) -> TokenStream {
    let input = syn::parse_macro_input!(input);
    message::expand(&input).unwrap_or_else(syn::Error::into_compile_error).into()
}

/// Implements `Agent`, and `Handles` for each message, from the marked methods of an `impl` block.
///
/// ```
/// # use agentbus::prelude::*;
/// # #[derive(Clone, Message)]
/// # struct Reading(f64);
/// struct Gauge {
///     peak: f64,
/// }
///
/// #[agent(subscribe = "readings", state = peak)]
/// impl Gauge {
///     #[handler(event, when = |Reading(value), _| value.is_finite())]
///     async fn read(&mut self, Reading(value): Reading, _: &Context) {
///         self.peak = self.peak.max(value);
///     }
/// }
/// ```
///
/// | `#[agent(..)]` | Meaning |
/// |---|---|
/// | `default_subscription` | Subscribes to the default topic. |
/// | `subscribe = "type"`, `subscribe_prefix = "prefix"` | Subscribes to topics. Each may be repeated. |
/// | `description = "text"` | What `Runtime::metadata` gives. |
/// | `state`, `state = field` | The whole agent, or one field, is its saved state. It needs serde. |
///
/// | On a method | Signature |
/// |---|---|
/// | `#[handler]` | `async fn(&mut self, M, &Context) -> Result<M::Reply>` |
/// | `#[unhandled]` | `async fn(&mut self, Payload, &Context) -> Result<Option<Payload>>` |
/// | `#[on_close]` | `async fn(&mut self, &Context) -> Result<()>` |
/// | `#[save_state]` with `#[load_state]` | `fn(&self) -> S` and `fn(&mut self, S) -> Result<()>` |
///
/// | `#[handler(..)]` | Meaning |
/// |---|---|
/// | `request`, `event` | Accepts only requests, or only told and published messages. |
/// | `when = test` | Accepts a message if `test(&message, &ctx)` holds. It is a closure or a path. |
/// | `concurrent` | Takes `&self`, and may overlap with other such handlers. |
/// | `query` | Takes `&self`, and only requests. A durable agent's reads the committed state at once. |
///
/// The handlers for one message type are tried in the order in which they are written, and
/// must all spell that type alike. A method whose result would be `Result<()>` may return nothing.
#[proc_macro_attribute]
pub fn agent(options: TokenStream, item: TokenStream) -> TokenStream {
    agent::expand(options.into(), item.into()).into()
}
