//! The command line: one module for each subcommand.

mod check;
mod connection;
mod demo;
mod failure;
mod logging;
mod remote;
mod run;
mod runtime;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use failure::Failure;

const VERSION: &str = concat!(
    env!("CARGO_PKG_VERSION"),
    " (",
    env!("STANDFAST_COMMIT"),
    ")"
);

/// A Redis proxy with Sentinel built in: apps keep their connections through a failover.
#[derive(Parser)]
#[command(version = VERSION)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Serve apps, watch the Redis nodes, and fail over
    Run(run::RunArgs),
    /// Start three Redis nodes and three proxies on loopback, and show a failover under load
    Demo(demo::DemoArgs),
    /// Try the configuration, each node's permissions and the quorum
    Check(check::CheckArgs),
    /// Show the masters, their replicas and the voters
    Status(remote::status::Args),
    /// Print recent events, then follow new ones
    Events(remote::events::Args),
    /// Move a master to one of its replicas, without losing a write
    Switchover(remote::switchover::Args),
    /// List the apps that are connected to this proxy, or close one
    Clients(remote::clients::Args),
    /// Stop automatic failovers and repairs on every voter, for a while
    Pause(remote::pause::PauseArgs),
    /// End a pause early
    Resume(remote::pause::ResumeArgs),
    /// Have the proxy read its configuration again, and say whether it took it
    Reload(remote::reload::Args),
    /// Remove a retired voter from every peer
    Forget(remote::forget::Args),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Write a man page for each command into a directory
    #[command(hide = true)]
    Manual { directory: PathBuf },
}

/// Runs the `standfast` program with this process's arguments.
pub fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Run(args) => args.run(),
        Command::Demo(args) => args.run(),
        Command::Check(args) => args.run(),
        Command::Status(args) => Ok(args.run()),
        Command::Events(args) => Ok(args.run()),
        Command::Switchover(args) => Ok(args.run()),
        Command::Clients(args) => Ok(args.run()),
        Command::Pause(args) => Ok(args.run()),
        Command::Resume(args) => Ok(args.run()),
        Command::Reload(args) => Ok(args.run()),
        Command::Forget(args) => Ok(args.run()),
        Command::Completions { shell } => completions(shell),
        Command::Manual { directory } => manual(&directory),
    };
    outcome.unwrap_or_else(Failure::report)
}

fn completions(shell: clap_complete::Shell) -> Result<ExitCode, Failure> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "standfast", &mut script);
    io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}

fn manual(directory: &Path) -> Result<ExitCode, Failure> {
    std::fs::create_dir_all(directory)?;
    clap_mangen::generate_to(Cli::command(), directory)?;
    Ok(ExitCode::SUCCESS)
}
