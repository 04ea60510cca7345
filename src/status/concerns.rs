//! The one list by which `standfast status` and the page judge a master.

use super::snapshot::MasterStatus;
use crate::findings::{Finding, Kind};

/// All that an operator is shown, the gravest first. Besides `findings`, that includes the states
/// that every start and failover passes through. Those are no findings, or each would be logged.
pub(crate) fn concerns(master: &MasterStatus) -> Vec<Finding> {
    let mut concerns = passing(master);
    // A proxy that is cut off can say nothing of the others.
    let is_cut_off = master.findings.iter().any(|it| it.is(Kind::CutOff));
    concerns.retain(|it| {
        let is_found = || master.findings.iter().any(|other| other.is_same_as(it));
        !(is_cut_off || it.is(Kind::NoQuorum) && is_found())
    });
    concerns.extend(master.findings.iter().cloned());
    let rank = |it: &Finding| {
        (
            !it.is_problem(),
            !it.is(Kind::CutOff),
            !it.is(Kind::NoMaster),
            !it.is(Kind::Stalled) && !it.is(Kind::RequestsRefused),
            !it.is(Kind::NoQuorum) && !it.is(Kind::NoPromotableReplica),
        )
    };
    concerns.sort_by_key(rank);
    concerns
}

pub(crate) fn first_problem(master: &MasterStatus) -> Option<Finding> {
    concerns(master).into_iter().find(Finding::is_problem)
}

fn passing(master: &MasterStatus) -> Vec<Finding> {
    let mut concerns = Vec::new();
    let outage = match &master.hold {
        Some(reason) => Some(format!("requests are held: {reason}")),
        None => (master.node.link.sdown_ms).map(|_| "the master is down".to_owned()),
    };
    let remedy = "A failover ends this by itself. If it lasts, mend what else is listed.";
    concerns.extend(outage.map(|message| Finding::new(Kind::NoMaster, message, remedy)));
    let (usable, needed) = (master.voters_usable, master.votes_needed);
    if usable < needed {
        let message = format!("a failover needs {needed} voters, and {usable} can be reached");
        let remedy = "Start the other voters.";
        concerns.push(Finding::new(Kind::NoQuorum, message, remedy));
    }
    let mut replicas = master.replicas.iter();
    if !master.replicas.is_empty() && replicas.all(|node| node.ineligible.is_some()) {
        let remedy = "Mend one of them: each has its reason beside it.";
        let message = "no replica could be promoted";
        concerns.push(Finding::new(Kind::NoPromotableReplica, message, remedy));
    }
    concerns
}
