//! `standfast run`: the life of the process, from its first socket to its last signal.

mod hand_over;
mod lifeline;
mod listeners;
mod protocol;
mod server;
mod signals;
mod take_over;

use std::io;
use std::os::fd::AsFd;
use std::process::ExitCode;

use clap::Args;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sd_notify::NotifyState;

use super::error::CliError;
use super::logging::LogArgs;
use crate::config::{Config, Flags, LoadError};
use crate::net::Listener;
use crate::sentinel::{ProcessRequest, Upgraded};
use crate::threads::runtime;
use hand_over::{UpgradeError, hand_over};
use lifeline::Lifeline;
use server::Server;
pub(super) use signals::StopSignals;
use signals::{Signals, Wish};
use take_over::take_over;

#[derive(Args)]
pub(super) struct RunArgs {
    #[command(flatten)]
    flags: Flags,
    #[command(flatten)]
    log: LogArgs,
    /// Replace the process at the other end of standard input, which gives this flag in an upgrade
    #[arg(long, hide = true)]
    take_over: bool,
}

impl RunArgs {
    pub fn run(self, version: &str) -> Result<ExitCode, CliError> {
        let inherited = Listener::inherited()?;
        let _log = self.log.install();
        raise_descriptor_limit();
        let runtime = runtime()?;
        let outcome = runtime.block_on(self.live(inherited, version));
        // After a second signal, the drain is still running on a thread of this runtime.
        runtime.shutdown_background();
        Ok(outcome.unwrap_or_else(|failure| {
            tracing::error!("{failure}");
            failure.exit_code()
        }))
    }

    async fn live(&self, inherited: Vec<Listener>, version: &str) -> Result<ExitCode, CliError> {
        let mut signals = Signals::install()?;
        let (server, mut lifeline, keeper) = if self.take_over {
            let (server, lifeline) = take_over(self.load(), version).await?;
            (server, Lifeline::taken_over(lifeline)?, None)
        } else {
            let (lifeline, keeper) = Lifeline::new()?;
            (
                Server::start(self.load()?, inherited)?,
                lifeline,
                Some(keeper),
            )
        };
        notify(&[NotifyState::Ready]);
        let outcome = self.serve(server, &mut signals, &mut lifeline).await;
        let Ok(Some(replaced)) = outcome else {
            lifeline.report_exit(outcome.is_err().into()).await;
            return Ok(outcome.map(|_| ExitCode::SUCCESS)?);
        };
        drop(lifeline);
        let retirement = tokio::spawn(replaced.retire());
        match keeper {
            Some(keeper) => Ok(keeper.keep(&mut signals).await?),
            None => Ok(retirement
                .await
                .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)),
        }
    }

    /// Returns the server if another process has replaced it, and `None` once it has shut down.
    async fn serve(
        &self,
        mut server: Server,
        signals: &mut Signals,
        lifeline: &mut Lifeline,
    ) -> io::Result<Option<Server>> {
        let stopped_at_once = || {
            io::Error::other(
                "stopped at once by a second signal, or because the first process was killed",
            )
        };
        loop {
            tokio::select! {
                wish = next_wish(signals, lifeline) => match wish {
                    Wish::Reload => drop(self.reload(&mut server)),
                    Wish::Stop => break,
                    Wish::StopAtOnce => return Err(stopped_at_once()),
                },
                Some(request) = server.requests.recv() => match request {
                    ProcessRequest::Reload(asker) => drop(asker.send(self.reload(&mut server))),
                    ProcessRequest::Upgrade(asker) => {
                        let outcome;
                        (server, outcome) = upgrade(server, lifeline).await?;
                        let is_replaced = outcome.is_ok();
                        asker.send(outcome).ok();
                        if is_replaced {
                            return Ok(Some(server));
                        }
                    }
                },
            }
        }
        notify(&[NotifyState::Stopping]);
        // A terminal or a service manager signals both this process and its keeper, which counts as once.
        let impatience = async { while next_wish(signals, lifeline).await != Wish::StopAtOnce {} };
        tokio::select! {
            stopped = server.shutdown() => stopped.map(|()| None),
            () = impatience => Err(stopped_at_once()),
        }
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

async fn next_wish(signals: &mut Signals, lifeline: &mut Lifeline) -> Wish {
    tokio::select! {
        wish = signals.next() => wish,
        wish = lifeline.next() => wish,
    }
}

/// On another thread, so that the admin port answers meanwhile.
async fn upgrade(
    server: Server,
    lifeline: &Lifeline,
) -> io::Result<(Server, Result<Upgraded, String>)> {
    let lifeline = lifeline.socket().try_clone_to_owned();
    let work = move || {
        let lifeline = lifeline.map_err(|error| UpgradeError::CalledOff(error.to_string()));
        let outcome = lifeline.and_then(|it| hand_over(&server, it.as_fd()));
        (server, outcome)
    };
    match tokio::task::spawn_blocking(work).await? {
        (server, Ok(upgraded)) => {
            tracing::info!("standfast {} has taken over", upgraded.version);
            Ok((server, Ok(upgraded)))
        }
        (server, Err(UpgradeError::CalledOff(cause))) => {
            tracing::error!("upgrade called off, this process goes on: {cause}");
            Ok((server, Err(cause)))
        }
        (_, Err(UpgradeError::Fatal(error))) => Err(error),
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
