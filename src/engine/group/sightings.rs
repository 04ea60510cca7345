//! Keeps each node's sighting up to date, from this voter's probes and from the others' reports.

use super::view::View;
use crate::engine::lag::Goal;
use crate::engine::node::{Node, NodeId};
use crate::engine::report::Report;
use crate::engine::sighting::Sighting;
use crate::engine::time::Time;

pub(super) fn review(view: &mut View) {
    for id in view.nodes().ids() {
        note_holdings(view, id);
        if let Some(judged) = judge_lag(view, id) {
            view[id].set_sighting(judged);
        }
    }
}

/// Returns a replica's sighting with a new verdict, if the latest probes decide one.
fn judge_lag(view: &mut View, id: NodeId) -> Option<Sighting> {
    let at = (view.master_confirmed_at()).filter(|_| !view.nodes().is_master(id))?;
    let (node, head) = (&view[id], view.history().head()?.clone());
    let mut sighting = node.saved().sighting.clone()?;
    let listing = view.nodes().listing(node).filter(|listed| listed.online);
    let reported = (sighting.held.id == head.id).then_some(sighting.held.end);
    let reached = reported.max(listing.map(|listed| listed.offset));
    let (heard_at, offset) = (node.observed.asked_at(), head.end);
    let lag = &mut view[id].following.sighted_lag;
    sighting.behind = lag.judge(Goal::new(offset, at), reached, heard_at)?;
    sighting.judged_at = head;
    Some(sighting)
}

/// Takes whatever another voter saw later than we did. We may have been away while a replica fell
/// behind, and lead the next failover.
pub(super) fn merge(view: &mut View, report: &Report) {
    let Some(from) = (report.voter_state.as_ref()).filter(|_| view.is_named_by(report)) else {
        return;
    };
    // Two voters that both watch would only take turns to overwrite each other.
    let is_watching = !view.is_sdown() && view.config().master_seen_at.is_some();
    for (address, run_id) in &from.replicas {
        let Some(run_id) = run_id else { continue };
        // A replica that restarted and was promoted while we were away would look like a stranger.
        if let Some(id) = view.nodes().running(run_id).map(Node::id) {
            view[id].mark_member();
        } else if let Some(id) = view.nodes().at(address).map(Node::id) {
            view[id].vouch_for(run_id.clone());
        }
    }
    for record in &from.nodes {
        let run_id = record.sighting.as_ref().map(|seen| &seen.run_id);
        let Some(id) = view.nodes().meant_by(&record.address, run_id).map(Node::id) else {
            continue;
        };
        // A former master that comes back from its AOF would otherwise be taken for a stranger.
        if record.was_master {
            view[id].mark_was_master();
        }
        let Some(theirs) = &record.sighting else {
            continue;
        };
        let history = view.history();
        let is_newer = (view[id].saved().sighting.as_ref())
            .is_none_or(|ours| !is_watching && theirs.recency(history) > ours.recency(history));
        if is_newer && history.place(&theirs.held).is_some() {
            // A replica shows again that it is intact by catching up. A deposed master cannot.
            let is_first = view[id].saved().sighting.is_none();
            if let Some(run_id) = record
                .intact
                .clone()
                .filter(|_| is_first && record.was_master)
            {
                view[id].learn_intact(run_id);
            }
            view[id].set_sighting(theirs.clone());
        }
    }
}

fn note_holdings(view: &mut View, id: NodeId) {
    let (node, history) = (&view[id], view.history());
    let info = node.info_since(Time::ZERO);
    let info = info.filter(|_| !node.observed.is_loading());
    let (Some(info), Some(run_id), Some(head)) = (info, node.run_id(), history.head()) else {
        return;
    };
    let has_failed_copy = node.observed.has_failed_copy();
    let held = info.segments().max_by_key(|held| history.place(held));
    let Some(held) = held.filter(|held| history.place(held).is_some() && !has_failed_copy) else {
        // It may be on a stream that we have yet to hear of from the master.
        let is_ahead_of_us = view.follows_master(info) && view.config().run_id().is_none();
        // Its disk now has another node's data, or none, and would hide that after a restart.
        if has_failed_copy || info.has_been_linked() && !is_ahead_of_us {
            view[id].mark_overwritten();
        }
        return;
    };
    let is_master = view.nodes().is_master(id);
    let earlier = (node.saved().sighting.as_ref()).filter(|seen| seen.run_id == *run_id);
    // What a node came back with during an outage must not replace what it had before.
    let is_current = match is_master {
        true => view.config().run_id() == Some(run_id),
        false => earlier.is_some() || view.config().master_seen_at >= Some(node.observed.met_at()),
    };
    if is_current {
        // A replica that has restarted may have a link and still be far back in the stream.
        let has_restarted = node.saved().sighting.is_some();
        let is_short = !info.link_up() || has_restarted && held.end < head.end;
        let (behind, judged_at) = match earlier.filter(|_| !is_master) {
            Some(earlier) => (earlier.behind, &earlier.judged_at),
            None => (!is_master && is_short, head),
        };
        // What a deposed master has run since is no part of the history.
        let has_forked = history.place(held).is_some_and(|at| at.offset() < held.end);
        let keys_max = (earlier.filter(|_| has_forked)).map_or(u64::MAX, |seen| seen.keys);
        let sighting = Sighting {
            run_id: run_id.clone(),
            held: held.clone(),
            keys: node.observed.keys().min(keys_max),
            volatile_hashes: node.observed.volatile_hashes(),
            behind,
            judged_at: judged_at.clone(),
        };
        view[id].set_sighting(sighting);
    }
}
