//! Asks a server by its rules, and learns those that were not known.

use std::sync::Arc;

use parking_lot::Mutex;

use super::adapt::{Adapted, adapt, opaque_names};
use super::redact::redact;
use super::refusal::context_limit;
use super::rules::{INVALID_OUTPUT, Provider, REFUSALS, Rule, Rules, UNKNOWN_FIELD};
use crate::chat::{ChatRequest, ChatResponse, Part};
use crate::client::Call;
use crate::error::{Error, ErrorKind, Result};

const MAX_REFUSED_FIELDS: usize = 32;

/// The rules of one model on one server, as far as they are known. Clones share them.
#[derive(Clone, Debug, Default)]
pub(crate) struct Dialect {
    rules: Arc<Mutex<Rules>>,
    /// The provider's name in spans, if it is known.
    pub(crate) provider: Option<&'static str>,
}

impl Dialect {
    pub(crate) fn of(provider: Option<&Provider>) -> Self {
        let rules = provider.map(|provider| Rules {
            set: provider.rules.iter().copied().collect(),
            refused_fields: provider.refused_fields.iter().map(|&name| name.to_owned()).collect(),
        });
        let rules = Arc::new(Mutex::new(rules.unwrap_or_default()));
        Self { rules, provider: provider.map(Provider::telemetry_name) }
    }

    /// One with a further rule, which clones of this one do not get.
    pub(crate) fn with(&self, rule: Rule) -> Self {
        let mut rules = self.rules.lock().clone();
        rules.set.insert(rule);
        Self { rules: Arc::new(Mutex::new(rules)), ..*self }
    }

    /// Has `send` make the call, and again after each refusal that names a rule. A rule is kept once it
    /// has helped. What this gives quotes nothing of the request.
    pub(crate) async fn ask<F: Future<Output = Result<ChatResponse>>>(
        &self,
        call: Call<'_>,
        send: impl Fn(Arc<ChatRequest>, Rules) -> F,
    ) -> Result<ChatResponse> {
        let (mut rules, mut first_refusal) = (self.rules.lock().clone(), None::<Error>);
        loop {
            let Adapted { request, aliases } = adapt(call.request(), &rules);
            let request = Arc::new(request);
            let error = match send(request.clone(), rules.clone()).await {
                Ok(mut response) => {
                    if let Some(refusal) = first_refusal {
                        let refusal = redact(&refusal.to_string(), texts(&request));
                        tracing::debug!(refusal, "the request was sent again in another form");
                        self.keep(rules);
                    }
                    for tool_call in &mut response.message.tool_calls {
                        let own = aliases.iter().find(|(_, alias)| **alias == tool_call.name);
                        own.inspect(|(name, _)| tool_call.name.clone_from(name));
                    }
                    response.warnings.iter_mut().for_each(|it| *it = redact(it, texts(&request)));
                    return Ok(response);
                }
                Err(error) => classify(error),
            };
            if let Some(more) = with_rule_of(&error, &rules, call, &request) {
                (rules, first_refusal) = (more, first_refusal.or(Some(error)));
                continue;
            }
            let earlier = first_refusal
                .filter(|it| is_refusal(&error) && it.to_string() != error.to_string());
            let earlier = earlier.map(|it| format!("; before that, {it}")).unwrap_or_default();
            return Err(error.map_text(|text| redact(&(text + &earlier), texts(&request))));
        }
    }

    fn keep(&self, Rules { set, refused_fields }: Rules) {
        let mut known = self.rules.lock();
        known.set.extend(set.into_iter().filter(|rule| rule.lasts()));
        if known.refused_fields.len() < MAX_REFUSED_FIELDS {
            known.refused_fields.extend(refused_fields);
        }
    }
}

fn texts(request: &ChatRequest) -> impl Iterator<Item = &str> {
    request.messages.iter().flat_map(|message| {
        let opaque = message.opaque.values().filter_map(|value| value.as_str());
        let arguments = message.tool_calls.iter().map(|call| call.arguments());
        message.parts.iter().filter_map(Part::as_text).chain(arguments).chain(opaque)
    })
}

/// Notes what the error's words say, before any of them are hidden.
fn classify(mut error: Error) -> Error {
    if INVALID_OUTPUT.iter().any(|code| error.to_string().contains(&format!("({code})"))) {
        return error.with_kind(ErrorKind::InvalidOutput);
    }
    error.context_limit = context_limit(&error);
    error
}

fn is_refusal(error: &Error) -> bool {
    error.kind() == ErrorKind::Provider && matches!(error.status(), Some(400 | 422))
}

/// The rules with one more that the error calls for, if that would change what is `sent`.
fn with_rule_of(error: &Error, rules: &Rules, call: Call<'_>, sent: &ChatRequest) -> Option<Rules> {
    let (text, is_missing) =
        (error.to_string().to_lowercase(), matches!(error.status(), Some(404 | 405 | 501)));
    // A gateway may pass on the advice to use an API that it does not have.
    if is_missing && rules.uses_responses() {
        let mut more = rules.clone();
        more.set.insert(Rule::NoResponses);
        return Some(more).filter(|more| !more.uses_responses());
    }
    if !(is_refusal(error) || is_missing && text.contains("v1/responses")) || call.has_sent() {
        return None;
    }
    let named = REFUSALS.iter().filter(|(words, _)| words.iter().all(|word| text.contains(word)));
    let with_rule = named.map(|&(_, rule)| {
        let mut more = rules.clone();
        more.set.insert(rule);
        more
    });
    let is_about_fields = UNKNOWN_FIELD.iter().any(|word| text.contains(word));
    let words = Vec::from_iter(text.split(|c: char| !c.is_alphanumeric() && c != '_'));
    let fields = sent.messages.iter().flat_map(opaque_names);
    let fields = fields.filter(|name| is_about_fields && words.contains(&&*name.to_lowercase()));
    let mut without_fields = rules.clone();
    without_fields.refused_fields.extend(fields.map(str::to_owned));
    [without_fields].into_iter().chain(with_rule).filter(|more| more != rules).find(|more| {
        let drops_options = more.has(Rule::NoStreamOptions) != rules.has(Rule::NoStreamOptions);
        more.uses_responses() != rules.uses_responses()
            || drops_options && call.is_streaming()
            || adapt(call.request(), more).request != *sent
    })
}
