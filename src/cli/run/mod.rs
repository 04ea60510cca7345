//! `standfast run`: the life of the process, from its first socket to its last signal.

mod hand_over;
mod lifeline;
mod listeners;
mod members;
mod protocol;
mod server;
mod signals;
mod take_over;

use std::io;
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use clap::Args;
use rustix::io::ioctl_fionread;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sd_notify::NotifyState;
use tokio::time::sleep;

use super::error::CliError;
use super::logging::LogArgs;
use crate::config::{Config, Flags, LoadError};
use crate::net::Listener;
use crate::sentinel::{ProcessRequest, Upgraded};
use crate::threads::runtime;
use hand_over::{UpgradeError, hand_over};
use lifeline::Lifeline;
use members::MembersWatch;
use server::{Retirement, Server};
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
        let log = self.log.install();
        raise_descriptor_limit();
        let (runtime, mut lifeline) = (runtime()?, None);
        let outcome = runtime.block_on(self.live(inherited, version, &mut lifeline));
        let exit_code = outcome.unwrap_or_else(|failure| {
            tracing::error!("{failure}");
            failure.exit_code()
        });
        // A container ends with the keeper, so the log must be written before the keeper is told.
        drop(log);
        if let Some(lifeline) = lifeline {
            runtime.block_on(lifeline.report_exit((exit_code != ExitCode::SUCCESS).into()));
        }
        // After a second signal, the drain is still running on a thread of this runtime.
        runtime.shutdown_background();
        Ok(exit_code)
    }

    /// `held` has the lifeline for as long as this is the process that serves.
    async fn live(
        &self,
        inherited: Vec<Listener>,
        version: &str,
        held: &mut Option<Lifeline>,
    ) -> Result<ExitCode, CliError> {
        let mut signals = Signals::install()?;
        let members = MembersWatch::new(self.flags.members.as_deref());
        let (server, lifeline, keeper) = if self.take_over {
            let (server, lifeline) = take_over(self.load(), version).await?;
            (server, Lifeline::taken_over(lifeline)?, None)
        } else {
            let (lifeline, keeper) = Lifeline::new()?;
            let server = Server::start(self.load()?, inherited)?;
            (server, lifeline, Some(keeper))
        };
        notify(&[NotifyState::Ready]);
        let lifeline = held.insert(lifeline);
        let Some(replaced) = self.serve(server, members, &mut signals, lifeline).await? else {
            return Ok(ExitCode::SUCCESS);
        };
        *held = None;
        let grace = replaced.config.shutdown_timeout;
        let Retirement { scripts, relays } = replaced.retire();
        if let Some(keeper) = keeper {
            return Ok(keeper.keep(&mut signals, scripts).await?);
        }
        // The process that serves may still need the relays to finish its requests.
        let stop = async {
            while signals.next().await == Wish::Reload {}
            sleep(grace).await;
        };
        tokio::select! {
            _ = async { (scripts.await, relays.await) } => {}
            () = stop => {}
        }
        Ok(ExitCode::SUCCESS)
    }

    /// Returns the server if another process has replaced it, and `None` once it has shut down.
    async fn serve(
        &self,
        mut server: Server,
        mut members: MembersWatch<'_>,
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
                () = members.changed() => drop(self.reload(&mut server)),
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
    let is_signalled = Arc::new(AtomicBool::new(false));
    let signal_flag = Arc::clone(&is_signalled);
    // This only looks. The signal, or the keeper's word of it, stays for the caller to act on.
    let signal_watch = tokio::spawn(async move {
        if let Ok(mut signals) = StopSignals::install() {
            signals.next().await;
            signal_flag.store(true, Ordering::Relaxed);
        }
    });
    let work = move || {
        let lifeline = lifeline.map_err(|error| UpgradeError::CalledOff(error.to_string()));
        let outcome = lifeline.and_then(|lifeline| {
            let has_word = || ioctl_fionread(&lifeline).is_ok_and(|unread| unread > 0);
            let is_stopping = || is_signalled.load(Ordering::Relaxed) || has_word();
            hand_over(&server, lifeline.as_fd(), is_stopping)
        });
        (server, outcome)
    };
    let outcome = tokio::task::spawn_blocking(work).await?;
    signal_watch.abort();
    match outcome {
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
