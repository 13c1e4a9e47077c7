//! Carries a command to its agent, on whichever worker that lives.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::time::Instant;

use super::calls::Call;
use super::cluster::Placement;
use super::exchange::Exchanges;
use crate::agent::{AgentType, Command};
use crate::cell::Cell;
use crate::context::Origin;
use crate::error::{Error, ErrorKind, Result};
use crate::id::AgentId;
use crate::ops::erase::{self, Erased};
use crate::payload::Payload;
use crate::{host, json};

/// The wait before a command follows an agent that has moved.
const RETRY: Duration = Duration::from_millis(20);

/// The commands that can leave the process.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum RemoteCommand {
    Activate,
    Save { build: bool },
    Load(Arc<str>),
    Release,
    Forget,
    Erase,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Reply {
    Description(String),
    State(Option<String>),
    HadInstance(bool),
    Erased(Erased),
    Done,
    /// Nothing has been done, as the agent is not there.
    Moved,
}

impl Call for RemoteCommand {
    const NAME: &str = " command";
    const IS_URGENT: bool = false;
}

impl RemoteCommand {
    fn of_command(command: &Command) -> Option<Self> {
        Some(match *command {
            Command::Activate => Self::Activate,
            Command::Save { build } => Self::Save { build },
            Command::Load(ref json) => Self::Load(json.clone()),
            Command::Release => Self::Release,
            Command::Forget => Self::Forget,
            _ => return None,
        })
    }

    /// Gives nothing if the agent is not here, or has left before its turn.
    async fn try_here(
        &self,
        exchanges: &Exchanges,
        origin: Origin<'_>,
        cell: &Arc<Cell>,
    ) -> Result<Option<Payload>> {
        if !is_here(exchanges, cell, !matches!(self, Self::Erase)).await? {
            return Ok(None);
        }
        let send = |command: Command| command.send(origin, cell);
        let reply = match *self {
            Self::Activate => send(Command::Activate).await,
            Self::Save { build } => send(Command::Save { build }).await,
            Self::Load(ref json) => send(Command::Load(json.clone())).await,
            Self::Release => send(Command::Release).await,
            Self::Forget => send(Command::Forget).await,
            Self::Erase => erase::here(&exchanges.local(), cell).await.map(Payload::new),
        };
        match reply {
            Err(error) if error.kind() == ErrorKind::WorkerLost && !error.may_have_run() => {
                Ok(None)
            }
            Err(_) if cell.check_local().is_err() => Ok(None),
            reply => reply.map(Some),
        }
    }

    /// For a command that has arrived.
    pub(super) async fn answer(self, exchanges: &Exchanges, agent: AgentId) -> Result<Reply> {
        let router = &exchanges.router;
        let reply = self.try_here(exchanges, Origin::Runtime(router), &router.cell(agent)?).await?;
        let Some(mut reply) = reply else { return Ok(Reply::Moved) };
        Ok(match self {
            Self::Activate => Reply::Description(reply.take()?),
            Self::Save { .. } => {
                Reply::State(reply.take::<Option<Value>>()?.as_ref().map(json::from_value))
            }
            Self::Load(_) => Reply::Done,
            Self::Erase => Reply::Erased(reply.take()?),
            Self::Release | Self::Forget => Reply::HadInstance(reply.take()?),
        })
    }
}

/// If so, and this `waits`, its mailbox has what this runtime has sent it.
async fn is_here(exchanges: &Exchanges, cell: &Cell, waits: bool) -> Result<bool> {
    let Some(cluster) = &exchanges.cluster else { return Ok(true) };
    Ok(match cluster.place(&cell.id) {
        _ if AgentType::of(cell).is_none() => false,
        Placement::Stored if waits => cluster.catch_up(&cell.id).await?,
        Placement::Stored => cluster.backlog(&cell.id).is_some(),
        Placement::Here | Placement::Moving => true,
        Placement::Away | Placement::Unknown => false,
    })
}

pub(super) async fn send(
    exchanges: &Exchanges,
    origin: Origin<'_>,
    cell: &Arc<Cell>,
    command: Command,
) -> Result<Payload> {
    let agent = &cell.id;
    exchanges.router.shared.lifecycle.check_open()?;
    let elsewhere = || {
        Error::new(ErrorKind::UnknownInstance, format!("agent `{agent}` lives on another worker"))
            .at(agent)
    };
    let Some(remote) = RemoteCommand::of_command(&command).filter(|_| exchanges.cluster.is_some())
    else {
        return if is_here(exchanges, cell, true).await? {
            command.send(origin, cell).await
        } else {
            Err(elsewhere())
        };
    };
    follow(exchanges, origin, cell, remote).await
}

pub(super) async fn erase(exchanges: &Exchanges, cell: &Arc<Cell>) -> Result<Erased> {
    follow(exchanges, Origin::Runtime(&exchanges.router), cell, RemoteCommand::Erase).await?.take()
}

async fn follow(
    exchanges: &Exchanges,
    origin: Origin<'_>,
    cell: &Arc<Cell>,
    remote: RemoteCommand,
) -> Result<Payload> {
    let (agent, deadline) = (&cell.id, host::after(exchanges.timeout));
    loop {
        exchanges.check_hosted(agent)?;
        if let Some(reply) = remote.try_here(exchanges, origin, cell).await? {
            return Ok(reply);
        }
        let left = deadline.saturating_duration_since(Instant::now());
        let unreadable = |cause| {
            Error::caused(ErrorKind::State, format!("cannot read the state of `{agent}`"), cause)
        };
        return Ok(match exchanges.calls.call(agent, &remote, left).await? {
            Reply::Description(text) => Payload::new(text),
            Reply::State(state) => {
                Payload::new(state.map(|it| json::to_value(&it)).transpose().map_err(unreadable)?)
            }
            Reply::HadInstance(had_instance) => Payload::new(had_instance),
            Reply::Erased(erased) => Payload::new(erased),
            Reply::Done => Payload::new(()),
            Reply::Moved => {
                host::sleep(RETRY).await;
                continue;
            }
        });
    }
}
