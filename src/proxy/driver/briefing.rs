//! What the first connection to a node learns from it, and teaches it.

use std::io;

use bytes::Bytes;

use super::dialogue::converse;
use super::handle::Handle;
use super::pace::Pace;
use crate::net::Exchange;
use crate::proxy::command::CommandTable;
use crate::proxy::identity::Identity;
use crate::proxy::opening::{ConnectError, log_in};
use crate::resp::codec;
use crate::resp::view::{self, quote};

const SCRIPTS_PER_CALL: usize = 64;

/// Returns once the node is briefed, so that no connection serves an `EVALSHA` before the scripts
/// are there. `master` is the node's run id if it is the master, and `connect` opens a second
/// connection to it.
pub(super) async fn brief(
    handle: &Handle,
    pace: &Pace,
    master: Option<&str>,
    exchange: &mut Exchange,
    connect: impl AsyncFnOnce() -> Option<Exchange>,
) -> io::Result<()> {
    let untaught = || master.filter(|run_id| !handle.shared.is_carried_to(run_id));
    if handle.shared.knows_commands() && untaught().is_none() {
        return Ok(());
    }
    let _turn = pace.turn_to_brief().await;
    if !handle.shared.knows_commands() {
        learn_commands(handle, exchange).await?;
    }
    match untaught() {
        Some(run_id) => carry_over(handle, run_id, exchange, connect).await,
        None => Ok(()),
    }
}

async fn learn_commands(handle: &Handle, exchange: &mut Exchange) -> io::Result<()> {
    let shared = &handle.shared;
    let reply = exchange.ask(codec::command(&["COMMAND"])).await?;
    // After a temporary error, the next connection asks again.
    if !view::is_error(&reply) {
        shared.learn_commands(Some(CommandTable::from_reply(&reply)));
    } else if !view::is_temporary_error(&reply) {
        let (master, cause) = (handle.name(), quote(&reply));
        tracing::warn!(
            master,
            "clients cannot share connections, because COMMAND is refused: {cause}"
        );
        shared.learn_commands(None);
    }
    Ok(())
}

/// Gives a new master what Redis does not replicate.
async fn carry_over(
    handle: &Handle,
    run_id: &str,
    exchange: &mut Exchange,
    connect: impl AsyncFnOnce() -> Option<Exchange>,
) -> io::Result<()> {
    if !set_keyspace_events(handle, connect).await? {
        return Ok(());
    }
    for batch in handle.shared.script_bodies().chunks(SCRIPTS_PER_CALL) {
        let load = |body: &Bytes| codec::command(&[&b"SCRIPT"[..], b"LOAD", body]);
        let replies = exchange
            .call(&batch.iter().map(load).collect::<Vec<_>>())
            .await?;
        if replies.iter().any(|reply| view::is_temporary_error(reply)) {
            // The next connection loads them again.
            return Ok(());
        }
        if let Some(error) = replies.iter().find(|reply| view::is_error(reply)) {
            let (master, cause) = (handle.name(), quote(error));
            tracing::warn!(master, "cannot load a script on the new master: {cause}");
        }
    }
    handle.shared.note_carried_to(run_id);
    Ok(())
}

/// Repeats a client's `CONFIG SET` under that client's login, so that Redis judges it again.
/// Returns false if the next connection should try again.
async fn set_keyspace_events(
    handle: &Handle,
    connect: impl AsyncFnOnce() -> Option<Exchange>,
) -> io::Result<bool> {
    let Some((setter, classes)) = handle.shared.keyspace_events() else {
        return Ok(true);
    };
    let Some(mut exchange) = connect().await else {
        return Ok(false);
    };
    let setter = Identity {
        credentials: setter.credentials,
        ..Identity::default()
    };
    let set = codec::command(&[&b"CONFIG"[..], b"SET", b"notify-keyspace-events", &classes]);
    let has_own_login = handle.has_own_login();
    let cause = match converse(&mut exchange, |it| log_in(&setter, has_own_login, it)).await {
        Err(ConnectError::Io(error)) => return Err(error),
        Err(_) => "its client's login is refused".into(),
        Ok(_) => match exchange.ask(set).await? {
            reply if view::is_error(&reply) && !view::is_temporary_error(&reply) => quote(&reply),
            reply => return Ok(!view::is_error(&reply)),
        },
    };
    let master = handle.name();
    tracing::warn!(
        master,
        "cannot set notify-keyspace-events on the new master: {cause}"
    );
    Ok(true)
}
