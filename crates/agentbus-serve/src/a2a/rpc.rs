//! The protocol's names and errors.

use axum::http::StatusCode;
use serde_json::{Value, json};

use crate::http::HttpError;

pub(super) const VERSION: &str = "1.0";
pub(super) const VERSION_HEADER: &str = "a2a-version";
pub(super) const CARD_PATH: &str = "/.well-known/agent-card.json";

pub(super) const PARSE_ERROR: i32 = -32700;
pub(super) const INVALID_REQUEST: i32 = -32600;
pub(super) const METHOD_NOT_FOUND: i32 = -32601;
pub(super) const INVALID_PARAMS: i32 = -32602;
const INTERNAL_ERROR: i32 = -32603;
pub(super) const TASK_NOT_FOUND: i32 = -32001;
pub(super) const TASK_NOT_CANCELABLE: i32 = -32002;
pub(super) const PUSH_NOT_SUPPORTED: i32 = -32003;
pub(super) const UNSUPPORTED_OPERATION: i32 = -32004;
pub(super) const CONTENT_TYPE_NOT_SUPPORTED: i32 = -32005;
pub(super) const VERSION_NOT_SUPPORTED: i32 = -32009;

pub(super) struct RpcError {
    pub(super) code: i32,
    pub(super) text: String,
    /// It is 200 unless sending the request again later may help.
    pub(super) status: StatusCode,
}

impl RpcError {
    pub(super) fn new(code: i32, text: impl Into<String>) -> Self {
        Self { code, text: text.into(), status: StatusCode::OK }
    }
}

impl From<HttpError> for RpcError {
    fn from(error: HttpError) -> Self {
        match error.status() {
            StatusCode::NOT_FOUND => Self::new(TASK_NOT_FOUND, "there is no such task"),
            status @ (StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE) => {
                Self { status, ..Self::new(INTERNAL_ERROR, error.to_string()) }
            }
            status if status.is_client_error() => Self::new(INVALID_PARAMS, error.to_string()),
            _ => Self::new(INTERNAL_ERROR, error.to_string()),
        }
    }
}

impl From<agentbus::Error> for RpcError {
    fn from(error: agentbus::Error) -> Self {
        HttpError::from(error).into()
    }
}

pub(super) fn response(id: &Value, result: Result<Value, RpcError>) -> Value {
    match result {
        Ok(result) => json!({ "jsonrpc": "2.0", "id": id, "result": result }),
        Err(RpcError { code, text, .. }) => {
            json!({ "jsonrpc": "2.0", "id": id, "error": { "code": code, "message": text } })
        }
    }
}
