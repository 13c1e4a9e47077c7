//! Runs a program so that nothing of it is left afterwards.

use std::io;
use std::pin::pin;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use futures_util::future::maybe_done;
use tempfile::TempDir;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::{Child, Command};
use tokio::sync::Semaphore;

use super::confine;
use super::sandbox::{Mode, Permissions};
use crate::disk;
use crate::error::{Error, InFile, Result};

/// The bytes that are kept of each stream.
const MAX_OUTPUT: usize = 64 << 10;
/// How long the pipes may stay open after the program has ended.
const LAST_OUTPUT: Duration = Duration::from_secs(2);

/// Each takes four open files. It is one for the process, as the limit on those is.
static RUNNING: Semaphore = Semaphore::const_new(32);

/// A program that is ready to start.
pub(super) struct Launch {
    pub(super) command: Command,
    pub(super) mode: Mode,
    pub(super) permissions: Permissions,
    /// Its temporary folder.
    pub(super) scratch: TempDir,
}

pub(super) struct Ended {
    /// There is none after a timeout.
    pub(super) status: Option<ExitStatus>,
    pub(super) stdout: String,
    pub(super) stderr: String,
}

/// When the program ends or times out, or the future is dropped, its children are killed too.
pub(super) async fn run(
    prepare: impl FnOnce() -> Result<Launch> + Send + 'static,
    timeout: Duration,
) -> Result<Ended> {
    let _permit = RUNNING.acquire().await.map_err(Error::other)?;
    // In this order, the group is killed before its folder is removed.
    let (_scratch, mut child, group) = disk::run(|| {
        let Launch { command, mode, permissions, scratch } = prepare()?;
        let leader = GroupLeader::start(mode)?;
        let child = spawn(command, mode, &permissions, leader.id())?;
        let group = Group { id: leader.id().or(child.id()), script: child.id(), _founder: leader };
        Ok((scratch, child, group))
    })
    .await?;

    let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
    let (out, err) = (child.stdout.take(), child.stderr.take());
    let status = {
        let output = async { tokio::try_join!(keep(out, &mut stdout), keep(err, &mut stderr)) };
        let mut output = pin!(maybe_done(output));
        let exit = async {
            tokio::select! {
                status = child.wait() => status,
                () = &mut output => child.wait().await,
            }
        };
        let status = tokio::time::timeout(timeout, exit).await.ok().transpose()?;
        // A child that stayed behind would hold the pipes open, and one that is out of reach still may.
        drop(group);
        let _ = tokio::time::timeout(LAST_OUTPUT, &mut output).await;
        output.take_output().transpose()?;
        status
    };
    Ok(Ended { status, stdout: decode(&stdout), stderr: decode(&stderr) })
}

/// A thread of its own gives up its rights and starts the program, which inherits that. So no code
/// has to run between `fork` and `exec`.
fn spawn(
    mut command: Command,
    mode: Mode,
    permissions: &Permissions,
    group: Option<u32>,
) -> Result<Child> {
    let group = group.unwrap_or(0);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    #[cfg(unix)]
    command.process_group(group.cast_signed());
    let runtime = tokio::runtime::Handle::current();
    let start = || {
        let confined =
            if mode == Mode::Off { Ok(()) } else { confine::this_thread(permissions, group) };
        match confined {
            Err(cause) if mode == Mode::Required => {
                return Err(Error::other(format!(
                    "no script runs, as it cannot be confined here: {cause}. The program can \
                     consent with `Sandbox::best_effort`"
                )));
            }
            Err(cause) => tracing::warn!(%cause, "a script runs without being confined"),
            Ok(()) => {}
        }
        let _runtime = runtime.enter();
        command.spawn().in_file(command.as_std().get_program())
    };
    std::thread::scope(|scope| {
        let thread =
            std::thread::Builder::new().name("script".into()).spawn_scoped(scope, start)?;
        thread.join().map_err(|_| Error::other("starting the script panicked"))?
    })
}

/// Reads to the end, so that the program never waits, and keeps the start.
async fn keep(pipe: Option<impl AsyncRead + Unpin>, values: &mut Vec<u8>) -> io::Result<()> {
    let Some(mut pipe) = pipe else { return Ok(()) };
    let mut block = vec![0; 8 << 10];
    loop {
        match pipe.read(&mut block).await? {
            0 => return Ok(()),
            read => values.extend(&block[..read.min(MAX_OUTPUT + 1 - values.len())]),
        }
    }
}

pub(super) fn decode(output: &[u8]) -> String {
    match output.get(..MAX_OUTPUT).filter(|_| output.len() > MAX_OUTPUT) {
        Some(start) => format!("{} [cut]", String::from_utf8_lossy(start)),
        None => String::from_utf8_lossy(output).into_owned(),
    }
}

/// A process group, which is killed when this is dropped.
#[cfg_attr(not(unix), expect(dead_code))]
struct Group {
    id: Option<u32>,
    script: Option<u32>,
    _founder: GroupLeader,
}

/// A process that gives a script's group its id before the script starts, so that the sandbox can
/// refuse every other. If this process dies, its input ends, and it kills the group.
struct GroupLeader(Option<std::process::Child>);

impl GroupLeader {
    fn start(mode: Mode) -> Result<Self> {
        if mode == Mode::Off || cfg!(not(target_os = "linux")) {
            return Ok(Self(None));
        }
        let mut command = std::process::Command::new("/bin/sh");
        command.args(["-c", "read _; kill -s KILL 0"]).env_clear().stdin(Stdio::piped());
        command.stdout(Stdio::null()).stderr(Stdio::null());
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        Ok(Self(Some(command.spawn().in_file("/bin/sh")?)))
    }

    fn id(&self) -> Option<u32> {
        self.0.as_ref().map(std::process::Child::id)
    }
}

impl Drop for GroupLeader {
    fn drop(&mut self) {
        if let Some(process) = &mut self.0 {
            let _ = process.kill();
            let _ = process.wait();
        }
    }
}

#[cfg(unix)]
impl Drop for Group {
    fn drop(&mut self) {
        use rustix::process::{Pid, Signal, kill_process, kill_process_group};
        let pid = |id: Option<u32>| Pid::from_raw(id?.try_into().ok()?);
        let Some((group, script)) = pid(self.id).zip(pid(self.script)) else { return };
        // Some may have a group of their own. A kill fails if they have ended already.
        let descendants = descendants(script.as_raw_pid());
        let _ = kill_process_group(group, Signal::KILL);
        for descendant in descendants.into_iter().filter_map(Pid::from_raw) {
            let _ = kill_process(descendant, Signal::KILL);
        }
    }
}

/// It finds none without Linux's `/proc`.
#[cfg(unix)]
fn descendants(ancestor: i32) -> Vec<i32> {
    let (mut found, mut unvisited) = (Vec::new(), vec![ancestor]);
    while let Some(parent) = unvisited.pop() {
        let threads = std::fs::read_dir(format!("/proc/{parent}/task")).into_iter().flatten();
        for thread in threads.flatten() {
            let children =
                std::fs::read_to_string(thread.path().join("children")).unwrap_or_default();
            let children = children.split_whitespace().filter_map(|id| id.parse::<i32>().ok());
            found.extend(children.inspect(|&child| unvisited.push(child)));
        }
    }
    found
}
