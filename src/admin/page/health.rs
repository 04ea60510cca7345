//! The page's judgement of each master, node and voter. Colour always comes with a word.

use std::cmp::Reverse;

use maud::Render;

use crate::findings::{Finding, Kind};
use crate::status::{Condition, MasterStatus, NodeRole, NodeStatus, PeerStatus, Status, concerns};

/// From the calmest to the gravest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Tone {
    Plain,
    Good,
    Warn,
    Bad,
}

/// Renders as a CSS class.
impl Render for Tone {
    fn render_to(&self, class: &mut String) {
        class.push_str(match self {
            Self::Plain => "plain",
            Self::Good => "good",
            Self::Warn => "warn",
            Self::Bad => "bad",
        });
    }
}

#[derive(Clone, Copy)]
pub(super) struct Badge {
    pub tone: Tone,
    pub word: &'static str,
}

impl Tone {
    pub fn saying(self, word: &'static str) -> Badge {
        Badge { tone: self, word }
    }
}

/// The gravest of the masters' verdicts.
pub(super) fn of_proxy(status: &Status) -> (Badge, String) {
    let verdicts = status.masters.iter().map(|it| (of_master(it), &it.name));
    match verdicts.min_by_key(|((badge, _), _)| Reverse(badge.tone)) {
        None => (
            Tone::Plain.saying("No masters"),
            "Add one with SENTINEL MONITOR.".into(),
        ),
        Some(((badge, _), _)) if badge.tone == Tone::Good => (
            badge,
            format!("All {} masters are served.", status.masters.len()),
        ),
        Some(((badge, explanation), name)) => (badge, format!("{name}: {explanation}")),
    }
}

/// Red is for apps that are failing now, and for a master whose death nothing would mend.
pub(super) fn of_finding(finding: &Finding) -> Badge {
    let is_any = |kinds: &[Kind]| kinds.iter().any(|kind| finding.is(*kind));
    match finding {
        _ if !finding.is_problem() => Tone::Plain.saying("Healthy"),
        _ if finding.is(Kind::Stalled) => Tone::Bad.saying("Stalled"),
        _ if finding.is(Kind::CutOff) => Tone::Bad.saying("Cut off"),
        _ if is_any(&[Kind::RequestsRefused, Kind::NoMaster]) => Tone::Bad.saying("Failing"),
        _ if is_any(&[Kind::NoQuorum, Kind::NoPromotableReplica]) => {
            Tone::Bad.saying("No failover is possible")
        }
        _ => Tone::Warn.saying("Degraded"),
    }
}

/// The headline, and a sentence that explains it.
pub(super) fn of_master(master: &MasterStatus) -> (Badge, String) {
    if let Some(failover) = &master.failover {
        let word = if failover.switchover {
            "Switching over"
        } else {
            "Failing over"
        };
        let step = failover_step(&failover.state);
        return (Tone::Warn.saying(word), format!("This voter is {step}."));
    }
    if let Some(hold) = &master.hold {
        return (
            Tone::Bad.saying("Holding"),
            format!("Requests are waiting: {hold}."),
        );
    }
    let (health, explanation) = match concerns(master).first() {
        Some(worst) if worst.is_problem() => {
            let explanation = format!("Serving, but {}.", worst.message.trim_end_matches('.'));
            return (of_finding(worst), explanation);
        }
        _ if master.paused_ms.is_some() => (
            Tone::Warn.saying("Paused"),
            "Serving, and will not fail over.",
        ),
        _ if master.replicas.is_empty() => (
            Tone::Good.saying("Healthy"),
            "Serving, with no replica to fail over to.",
        ),
        _ => (
            Tone::Good.saying("Healthy"),
            "Serving, and ready to fail over.",
        ),
    };
    (health, explanation.into())
}

fn failover_step(state: &str) -> &str {
    match state {
        "wait_start" => "asking the other voters for their votes",
        "select_slave" => "choosing a replica",
        "send_slaveof_noone" | "wait_promotion" => "promoting a replica",
        "reconf_slaves" | "update_config" => "pointing the other replicas at the new master",
        other => other,
    }
}

pub(super) fn of_master_node(master: &MasterStatus) -> Badge {
    if master.node.disk_fails {
        Tone::Bad.saying("disk fails")
    } else if master.odown_ms.is_some() {
        Tone::Bad.saying("down, by quorum")
    } else if master.node.link.sdown_ms.is_some() {
        Tone::Bad.saying("down")
    } else if master.findings.iter().any(|it| it.is(Kind::Stalled)) {
        Tone::Warn.saying("stalled")
    } else if !master.node.link.connected {
        Tone::Warn.saying("not connected")
    } else {
        Tone::Good.saying("up")
    }
}

pub(super) fn of_replica(replica: &NodeStatus) -> Badge {
    if replica.disk_fails {
        Tone::Bad.saying("disk fails")
    } else if !replica.link.is_up() {
        Tone::Bad.saying("down")
    } else if replica.failover_flag.as_deref() == Some("promoted") {
        Tone::Warn.saying("being promoted")
    } else if replica.role_reported == NodeRole::Master {
        Tone::Warn.saying("claims to be master")
    } else if !replica.master_link_up {
        Tone::Warn.saying("not replicating")
    } else if replica.lags() {
        Tone::Warn.saying("lagging")
    } else {
        Tone::Good.saying("replicating")
    }
}

pub(super) fn of_peer(peer: &PeerStatus) -> Badge {
    if !peer.link.is_up() {
        Tone::Bad.saying("unreachable")
    } else if peer.master_down {
        Tone::Warn.saying("sees the master down")
    } else if peer.confirms {
        Tone::Good.saying("agrees")
    } else {
        Tone::Warn.saying("has not confirmed")
    }
}

pub(super) fn of_this_proxy(master: &MasterStatus) -> Badge {
    if master.node.link.sdown_ms.is_some() {
        Tone::Warn.saying("sees the master down")
    } else if master.hold.is_some() {
        Tone::Warn.saying("holding")
    } else {
        Tone::Good.saying("serving")
    }
}

pub(super) fn of_condition(condition: &Condition) -> Tone {
    condition.trouble().map_or(Tone::Good, |_| Tone::Bad)
}
