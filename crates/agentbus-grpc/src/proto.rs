//! The calls of the service `agents.AgentRpc`, and its messages, which are generated from `agent_rpc.proto`.

#![allow(unreachable_pub, reason = "prost makes all items public")]

pub(crate) use attribute::Value;
pub(crate) use event::Data;
pub(crate) use frame::Body;
pub(crate) use subscription::Rule;

include!(concat!(env!("OUT_DIR"), "/agents.rs"));

pub(crate) const OPEN_CHANNEL: &str = "/agents.AgentRpc/OpenChannel";
pub(crate) const REGISTER_AGENT: &str = "/agents.AgentRpc/RegisterAgent";
pub(crate) const ADD_SUBSCRIPTION: &str = "/agents.AgentRpc/AddSubscription";
pub(crate) const REMOVE_SUBSCRIPTION: &str = "/agents.AgentRpc/RemoveSubscription";
pub(crate) const GET_SUBSCRIPTIONS: &str = "/agents.AgentRpc/GetSubscriptions";

/// The metadata that says which worker makes a call.
pub(crate) const CLIENT_ID: &str = "client-id";
