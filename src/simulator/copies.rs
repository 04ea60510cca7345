//! Where in-sync durability's promise ends: at a restart of the whole site, and at a write that
//! loses two copies, or one while the master is alone.

use std::collections::BTreeSet;

use super::{Proxy, World};
use crate::config::Durability;
use crate::engine::Time;

#[derive(Default)]
pub(super) struct Copies {
    /// For each write, a bit for each node that has had it.
    holders: Vec<u64>,
    /// The nodes that have restarted, or copied one that has, and have had no served master since.
    restarted: BTreeSet<usize>,
    has_a_voter_restarted: bool,
    /// The writes that were acknowledged while the master was alone.
    made_alone: BTreeSet<usize>,
    /// How many writes had been made, at each tick.
    made: Vec<(Time, usize)>,
    /// The nodes that have lacked a write for `failover_timeout` when its master stopped.
    left_behind: BTreeSet<usize>,
}

impl Copies {
    /// Call it before the node may lose what it has.
    pub fn note_held(&mut self, node: usize, data: &[usize]) {
        for &write in data {
            self.holders.resize(self.holders.len().max(write + 1), 0);
            self.holders[write] |= 1 << node;
        }
    }

    pub fn set_restarted(&mut self, node: usize, is_restarted: bool) {
        match is_restarted {
            true => self.restarted.insert(node),
            false => self.restarted.remove(&node) | self.left_behind.remove(&node),
        };
    }

    pub fn has_a_voter_restarted(&self) -> bool {
        self.has_a_voter_restarted
    }

    pub fn note_voter_restart(&mut self) {
        self.has_a_voter_restarted = true;
    }
}

impl World {
    pub(super) fn note_acknowledged(&mut self, write: usize) {
        let is_alone = |it: &Proxy| self.served_by(it).is_some() && it.route.acks_needed == 0;
        if self.layout.master.durability == Durability::InSync && self.proxies.iter().any(is_alone)
        {
            self.copies.made_alone.insert(write);
        }
    }

    pub(super) fn note_writes_made(&mut self) {
        self.copies.made.push((self.now, self.writes.len()));
    }

    /// Call it before the node loses its memory.
    pub(super) fn note_stop(&mut self, index: usize) {
        let (copies, stopping) = (&mut self.copies, &self.nodes[index]);
        copies.note_held(index, &stopping.data);
        copies.set_restarted(index, true);
        let timeout = self.layout.master.failover_timeout;
        let made = copies
            .made
            .iter()
            .rfind(|(at, _)| *at + timeout <= self.now);
        let old = stopping
            .data
            .iter()
            .rfind(|write| made.is_some_and(|it| **write < it.1));
        if let Some(old) = old.filter(|_| stopping.is_master()) {
            let lacking = (0..self.nodes.len()).filter(|&it| !self.nodes[it].data.contains(old));
            copies.left_behind.extend(lacking);
        }
    }

    /// The writes that `master` lacks, and that it was not promised to have.
    pub(super) fn writes_beyond_promise(&mut self, master: usize) -> Vec<usize> {
        for (index, node) in self.nodes.iter().enumerate() {
            self.copies.note_held(index, &node.data);
        }
        let copies = &self.copies;
        let is_beyond = |write: &usize| {
            let holders =
                || (0..self.nodes.len()).filter(|&it| self.nodes[it].data.contains(write));
            let made = copies
                .holders
                .get(*write)
                .map_or(0, |bits| bits.count_ones() as usize);
            let has_kept_running =
                |node: usize| self.nodes[node].is_running && !copies.restarted.contains(&node);
            // A voter that has restarted cannot tell a silent node from one that has lost its power.
            let is_site_restart = copies.restarted.contains(&master)
                && (copies.has_a_voter_restarted || !holders().any(has_kept_running));
            let was_alone = copies.made_alone.contains(write)
                || holders().all(|node| copies.left_behind.contains(&node));
            let destroyed = made - holders().count();
            destroyed >= 2 || destroyed == 1 && was_alone || made >= 2 && is_site_restart
        };
        let missing = self.writes_missing_on(master);
        missing.into_iter().filter(is_beyond).collect()
    }
}
