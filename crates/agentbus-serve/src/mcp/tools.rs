//! The agent in whose handlers tools run, so that they have a scope and a context.

use std::sync::Arc;

use agentbus::prelude::*;
use agentbus_llm::Toolset;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The reply is the tool's value, or what a model would be told of its failure.
#[derive(Message, Serialize, Deserialize)]
#[message(wire = "agentbus.serve.CallTool", reply = Result<Value, String>)]
pub(super) struct CallTool {
    pub(super) name: String,
    pub(super) arguments: Value,
}

pub(super) struct Tools(pub(super) Arc<Toolset>);

#[agent]
impl Tools {
    #[handler(concurrent)]
    async fn call(
        &self,
        CallTool { name, arguments }: CallTool,
        ctx: &Context,
    ) -> Result<Result<Value, String>> {
        match self.0.call(&name, arguments, &mut (), ctx).await {
            Err(error) if error.is_fatal() => Err(Error::other(error.to_string())),
            result => Ok(result.map_err(|error| error.to_string())),
        }
    }
}
