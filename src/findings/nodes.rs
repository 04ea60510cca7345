//! The words of the findings about one node.

use std::time::Duration;

use super::finding::{Finding, Kind, shell_word};
use super::units;
use crate::config::Address;

/// Replicas acknowledge once a second, so a healthy one seems up to that far behind.
pub(crate) const LAG_MAX: Duration = Duration::from_secs(3);

/// What to do about a node or a voter that does not answer. `is_refusing` says that nothing listens there.
pub(crate) fn revive(address: &Address, is_refusing: bool) -> String {
    let advice = match is_refusing {
        true => "Start it.",
        false => {
            "It may be frozen, overloaded or cut off: look at its process, its host and the network."
        }
    };
    format!(
        "{advice} If it is retired, run `standfast forget {}`.",
        shell_word(address)
    )
}

pub(crate) fn down(node: &Address, is_refusing: bool) -> Finding {
    let message = format!("node {node} does not answer");
    Finding::new(Kind::NodeDown, message, revive(node, is_refusing)).about(node)
}

pub(crate) fn clustered(node: &Address) -> Finding {
    let message = format!(
        "node {node} belongs to a Redis Cluster, which standfast cannot serve or fail over"
    );
    let remedy = "List only standalone Redis nodes in nodes, and point apps at the cluster itself.";
    Finding::new(Kind::ClusterNode, message, remedy).about(node)
}

pub(crate) fn unknown_replica(address: &Address) -> Finding {
    let message = format!(
        "the master lists {address} as a replica, but no node has ever answered there, so it does not count"
    );
    let remedy = "If it is a sync tool, nothing is wrong. If it is a replica, correct its \
                  replica-announce-ip and replica-announce-port.";
    Finding::new(Kind::UnknownReplica, message, remedy).about(address)
}

pub(crate) fn disk_fails(node: &Address) -> Finding {
    let message = format!(
        "node {node} answers MISCONF and refuses writes, because it cannot write to its disk"
    );
    let remedy = "Free space in its data directory, or correct its permissions, and run `BGSAVE` \
                  there. Its log has the error.";
    Finding::new(Kind::NodeDiskFails, message, remedy).about(node)
}

pub(crate) fn no_config_file(node: &Address) -> Finding {
    let message =
        format!("node {node} has no config file, so it will forget its role at its next restart");
    let remedy = "Start it from a redis.conf that it may write.";
    Finding::new(Kind::NoConfigFile, message, remedy).about(node)
}

pub(crate) fn rewrite_fails(node: &Address, error: &str) -> Finding {
    let message = format!(
        "CONFIG REWRITE fails on node {node}, so it will forget its role at its next restart: {error}"
    );
    let remedy =
        "Let it write its config file and that file's directory, and run `CONFIG REWRITE` there.";
    Finding::new(Kind::RewriteFails, message, remedy).about(node)
}

pub(crate) fn link_down(node: &Address) -> Finding {
    let message = format!("the link from replica {node} to the master is down");
    let remedy = "See its log: masterauth, masteruser or tls-replication may be missing or wrong.";
    Finding::new(Kind::ReplicaUnlinked, message, remedy).about(node)
}

pub(crate) fn copying(node: &Address) -> Finding {
    let message =
        format!("the link from replica {node} to the master is down while it takes a full copy");
    let remedy = "Wait for it with `standfast status --wait 10m`.";
    Finding::new(Kind::ReplicaUnlinked, message, remedy).about(node)
}

pub(crate) fn lags(node: &Address, by: Duration, bytes: u64) -> Finding {
    let message = format!(
        "replica {node} lags {} and {} behind the master, which a failover to it would lose",
        units::duration(by),
        units::bytes(bytes)
    );
    let remedy =
        "Check its CPU, disk and network, and whether a slow command or CLIENT PAUSE holds it up.";
    Finding::new(Kind::ReplicaLags, message, remedy).about(node)
}

pub(crate) fn chained(node: &Address, upstream: &Address, master: &Address) -> Finding {
    let message = format!("replica {node} follows another replica, {upstream}, and not the master");
    Finding::new(Kind::ChainedReplica, message, repoint(master)).about(node)
}

/// `upstream` is neither the master nor one of its replicas. `None` for a second master.
pub(crate) fn strays(node: &Address, upstream: Option<&Address>, master: &Address) -> Finding {
    let message = match upstream {
        Some(upstream) => format!("replica {node} follows {upstream}, and not the master"),
        None => format!("node {node} follows no master"),
    };
    Finding::new(Kind::ReplicaStrays, message, repoint(master)).about(node)
}

pub(crate) fn writable(node: &Address) -> Finding {
    let message = format!("replica {node} accepts writes, which reach no other node");
    let remedy = "Run `CONFIG SET replica-read-only yes` and `CONFIG REWRITE` there.";
    Finding::new(Kind::WritableReplica, message, remedy).about(node)
}

fn repoint(master: &Address) -> String {
    let (host, port) = (shell_word(master.host()), master.port());
    format!("Unless the voters repoint it in a moment, run `REPLICAOF {host} {port}` there.")
}
