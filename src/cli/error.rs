//! Why a command could not do its job, and the exit status that says so.

use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

use crate::config::{Address, LoadError};

#[derive(Debug, thiserror::Error)]
pub(super) enum CliError {
    #[error("{0}")]
    Failed(String),
    #[error("{0}")]
    Usage(String),
    #[error(transparent)]
    Config(#[from] LoadError),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("cannot ask {address}: {cause}")]
    Unreachable { address: Address, cause: String },
    /// Of a command that only shows what a running proxy says.
    #[error("cannot write the output: {0}")]
    Output(io::Error),
}

impl CliError {
    /// A bad configuration exits like bad usage, so that a supervisor can tell it is not worth a retry.
    pub fn exit_code(&self) -> ExitCode {
        ExitCode::from(match self {
            Self::Failed(_) | Self::Io(_) | Self::Output(_) => 1,
            Self::Usage(_) | Self::Config(_) => 2,
            Self::Unreachable { .. } => 3,
        })
    }

    pub fn report(self) -> ExitCode {
        match &self {
            // The reader has seen enough, as with `standfast events | head`.
            Self::Output(error) if error.kind() == ErrorKind::BrokenPipe => {
                return ExitCode::SUCCESS;
            }
            Self::Io(error) if error.kind() == ErrorKind::BrokenPipe => {}
            _ => drop(writeln!(io::stderr(), "standfast: {self}")),
        }
        self.exit_code()
    }
}
