//! An agent type's handlers and hooks, with their types erased.

use std::any::{Any, TypeId};
use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde_json::Value;

use super::context::{BoxedInstance, Context};
use super::turn::{Outcome, Turn};
use crate::error::{BoxError, Result};
use crate::message::Message;
use crate::payload::{Payload, TypeInfo};
use crate::sync::AtomicBool;
use crate::unwind::contain;

#[derive(Default)]
pub(crate) struct Routes {
    pub(crate) groups: Vec<RouteGroup>,
    pub(crate) unhandled: Option<Exclusive>,
    pub(crate) on_close: Option<CloseHook>,
    pub(crate) state: Option<StateAccess>,
    pub(crate) description: String,
}

/// The handlers for one message type, in the order in which they are tried.
pub(crate) struct RouteGroup {
    id: TypeId,
    message: &'static TypeInfo,
    wire_name: Option<&'static str>,
    pub(super) to_json: fn(&Payload) -> Option<Value>,
    pub(crate) routes: Vec<Route>,
    pub(crate) has_concurrent: bool,
    /// Whether the last request that was timed returned or waited quickly.
    pub(super) quick: AtomicBool,
}

pub(crate) struct Route {
    pub(crate) only: Option<Only>,
    pub(crate) when: Option<Predicate>,
    pub(crate) call: Call,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Only {
    Requests,
    Events,
}

pub(crate) enum Call {
    Exclusive(Exclusive),
    Concurrent(Concurrent, Share),
}

type Predicate = Box<dyn Fn(&Payload, &Context) -> bool + Send + Sync>;
pub(crate) type Exclusive = Box<dyn Fn(BoxedInstance, Payload) -> Turn + Send + Sync>;
pub(super) type Concurrent = Arc<
    dyn for<'a> Fn(&'a (dyn Any + Sync), Payload, &'a Context) -> BoxFuture<'a, Outcome>
        + Send
        + Sync,
>;
/// Shows that the agent is `Sync`.
pub(super) type Share = fn(&(dyn Any + Send)) -> Option<&(dyn Any + Sync)>;
type CloseHook = Box<dyn Fn(BoxedInstance) -> BoxFuture<'static, Result<()>> + Send + Sync>;

type Save = Box<dyn Fn(&mut BoxedInstance) -> Result<Value, BoxError> + Send + Sync>;
type Load = Box<dyn Fn(&mut BoxedInstance, Value) -> Result<(), BoxError> + Send + Sync>;

pub(crate) struct StateAccess {
    pub(crate) save: Save,
    pub(crate) load: Load,
}

impl Routes {
    #[inline]
    pub(crate) fn group(&self, message: &TypeInfo) -> Option<&RouteGroup> {
        self.groups.iter().find(|group| group.id == message.id)
    }

    pub(super) fn wire_names(&self) -> impl Iterator<Item = (&'static str, &'static TypeInfo)> {
        self.groups.iter().filter_map(|group| Some((group.wire_name?, group.message)))
    }

    pub(crate) fn group_for<M: Message>(&mut self) -> &mut RouteGroup {
        let message = TypeInfo::of::<M>();
        let index = self.groups.iter().position(|group| group.id == message.id);
        let index = index.unwrap_or_else(|| {
            self.groups.push(RouteGroup {
                id: message.id,
                message,
                wire_name: M::WIRE.map(|wire| wire.name()),
                to_json: |payload| M::WIRE?.to_json(payload.downcast_ref()?),
                routes: Vec::new(),
                has_concurrent: false,
                quick: AtomicBool::new(false),
            });
            self.groups.len() - 1
        });
        &mut self.groups[index]
    }
}

impl RouteGroup {
    /// The first handler that accepts the message. It fails if a predicate panics.
    #[inline(always)]
    pub(super) fn select(&self, payload: &Payload, ctx: &Context) -> Result<Option<&Call>> {
        let kind = if ctx.is_request { Only::Requests } else { Only::Events };
        for route in &self.routes {
            let accepts = route.only.is_none_or(|only| only == kind)
                && route.when.as_ref().map_or(Ok(true), |when| contain(|| when(payload, ctx)))?;
            if accepts {
                return Ok(Some(&route.call));
            }
        }
        Ok(None)
    }
}
