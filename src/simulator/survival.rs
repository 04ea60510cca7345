//! Checks on the keys themselves that no choice of master gives up a copy which it could have kept.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::replication::Feed;
use super::{Redis, Role, World, ms};
use crate::engine::simulated::Id;
use crate::engine::{Report, Time};

/// Voters that watch undisturbed for this long know, and have saved, who holds what.
const LEARNING_TIME: Time = ms(2500);
/// A node that has been in reach for this long has been heard from.
const MEETING_TIME: Time = ms(700);

/// What the voters have had every chance to know.
#[derive(Default)]
pub(super) struct Knowledge {
    /// Each node's writes, at each tick since the voters were last disturbed.
    recent: VecDeque<(Time, Vec<Vec<usize>>)>,
    /// Each node's writes, a learning time before that.
    settled: Vec<Vec<usize>>,
    /// Writes that an earlier master was allowed to go without.
    given_up: BTreeSet<usize>,
    /// When a voter or the network last had a fault.
    pub disturbed_at: Time,
    pub selected_at: Option<Time>,
    /// By config epoch and run id.
    namings: BTreeMap<(u64, Id), Naming>,
}

/// How things stood when a process was first named the master under a config epoch.
struct Naming {
    writes_made: usize,
    held: Vec<usize>,
}

impl Knowledge {
    pub fn note_named(&mut self, report: &Report, nodes: &[Redis], writes_made: usize) {
        let state = report.voter_state.as_ref();
        let run_id = state.and_then(|state| state.history.run_id.as_ref());
        if let Some(node) = nodes.iter().find(|node| Some(&node.run_id) == run_id) {
            let naming = self
                .namings
                .entry((report.config_epoch, node.run_id.clone()));
            naming.or_insert_with(|| Naming {
                writes_made,
                held: node.data.clone(),
            });
        }
    }
}

impl World {
    pub(super) fn note_what_voters_know(&mut self) {
        let voters = || self.proxies.iter().filter(|proxy| !proxy.observer);
        let master = self.served_by(&self.proxies[0]);
        let is_watching = |proxy: &super::Proxy| {
            self.served_by(proxy) == master && !proxy.stalled && !proxy.disk_fails
        };
        let is_calm = master.is_some_and(|master| self.nodes[master].is_awake())
            && voters().all(is_watching)
            && self.network.is_whole();
        // A person may have cost the master its data.
        let lost = master
            .filter(|_| is_calm)
            .map(|master| self.writes_missing_on(master));
        let knowledge = &mut self.knowledge;
        knowledge.given_up.extend(lost.unwrap_or_default());
        let is_interrupted = |(at, _): &(Time, _)| *at <= knowledge.disturbed_at;
        if !is_calm || knowledge.recent.front().is_some_and(is_interrupted) {
            knowledge.recent.clear();
            return;
        }
        let data = self.nodes.iter().map(|node| node.data.clone());
        knowledge.recent.push_back((self.now, data.collect()));
        let is_old = |(at, _): &mut (Time, _)| *at + LEARNING_TIME <= self.now;
        if let Some((_, data)) = knowledge.recent.pop_front_if(is_old) {
            knowledge.settled = data;
        }
    }

    /// A node does not win against one that is there and is known to have had more, and a node
    /// that has lost everything does not win against one that has not.
    pub(super) fn check_no_copy_is_passed_over(&self, chosen: usize, epoch: u64) {
        let (winner, knowledge) = (&self.nodes[chosen], &self.knowledge);
        if self.invariants.forced || winner.is_operators_choice || !self.network.is_whole() {
            return;
        }
        let decided_at = knowledge.selected_at.unwrap_or(self.now);
        // No choice can take account of a write that was made after it.
        let naming = knowledge.namings.get(&(epoch, winner.run_id.clone()));
        let has_lost_all = winner.data.is_empty() && winner.has_been_broken;
        let missing = BTreeSet::from_iter(self.writes_missing_on(chosen));
        for (index, other) in self.nodes.iter().enumerate() {
            let in_reach_at = other.awake_since.max(self.network.whole_since) + MEETING_TIME;
            // It began that copy by itself. Redis drops its keys for it, and takes no order meanwhile.
            let is_flushed = other.replication.feed == Feed::FullSync
                && other.role == Role::ReplicaOf(chosen)
                && other.replication.ordered_source_life != Some(winner.life);
            if !other.is_awake() || other.disobeys || is_flushed || in_reach_at > decided_at {
                continue;
            }
            let known = knowledge.settled.get(index).map_or(&[][..], Vec::as_slice);
            let is_passed_over = |write: &&usize| {
                missing.contains(write)
                    && naming.is_none_or(|naming| **write < naming.writes_made)
                    && !knowledge.given_up.contains(write)
                    && (has_lost_all || known.contains(write) && !winner.unsynced.contains(write))
            };
            let lost: Vec<_> = other.data.iter().filter(is_passed_over).collect();
            assert!(
                lost.is_empty(),
                "node {chosen} is chosen over node {index}, which has {lost:?}\n{}",
                self.portrait()
            );
        }
    }

    /// What a newly served master lacks is no later choice's fault.
    pub(super) fn accept_losses_of(&mut self, master: usize) {
        let held = BTreeSet::from_iter(self.nodes[master].data.iter().copied());
        let lacking = (0..self.writes.len()).filter(|write| !held.contains(write));
        self.knowledge.given_up.extend(lacking);
        self.knowledge.selected_at = None;
    }

    /// The same for one that died just before it was served, by what it had when it was named.
    pub(super) fn accept_losses_of_dead(&mut self, master: usize, epoch: u64) {
        let (knowledge, run_id) = (&mut self.knowledge, self.nodes[master].run_id.clone());
        if let Some(naming) = knowledge.namings.get(&(epoch, run_id)) {
            let lacking = (0..naming.writes_made).filter(|write| !naming.held.contains(write));
            knowledge.given_up.extend(lacking);
        }
    }
}
