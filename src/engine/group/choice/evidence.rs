//! Sums up what is known of one node as a row of the table from which a master is chosen.

use super::eligibility::flaw_apart_from_data;
use crate::config::Durability;
use crate::engine::group::view::View;
use crate::engine::history::Position;
use crate::engine::in_sync::{InSyncRecord, Standing};
use crate::engine::info::Info;
use crate::engine::node::Node;
use crate::engine::report::Report;
use crate::engine::selection::{Data, Evidence, Presence, Remains, ReportedRole};
use crate::engine::time::Time;

pub(super) fn on(now: Time, view: &View, node: &Node, has_answered: bool) -> Evidence {
    let (saved, is_master) = (node.saved(), view.nodes().is_master(node.id()));
    let sighting = saved.sighting.as_ref();
    let presence = presence(now, view, node, has_answered);
    let info = node.info().filter(|_| presence == Presence::Ready);
    let data = match (presence, info) {
        (_, Some(info)) => data_of(view, node, info),
        (Presence::Stranger, _) => Data::Nothing,
        _ if node.observed.has_failed_copy() => Data::Nothing,
        _ => last_seen(view, node).map_or(Data::Unknown, Data::Unverified),
    };
    // The process that could have acknowledged writes with this data.
    let holder = match data {
        Data::Live(_) => node.run_id(),
        Data::Aof(_) | Data::Unverified(_) if is_master => view.config().run_id(),
        Data::Aof(_) => sighting.map(|sighting| &sighting.run_id),
        Data::Unverified(_) if info.is_none() && has_outlived_master(view, node) => node.run_id(),
        _ => None,
    };
    let keys_seen = sighting.map_or(0, |sighting| sighting.keys);
    Evidence {
        presence,
        mute: node.connection.is_mute() && presence != Presence::Ready,
        remains: remains(view, node, presence, has_answered),
        saw_exit: sighting.is_some_and(|seen| node.exited() == Some(&seen.run_id)),
        data,
        keys: info.map_or(keys_seen, |_| node.observed.keys()),
        keys_seen,
        keys_dropped: info.map_or(0, |_| keys_dropped(node)),
        deposed: !is_master
            && saved.was_master
            && sighting.is_some_and(|seen| !view.history().is_on_stream(&seen.held.id)),
        behind: !is_master
            && (sighting.is_some_and(|seen| seen.is_behind(view.history()))
                || has_dropped_out(view, node, data)),
        unbroken: holder.is_some() && holder == saved.intact.as_ref()
            || matches!(data, Data::Live(_)) && is_counted_by_a_voter(view, node),
        listed: node.is_enrolled(),
        has_synced: sighting.is_some() || data.position().is_some(),
        role: role_of(view, node, data),
        promotable: match is_master {
            true => !node.is_down(),
            false => flaw_apart_from_data(now, view, node).is_none(),
        },
        priority: saved.priority,
        run_id: node.run_id().cloned(),
    }
}

/// Whether a voter has stopped counting a replica that lacks what the master was seen with. That
/// takes `down_after` of silence, which may be less than it takes to judge a silent replica's lag.
fn has_dropped_out(view: &View, node: &Node, data: Data) -> bool {
    let is_counted_in = |record: &InSyncRecord| {
        let mut counted = (record.members.iter()).filter(|it| it.standing == Standing::Counted);
        counted.any(|it| node.is_meant_by(&it.address, it.run_id.as_ref()))
    };
    let reports = view.voters().reports().filter(|it| view.is_named_by(it));
    let is_uncounted = || {
        let mut records = reports.filter_map(Report::in_sync);
        !view.in_sync().counts(node) || !records.all(is_counted_in)
    };
    let falls_short = matches!(data, Data::Live(at) if Some(at) < last_seen(view, view.master()));
    view.acks().is_some() && node.saved().priority > 0 && falls_short && is_uncounted()
}

/// Another voter may have seen this process catch up, a moment before we would have.
fn is_counted_by_a_voter(view: &View, node: &Node) -> bool {
    let reports = view.voters().reports().filter(|it| view.is_named_by(it));
    let mut members = (reports.filter_map(Report::in_sync)).flat_map(|it| &it.members);
    members.any(|it| it.standing == Standing::Counted && it.run_id.as_ref() == node.run_id())
}

fn remains(view: &View, node: &Node, presence: Presence, has_answered: bool) -> Remains {
    // A voter that has seen the master run did not lose its power together with it.
    let may_be_site_restart = node.info().is_none() && view.config().master_seen_at.is_none();
    if node.health().is_refusing() && !node.may_keep_disk() {
        Remains::Nothing
    } else if node.connection.has_exited() || presence == Presence::Loading || may_be_site_restart {
        Remains::Disk
    } else if has_answered && !node.observed.is_loading() {
        Remains::Known
    } else {
        Remains::Memory
    }
}

/// Whether the node has answered since the master came back as another process.
fn has_outlived_master(view: &View, node: &Node) -> bool {
    view.is_restarted() && node.observed.asked_at() > view.master().observed.met_at()
}

