//! Keeps each node's sighting up to date, in memory on every probe and on disk when it matters.

use std::collections::BTreeMap;
use std::time::Duration;

use super::detector::Detector;
use super::nodes::Nodes;
use super::view::View;
use crate::engine::context::Context;
use crate::engine::node::{Node, NodeId};
use crate::engine::report::VoterState;
use crate::engine::sighting::{LagCheck, Progress, Sighting};
use crate::engine::time::Time;

/// A change of verdict is saved at once. Numbers that have only drifted wait for this long.
const DRIFT_SAVE_PERIOD: Duration = Duration::from_secs(1);

pub(super) struct Sightings {
    /// The sightings that the state file has, or is about to get.
    recorded: BTreeMap<NodeId, Sighting>,
    recorded_at: Time,
    lag_checks: BTreeMap<NodeId, LagCheck>,
}

impl Sightings {
    pub fn new(nodes: &Nodes) -> Self {
        Self {
            recorded: sightings_of(nodes),
            recorded_at: Time::ZERO,
            lag_checks: BTreeMap::new(),
        }
    }

    pub fn advance(&mut self, context: &mut Context, view: &mut View) {
        if context.membership.observer {
            return;
        }
        for id in view.nodes.ids() {
            note_holdings(context, view, id);
            self.judge_lag(view, id);
        }
        if self.is_unsaved(context.now, &view.nodes) {
            self.save(context, &view.nodes);
        }
    }

    pub fn save(&mut self, context: &mut Context, nodes: &Nodes) {
        (self.recorded, self.recorded_at) = (sightings_of(nodes), context.now);
        self.lag_checks
            .retain(|id, _| self.recorded.contains_key(id));
        context.record();
    }

    /// The last master's offsets are no measure for the replicas of another process.
    pub fn restart_lag_checks(&mut self) {
        self.lag_checks.clear();
    }

    fn judge_lag(&mut self, view: &mut View, id: NodeId) {
        let node = &view.nodes[id];
        let seen_at = view.config.master_seen_at().filter(|&at| {
            at == view.master().observed.asked_at() && at >= view.config.changed_at()
        });
        let sighting = (node.saved().sighting.as_ref()).filter(|_| !view.nodes.is_master(id));
        let (Some(asked_at), Some(head), Some(sighting)) =
            (seen_at, view.history().head(), sighting)
        else {
            return;
        };
        let listing = view.nodes.listing(node).filter(|listed| listed.online);
        let reported = (sighting.held.id == head.id).then_some(sighting.held.end);
        let master = Progress {
            asked_at,
            offset: Some(head.end),
        };
        let replica = Progress {
            asked_at: node.observed.asked_at(),
            offset: reported.max(listing.map(|listed| listed.offset)),
        };
        if let Some(behind) = self
            .lag_checks
            .entry(id)
            .or_default()
            .judge(master, replica)
        {
            let judged = Sighting {
                behind,
                judged_at: head.clone(),
                ..sighting.clone()
            };
            view.nodes[id].set_sighting(judged);
        }
    }

    fn is_unsaved(&self, now: Time, nodes: &Nodes) -> bool {
        let pairs = || {
            nodes.iter().filter_map(|node| {
                let recorded = self.recorded.get(&node.id());
                Some((node.saved().sighting.as_ref()?, recorded))
            })
        };
        // The verdict alone does not tell which of two lagging replicas has more.
        let several_lag = pairs().filter(|(seen, _)| seen.behind).count() > 1;
        let has_drifted = |(seen, saved): (&Sighting, Option<&Sighting>)| {
            saved.is_some_and(|saved| {
                seen.has_drifted_from(saved)
                    || several_lag && seen.behind && seen.held != saved.held
            })
        };
        pairs().any(|(seen, saved)| seen.changes_verdict_of(saved))
            || now >= self.recorded_at + DRIFT_SAVE_PERIOD && pairs().any(has_drifted)
    }
}

