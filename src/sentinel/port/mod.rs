//! The Sentinel port: what peers, Sentinel-aware clients and the command line talk to.
//!
//! Queries are answered from the status board, so they never wait for the engine or delay it.
//! Only votes, hellos and changes reach the engine.

mod authorization;
mod changes;
mod client;
mod client_command;
mod clients;
mod commands;
mod connection;
mod crash;
mod dispatch;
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
mod roster;
mod shared;
mod standfast;
mod top;
mod words;

use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::timeout;

pub(crate) use pubsub::EVENTS_CHANNEL;
pub(super) use shared::Port;

use crate::net::{Acceptor, OpenFiles, accept_any};

/// The client that has asked for an upgrade gets this long to read the answer.
const LAST_ANSWER_TIMEOUT: Duration = Duration::from_secs(2);

/// Runs until the configuration's sender is dropped.
pub(super) async fn serve(port: Port, acceptors: Vec<Acceptor>) {
    let port = Arc::new(port);
    let mut tasks = JoinSet::new();
    let watched = Arc::clone(&port);
    tokio::spawn(async move { watched.crash_points.watch(&watched.board).await });
    tokio::spawn(roster::keep(Arc::clone(&port)));
    let tasks_max = OpenFiles::allowed().sentinel_connections();
    let mut reloads = port.config.clone();
    let mut suspension = port.process.is_suspended.subscribe();
    loop {
        let is_open = !*suspension.borrow_and_update();
        tokio::select! {
            _ = suspension.changed() => {}
            accepted = accept_any(&acceptors), if is_open && tasks.len() < tasks_max => match accepted {
                Ok(incoming) => drop(tasks.spawn(connection::serve(Arc::clone(&port), incoming))),
                Err(error) => tracing::debug!(%error, "the Sentinel port cannot accept"),
            },
            Some(_) = tasks.join_next() => {}
            reloaded = reloads.changed() => match reloaded {
                Ok(()) => port.clients.dismiss_removed(&port.config().sentinel.users),
                Err(_) if is_open => return,
                Err(_) => return drop(timeout(LAST_ANSWER_TIMEOUT, tasks.join_all()).await),
            },
        }
    }
}
