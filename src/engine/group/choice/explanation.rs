//! Puts the evidence, and a refusal to name a master, into an operator's words.

use super::eligibility::flaw_of;
use crate::config::Address;
use crate::engine::group::view::View;
use crate::engine::node::Node;
use crate::engine::selection::{Data, Evidence, NoMaster, Presence};
use crate::engine::time::Time;

pub(super) fn of_refusal(now: Time, view: &View, refusal: NoMaster) -> String {
    let address = |row: usize| view.nodes().iter().as_slice()[row].address();
    match refusal {
        NoMaster::NoCandidate => of_flaws(now, view),
        NoMaster::Paused => "automatic failovers are paused, until `standfast resume`".to_owned(),
        NoMaster::Loading(row) => format!(
            "waiting for {} to load its data: it may have writes that the others lack",
            address(row)
        ),
        NoMaster::Awaited(row) => format!(
            "waiting, for at most failover_timeout, for {} to come back: it may have writes \
             that the others lack",
            address(row)
        ),
        NoMaster::MemberAway(row) => format!(
            "waiting for {} to come back: it may have acknowledged writes that the others lack",
            address(row)
        ),
        NoMaster::TooFewWitnesses {
            needed,
            nodes,
            found,
        } => format!(
            "replicated durability needs {needed} of the {nodes} nodes to answer with unbroken \
             history, and {found} can: an acknowledged write may be only on the others"
        ),
        NoMaster::Incomparable { best, rival } => format!(
            "the data of {} and {} cannot be compared after their restarts: each may have \
             acknowledged writes that the other lacks",
            address(best),
            address(rival)
        ),
    }
}

fn of_flaws(now: Time, view: &View) -> String {
    let flaw = |node: &Node| Some(format!("{}: {}", node.address(), flaw_of(now, view, node)?));
    let flaws: Vec<_> = view.replicas().filter_map(flaw).collect();
    match flaws[..] {
        [] if view.replicas().len() > 0 => "no replica has answered in time".to_owned(),
        [] => "no replica is known".to_owned(),
        _ => format!("no replica will do ({})", flaws.join("; ")),
    }
}

pub(super) fn of_loss<'a>(
    kept: (&Address, &Evidence),
    given_up: impl Iterator<Item = (&'a Address, &'a Evidence)>,
) -> String {
    let describe = |(address, row): (&Address, &Evidence)| format!("{address} ({})", of_row(row));
    let (kept, given_up) = (describe(kept), given_up.map(describe).collect::<Vec<_>>());
    match given_up[..] {
        [] => format!("keeps {kept}, and gives up nothing"),
        _ => format!(
            "keeps {kept}, and gives up any writes that are only on {}",
            given_up.join(" or ")
        ),
    }
}

pub(super) fn of_row(row: &Evidence) -> String {
    let (keys, offset) = (row.keys, row.data.position().map_or(0, |at| at.offset()));
    let lag = if row.behind { "behind" } else { "level" };
    let last_seen = format!("last seen {lag} at offset {offset}");
    let absence = match row.presence {
        Presence::Stranger => return "another deployment's data".to_owned(),
        Presence::Ready => None,
        Presence::Loading => Some("loading"),
        Presence::Silent | Presence::Down => Some("does not answer"),
    };
    match (absence, row.data) {
        (Some(absence), Data::Unknown | Data::Nothing) => format!("{absence}; no data is known"),
        (Some(absence), _) => format!("{absence}; {last_seen} with {keys} keys"),
        (None, Data::Live(_)) => format!("{keys} keys at offset {offset}; was {lag}"),
        (None, Data::Snapshot(_)) => format!("{keys} keys from a snapshot at offset {offset}"),
        (None, Data::Aof(_)) => format!("{keys} keys from its AOF; {last_seen}"),
        (None, Data::Unverified(_)) => format!("{keys} keys of unproven age; {last_seen}"),
        (None, Data::Reduced(_)) => format!("{keys} keys, far fewer than it had; {last_seen}"),
        (None, Data::Unknown) => format!("{keys} keys of unknown origin"),
        (None, Data::Nothing) if keys == 0 => "no keys".to_owned(),
        (None, Data::Nothing) => {
            format!("{keys} keys from a failed copy or from another node here")
        }
    }
}
