//! `standfast run`: the life of the process, from its first socket to its last signal.

mod listeners;
mod server;

use std::io;
use std::process::ExitCode;

use clap::Args;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sd_notify::NotifyState;
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::error::CliError;
use super::logging::LogArgs;
use crate::config::{Config, Flags, LoadError};
use crate::net::Listener;
use crate::threads::runtime;
use server::Server;

#[derive(Args)]
pub(super) struct RunArgs {
    #[command(flatten)]
    flags: Flags,
    #[command(flatten)]
    log: LogArgs,
}

impl RunArgs {
    pub fn run(self) -> Result<ExitCode, CliError> {
        let inherited = Listener::inherited()?;
        let _log = self.log.install();
        raise_descriptor_limit();
        let runtime = runtime()?;
        let outcome = runtime.block_on(self.serve(inherited));
        // After a second signal, the drain is still running on a thread of this runtime.
        runtime.shutdown_background();
        Ok(outcome.unwrap_or_else(|failure| {
            tracing::error!("{failure}");
            failure.exit_code()
        }))
    }

    async fn serve(&self, inherited: Vec<Listener>) -> Result<ExitCode, CliError> {
        let mut reloads = signal(SignalKind::hangup())?;
        let mut stops = StopSignals::install()?;
        let mut server = Server::start(self.load()?, inherited)?;
        notify(&[NotifyState::Ready]);
        loop {
            tokio::select! {
                _ = reloads.recv() => drop(self.reload(&mut server)),
                Some(request) = server.reload_requests.recv() => drop(request.send(self.reload(&mut server))),
                () = stops.next() => break,
            }
        }
        notify(&[NotifyState::Stopping]);
        tokio::select! {
            stopped = server.shutdown() => stopped?,
            () = stops.next() => return Err(io::Error::other("stopped at once by a second signal").into()),
        }
        Ok(ExitCode::SUCCESS)
    }

    fn load(&self) -> Result<Config, LoadError> {
        let (config, warnings) = self.flags.load()?;
        for warning in warnings {
            tracing::warn!("{warning}");
        }
        Ok(config)
    }

    fn reload(&self, server: &mut Server) -> Result<(), String> {
        if let Ok(now) = NotifyState::monotonic_usec_now() {
            notify(&[NotifyState::Reloading, now]);
        }
        let outcome = server.reload(self.load());
        // A line break would begin another assignment.
        let status = match &outcome {
            Ok(()) => String::new(),
            Err(cause) => format!("reload refused: {}", cause.replace(char::is_control, " ")),
        };
        notify(&[NotifyState::Ready, NotifyState::Status(&status)]);
        outcome
    }
}

/// SIGTERM and SIGINT.
pub(super) struct StopSignals {
    terminate: Signal,
    interrupt: Signal,
}

impl StopSignals {
    pub fn install() -> io::Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
        })
    }

    pub async fn next(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}

/// Does nothing unless systemd started us.
fn notify(states: &[NotifyState<'_>]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::warn!("cannot notify the service manager: {error}");
    }
}

/// The usual soft limit, 1,024, is too few for a proxy, and any process may raise it.
fn raise_descriptor_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let current = maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current, maximum }) {
        tracing::warn!("cannot raise the limit on open files: {error}");
    }
}
