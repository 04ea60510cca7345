//! Finds a master's nodes, and judges whether one could take over.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::time::SystemTime;

use super::node::Node;
use super::permissions::Prober;
use super::report::Report;
use super::{receipts, replication};
use crate::cli::connection::{Connection, text};
use crate::config::{Address, Durability, InDoubt, MasterConfig, Role};
use crate::findings::Complaint;
use crate::findings::nodes::disk_fails;
use crate::net::Connector;
use crate::resp::codec::Frame;

/// Nodes name other nodes, so the walk needs an end.
const NODES_MAX: usize = 128;

/// Returns a connection to the master, if there is exactly one.
pub(super) async fn check(
    config: &MasterConfig,
    role: Role,
    report: &mut Report,
) -> Option<Connection> {
    // Unusable certificates have been reported already.
    let connector = Connector::for_nodes(config).ok()?;
    let prober = Prober {
        master: config,
        role,
        connector,
    };
    let nodes = survey(&prober, report).await;
    let (masters, replicas): (Vec<&Node>, Vec<&Node>) =
        nodes.values().partition(|node| node.is_master());
    let master = match masters[..] {
        [master] => master,
        [] => {
            report.error(
                &config.name,
                "no master can be reached",
                "List a running node in `nodes`.",
            );
            return None;
        }
        [first, second, ..] => {
            let message = format!("{} and {} are both masters", first.address, second.address);
            report.error(
                &config.name,
                message,
                "Make one a replica with REPLICAOF, or take it out of `nodes`.",
            );
            return None;
        }
    };
    for finding in replication::findings(&prober, master, &replicas).await {
        if !finding.is_among(&config.intended) {
            report.finding(&config.name, finding);
        }
    }
    judge_replicas(config, master, &replicas, report);
    prober.open(&master.address).await.ok()
}

/// Every node that answers, by run id, since one node can have several addresses.
async fn survey(prober: &Prober<'_>, report: &mut Report) -> BTreeMap<String, Node> {
    let mut nodes = BTreeMap::new();
    let mut visited = Vec::new();
    let mut queue: VecDeque<Address> = prober.master.nodes.iter().cloned().collect();
    while let Some(address) = queue.pop_front().filter(|_| visited.len() < NODES_MAX) {
        if visited.contains(&address) {
            continue;
        }
        match visit(prober, &address, report).await {
            Ok(node) => {
                queue.extend(node.neighbours());
                nodes.entry(node.field("run_id").to_owned()).or_insert(node);
            }
            Err(error) => report_unusable(&address, &error, report),
        }
        visited.push(address);
    }
    nodes
}

async fn visit(prober: &Prober<'_>, address: &Address, report: &mut Report) -> io::Result<Node> {
    let mut connection = prober.open(address).await?;
    let node = Node::new(address, text(&connection.query(&["INFO", "all"]).await?));
    let is_misconf =
        |pong: &Frame| matches!(pong, Frame::Error(error) if error.starts_with("MISCONF"));
    let disk = is_misconf(&connection.call(&["PING"]).await?).then(|| disk_fails(address));
    let expiry = connection
        .validity()
        .and_then(|it| it.finding(address, SystemTime::now()));
    for finding in disk.into_iter().chain(expiry) {
        report.finding(&prober.master.name, finding);
    }
    if node.field("role").is_empty() || node.field("cluster_enabled") == "1" {
        let remedy = "List only data nodes, and no Sentinel or Redis Cluster node, in `nodes`.";
        report.error(address, "is not a standalone Redis node", remedy);
        return Ok(node);
    }
    let role = if node.is_master() {
        "master"
    } else {
        "replica"
    };
    let missing = prober.missing(address).await?;
    if missing.is_empty() {
        report.ok(
            address,
            format!(
                "{role}, {}, allows all that standfast needs",
                node.version()
            ),
        );
    } else {
        let user = user_of(&mut connection, prober.master).await;
        let consequence = if missing.contains("+reset") {
            ": without RESET, standfast cannot drop its own login, and so refuses every app"
        } else {
            ""
        };
        let rules = Vec::from_iter(missing).join(" ");
        let remedy = format!(
            "Run there: ACL SETUSER {user} {rules} (or, if it is renamed, set rename_commands)."
        );
        let message = format!("{role}, does not allow {rules}{consequence}");
        report.error(address, message, remedy);
    }
    if prober.master.in_doubt == InDoubt::Resolve {
        let user = user_of(&mut connection, prober.master).await;
        receipts::check(&mut connection, address, &user, report).await?;
    }
    Ok(node)
}

/// Without a password, only the node knows whether the proxy's certificate names a user.
async fn user_of(connection: &mut Connection, config: &MasterConfig) -> String {
    if let Some(login) = &config.credentials {
        return login.username.as_deref().unwrap_or("default").into();
    }
    match connection.query(&["ACL", "WHOAMI"]).await {
        Ok(user) => text(&user),
        Err(_) if config.tls.is_some() => "<the certificate's user, or default>".into(),
        Err(_) => "default".into(),
    }
}

fn report_unusable(address: &Address, error: &io::Error, report: &mut Report) {
    match error.kind() {
        io::ErrorKind::PermissionDenied | io::ErrorKind::InvalidData => {
            report.unusable(Complaint::of(error).about_node(address));
        }
        _ => {
            let remedy = "Start it, or correct its address or the choice of redis:// or rediss://.";
            report.warning(address, error, remedy);
        }
    }
}

fn judge_replicas(config: &MasterConfig, master: &Node, replicas: &[&Node], report: &mut Report) {
    let mut promotable = 0;
    for replica in replicas {
        match obstacle(replica, master) {
            None => promotable += 1,
            Some((obstacle, remedy)) => {
                report.warning(
                    &replica.address,
                    format!("cannot be promoted: {obstacle}"),
                    remedy,
                );
            }
        }
    }
    let (name, count) = (&config.name, replicas.len());
    if count == 0 {
        let remedy = format!(
            "Start one with: replicaof {} {}",
            master.address.host(),
            master.address.port()
        );
        report.warning(name, "has no replica to fail over to", remedy);
    } else if promotable == 0 {
        report.error(
            name,
            "no replica can be promoted",
            "Mend one of the replicas above.",
        );
    } else {
        report.ok(
            name,
            format!("{promotable} of {count} replicas can be promoted"),
        );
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
fn obstacle(replica: &Node, master: &Node) -> Option<(&'static str, &'static str)> {
    if !replica.is_linked() {
        Some((
            "its link to the master is down",
            "See its log: masterauth, masteruser or tls-replication may be missing.",
        ))
    } else if replica.field("master_replid") != master.field("master_replid") {
        Some((
            "it does not share the master's history",
            "Point it at the master with REPLICAOF.",
        ))
    } else if replica.field("slave_priority") == "0" {
        Some((
            "its replica-priority is 0",
            "Raise it, unless that is intended.",
        ))
    } else {
        None
    }
}
