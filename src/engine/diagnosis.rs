//! What is wrong with a replica's replication. The status and `standfast check` both judge by this.

use std::time::Duration;

use super::info::Info;
use crate::config::Address;
use crate::findings::Finding;
use crate::findings::nodes::{self, LAG_MAX};

/// What has been seen of a node that should follow the master.
pub(crate) struct ReplicaFacts<'a> {
    pub address: &'a Address,
    pub info: &'a Info,
    pub aims_at_master: bool,
    /// If it does not aim at the master, whether it aims at another of the master's nodes.
    pub aims_at_known_node: bool,
    pub is_copying: bool,
    /// How far it trails, in time and in bytes.
    pub lag: Option<(Duration, u64)>,
}

impl ReplicaFacts<'_> {
    pub fn findings(&self, master: &Address) -> Vec<Finding> {
        let writable = (self.info.is_writable_replica()).then(|| nodes::writable(self.address));
        self.link(master).into_iter().chain(writable).collect()
    }

    fn link(&self, master: &Address) -> Option<Finding> {
        let address = self.address;
        Some(match self.info.points_at() {
            _ if self.aims_at_master && self.info.link_up() => {
                let (lag, bytes) = self.lag.filter(|(lag, _)| *lag >= LAG_MAX)?;
                nodes::lags(address, lag, bytes)
            }
            _ if self.aims_at_master && self.is_copying => nodes::copying(address),
            _ if self.aims_at_master => nodes::link_down(address),
            Some(upstream) if self.aims_at_known_node => nodes::chained(address, upstream, master),
            upstream => nodes::strays(address, upstream, master),
        })
    }
}
