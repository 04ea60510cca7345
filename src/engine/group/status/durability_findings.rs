//! Where writes are less safe than `durability` asks for.

use crate::config::Durability;
use crate::engine::context::Context;
use crate::engine::group::router::Router;
use crate::engine::group::view::View;
use crate::engine::in_sync::Alone;
use crate::engine::limits::SETTLING_TIME;
use crate::engine::peer::Peer;
use crate::findings::{Finding, Kind};

pub(super) fn list(context: &Context, view: &View, router: &Router) -> Vec<Finding> {
    let about = |peer: &Peer| Some(disagreement(view, peer)?.about(peer.address()));
    let mut findings: Vec<_> = view.voters().iter().filter_map(about).collect();
    if !view.is_sdown() && router.hold().is_none() {
        findings.extend(alone(view, router));
    }
    if !view.is_sdown() && context.now > view.changed_at() + SETTLING_TIME {
        findings.extend(too_few(view, router));
    }
    findings
}

/// A lone Redis, or one whose replicas may not be promoted, is meant to be alone.
fn alone(view: &View, router: &Router) -> Option<Finding> {
    let mut replicas = view.replicas();
    let has_heir = replicas.any(|node| node.is_counted() && node.saved().priority > 0);
    let (is_alone, was_alone) = (
        router.acks_needed() == 0,
        view.in_sync().alone() == Alone::Withdrawn,
    );
    let mut message = "no replica is in sync, so writes are acknowledged that only the master has";
    let remedy = if view.settings().durability != Durability::InSync || !is_alone && !was_alone {
        return None;
    } else if !is_alone {
        message = "a replica is back in sync, but may still lack writes that only the master has";
        "Leave the master running until `standfast status --wait 10s` succeeds."
    } else if view.has_only_hidden_replicas() {
        "Set replica-announce-ip and replica-announce-port on each replica to where the proxies \
         reach it. Until then a failover can lose those writes."
    } else if has_heir {
        "Mend or add a replica. Until one has caught up, the master is not replaced while it may \
         come back with its data."
    } else {
        return None;
    };
    Some(Finding::new(Kind::MasterAlone, message, remedy))
}

fn too_few(view: &View, router: &Router) -> Option<Finding> {
    let replicas = view.replicas().filter(|node| router.counts(node));
    let followers = replicas.filter(|node| !node.is_down() && node.is_following());
    let (following, min_acks) = (followers.count(), view.settings().min_acks);
    (following < min_acks).then(|| {
        let message = format!(
            "writes cannot be confirmed: min_acks is {min_acks}, and {following} replicas are in sync"
        );
        let remedy = "Mend or add replicas, or lower min_acks.";
        Finding::new(Kind::TooFewReplicas, message, remedy)
    })
}

fn disagreement(view: &View, peer: &Peer) -> Option<Finding> {
    let (address, settings) = (peer.address(), view.settings());
    let own = (settings.durability, settings.min_acks);
    let theirs = peer.state().map(|it| (it.durability(), it.min_acks));
    if peer.report()?.in_sync().is_none() && own.0 == Durability::InSync && theirs < Some(own) {
        let message = format!(
            "voter {address} keeps no in-sync set. Writes wait for a healthy replica, but a \
             failover may promote another"
        );
        let remedy = "Replace it with this version of standfast.";
        return Some(Finding::new(Kind::InSyncNotRecorded, message, remedy));
    }
    let (message, remedy) = match theirs {
        Some(theirs) if theirs != own => (
            format!(
                "voter {address} disagrees on durability: it has {}, and this proxy has {}",
                describe(theirs),
                describe(own)
            ),
            "Give every proxy the same durability and min_acks, and run `standfast reload`.",
        ),
        None if own.0 == Durability::Replicated => (
            format!(
                "voter {address} is a stock Sentinel, which ignores replicated durability when it leads"
            ),
            "Replace it with standfast, or use in_sync durability until then.",
        ),
        _ => return None,
    };
    Some(Finding::new(Kind::VotersDisagree, message, remedy))
}

fn describe((durability, min_acks): (Durability, usize)) -> String {
    match durability {
        Durability::Replicated => format!("replicated with min_acks = {min_acks}"),
        other => other.name().to_owned(),
    }
}
