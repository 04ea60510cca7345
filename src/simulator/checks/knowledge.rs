//! Checks that no choice of master gives up a copy of the data which the voters could have known of.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::scene::Scene;
use super::writes::Writes;
use crate::engine::simulated::Id;
use crate::engine::{Report, Time};
use crate::simulator::layout::ms;
use crate::simulator::node::{Redis, RedisRole, SyncState};
use crate::simulator::process::ProxyProcess;

/// Voters that watch undisturbed for this long know, and have saved, who holds what.
const LEARNING_TIME: Time = ms(2500);
/// A node that has been in reach for this long has been heard from.
const MEETING_TIME: Time = ms(700);

/// What the voters have had every chance to know.
#[derive(Default)]
pub struct Knowledge {
    /// Each node's writes, at each tick since the voters were last disturbed.
    recent: VecDeque<(Time, Vec<Vec<usize>>)>,
    /// Each node's writes, as of the latest tick that was followed by `LEARNING_TIME` of calm.
    settled: Vec<Vec<usize>>,
    /// Writes that an earlier master was allowed to go without.
    given_up: BTreeSet<usize>,
    disturbed_at: Time,
    selected_at: Option<Time>,
    /// By config epoch and run id.
    namings: BTreeMap<(u64, Id), Naming>,
}

/// How things stood when a process was first named the master under a config epoch.
struct Naming {
    writes_made: usize,
    held: Vec<usize>,
}

impl Knowledge {
    /// A fault of a voter or of the network begins or ends.
    pub fn note_disturbance(&mut self, now: Time) {
        self.disturbed_at = now;
    }

    /// A leader has chosen a node.
    pub fn note_selection(&mut self, now: Time) {
        self.selected_at = Some(now);
    }

    pub(super) fn note_report(&mut self, report: &Report, nodes: &[Redis], writes_made: usize) {
        let state = report.voter_state.as_ref();
        let run_id = state.and_then(|state| state.history.run_id.as_ref());
        if let Some(node) = nodes.iter().find(|node| Some(node.run_id()) == run_id) {
            let naming = (self.namings).entry((report.config_epoch, node.run_id().clone()));
            naming.or_insert_with(|| Naming {
                writes_made,
                held: node.data().to_vec(),
            });
        }
    }

    pub(super) fn tick(&mut self, scene: &Scene, writes: &Writes) {
        let (nodes, voters) = (scene.nodes, &scene.proxies[..scene.layout.voters]);
        let master = voters[0].served(nodes);
        let is_watching =
            |it: &ProxyProcess| it.served(nodes) == master && !it.stalled && !it.disk_fails;
        let is_calm = voters.iter().all(is_watching) && scene.network.whole_since().is_some();
        let Some(master) = master.filter(|&it| is_calm && nodes[it].is_awake()) else {
            return self.recent.clear();
        };
        // A person may have cost the master its data.
        self.given_up.extend(writes.missing_on(&nodes[master]));
        if self
            .recent
            .front()
            .is_some_and(|(at, _)| *at <= self.disturbed_at)
        {
            return self.recent.clear();
        }
        let data = nodes.iter().map(|node| node.data().to_vec());
        self.recent.push_back((scene.now, data.collect()));
        let is_old = |(at, _): &mut (Time, _)| *at + LEARNING_TIME <= scene.now;
        if let Some((_, data)) = self.recent.pop_front_if(is_old) {
            self.settled = data;
        }
    }

    /// A node does not win against one that is there and is known to have had more, and a node
    /// that has lost everything does not win against one that has not.
    pub(super) fn check_choice(&self, scene: &Scene, writes: &Writes, chosen: usize, epoch: u64) {
        let winner = &scene.nodes[chosen];
        // A person may have had the winner copy another node since it was chosen.
        let is_free_choice = !scene.is_forced && !winner.is_chosen_by_others && winner.is_master();
        let Some(whole_since) = scene.network.whole_since().filter(|_| is_free_choice) else {
            return;
        };
        let decided_at = self.selected_at.unwrap_or(scene.now);
        // No choice can take account of a write that was made after it.
        let naming = self.namings.get(&(epoch, winner.run_id().clone()));
        let has_lost_all = winner.data().is_empty() && winner.has_been_broken();
        let missing = BTreeSet::from_iter(writes.missing_on(winner));
        for (index, other) in scene.nodes.iter().enumerate() {
            let in_reach_at = other.awake_since.max(whole_since) + MEETING_TIME;
            // A replica that has begun a full copy by itself drops its keys, and takes no order meanwhile.
            let is_flushed = other.uplink.state == SyncState::FullCopy
                && other.role() == RedisRole::ReplicaOf(chosen)
                && other.uplink.ordered_source_life != Some(winner.life());
            if !other.is_awake() || other.disobeys || is_flushed || in_reach_at > decided_at {
                continue;
            }
            let known = self.settled.get(index).map_or(&[][..], Vec::as_slice);
            let is_passed_over = |write: &&usize| {
                missing.contains(write)
                    && naming.is_none_or(|naming| **write < naming.writes_made)
                    && !self.given_up.contains(write)
                    && (has_lost_all || known.contains(write) && !winner.unsynced().contains(write))
            };
            let lost: Vec<_> = other.data().iter().filter(is_passed_over).collect();
            assert!(
                lost.is_empty(),
                "node {chosen} is chosen over node {index}, which has {lost:?}\n{scene}"
            );
        }
    }

    /// What a newly served master lacks is no later choice's fault.
    pub(super) fn accept_losses_of(&mut self, master: &Redis, writes_made: usize) {
        let held = BTreeSet::from_iter(master.data().iter().copied());
        (self.given_up).extend((0..writes_made).filter(|write| !held.contains(write)));
        self.selected_at = None;
    }

    /// A master that died just before it was served is judged by what it had when it was named.
    pub(super) fn accept_losses_of_dead(&mut self, master: &Redis, epoch: u64) {
        if let Some(naming) = self.namings.get(&(epoch, master.run_id().clone())) {
            let lacking = (0..naming.writes_made).filter(|write| !naming.held.contains(write));
            self.given_up.extend(lacking);
        }
    }
}
