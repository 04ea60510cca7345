//! Finds the writes that in-sync durability does not promise to keep. Its promise ends at a restart
//! of the whole site, and for a write that loses two copies, or one while the master is alone.

use std::collections::BTreeSet;

use super::scene::Scene;
use crate::engine::Time;
use crate::simulator::node::Redis;

#[derive(Default)]
pub(super) struct Copies {
    /// For each write, a bit for each node that has had it.
    holders: Vec<u64>,
    /// The nodes that have restarted or begun a full copy, and have not since followed a served master.
    restarted: BTreeSet<usize>,
    has_a_voter_restarted: bool,
    /// The writes that were acknowledged while the master was alone.
    made_alone: BTreeSet<usize>,
    /// How many writes had been made, at each tick.
    made: Vec<(Time, usize)>,
    /// The nodes that had lacked a write for `failover_timeout` when its master stopped.
    left_behind: BTreeSet<usize>,
}

impl Copies {
    pub fn has_a_voter_restarted(&self) -> bool {
        self.has_a_voter_restarted
    }

    pub fn note_voter_restart(&mut self) {
        self.has_a_voter_restarted = true;
    }

    pub fn note_made_alone(&mut self, write: usize) {
        self.made_alone.insert(write);
    }

    pub fn note_writes_made(&mut self, now: Time, count: usize) {
        self.made.push((now, count));
    }

    /// The node is about to lose `data`, which is all that it has in memory.
    pub fn note_restart(&mut self, node: usize, data: &[usize]) {
        self.note_held(node, data);
        self.restarted.insert(node);
    }

    /// The node is a served master, or follows one.
    pub fn note_in_service(&mut self, node: usize) {
        self.restarted.remove(&node);
        self.left_behind.remove(&node);
    }

    /// The node is about to stop.
    pub fn note_stop(&mut self, scene: &Scene, index: usize) {
        let (nodes, timeout) = (scene.nodes, scene.layout.master.failover_timeout);
        self.note_restart(index, nodes[index].data());
        let made = self.made.iter().rfind(|(at, _)| *at + timeout <= scene.now);
        let is_old = |write: &&usize| made.is_some_and(|it| **write < it.1);
        let old = nodes[index].data().iter().rfind(is_old);
        if let Some(old) = old.filter(|_| nodes[index].is_master()) {
            let lacking = (0..nodes.len()).filter(|&it| !nodes[it].data().contains(old));
            self.left_behind.extend(lacking);
        }
    }

    /// Those of the `missing` writes that `master` was not promised to have.
    pub fn beyond_promise(
        &mut self,
        nodes: &[Redis],
        master: usize,
        missing: Vec<usize>,
    ) -> Vec<usize> {
        for (index, node) in nodes.iter().enumerate() {
            self.note_held(index, node.data());
        }
        let is_beyond = |write: &usize| {
            let holders = || (0..nodes.len()).filter(|&it| nodes[it].data().contains(write));
            let made = (self.holders.get(*write)).map_or(0, |bits| bits.count_ones() as usize);
            let has_kept_running =
                |it: usize| nodes[it].is_running() && !self.restarted.contains(&it);
            // A voter that has restarted cannot tell a silent node from one that has lost its power.
            let is_site_restart = self.restarted.contains(&master)
                && (self.has_a_voter_restarted || !holders().any(has_kept_running));
            let was_alone = self.made_alone.contains(write)
                || holders().all(|node| self.left_behind.contains(&node));
            let destroyed = made - holders().count();
            destroyed >= 2 || destroyed == 1 && was_alone || made >= 2 && is_site_restart
        };
        missing.into_iter().filter(is_beyond).collect()
    }

    fn note_held(&mut self, node: usize, data: &[usize]) {
        for &write in data {
            self.holders.resize(self.holders.len().max(write + 1), 0);
            self.holders[write] |= 1 << node;
        }
    }
}
