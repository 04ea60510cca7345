//! The words of the findings about what apps' requests meet.

use std::time::Duration;

use super::finding::{Finding, Kind};
use super::units;

pub(crate) fn master_silent(length: Duration) -> Finding {
    let message = format!(
        "the master has not answered for {}",
        units::duration(length)
    );
    let remedy = "It is replaced if that lasts for down_after. Look for a slow command with \
                  `SLOWLOG GET`, and at its host's load and network.";
    Finding::new(Kind::Stalled, message, remedy)
}

pub(crate) fn kept_waiting(length: Duration) -> Finding {
    let length = units::duration(length);
    let message =
        format!("an app has waited {length} for a reply, though the master answers this proxy");
    let remedy = "`standfast clients` shows what it waits for. Look for `CLIENT PAUSE` on the master, \
                  and for a slow replica.";
    Finding::new(Kind::Stalled, message, remedy)
}

/// `code` is the error's first word, and `requests` says whose and how many.
pub(crate) fn refused(code: &str, requests: &str) -> Option<Finding> {
    let (cause, remedy) = match code {
        "OOM" => (
            "it has reached maxmemory",
            "Raise maxmemory, set a maxmemory-policy that evicts, or delete keys.",
        ),
        "MISCONF" => (
            "it cannot write to its disk",
            "Free space in its data directory, and run `BGSAVE` there.",
        ),
        "NOREPLICAS" => (
            "it has fewer replicas than min-replicas-to-write",
            "Mend a replica, or lower that setting.",
        ),
        "BUSY" => (
            "a script is still running",
            "Run `SCRIPT KILL` or `FUNCTION KILL`.",
        ),
        "LOADING" => (
            "it is loading its data",
            "Wait. `INFO persistence` there says for how long.",
        ),
        _ => return None,
    };
    let message = format!("Redis refuses {requests} with {code}, because {cause}");
    Some(Finding::new(Kind::RequestsRefused, message, remedy).about(code))
}
