//! What a script may reach.

use std::path::{Path, PathBuf};

/// Where systems keep programs and what those need. All of `/usr` would be too much, as containers
/// keep applications and their keys in `/usr/src`.
const PREFIXES: [&str; 3] = ["/", "/usr", "/usr/local"];
const UNDER_PREFIX: &str = "bin sbin lib lib32 lib64 libexec share";
const SYSTEM: &str = "\
    /nix/store /etc/ld.so.cache /etc/localtime /etc/timezone /etc/passwd /etc/group /etc/nsswitch.conf \
    /etc/os-release /etc/mime.types /etc/fonts /etc/ssl/openssl.cnf /etc/crypto-policies /etc/perl \
    /etc/R /dev/zero /dev/random /dev/urandom";
const FOR_NETWORK: &str =
    "/etc/hosts /etc/resolv.conf /etc/ssl/certs /etc/pki/tls/certs /etc/pki/ca-trust";
/// Only these, since `~/.cargo` and `~/.local/share` hold keys.
const BESIDE_BIN: &str = "lib lib64 libexec pyvenv.cfg";
/// What pyenv, rbenv and asdf run their programs from.
const BESIDE_SHIMS: &str = "bin libexec versions version installs plugins pyenv.d rbenv.d";

/// How scripts are confined, for [`Setup::sandbox`](crate::Setup::sandbox).
///
/// By default a script reads its skill and the system's programs, and writes only its workspace and
/// a temporary folder of its own. It can open no socket, and make no link or pipe in the file
/// system. That needs Landlock, on Linux 6.2 or later. Elsewhere no script runs, unless the program
/// consents with [`best_effort`](Self::best_effort) or [`off`](Self::off).
///
/// On Unix, a script's process group is killed when the script ends, times out or is cancelled. In the
/// sandbox no process can leave that group: `setsid`, `setpgid` and `kill(0)` do nothing. A `/bin/sh`
/// in the group kills it if the host dies.
///
/// ```
/// # use agentbus_workspace::{Sandbox, Setup};
/// let setup = Setup::new().sandbox(Sandbox::new().read("/srv/census").network());
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Sandbox {
    pub(super) mode: Mode,
    read: Vec<PathBuf>,
    write: Vec<PathBuf>,
    network: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Mode {
    #[default]
    Required,
    BestEffort,
    Off,
}

/// All that one run of a script may reach.
#[cfg_attr(not(target_os = "linux"), expect(dead_code))]
pub(super) struct Permissions {
    pub(super) read: Vec<PathBuf>,
    pub(super) write: Vec<PathBuf>,
    pub(super) network: bool,
}

impl Sandbox {
    /// Scripts are confined, or do not run.
    pub fn new() -> Self {
        Self::default()
    }

    /// Scripts are confined where the system can do that. Elsewhere they have all the rights of
    /// this process.
    pub fn best_effort() -> Self {
        Self { mode: Mode::BestEffort, ..Self::default() }
    }

    /// Scripts have all the rights of this process, and outlive it if it is killed. On Linux, a timeout
    /// or a cancel also kills descendants in other process groups, unless their parent has gone.
    pub fn off() -> Self {
        Self { mode: Mode::Off, ..Self::default() }
    }

    /// Lets scripts read, and run programs from, this file or folder.
    pub fn read(mut self, path: impl Into<PathBuf>) -> Self {
        self.read.push(path.into());
        self
    }

    /// Lets scripts also write it.
    pub fn write(mut self, path: impl Into<PathBuf>) -> Self {
        self.write.push(path.into());
        self
    }

    /// Lets scripts use the network, and with it the services on this machine.
    pub fn network(self) -> Self {
        Self { network: true, ..self }
    }

    /// `programs` are the folders of the programs that the user has installed.
    pub(super) fn permissions(
        &self,
        programs: &[PathBuf],
        skill: Option<&Path>,
        own: [&Path; 2],
    ) -> Permissions {
        let under =
            |folder: &Path, names: &str| Vec::from_iter(names.split(' ').map(|it| folder.join(it)));
        let mut read: Vec<_> =
            PREFIXES.iter().flat_map(|it| under(it.as_ref(), UNDER_PREFIX)).collect();
        read.extend(SYSTEM.split(' ').map(PathBuf::from));
        read.extend(FOR_NETWORK.split(' ').filter(|_| self.network).map(PathBuf::from));
        // A user's whole home, or all workspaces, may be on the `PATH`.
        let private = [std::env::home_dir(), std::env::current_dir().ok(), Some(own[0].into())];
        let is_narrow =
            |folder: &&PathBuf| private.iter().flatten().all(|it| !it.starts_with(folder));
        for folder in programs.iter().filter(is_narrow) {
            read.push(folder.clone());
            match (folder.parent(), folder.file_name().and_then(|name| name.to_str())) {
                (Some(prefix), Some("bin")) => read.extend(under(prefix, BESIDE_BIN)),
                (Some(prefix), Some("shims")) => read.extend(under(prefix, BESIDE_SHIMS)),
                _ => {}
            }
        }
        read.extend(skill.map(Path::to_owned).into_iter().chain(self.read.clone()));
        let write = own.into_iter().chain([Path::new("/dev/null")]).map(Path::to_owned);
        Permissions {
            read,
            write: write.chain(self.write.clone()).collect(),
            network: self.network,
        }
    }
}
