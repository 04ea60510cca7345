//! Visits each of a master's nodes, as the proxy would.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::time::SystemTime;

use super::checklist::Checklist;
use super::replication::{Topology, VisitedNode};
use super::rights::NodeLogin;
use crate::cli::connection::Connection;
use crate::config::{Address, InDoubt, MasterConfig, Role};
use crate::engine::Info;
use crate::findings::{Complaint, Validity, nodes, writes};
use crate::net::Connector;
use crate::resp::InfoFields;
use crate::resp::codec::{Frame, text};

/// Nodes name other nodes, so the walk needs an end.
const NODES_MAX: usize = 128;

/// Returns a connection to the master, if there is exactly one.
pub(super) async fn check(
    config: &MasterConfig,
    role: Role,
    report: &mut Checklist,
) -> Option<Connection> {
    // Unusable certificates have been reported already.
    let connector = Connector::for_nodes(config).ok()?;
    let login = NodeLogin {
        config,
        role,
        connector,
    };
    let mut replicas = walk(&login, report).await;
    let masters = Vec::from_iter(replicas.extract_if(.., |it| it.info.is_master()));
    let (message, remedy) = match &masters[..] {
        [master] => {
            let topology = Topology {
                login: &login,
                master,
                replicas: &replicas,
            };
            topology.check(report).await;
            return login.open(&master.address).await.ok();
        }
        [] => (
            "no master can be reached".into(),
            "List a running node in `nodes`.",
        ),
        [first, second, ..] => (
            format!("{} and {} are both masters", first.address, second.address),
            "Make one a replica with REPLICAOF, or take it out of `nodes`.",
        ),
    };
    report.error(&config.name, message, remedy);
    None
}

/// Every node that answers, each once, though it may have several addresses.
async fn walk(login: &NodeLogin<'_>, report: &mut Checklist) -> Vec<VisitedNode> {
    let (mut by_run_id, mut visited) = (BTreeMap::new(), Vec::new());
    let mut queue = VecDeque::from(login.config.nodes.clone());
    while let Some(address) = queue.pop_front().filter(|_| visited.len() < NODES_MAX) {
        if visited.contains(&address) {
            continue;
        }
        visited.push(address.clone());
        match visit(login, &address, report).await {
            Ok(Some(info)) => {
                let replicas = info.replicas.iter().map(|it| &it.address);
                queue.extend(replicas.chain(info.points_at()).cloned());
                let run_id = info.process.as_ref().map(|it| it.run_id.clone());
                let node = VisitedNode { address, info };
                by_run_id.entry(run_id).or_insert(node);
            }
            Ok(None) => {}
            Err(error) if let Some(refusal) = Complaint::of_refusal(&error) => {
                report.unusable(refusal.about_node(&address));
            }
            Err(error) => {
                let remedy =
                    "Start it, or correct its address or the choice of redis:// or rediss://.";
                report.warning(address, error, remedy);
            }
        }
    }
    by_run_id.into_values().collect()
}

/// `None` for what is no data node, such as a Sentinel.
async fn visit(
    login: &NodeLogin<'_>,
    address: &Address,
    report: &mut Checklist,
) -> io::Result<Option<Info>> {
    let mut node = login.open(address).await?;
    let text = text(&node.query(&["INFO", "all"]).await?);
    let pong = node.call(&["PING"]).await?;
    if matches!(pong, Frame::Error(error) if error.starts_with("MISCONF")) {
        report.finding(&login.config.name, nodes::disk_fails(address));
    }
    let validity = Validity::of_peer(node.exchange());
    if let Some(expiry) = validity.and_then(|it| it.finding(address, SystemTime::now())) {
        report.finding(&login.config.name, expiry);
    }
    let (fields, info) = (InfoFields::new(&text), Info::parse(text.as_bytes()));
    if info
        .as_ref()
        .and_then(|it| it.process.as_ref())
        .is_some_and(|it| it.is_clustered)
    {
        report.finding(
            &login.config.name,
            crate::findings::nodes::clustered(address),
        );
        return Ok(info);
    } else if info.is_none() {
        let remedy = "List only data nodes, and no Sentinel, in `nodes`.";
        report.error(address, "is not a standalone Redis node", remedy);
        return Ok(info);
    }
    let role = match info.as_ref().is_some_and(Info::is_master) {
        true => "master",
        false => "replica",
    };
    let missing = login.missing_rules(address).await?;
    if missing.is_empty() {
        let version = version(&fields);
        let message = format!("{role}, {version}, allows all that standfast needs");
        report.ok(address, message);
    } else {
        let consequence = if missing.contains("+reset") {
            ": without RESET, standfast cannot drop its own login, and so refuses every app"
        } else {
            ""
        };
        let user = login.user(&mut node).await;
        let rules = Vec::from_iter(missing).join(" ");
        let message = format!("{role}, does not allow {rules}{consequence}");
        let remedy = format!(
            "Run there: ACL SETUSER {user} {rules} (or, if it is renamed, set rename_commands)."
        );
        report.error(address, message, remedy);
    }
    if login.config.in_doubt == InDoubt::Resolve {
        for user in login.users_without_marks(&mut node).await? {
            let finding = writes::marks_forbidden(&user);
            report.warning(address, finding.message, finding.remedy);
        }
    }
    Ok(info)
}

fn version(fields: &InfoFields) -> String {
    match fields.text("valkey_version") {
        Some(version) => format!("Valkey {version}"),
        None => format!("Redis {}", fields.text("redis_version").unwrap_or_default()),
    }
}
