//! Whether each node keeps its role, each replica its copy, and one of them could take over.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::checklist::Checklist;
use super::rights::NodeLogin;
use crate::config::{Address, Durability, MasterConfig};
use crate::engine::{Goal, Info, Lag, ReplicaFacts};
use crate::findings::Finding;
use crate::findings::nodes::{self, LAG_MAX};
use crate::net::is_same_node;
use crate::resp::InfoFields;
use crate::resp::codec::bytes;

const PAUSE: Duration = Duration::from_millis(20);

pub(super) struct VisitedNode {
    pub address: Address,
    pub info: Info,
}

/// One master and all the other nodes that have answered.
pub(super) struct Topology<'a> {
    pub login: &'a NodeLogin<'a>,
    pub master: &'a VisitedNode,
    pub replicas: &'a [VisitedNode],
}

impl Topology<'_> {
    pub async fn check(&self, report: &mut Checklist) {
        let (config, mut findings) = (self.login.config, Vec::new());
        // A lone node has no role to forget.
        if !self.replicas.is_empty() {
            findings.extend(memory_of_role(self.master));
            findings.extend(self.replicas.iter().filter_map(memory_of_role));
        }
        let began = Instant::now();
        for replica in self.replicas {
            let mut facts = self.facts(replica).await;
            if facts.aims_at_master && replica.info.link_up() {
                facts.lag = self.lag(&replica.address, began).await;
            }
            findings.extend(facts.findings(&self.master.address));
        }
        findings.retain(|finding| !finding.is_among(&config.intended));
        for finding in findings {
            report.finding(&config.name, finding);
        }
        self.count_successors(config, report);
    }

    async fn facts<'a>(&self, replica: &'a VisitedNode) -> ReplicaFacts<'a> {
        let VisitedNode { address, info } = replica;
        let mut is_chained = false;
        for (upstream, other) in info.points_at().into_iter().cycle().zip(self.replicas) {
            is_chained |= is_same_node(upstream, &other.address).await;
        }
        // It may know the master by any address, so only its stream can show that it follows another.
        let has_strayed = info.link_up() && info.current.id != self.master.info.current.id;
        ReplicaFacts {
            address,
            info,
            aims_at_master: info.points_at().is_some() && !is_chained && !has_strayed,
            aims_at_known_node: is_chained,
            is_copying: info.upstream.as_ref().and_then(|it| it.copied_bytes) > Some(0),
            lag: None,
        }
    }

    /// Watches a replica until it has all that the master had when the check `began`, and returns
    /// its lag if that takes too long.
    async fn lag(&self, replica: &Address, began: Instant) -> Option<(Duration, u64)> {
        let mut node = self.login.open(replica).await.ok()?;
        let (mut lag, offset) = (Lag::default(), self.master.info.offset());
        let goal = |at| Goal::new(offset, at);
        lag.observe(goal(Duration::ZERO), None);
        loop {
            let reply = node.query(&["INFO", "replication"]).await.ok()?;
            let reached = Info::parse(bytes(&reply)?)?.offset();
            if lag.observe(goal(began.elapsed()), Some(reached)) {
                return None;
            } else if let Some(length) = lag.length().filter(|it| *it >= LAG_MAX) {
                return Some((length, offset - reached));
            }
            sleep(PAUSE).await;
        }
    }

    fn count_successors(&self, config: &MasterConfig, report: &mut Checklist) {
        let (name, master, count) = (&config.name, self.master, self.replicas.len());
        let mut promotable = count;
        for replica in self.replicas {
            if let Some((obstacle, remedy)) = obstacle(&replica.info, &master.info) {
                let message = format!("cannot be promoted: {obstacle}");
                report.warning(&replica.address, message, remedy);
                promotable -= 1;
            }
        }
        if count == 0 {
            let (host, port) = (master.address.host(), master.address.port());
            let remedy = format!("Start one with: replicaof {host} {port}");
            report.warning(name, "has no replica to fail over to", remedy);
        } else if promotable == 0 {
            let remedy = "Mend one of the replicas above.";
            report.error(name, "no replica can be promoted", remedy);
        } else {
            let message = format!("{promotable} of {count} replicas can be promoted");
            report.ok(name, message);
        }
        if config.durability == Durability::Replicated && count < config.min_acks {
            let message = format!(
                "min_acks is {}, so with {count} replicas every write is in doubt",
                config.min_acks
            );
            report.error(name, message, "Add replicas, or lower min_acks.");
        }
    }
}

fn memory_of_role(VisitedNode { address, info }: &VisitedNode) -> Option<Finding> {
    let process = info.process.as_ref()?;
    if !process.has_config_file {
        return Some(nodes::no_config_file(address));
    }
    // Since Redis 7.0, the counts show a command that has been tried and has never worked.
    let counts = InfoFields::new(&process.text).pairs("cmdstat_config|rewrite")?;
    let calls: u64 = counts.number("calls")?;
    (calls > 0 && counts.number("failed_calls") == Some(calls))
        .then(|| nodes::rewrite_fails(address, "its log has the error"))
}

/// Why a replica could not replace `master`, and the remedy.
fn obstacle(replica: &Info, master: &Info) -> Option<(&'static str, &'static str)> {
    if !replica.link_up() {
        let remedy = "See its log: masterauth, masteruser or tls-replication may be missing.";
        Some(("its link to the master is down", remedy))
    } else if replica.current.id != master.current.id {
        let remedy = "Point it at the master with REPLICAOF.";
        Some(("it does not share the master's history", remedy))
    } else if replica.upstream.as_ref()?.priority == 0 {
        let remedy = "Raise it, unless that is intended.";
        Some(("its replica-priority is 0", remedy))
    } else {
        None
    }
}
