//! Which of the commands that standfast sends a node would refuse.
//!
//! Redis judges a command as it is queued in a transaction. The transaction is never executed, so
//! even `SLAVEOF NO ONE` can be tried on a live node.

use std::io;

use crate::cli::connection::Connection;
use crate::resp::codec::Frame;

/// ACL rules, and a command that needs them.
const NEEDED: &[(&str, &[&str])] = &[
    ("+ping", &["PING"]),
    ("+command", &["COMMAND"]),
    ("+slaveof", &["SLAVEOF", "NO", "ONE"]),
    ("+config|rewrite", &["CONFIG", "REWRITE"]),
    ("+client|setname", &["CLIENT", "SETNAME", "check"]),
    ("+client|kill", &["CLIENT", "KILL", "TYPE", "normal"]),
    ("+client|pause", &["CLIENT", "PAUSE", "1", "WRITE"]),
    ("+client|unpause", &["CLIENT", "UNPAUSE"]),
    ("+script|kill", &["SCRIPT", "KILL"]),
    ("+script|load", &["SCRIPT", "LOAD", "return"]),
    ("+wait", &["WAIT", "0", "0"]),
    ("+swapdb", &["SWAPDB", "0", "0"]),
    (
        "+subscribe &__sentinel__:hello",
        &["SUBSCRIBE", "__sentinel__:hello"],
    ),
    (
        "+publish &__sentinel__:hello",
        &["PUBLISH", "__sentinel__:hello", ""],
    ),
    (
        "+publish &__standfast__:barrier",
        &["PUBLISH", "__standfast__:barrier", ""],
    ),
];

/// The ACL rules to add. Takes the connection, because closing it is what discards the transaction.
pub(super) async fn missing(mut connection: Connection) -> io::Result<Vec<&'static str>> {
    for step in ["MULTI", "EXEC", "MULTI"] {
        if let Frame::Error(_) = connection.call(&[step]).await? {
            // Outside a transaction the commands below would run.
            return Ok(vec!["+multi", "+exec"]);
        }
    }
    let mut missing = Vec::new();
    for (rules, command) in NEEDED {
        if let Frame::Error(error) = connection.call(command).await?
            && (error.starts_with("NOPERM") || error.to_lowercase().starts_with("err unknown"))
        {
            missing.extend(rules.split(' '));
        }
    }
    missing.sort_unstable();
    missing.dedup();
    Ok(missing)
}
