//! A real PostgreSQL server in a temporary folder, on a free loopback port, which ends with its test.

#![allow(dead_code, reason = "each test binary uses a part of this")]

use std::fs;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use tempfile::{NamedTempFile, TempDir};

use crate::nats_server::free_port;

/// PostgreSQL does not run as root, so root runs it as this user.
const NOBODY: u32 = 65534;

pub(crate) struct PostgresServer {
    pub(crate) port: u16,
    folder: TempDir,
    /// It is apart, as the folder may be on a disk that is full.
    log: NamedTempFile,
    process: Option<Child>,
}

pub(crate) fn run(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// A command that runs in the folder, as its owner.
pub(crate) fn as_owner(folder: &Path, program: &str) -> Command {
    let mut command = Command::new(program);
    if [0, NOBODY].contains(&fs::metadata(folder).unwrap().uid()) {
        run(Command::new("chown").args(["-R", &format!("{NOBODY}:{NOBODY}")]).arg(folder));
        command.uid(NOBODY).gid(NOBODY);
    }
    command.current_dir(folder).stdin(Stdio::null()).stdout(Stdio::null());
    command
}

impl PostgresServer {
    /// It does not sync, which only a power cut would show.
    pub(crate) fn start() -> Self {
        Self::with("fsync = off")
    }

    /// With these lines in its configuration file.
    pub(crate) fn with(config: &str) -> Self {
        let mut server = Self::stopped(TempDir::new().unwrap(), config);
        server.revive();
        server
    }

    pub(crate) fn stopped(folder: TempDir, config: &str) -> Self {
        let template =
            std::env::var("AGENTBUS_TEST_POSTGRES_DATA").expect("`tests/run` sets PostgreSQL up");
        let server =
            Self { port: free_port(), folder, log: NamedTempFile::new().unwrap(), process: None };
        run(Command::new("cp").arg("-R").arg(template).arg(server.data()));
        let mut file = fs::OpenOptions::new()
            .append(true)
            .open(server.data().join("postgresql.conf"))
            .unwrap();
        let (port, sockets) = (server.port, server.folder.path().display());
        writeln!(file, "port = {port}\nlisten_addresses = '127.0.0.1'\nunix_socket_directories = '{sockets}'\n{config}").unwrap();
        server
    }

    pub(crate) fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub(crate) fn data(&self) -> PathBuf {
        self.folder().join("data")
    }

    pub(crate) fn url(&self) -> String {
        format!("postgres://postgres@127.0.0.1:{}/postgres", self.port)
    }

    /// What `psql` prints for a script, with `|` between columns.
    pub(crate) fn sql(&self, script: &str) -> String {
        let printed = run(Command::new("psql").args([
            "-XqAt",
            "-v",
            "ON_ERROR_STOP=1",
            &self.url(),
            "-c",
            script,
        ]));
        printed.trim_end().to_owned()
    }

    /// The schema `agentbus`, as a script.
    pub(crate) fn dump(&self) -> String {
        let dump = run(Command::new("pg_dump").args([
            "--schema=agentbus",
            "--no-owner",
            "--inserts",
            &self.url(),
        ]));
        // Only some releases of `psql` know these commands.
        dump.lines().filter(|line| !line.starts_with('\\')).flat_map(|line| [line, "\n"]).collect()
    }

    pub(crate) fn restore(&self, dump: &str) {
        let file = self.folder().join("dump.sql");
        fs::write(&file, dump).unwrap();
        run(Command::new("psql")
            .args(["-Xq", "-v", "ON_ERROR_STOP=1", &self.url(), "-f"])
            .arg(file));
    }

    pub(crate) fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    fn signal(&self, name: &str, processes: &str) {
        // One of them may have ended meanwhile.
        let _ = Command::new("sh").args(["-c", "kill -s $0 $1", name, processes]).output();
    }

    /// With SIGKILL, for each of its processes.
    pub(crate) fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            let id = process.id().to_string();
            self.signal("STOP", &id);
            let children =
                fs::read_to_string(format!("/proc/{id}/task/{id}/children")).unwrap_or_default();
            self.signal("KILL", &format!("{id} {children}"));
            let _ = process.wait();
        }
    }

    /// Starts it on the same port and files, and waits until it takes connections.
    pub(crate) fn revive(&mut self) {
        let began = Instant::now();
        // It refuses to start for as long as a process of the last one is left.
        while !self.try_start() {
            assert!(
                began.elapsed() < Duration::from_secs(20),
                "PostgreSQL does not start: {}",
                self.log()
            );
        }
    }

    fn try_start(&mut self) -> bool {
        let log = fs::OpenOptions::new().append(true).open(&self.log).unwrap();
        let mut process =
            as_owner(self.folder(), "postgres").args(["-D", "data"]).stderr(log).spawn().unwrap();
        while process.try_wait().unwrap().is_none() {
            let status = fs::read_to_string(self.data().join("postmaster.pid")).unwrap_or_default();
            if status.starts_with(&format!("{}\n", process.id())) && status.contains("ready") {
                self.process = Some(process);
                return true;
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        false
    }

    /// Whether it has not given up by itself.
    pub(crate) fn is_running(&mut self) -> bool {
        self.process.as_mut().is_some_and(|process| process.try_wait().unwrap().is_none())
    }

    /// Unlike a kill, this frees its shared memory.
    pub(crate) fn stop(&mut self) {
        if self.is_running()
            && let Some(mut process) = self.process.take()
        {
            self.signal("QUIT", &process.id().to_string());
            let _ = process.wait();
        }
    }
}

impl Drop for PostgresServer {
    fn drop(&mut self) {
        self.stop();
    }
}
