//! What providers refuse, and how a request is made to suit each.

mod adapt;
mod dialect;
mod redact;
mod refusal;
mod rules;
mod schema;

pub(crate) use dialect::Dialect;
pub(crate) use redact::redact;
pub(crate) use refusal::{
    context_limit, error_in, is_about_attachments, is_about_content, provider_text, retry_delay,
};
pub(crate) use rules::{PROVIDERS, Provider, Rule, Rules};
