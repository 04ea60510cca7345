//! Finds out what a node's ACL denies and whether it saves, before a failover depends on it.

use std::io;

use super::link::{Connection, Endpoint};
use super::wire::{self, HELLO_CHANNEL};
use crate::config::{Address, Credentials};
use crate::engine::Audit;
use crate::net::Connector;
use crate::resp::codec::Frame;

/// Each ACL rule, with a command that needs it.
type Needs = &'static [(&'static str, &'static [&'static str])];

const WATCHING: Needs = &[
    ("ping", &["PING"]),
    ("info", &["INFO", "replication"]),
    ("subscribe", &["SUBSCRIBE", HELLO_CHANNEL]),
];

/// These are only ever queued in a transaction that is never executed.
const VOTING: Needs = &[
    ("publish", &["PUBLISH", HELLO_CHANNEL, ""]),
    ("unsubscribe", &["UNSUBSCRIBE"]),
    ("slaveof", &["SLAVEOF", "nowhere", "no-port"]),
    ("config|rewrite", &["CONFIG", "REWRITE"]),
    ("client|kill", &["CLIENT", "KILL", "TYPE", "no-type"]),
    ("client|pause", &["CLIENT", "PAUSE", "no-time", "WRITE"]),
    ("client|unpause", &["CLIENT", "UNPAUSE"]),
    ("script|kill", &["SCRIPT", "KILL"]),
];

/// Asks as a voter, or else as an observer. Changes nothing on the node, and has no deadline of its own.
pub(crate) async fn audit(
    connector: &Connector,
    address: &Address,
    credentials: Option<&Credentials>,
    voter: bool,
) -> io::Result<Audit> {
    let endpoint = Endpoint {
        needs_proof: false,
        connector: connector.clone(),
        address: address.clone(),
        logins: Vec::from_iter(credentials.cloned()),
    };
    let mut connection = Connection::open(&endpoint, "standfast-audit").await?;
    let username = credentials.and_then(|it| it.username.as_deref());
    let may_save_snapshots = !voter || may_save_snapshots(&mut connection, username).await?;
    let mut missing = Vec::new();
    if voter {
        missing = try_all(
            &mut connection,
            &[("multi", &["MULTI"]), ("exec", &["EXEC"])],
        )
        .await?;
        if missing.is_empty() && connection.call(&["MULTI"]).await?.is_none() {
            missing = try_all(&mut connection, VOTING).await?;
        }
    }
    missing.extend(try_all(&mut connection, WATCHING).await?);
    Ok(Audit {
        denied: missing,
        may_save_snapshots,
    })
}

/// The least ACL has no `CONFIG GET`, and a refusal would show in the node's ACL log.
async fn may_save_snapshots(connection: &mut Connection, user: Option<&str>) -> io::Result<bool> {
    const QUESTION: [&str; 3] = ["CONFIG", "GET", "save"];
    if let Some(user) = user {
        let trial = [&["ACL", "DRYRUN", user][..], &QUESTION].concat();
        if !matches!(connection.ask(&trial).await?, Frame::SimpleString(_)) {
            return Ok(true);
        }
    }
    let answer = connection.ask(&QUESTION).await?;
    Ok(wire::texts(&answer) != ["save", ""])
}

async fn try_all(connection: &mut Connection, needs: Needs) -> io::Result<Vec<&'static str>> {
    let mut missing = Vec::new();
    for (rule, command) in needs {
        let error = connection.call(command).await?.unwrap_or_default();
        if error.contains("NOPERM") || error.starts_with("ERR unknown command") {
            missing.push(*rule);
        }
    }
    Ok(missing)
}
