//! The command line.

mod connection;
mod remote;

/// Runs the `standfast` program with this process's arguments.
pub fn main() -> std::process::ExitCode {
    std::process::ExitCode::FAILURE
}
