//! The command line: one module for each subcommand.

mod check;
mod connection;
mod demo;
mod error;
mod logging;
mod remote;
mod run;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::threads::runtime;
use error::CliError;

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
    command: CliCommand,
}

#[derive(Subcommand)]
enum CliCommand {
    /// Serve apps, watch the Redis nodes, and fail over
    Run(run::RunArgs),
    /// Start three Redis nodes and three proxies on loopback, and show a failover under load
    Demo(demo::DemoArgs),
    /// Try the configuration, each node's permissions and the quorum
    Check(check::CheckArgs),
    /// Show the masters, their replicas and the voters
    Status(remote::status::StatusArgs),
    /// Print recent events, then follow new ones
    Events(remote::events::EventsArgs),
    /// Move a master to one of its replicas, without losing a write
    Switchover(remote::switchover::SwitchoverArgs),
    /// List the apps that are connected to this proxy, or close one
    Clients(remote::clients::ClientsArgs),
    /// Show the commands, keys and apps that load a master
    Top(remote::top::TopArgs),
    /// Stop automatic failovers and repairs on every voter, for a while
    Pause(remote::pause::PauseArgs),
    /// End a pause early
    Resume(remote::pause::ResumeArgs),
    /// Have the proxy read its configuration again, and say whether it took it
    Reload(remote::reload::ReloadArgs),
    /// Replace the running proxy with the binary that is now installed, and keep its clients
    Upgrade(remote::upgrade::UpgradeArgs),
    /// Remove a retired node or voter from every proxy
    Forget(remote::forget::ForgetArgs),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Write a man page for each command into a directory
    #[command(hide = true)]
    Manual { directory: PathBuf },
}

/// Runs the `standfast` program with this process's arguments.
pub fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        CliCommand::Run(args) => args.run(VERSION),
        CliCommand::Demo(args) => args.run(),
        CliCommand::Check(args) => args.run(),
        CliCommand::Status(args) => ask(args.run()),
        CliCommand::Events(args) => ask(args.run()),
        CliCommand::Switchover(args) => ask(args.run()),
        CliCommand::Clients(args) => ask(args.run()),
        CliCommand::Top(args) => ask(args.run()),
        CliCommand::Pause(args) => ask(args.run()),
        CliCommand::Resume(args) => ask(args.run()),
        CliCommand::Reload(args) => ask(args.run()),
        CliCommand::Upgrade(args) => ask(args.run()),
        CliCommand::Forget(args) => ask(args.run()),
        CliCommand::Completions { shell } => completions(shell),
        CliCommand::Manual { directory } => manual(&directory),
    };
    outcome.unwrap_or_else(CliError::report)
}

/// Runs a command that talks to a running proxy.
fn ask(command: impl Future<Output = Result<(), CliError>>) -> Result<ExitCode, CliError> {
    runtime()?.block_on(command).map(|()| ExitCode::SUCCESS)
}

fn completions(shell: clap_complete::Shell) -> Result<ExitCode, CliError> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "standfast", &mut script);
    io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}

fn manual(directory: &Path) -> Result<ExitCode, CliError> {
    std::fs::create_dir_all(directory)?;
    clap_mangen::generate_to(Cli::command(), directory)?;
    Ok(ExitCode::SUCCESS)
}
