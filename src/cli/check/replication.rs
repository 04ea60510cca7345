//! Whether each node keeps its role, each replica its copy, and one of them could take over.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::report::Report;
use super::rights::NodeLogin;
use crate::config::{Address, Durability, MasterConfig};
use crate::engine::{Info, LagWatch, ReplicaFacts};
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

pub(super) async fn check(
    login: &NodeLogin<'_>,
    master: &VisitedNode,
    replicas: &[VisitedNode],
    report: &mut Report,
) {
    // A lone node has no role to forget.
    let all = [master]
        .into_iter()
        .chain(replicas)
        .filter(|_| !replicas.is_empty());
    let mut findings: Vec<_> = all.filter_map(memory_of_role).collect();
    let began = Instant::now();
    for replica in replicas {
        let mut facts = facts(replica, master, replicas).await;
        if facts.aims_at_master && replica.info.link_up() {
            facts.lag = lag(login, &replica.address, master.info.offset(), began).await;
        }
        findings.extend(facts.findings(&master.address));
    }
    findings.retain(|finding| !finding.is_among(&login.config.intended));
    for finding in findings {
        report.finding(&login.config.name, finding);
    }
    count_successors(login.config, master, replicas, report);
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

async fn facts<'a>(
    replica: &'a VisitedNode,
    master: &VisitedNode,
    replicas: &[VisitedNode],
) -> ReplicaFacts<'a> {
    let VisitedNode { address, info } = replica;
    let mut is_chained = false;
    for (upstream, other) in info.points_at().into_iter().cycle().zip(replicas) {
        is_chained |= is_same_node(upstream, &other.address).await;
    }
    // It may know the master by any address, so only its stream can show that it follows another.
    let has_strayed = info.link_up() && info.current.id != master.info.current.id;
    ReplicaFacts {
        address,
        info,
        aims_at_master: info.points_at().is_some() && !is_chained && !has_strayed,
        aims_at_known_node: is_chained,
        is_copying: info.upstream.as_ref().and_then(|it| it.copied_bytes) > Some(0),
        lag: None,
    }
}

/// Watches a replica until it has what the master had `written` when the check `began`, or lags.
async fn lag(
    login: &NodeLogin<'_>,
    replica: &Address,
    written: u64,
    began: Instant,
) -> Option<(Duration, u64)> {
    let mut node = login.open(replica).await.ok()?;
    let mut watch = LagWatch::default();
    watch.observe(Duration::ZERO, written, 0);
    loop {
        let reply = node.query(&["INFO", "replication"]).await.ok()?;
        let reached = Info::parse(bytes(&reply)?)?.offset();
        watch.observe(began.elapsed(), written, reached);
        if reached >= written || watch.lag() >= Some(LAG_MAX) {
            return Some((watch.lag()?, written.saturating_sub(reached)));
        }
        sleep(PAUSE).await;
    }
}

fn count_successors(
    config: &MasterConfig,
    master: &VisitedNode,
    replicas: &[VisitedNode],
    report: &mut Report,
) {
    let (name, count) = (&config.name, replicas.len());
    let mut promotable = count;
    for replica in replicas {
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