/// A leader may have been away while a replica fell behind, so it takes whatever another voter saw
/// later.
pub(super) fn merge(
    context: &mut Context,
    view: &mut View,
    detector: &Detector,
    from: &VoterState,
) {
    // Two voters that both watch would only take turns to overwrite each other.
    let is_watching = !detector.is_sdown() && view.config.master_seen_at().is_some();
    let history = view.config.history();
    for (address, run_id) in &from.replicas {
        let Some(run_id) = run_id else { continue };
        // A replica that restarted and was promoted while we were away would look like a stranger.
        if let Some(id) = view.nodes.running(run_id).map(Node::id) {
            view.nodes.mark_member(context, id);
        } else if let Some(id) = view.nodes.at(address).map(Node::id) {
            view.nodes.vouch_for(context, id, run_id);
        }
    }
    for record in &from.nodes {
        let run_id = record.sighting.as_ref().map(|seen| &seen.run_id);
        let Some(id) = view.nodes.meant_by(&record.address, run_id).map(Node::id) else {
            continue;
        };
        let node = &mut view.nodes[id];
        // A former master that comes back from its AOF would otherwise be taken for a stranger.
        if record.was_master && node.mark_was_master() {
            context.record();
        }
        let Some(theirs) = &record.sighting else {
            continue;
        };
        let is_newer = (node.saved().sighting.as_ref())
            .is_none_or(|ours| !is_watching && theirs.recency(history) > ours.recency(history));
        if is_newer && history.place(&theirs.held).is_some() {
            node.set_sighting(theirs.clone());
        }
    }
}

fn sightings_of(nodes: &Nodes) -> BTreeMap<NodeId, Sighting> {
    let sighting = |node: &Node| Some((node.id(), node.saved().sighting.clone()?));
    nodes.iter().filter_map(sighting).collect()
}

fn note_holdings(context: &mut Context, view: &mut View, id: NodeId) {
    let (node, history) = (&view.nodes[id], view.history());
    let info = node.info_since(Time::ZERO);
    let info = info.filter(|_| !node.observed.is_loading());
    let (Some(info), Some(run_id), Some(head)) = (info, node.run_id(), history.head()) else {
        return;
    };
    let has_failed_copy = node.observed.has_failed_copy();
    let held = info.segments().max_by_key(|held| history.place(held));
    let Some(held) = held.filter(|held| history.place(held).is_some() && !has_failed_copy) else {
        // It may be on a stream that we have yet to hear of from the master.
        let is_ahead_of_us = view.follows_master(info) && view.config.run_id().is_none();
        // Its disk now has another node's data, or none, and would hide that after a restart.
        let is_overwritten = has_failed_copy || info.has_been_linked() && !is_ahead_of_us;
        if is_overwritten && view.nodes[id].mark_overwritten() {
            context.record();
        }
        return;
    };
    let is_master = view.nodes.is_master(id);
    let earlier = (node.saved().sighting.as_ref()).filter(|seen| seen.run_id == *run_id);
    // What a node came back with during an outage must not replace what it had before.
    let is_current = match is_master {
        true => view.config.run_id() == Some(run_id),
        false => earlier.is_some() || view.config.master_seen_at() >= Some(node.observed.met_at()),
    };
    if is_current {
        // A replica that has restarted may have a link and still be far back in the stream.
        let has_restarted = node.saved().sighting.is_some();
        let is_short = !info.link_up() || has_restarted && held.end < head.end;
        let (behind, judged_at) = match earlier.filter(|_| !is_master) {
            Some(earlier) => (earlier.behind, &earlier.judged_at),
            None => (!is_master && is_short, head),
        };
        let sighting = Sighting {
            run_id: run_id.clone(),
            held: held.clone(),
            keys: node.observed.keys(),
            volatile_hashes: node.observed.volatile_hashes(),
            behind,
            judged_at: judged_at.clone(),
        };
        view.nodes[id].set_sighting(sighting);
    }
}
