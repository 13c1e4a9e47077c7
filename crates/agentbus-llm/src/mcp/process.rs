//! Keeps an MCP server's process running.

use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use rmcp::service::RunningService;
use rmcp::{Peer, RoleClient, ServiceExt};
use tokio::process::Child;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until, timeout};

use crate::error::{Error, Result, with_causes};

pub(super) const START_PATIENCE: Duration = Duration::from_secs(60);
const FIRST_WAIT: Duration = Duration::from_millis(100);
const LONGEST_WAIT: Duration = Duration::from_secs(30);
/// How long a server has to exit by itself, once its input has been closed.
const EXIT_PATIENCE: Duration = Duration::from_secs(3);

/// The variables that a server inherits. The rest could hold keys.
const INHERITED: [&str; 16] = [
    "HOME",
    "LANG",
    "LOGNAME",
    "PATH",
    "SHELL",
    "TERM",
    "TMPDIR",
    "TZ",
    "USER",
    "APPDATA",
    "LOCALAPPDATA",
    "PATHEXT",
    "SYSTEMDRIVE",
    "SYSTEMROOT",
    "TEMP",
    "USERPROFILE",
];

pub(super) struct Process {
    pub(super) program: String,
    /// How often it has been started since it last answered a call.
    starts: AtomicU32,
    state: Mutex<State>,
}

struct State {
    command: tokio::process::Command,
    running: Option<Running>,
    last_start: Instant,
}

struct Running {
    service: RunningService<RoleClient, ()>,
    child: Option<Child>,
}

impl Process {
    pub(super) fn new(mut command: Command) -> Self {
        let program = command.get_program().to_string_lossy().into_owned();
        let own: Vec<_> = command
            .get_envs()
            .map(|(name, value)| (name.to_owned(), value.map(ToOwned::to_owned)))
            .collect();
        command
            .env_clear()
            .envs(INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
        for (name, value) in own {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        let mut command = tokio::process::Command::from(command);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
        let state = Mutex::new(State { command, running: None, last_start: Instant::now() });
        Self { program, starts: AtomicU32::new(0), state }
    }

    pub(super) fn note_answer(&self) {
        self.starts.store(0, Relaxed);
    }

    /// The way to the server, which is started unless it is running.
    pub(super) async fn peer(&self) -> Result<Peer<RoleClient>> {
        let mut state = self.state.lock().await;
        if let Some(peer) = state.running.as_mut().and_then(Running::peer) {
            return Ok(peer);
        }
        if state.running.take().is_some() {
            tracing::warn!(
                program = self.program,
                "an MCP server has exited, and is started again"
            );
        }
        if let Some(failures) = self.starts.load(Relaxed).checked_sub(1) {
            sleep_until(state.last_start + LONGEST_WAIT.min(FIRST_WAIT * (1 << failures.min(16))))
                .await;
        }
        self.starts.fetch_add(1, Relaxed);
        state.last_start = Instant::now();
        let running = Running::start(&mut state.command).await.map_err(|cause| {
            Error::config(format!(
                "cannot start the MCP server `{}`: {}",
                self.program,
                with_causes(&*cause)
            ))
        })?;
        Ok(state.running.insert(running).service.peer().clone())
    }
}

impl Running {
    async fn start(command: &mut tokio::process::Command) -> Result<Self, agentbus::BoxError> {
        let mut child = command.spawn()?;
        let pipes = child.stdout.take().zip(child.stdin.take()).ok_or("it has no pipes")?;
        Ok(Self { service: timeout(START_PATIENCE, ().serve(pipes)).await??, child: Some(child) })
    }

    fn peer(&mut self) -> Option<Peer<RoleClient>> {
        let is_running = matches!(self.child.as_mut()?.try_wait(), Ok(None));
        (is_running && !self.service.is_transport_closed()).then(|| self.service.peer().clone())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some((tokio, mut child)) =
            tokio::runtime::Handle::try_current().ok().zip(self.child.take())
        {
            tokio.spawn(async move { drop(timeout(EXIT_PATIENCE, child.wait()).await) });
        }
    }
}
