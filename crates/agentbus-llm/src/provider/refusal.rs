//! Reads what a provider says when it refuses.

use std::time::Duration;

use serde_json::Value;

use super::rules::{ABOUT_ATTACHMENTS, CONTEXT_SIZE, STATUS_OF_TYPE, TOO_LONG};
use crate::error::{Error, ErrorKind};

/// Gemini puts it in an array.
fn error_object(body: &Value) -> &Value {
    let body = body.get(0).unwrap_or(body);
    body.get("error").filter(|it| !it.is_null()).unwrap_or(body)
}

/// The words of an error body. OpenRouter adds the upstream's.
pub(crate) fn provider_text(body: &Value) -> String {
    let (error, body) = (error_object(body), body.get(0).unwrap_or(body));
    let words = [&error["message"], &body["message"], &error["detail"], error];
    let words = words.into_iter().filter_map(Value::as_str).find(|words| !words.is_empty());
    let Some(words) = words else { return error.to_string() };
    let details = [&error["code"], &error["metadata"]["raw"]].into_iter().filter_map(Value::as_str);
    details.fold(words.to_owned(), |text, detail| format!("{text} ({detail})"))
}

/// The wait that Gemini asks for in the body. It rounds that down to seconds.
pub(crate) fn retry_delay(body: &Value) -> Option<Duration> {
    let details = error_object(body)["details"].as_array()?;
    let delay = details.iter().find_map(|it| it["retryDelay"].as_str()?.strip_suffix('s'))?;
    Duration::try_from_secs_f64(delay.parse::<f64>().ok()?.floor() + 1.0).ok()
}

/// An error that came with a good status, as it must once a stream has begun.
pub(crate) fn error_in(body: &Value) -> Option<Error> {
    let says_something = |error: &&Value| match error {
        Value::String(text) => !text.is_empty(),
        Value::Object(fields) => !fields.is_empty(),
        other => other.as_bool().unwrap_or(false),
    };
    let is_error = (body["object"] == "error").then_some(body);
    let error = [&body["error"], &body["choices"][0]["error"]].into_iter().find(says_something);
    let error = error.map(|error| if error.is_boolean() { body } else { error }).or(is_error)?;
    let stated = ["code", "status_code"].into_iter().find_map(|name| {
        let status = error[name].to_string().trim_matches('"').parse().ok();
        status.filter(|status| (400..600).contains(status))
    });
    let is_named = |(name, _): &&(&str, u16)| error["type"] == *name || error["code"] == *name;
    let implied = || STATUS_OF_TYPE.iter().find(is_named).map(|it| it.1);
    let text = provider_text(error);
    let failure = match stated.or_else(implied) {
        Some(status) => Error::provider(status, text),
        None => Error::new(ErrorKind::Provider, format!("the model server reported: {text}")),
    };
    Some(retry_delay(error).into_iter().fold(failure, Error::with_retry_after))
}

/// If the error says that the request is too long: how many tokens fit, or else zero.
pub(crate) fn context_limit(error: &Error) -> Option<u64> {
    let may_be = error.kind() == ErrorKind::Provider
        && matches!(error.status(), None | Some(400 | 413 | 422));
    if error.context_limit.is_some() || !may_be {
        return error.context_limit;
    }
    let text = error.to_string().to_lowercase();
    let says_so = TOO_LONG.iter().all(|words| words.iter().any(|word| text.contains(word)));
    let size = CONTEXT_SIZE.iter().find_map(|before| {
        text.split_once(before)?.1.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
    });
    (says_so || error.status() == Some(413)).then(|| size.unwrap_or(0))
}

/// Whether the same messages would be refused again, in whatever words.
pub(crate) fn is_about_content(error: &Error) -> bool {
    error.kind() == ErrorKind::Attachment
        || matches!(error.status(), Some(400 | 413 | 415 | 422))
        || context_limit(error).is_some()
}

/// Whether the request might be taken without its images and files. llama.cpp refuses them with status 500.
pub(crate) fn is_about_attachments(error: &Error) -> bool {
    let text = error.to_string().to_lowercase();
    let is_named = |word: &str| ABOUT_ATTACHMENTS.split(' ').any(|it| it == word);
    let says_so = text.split(|c: char| !c.is_alphanumeric()).any(is_named)
        || text.contains("must be a string");
    match (error.kind(), error.status()) {
        (ErrorKind::Attachment, _) | (ErrorKind::Provider, Some(413 | 415)) => true,
        (ErrorKind::Provider, None | Some(400 | 404 | 422 | 500)) => says_so,
        _ => false,
    }
}
