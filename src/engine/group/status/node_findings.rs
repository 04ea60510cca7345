//! What an operator should mend on the nodes.

use super::outage;
use crate::engine::context::Context;
use crate::engine::diagnosis::ReplicaFacts;
use crate::engine::group::view::View;
use crate::engine::group::view::questions::OnlyCopy;
use crate::engine::limits::NODES_MAX;
use crate::engine::node::Node;
use crate::engine::time::Time;
use crate::findings::{Finding, Kind, nodes, shell_word};

pub(super) fn list(context: &Context, view: &View, is_replication_settled: bool) -> Vec<Finding> {
    let mut findings = Vec::new();
    for node in view.nodes().iter() {
        let left_alone = left_alone(view, node);
        findings.extend(health(view, node));
        if left_alone.is_none() {
            findings.extend(orders(context, node));
            findings.extend(memory_of_role(view, node));
            findings.extend(replication(view, node, is_replication_settled));
        }
        findings.extend(left_alone);
    }
    if view.nodes().is_full() {
        let message = format!("{NODES_MAX} nodes are known, which is the limit");
        let remedy = "Remove the retired ones with `standfast forget`.";
        findings.push(Finding::new(Kind::LimitReached, message, remedy));
    }
    findings
}

fn health(view: &View, node: &Node) -> Option<Finding> {
    let is_only_listed = view.nodes().listing(node).is_some() && !node.is_enrolled();
    if let Some(complaint) = node.health().complaint() {
        Some(complaint.about_node(node.address()))
    } else if node.observed.process().is_some_and(|it| it.is_clustered) {
        Some(nodes::clustered(node.address()))
    } else if is_only_listed && node.is_down() {
        Some(nodes::unknown_replica(node.address()))
    } else if node.health().has_failing_disk() {
        Some(nodes::disk_fails(node.address()))
    } else {
        node.is_down()
            .then(|| nodes::down(node.address(), node.health().is_refusing()))
    }
}

fn left_alone(view: &View, node: &Node) -> Option<Finding> {
    let address = node.address();
    let (message, remedy) = if node.is_foreign() {
        (
            format!("node {address} belongs to another deployment and is left alone"),
            "Take it out of nodes, or make it a replica with REPLICAOF if it is meant to be one."
                .into(),
        )
    } else if let Some(kind) = view.only_copy(node).filter(|_| !node.is_down()) {
        let holds = match kind {
            OnlyCopy::PredatesEmptyStart => "has keys from before an empty node became the master",
            OnlyCopy::Rival => "took writes as a second master while the voters were split",
            OnlyCopy::Unexplained => {
                "may have taken writes as the master of a voter that does not answer"
            }
        };
        let (command, master) = (outage::force_command(view, node), view.master().address());
        (
            format!("node {address} {holds}, and is left alone"),
            format!(
                "Copy what you need from it, and then discard the rest with `REPLICAOF {} {}` there. \
                 Or go back to it, and lose what only the master has: `{command}`.",
                shell_word(master.host()),
                master.port()
            ),
        )
    } else {
        return None;
    };
    Some(Finding::new(Kind::NodeLeftAlone, message, remedy).about(address))
}

fn orders(context: &Context, node: &Node) -> Option<Finding> {
    let (address, denied) = (node.address(), node.orders.denied());
    let finding = if denied.is_empty() {
        let reason = node.orders.obstacle(context.now)?;
        let message = format!("node {address} refused a role change: {reason}");
        Finding::new(
            Kind::Unusable,
            message,
            "See its log, and run `standfast check`.",
        )
    } else {
        let message = format!(
            "the ACL user on node {address} lacks +{}",
            denied.join(" +")
        );
        let remedy = "Add that with ACL SETUSER. If the command is renamed, set rename_commands.";
        Finding::new(Kind::PermissionMissing, message, remedy)
    };
    Some(finding.about(address))
}

/// A lone node has no role to forget.
fn memory_of_role(view: &View, node: &Node) -> Option<Finding> {
    if node.is_down() || !view.replicas().any(Node::is_counted) {
        return None;
    } else if !node.has_config_file() {
        return Some(nodes::no_config_file(node.address()));
    }
    let states = view.voters().living().filter_map(|peer| peer.state());
    let records = states.flat_map(|state| &state.nodes);
    let mut reported = records.filter(|record| node.is_at(&record.address));
    let reported = reported.find_map(|record| record.rewrite_error.as_deref());
    let error = node.orders.rewrite_error().or(reported)?;
    Some(nodes::rewrite_fails(node.address(), error))
}

fn replication(view: &View, node: &Node, is_settled: bool) -> Vec<Finding> {
    let (address, master) = (node.address(), view.master().address());
    let mut findings = Vec::new();
    if let Some(fault) = node.following.sync.fault().filter(|_| !node.is_down()) {
        let message = format!("node {address} cannot sync: {}", fault.cause());
        findings
            .push(Finding::new(Kind::ReplicaCannotSync, message, fault.remedy()).about(address));
    }
    let is_replica = !view.nodes().is_master(node.id()) && !node.is_down();
    let Some(info) = node
        .last_info_since(Time::ZERO)
        .filter(|_| is_replica && is_settled)
    else {
        return findings;
    };
    let facts = ReplicaFacts {
        address,
        info,
        aims_at_master: view.aims_at_master(info),
        aims_at_known_node: (info.points_at()).is_some_and(|it| view.nodes().at(it).is_some()),
        is_copying: view.nodes().is_copying_master(node) && node.following.sync.fault().is_none(),
        lag: node
            .following
            .lag
            .length()
            .zip(view.nodes().lag_bytes(node)),
    };
    findings.extend(facts.findings(master));
    // The voters know only the replicas that the master lists.
    let unknown = info
        .replicas
        .iter()
        .filter(|listed| view.nodes().at(&listed.address).is_none());
    findings.extend(unknown.map(|listed| nodes::chained(&listed.address, address, master)));
    findings
}
