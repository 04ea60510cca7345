//! The Sentinel port: what peers, Sentinel-aware clients and the command line talk to.
//!
//! Queries are answered from the status board, so they never wait for the engine or delay it.
//! Only votes, hellos and changes reach the engine.

mod authorization;
mod changes;
mod client;
mod clients;
mod commands;
mod connection;
mod crash;
mod globals;
mod handshake;
mod info;
mod limits;
#[cfg(any(test, fuzzing))]
pub(super) mod offline;
mod pubsub;
mod queries;
mod records;
mod reply;
mod session;
mod standfast;

use std::sync::Arc;
use std::time::Instant;

use prometheus::Registry;
use tokio::sync::watch;
use tokio::task::JoinSet;

use self::clients::Clients;
use self::crash::CrashPoints;
use self::limits::Refusals;
use super::scripts::Scripts;
use super::{Control, Process};
use crate::config::{Config, glob};
use crate::net::Acceptor;
use crate::status::StatusBoard;

/// Subscribing to this very name gives every event as JSON. No pattern matches it.
pub(crate) const EVENTS_CHANNEL: &str = "__standfast__:events";

/// What all of the port's clients share.
pub(super) struct Port {
    board: Arc<StatusBoard>,
    control: Control,
    scripts: Scripts,
    process: Process,
    config: watch::Receiver<Arc<Config>>,
    clients: Arc<Clients>,
    refusals: Refusals,
    crash_points: CrashPoints,
    started: Instant,
}

impl Port {
    pub fn new(
        board: Arc<StatusBoard>,
        control: Control,
        scripts: Scripts,
        process: Process,
        config: watch::Receiver<Arc<Config>>,
        registry: &Registry,
    ) -> Self {
        Self {
            board,
            control,
            scripts,
            process,
            config,
            clients: Arc::new(Clients::new(limits::clients_max(), registry)),
            refusals: Refusals::new(registry),
            crash_points: CrashPoints::default(),
            started: Instant::now(),
        }
    }

    /// Runs until it is dropped, which also closes every client.
    pub async fn serve(self, acceptor: Acceptor) {
        let port = Arc::new(self);
        let mut tasks = JoinSet::new();
        tasks.spawn(crash::watch(Arc::clone(&port)));
        let tasks_max = tasks.len() + limits::connections_max();
        let mut reloads = port.config.clone();
        loop {
            tokio::select! {
                accepted = acceptor.accept(), if tasks.len() < tasks_max => match accepted {
                    Ok(incoming) => drop(tasks.spawn(connection::serve(Arc::clone(&port), incoming))),
                    Err(error) => tracing::debug!(%error, "the Sentinel port cannot accept"),
                },
                Some(_) = tasks.join_next() => {}
                Ok(()) = reloads.changed() => port.clients.dismiss_removed(&port.config().sentinel.users),
            }
        }
    }

    fn config(&self) -> Arc<Config> {
        Arc::clone(&self.config.borrow())
    }
}
