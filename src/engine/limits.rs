//! The bounds and fixed timers that more than one part of the engine relies on.

use std::time::Duration;

/// For each master. Past these, further nodes and voters are ignored and a problem is shown.
pub(super) const NODES_MAX: usize = 64;
pub(super) const PEERS_MAX: usize = 64;

/// How long a node or a peer may owe a reply before a decision goes ahead without it.
pub(super) const PATIENCE: Duration = Duration::from_millis(500);

/// A leader acts only on reports younger than this, and voters wait as long for a silent leader.
pub(super) const LEASE: Duration = Duration::from_secs(1);

/// Leaves time for each voter to write its vote to a slow disk.
pub(super) const ELECTION_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) const HELLO_PERIOD: Duration = Duration::from_secs(2);

/// Voters and replicas take a moment to find each other after a start or a failover.
pub(super) const SETTLING_TIME: Duration = Duration::from_secs(3);
