//! A real `nats-server` on free loopback ports, which ends with its test. It does not set `sync_interval`.

#![allow(dead_code, reason = "each test binary uses a part of this")]

use std::io::{BufRead, BufReader};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use tempfile::TempDir;

pub(crate) struct NatsServer {
    pub(crate) port: u16,
    folder: TempDir,
    process: Option<Child>,
}

/// Below the ports that the system gives to connections, so that it is still free at a restart. It is not tried by
/// binding it, as a process that another test is starting would keep it bound for a moment.
pub(crate) fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU32> = LazyLock::new(|| fastrand::u32(..20_000).into());
    let ports = std::iter::repeat_with(|| 12_000 + (NEXT.fetch_add(1, Relaxed) % 20_000) as u16);
    ports.take(1000).find(|&port| TcpStream::connect(("127.0.0.1", port)).is_err()).unwrap()
}

impl NatsServer {
    pub(crate) fn start() -> Self {
        Self::with("jetstream { store_dir: data }")
    }

    /// With these lines in its configuration file.
    pub(crate) fn with(config: &str) -> Self {
        let (port, folder) = (free_port(), TempDir::new().unwrap());
        let config = format!("server_name: s{port}\nlisten: \"127.0.0.1:{port}\"\n{config}\n");
        std::fs::write(folder.path().join("nats.conf"), config).unwrap();
        let mut server = Self { port, folder, process: None };
        server.revive();
        server
    }

    pub(crate) fn cluster() -> [Self; 3] {
        let ports = [(); 3].map(|()| free_port());
        let routes = ports.map(|port| format!("nats://127.0.0.1:{port}"));
        ports.map(|port| {
            Self::with(&format!(
                "jetstream {{ store_dir: data }}\n\
                 cluster {{ name: test, listen: \"127.0.0.1:{port}\", routes: {routes:?} }}"
            ))
        })
    }

    pub(crate) fn url(&self) -> String {
        format!("nats://127.0.0.1:{}", self.port)
    }

    /// Kills it, runs a shell command in the folder of its streams, and starts it again.
    pub(crate) fn edit_streams(&mut self, command: &str) {
        self.kill();
        let streams = self.folder.path().join("data/jetstream/$G/streams");
        assert!(
            Command::new("sh")
                .args(["-ec", command])
                .current_dir(streams)
                .status()
                .unwrap()
                .success()
        );
        self.revive();
    }

    /// With SIGKILL.
    pub(crate) fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            let _ = (process.kill(), process.wait());
        }
    }

    /// Starts it on the same port and files, and waits for its greeting.
    pub(crate) fn revive(&mut self) {
        let mut command = Command::new("nats-server");
        command.args(["-c", "nats.conf", "-l", "log"]).current_dir(self.folder.path());
        let process = command.stdin(Stdio::null()).spawn();
        let process =
            self.process.insert(process.expect("`tests/run` puts nats-server on the PATH"));
        let connection = loop {
            let log = || std::fs::read_to_string(self.folder.path().join("log"));
            assert!(process.try_wait().unwrap().is_none(), "nats-server has ended: {:?}", log());
            match TcpStream::connect(("127.0.0.1", self.port)) {
                Ok(connection) => break connection,
                Err(_) => std::thread::sleep(Duration::from_millis(5)),
            }
        };
        BufReader::new(connection).read_line(&mut String::new()).unwrap();
    }
}

impl Drop for NatsServer {
    fn drop(&mut self) {
        self.kill();
    }
}
