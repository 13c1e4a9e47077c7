//! Who a caller is.

use std::path::Path;

use agentbus::{BoxError, Runtime};
use agentbus_serve::Gateway;
use axum::http::header::AUTHORIZATION;
use subtle::ConstantTimeEq;

/// Callers send a bearer token from this file. With none, all on this machine are `demo`.
pub(crate) fn gateway(runtime: &Runtime, tokens: Option<&Path>) -> Result<Gateway, BoxError> {
    let Some(file) = tokens else { return Ok(Gateway::loopback(runtime, "demo")) };
    let text = std::fs::read_to_string(file)
        .map_err(|error| format!("cannot read {}: {error}", file.display()))?;
    let mut users = Vec::new();
    for (index, line) in text.trim_start_matches('\u{feff}').lines().enumerate() {
        match Vec::from_iter(line.split_whitespace())[..] {
            [] => {}
            [name, token] => users.push((name.to_owned(), format!("Bearer {token}"))),
            _ => {
                return Err(format!(
                    "line {} of {} is not `NAME TOKEN`",
                    index + 1,
                    file.display()
                )
                .into());
            }
        }
    }
    Ok(Gateway::new(runtime, move |request| {
        let given = request.headers.get(AUTHORIZATION)?.as_bytes();
        users
            .iter()
            .find(|(_, token)| token.as_bytes().ct_eq(given).into())
            .map(|(name, _)| name.clone())
    }))
}
