//! What a user can choose about either end, and the limits that are fixed.

use std::path::PathBuf;
use std::time::Duration;

use agentbus::{ErrorKind, Result};

use crate::error::refused;

/// For each step of connecting or registering, and for what is left to be sent at the end.
pub(crate) const STEP_TIMEOUT: Duration = Duration::from_secs(10);

const MIB: usize = 1 << 20;

#[derive(Clone, Default)]
pub(crate) struct Settings {
    pub(crate) limits: Limits,
    pub(crate) token: Option<String>,
    pub(crate) root_certificates: Option<PathBuf>,
    /// This end's own, with its key.
    pub(crate) certificate: Option<(PathBuf, PathBuf)>,
}

/// In bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub(crate) message: usize,
    pub(crate) queue: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { message: 4 * MIB, queue: 64 * MIB }
    }
}

impl Limits {
    /// A larger message ends its channel. Python checks nothing that it sends, so this is generous.
    pub(crate) fn incoming(self) -> usize {
        self.message.max(64 * MIB)
    }
}

impl Settings {
    pub(crate) fn check(&self) -> Result<()> {
        let Limits { message, queue } = self.limits;
        let is_fit = |token: &String| {
            (1..=1024).contains(&token.len()) && token.bytes().all(|it| it.is_ascii_graphic())
        };
        let problem = if !(1024..=1024 * MIB).contains(&message) {
            format!("`max_message_bytes` is from 1 KiB to 1 GiB, not {message} bytes")
        } else if queue < 1024 {
            format!("`max_queued_bytes` is at least 1 KiB, not {queue} bytes")
        } else if !self.token.as_ref().is_none_or(is_fit) {
            "a token has 1 to 1024 ASCII letters, digits or marks, and no spaces".to_owned()
        } else {
            return Ok(());
        };
        Err(refused(ErrorKind::InvalidOption, problem))
    }
}
