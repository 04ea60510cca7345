//! How a command that does not ask a running proxy fails.

use std::io::{self, Write};
use std::process::ExitCode;

use crate::config::LoadError;

/// Why a command could not do its job.
#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error(transparent)]
    Config(#[from] LoadError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Failure {
    /// A bad configuration exits like bad usage, so that a supervisor can tell it is not worth a retry.
    pub fn exit_code(&self) -> ExitCode {
        match self {
            Self::Config(_) => ExitCode::from(2),
            Self::Io(_) => ExitCode::FAILURE,
        }
    }

    pub fn report(self) -> ExitCode {
        let reader_left =
            matches!(&self, Self::Io(error) if error.kind() == io::ErrorKind::BrokenPipe);
        if !reader_left {
            let _ = writeln!(io::stderr(), "standfast: {self}");
        }
        self.exit_code()
    }
}
