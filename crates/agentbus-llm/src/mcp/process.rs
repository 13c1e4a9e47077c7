//! An MCP server's process.

use std::process::{Command, Stdio};
use std::time::Duration;

use tokio::process::{Child, ChildStdin, ChildStdout};
use tokio::time::timeout;

/// How long a server has to exit by itself, once its input has been closed.
const EXIT_TIMEOUT: Duration = Duration::from_secs(3);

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

/// The command with its own variables, and of ours only the basic ones.
pub(super) fn prepare(mut command: Command) -> tokio::process::Command {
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
    command
}

/// It is ended when this is dropped.
pub(super) struct Process(Option<Child>);

impl Process {
    pub(super) fn spawn(
        command: &mut tokio::process::Command,
    ) -> std::io::Result<(Self, (ChildStdout, ChildStdin))> {
        let mut child = command.spawn()?;
        let pipes = child.stdout.take().zip(child.stdin.take());
        Ok((Self(Some(child)), pipes.ok_or_else(|| std::io::Error::other("it has no pipes"))?))
    }

    pub(super) fn is_running(&mut self) -> bool {
        self.0.as_mut().is_some_and(|child| matches!(child.try_wait(), Ok(None)))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Some((tokio, mut child)) =
            tokio::runtime::Handle::try_current().ok().zip(self.0.take())
        {
            tokio.spawn(async move { drop(timeout(EXIT_TIMEOUT, child.wait()).await) });
        }
    }
}
