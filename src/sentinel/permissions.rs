//! Finds out what a node's ACL denies, before a failover depends on it.

use std::io;

use super::link::{Connection, Endpoint};
use super::wire::HELLO_CHANNEL;
use crate::config::{Address, Credentials};
use crate::net::Connector;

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

/// The commands that a voter, or else an observer, needs on this node and may not run. Changes
/// nothing on the node, and has no deadline of its own.
pub(crate) async fn missing_permissions(
    connector: &Connector,
    address: &Address,
    credentials: Option<&Credentials>,
    voter: bool,
) -> io::Result<Vec<&'static str>> {
    let endpoint = Endpoint {
        needs_proof: false,
        connector: connector.clone(),
        address: address.clone(),
        logins: Vec::from_iter(credentials.cloned()),
    };
    let mut connection = Connection::open(&endpoint, "standfast-audit").await?;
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
    Ok(missing)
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
