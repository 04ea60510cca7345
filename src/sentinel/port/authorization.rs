//! Whether a client may connect, and whether it may run a command.

use std::net::SocketAddr;

use super::pubsub::EVENTS_CHANNEL;
use super::reply::Error;
use crate::config::{Denial, SentinelConfig, User, Users};

/// Sentinel's commands that together show as much as standfast's status and events do.
const READ_TOPOLOGY: [&str; 3] = [
    "sentinel|masters",
    "sentinel|replicas",
    "sentinel|sentinels",
];

pub(super) fn check_origin(config: &SentinelConfig, from: Option<SocketAddr>) -> Result<(), Error> {
    // A listener on `::` sees an IPv4 client as `::ffff:127.0.0.1`.
    let is_local = from.is_some_and(|from| from.ip().to_canonical().is_loopback());
    if config.loopback_only && !is_local {
        let refusal = "DENIED this Sentinel port is in protected mode and has no password, so it \
                       serves only loopback: set requirepass, or protected-mode no";
        return Err(Error(refusal.to_owned()));
    }
    Ok(())
}

/// `logged_in` is the user as it was when the client logged in.
pub(super) fn check(
    users: &Users,
    logged_in: Option<&User>,
    command: &str,
    arguments: &[&str],
) -> Result<(), Error> {
    if matches!(command, "auth" | "hello" | "quit" | "standfast|prove") {
        return Ok(());
    }
    let user = logged_in.ok_or_else(|| Error("NOAUTH Authentication required.".to_owned()))?;
    // A reload changes a user's rights at once. A new password logs nobody out, so that it does not
    // cost the quorum.
    let user = users.enabled(user.name()).map_or(user, AsRef::as_ref);
    check_rights(user, command, arguments).map_err(|denial| {
        Error(match denial {
            Denial::Channel => "NOPERM No permissions to access a channel".to_owned(),
            Denial::Command => format!(
                "NOPERM User {} has no permissions to run the '{command}' command",
                user.name()
            ),
        })
    })
}

/// Sentinel's rules cannot name standfast's own commands. Each needs the right to the command
/// of Sentinel that does as much, so that `+@all -sentinel|reset` leaves no other way to drop a voter.
fn check_rights(user: &User, command: &str, arguments: &[&str]) -> Result<(), Denial> {
    let read_topology = || READ_TOPOLOGY.iter().try_for_each(|it| user.check(it, &[]));
    match command {
        "standfast|status" | "standfast|events" | "standfast|probe" | "standfast|present"
        | "standfast|proxies" | "standfast|share" => read_topology(),
        "standfast|clients" => user.check("client|list", &[]),
        "standfast|kill" => user.check("client|kill", &[]),
        "standfast|pause" | "standfast|resume" | "standfast|reload" => {
            user.check("sentinel|set", &[])
        }
        // Key names are apps' data, so seeing them takes as much as replacing the process.
        "standfast|upgrade" | "standfast|top" => user
            .check("sentinel|set", &[])
            .and(user.check("shutdown", &[])),
        "standfast|forget" => user.check("sentinel|reset", &[]),
        "subscribe" if arguments.contains(&EVENTS_CHANNEL) => {
            let mut others = arguments.to_vec();
            others.retain(|channel| *channel != EVENTS_CHANNEL);
            user.check(command, &others)?;
            read_topology().map_err(|_| Denial::Channel)
        }
        _ => user.check(command, arguments),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn protected_mode_serves_only_loopback() {
        let admits = |loopback_only, from: &str| {
            let config = SentinelConfig {
                loopback_only,
                ..SentinelConfig::default()
            };
            check_origin(&config, from.parse().ok()).is_ok()
        };
        for local in ["127.0.0.1:1", "[::1]:1", "[::ffff:127.0.0.1]:1"] {
            assert!(admits(true, local), "{local}");
        }
        for other in ["192.0.2.1:1", "[::ffff:192.0.2.1]:1", "unknown"] {
            assert!(!admits(true, other) && admits(false, other), "{other}");
        }
    }
}
