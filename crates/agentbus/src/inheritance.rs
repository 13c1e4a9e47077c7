//! What a message has inherited, kept so that a later message can go on from it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use crate::envelope::Header;
use crate::error::Result;
use crate::id::AgentId;
use crate::scope::{ScopeState, Ticket};
use crate::values::{self, EncodedValue, Received};
use crate::wire::Failure;

/// This is part of agents' states.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Inheritance {
    sender: Option<AgentId>,
    /// They are read only where there is no `live`.
    values: Result<Vec<EncodedValue>, Failure>,
    #[serde(skip)]
    live: Option<Live>,
}

#[derive(Clone)]
struct Live {
    scope: Option<Arc<ScopeState>>,
    received: Option<Arc<Received>>,
    token: Option<CancellationToken>,
}

impl Inheritance {
    pub(crate) fn of(header: &Header) -> Self {
        let values = values::encode(header.scope_values(), header.received_values());
        let received = header.extras.as_ref().and_then(|it| it.values.clone());
        Self {
            sender: header.sender.clone(),
            values: values.map_err(|error| (&error).into()),
            live: Some(Live {
                scope: header.scope().cloned(),
                received,
                token: header.token().cloned(),
            }),
        }
    }

    pub(crate) fn is_cancelled(&self) -> bool {
        self.live.as_ref().is_some_and(|Live { scope, token, .. }| {
            scope.as_ref().is_some_and(|it| it.has_ended())
                || token.as_ref().is_some_and(|it| it.is_cancelled())
        })
    }

    /// Gives a new message this in place of what it has inherited.
    pub(crate) fn pass_to(&self, header: &mut Header) -> Result<()> {
        let can_go_on = |scope: &Arc<ScopeState>| !scope.has_ended() || scope.is_outlasted();
        let (scope, received) = match &self.live {
            Some(live) if live.scope.as_ref().is_none_or(can_go_on) => {
                (live.scope.clone(), live.received.clone())
            }
            _ => (None, Received::new(&self.values.clone()?)),
        };
        header.sender.clone_from(&self.sender);
        header.own_mut().outlasts_scope = true;
        let extras = header.extras_mut();
        (extras.ticket, extras.values, extras.token) =
            (scope.as_ref().map(Ticket::new), received, None);
        header.leave_ended_scope();
        Ok(())
    }
}

impl PartialEq for Inheritance {
    fn eq(&self, other: &Self) -> bool {
        (&self.sender, &self.values) == (&other.sender, &other.values)
    }
}
