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
mod shared;
mod standfast;
mod words;

use std::sync::Arc;

use tokio::task::JoinSet;

pub(crate) use pubsub::EVENTS_CHANNEL;
pub(super) use shared::Port;

use crate::net::{Acceptor, OpenFiles};

/// Runs until it is dropped, which also closes every client.
pub(super) async fn serve(port: Port, acceptor: Acceptor) {
    let port = Arc::new(port);
    let mut tasks = JoinSet::new();
    let watched = Arc::clone(&port);
    tasks.spawn(async move { watched.crash_points.watch(&watched.board).await });
    let tasks_max = tasks.len() + OpenFiles::allowed().sentinel_connections();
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
