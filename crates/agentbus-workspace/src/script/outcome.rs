//! What comes of running a script.

use std::time::Duration;

use serde::Serialize;

use super::process::{self, Ended};

/// What came of a script. As JSON, which is what a model is shown, it also has an `error_type`.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ScriptOutput {
    /// Whether it succeeded.
    pub ok: bool,
    /// Its exit code, if it ran and was not killed.
    pub exit_code: Option<i32>,
    /// The first 64 KiB of its output.
    pub stdout: String,
    /// The first 64 KiB of its errors, or why it could not run.
    pub stderr: String,
    error_type: Fault,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Fault {
    None,
    Validation,
    Timeout,
    Runtime,
}

impl ScriptOutput {
    pub(crate) fn success(stdout: String) -> Self {
        let (exit_code, stderr) = (Some(0), String::new());
        Self { ok: true, exit_code, stdout, stderr, error_type: Fault::None }
    }

    pub(crate) fn refused(why: impl ToString) -> Self {
        Self::failure(Fault::Validation, why)
    }

    pub(super) fn failure(error_type: Fault, why: impl ToString) -> Self {
        let (stdout, stderr) = (String::new(), process::decode(why.to_string().as_bytes()));
        Self { ok: false, exit_code: None, stdout, stderr, error_type }
    }

    pub(super) fn of(Ended { status, stdout, mut stderr }: Ended, timeout: Duration) -> Self {
        let error_type = match status {
            Some(status) if status.success() => Fault::None,
            Some(_) => Fault::Runtime,
            None => {
                stderr.insert_str(0, &format!("the script was stopped after {timeout:?}\n"));
                Fault::Timeout
            }
        };
        let (ok, exit_code) = (matches!(error_type, Fault::None), status.and_then(|it| it.code()));
        Self { ok, exit_code, stdout, stderr, error_type }
    }
}