fn presence(now: Time, view: &View, node: &Node, has_answered: bool) -> Presence {
    // A node that is down with an error such as MISCONF still tells what it holds. Unless
    // durability is async, that is needed to prove that no write is lost.
    let counts = !node.is_down() || view.acks().is_some();
    if node.is_surely_foreign() {
        Presence::Stranger
    } else if counts && node.takes_orders(now) && has_answered {
        Presence::Ready
    } else if node.is_down() && node.connection.is_mute() && node.connection.has_exited() {
        Presence::Loading
    } else if node.is_down() && (node.health().is_refusing() || !view.has_just_rejoined(now)) {
        Presence::Down
    } else if node.observed.is_loading() && !node.info().is_some_and(Info::is_copying) {
        Presence::Loading
    } else {
        Presence::Silent
    }
}

fn data_of(view: &View, node: &Node, info: &Info) -> Data {
    match view.history().position(info) {
        Some(at) if !node.observed.has_failed_copy() => match is_live(view, node, info) {
            true => Data::Live(at),
            false => Data::Snapshot(at),
        },
        _ if is_copy_of_another(view, node, info) => Data::Nothing,
        _ => data_without_id(view, node, info),
    }
}

/// Whether this very process has been the master or has followed it.
fn is_live(view: &View, node: &Node, info: &Info) -> bool {
    let saved = node.saved();
    let sighted = saved.sighting.as_ref().map(|sighting| &sighting.run_id);
    let mut known = [sighted, saved.intact.as_ref(), view.config().run_id()].into_iter();
    let has_run = info.has_been_linked() || known.any(|it| it.is_some() && it == node.run_id());
    // A replica with no stream that was ever the master's has copied a restarted master in full.
    has_run && (info.is_master() || info.segments().any(|it| view.history().includes(&it.id)))
}

/// Goes by what the node was last seen with, and by how many of those keys it still has.
fn data_without_id(view: &View, node: &Node, info: &Info) -> Data {
    let (sighting, keys) = (node.saved().sighting.as_ref(), node.observed.keys());
    let has_failed_copy = node.observed.has_failed_copy();
    let has_aof = node.observed.process().is_some_and(|it| it.has_aof);
    let is_from_aof = has_aof && !has_failed_copy && !info.has_been_linked();
    let is_reduced = |keys| sighting.is_some_and(|seen| seen.is_much_more_than(keys));
    let was_empty = sighting.is_some_and(|seen| seen.keys == 0);
    match last_seen(view, node) {
        Some(at) if keys == 0 && is_from_aof && was_empty => Data::Aof(at),
        _ if keys == 0 => Data::Nothing,
        None => Data::Unknown,
        // Some versions keep the old keys if they reject a copy before they begin to load it.
        Some(_) if has_failed_copy && is_reduced(keys) => Data::Nothing,
        Some(at) if is_reduced(keys.saturating_add(keys_dropped(node))) => Data::Reduced(at),
        Some(at) if is_from_aof => Data::Aof(at),
        Some(at) => Data::Unverified(at),
    }
}

fn keys_dropped(node: &Node) -> u64 {
    let Some(process) = node.observed.process() else {
        return 0;
    };
    // Valkey skips a hash in a snapshot whose fields have all expired, and only logs that.
    let sighting = node.saved().sighting.as_ref().filter(|_| !process.has_aof);
    let volatile = sighting.map_or(0, |seen| seen.volatile_hashes);
    let skipped = volatile.saturating_sub(node.observed.volatile_hashes());
    process.keys_dropped.saturating_add(skipped)
}

/// Where a voter last saw the node. The master had whatever any replica had.
fn last_seen(view: &View, node: &Node) -> Option<Position> {
    let history = view.history();
    let seen = |node: &Node| history.place(&node.saved().sighting.as_ref()?.held);
    if !view.nodes().is_master(node.id()) {
        return seen(node);
    }
    let furthest = view.nodes().iter().filter_map(seen).max();
    furthest.max(history.head_position())
}

/// Whether a replica has taken its data from a node that answers and can speak for itself.
fn is_copy_of_another(view: &View, node: &Node, info: &Info) -> bool {
    let is_origin = |other: &Node| {
        other.info_since(Time::ZERO).is_some_and(|origin| {
            let has_stream = origin.segments().any(|held| held.id == info.current.id);
            has_stream && !origin.has_been_linked() && !other.is_down()
        })
    };
    let mut others = view.nodes().iter().filter(|other| other.id() != node.id());
    info.has_been_linked() && others.any(is_origin)
}

fn role_of(view: &View, node: &Node, data: Data) -> ReportedRole {
    // Where every replica has priority 0, a second master must be a person's work. A voter promotes
    // such a node only for the master to copy, and then its stream is part of the history.
    let is_manual_only = || {
        let mut replicas = view.replicas().filter(|node| node.is_counted());
        !view.nodes().is_master(node.id())
            && view.durability() != Durability::Replicated
            && node
                .info()
                .is_some_and(|it| !view.history().includes(&it.current.id))
            && replicas.all(|node| node.saved().priority == 0)
    };
    match node.info().is_some_and(Info::is_master) {
        false => ReportedRole::Replica,
        true if node.stranded_at().is_some() => ReportedRole::PromotedByHand,
        true if matches!(data, Data::Live(_)) && is_manual_only() => ReportedRole::PromotedByHand,
        true => ReportedRole::Master,
    }
}
