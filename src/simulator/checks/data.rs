//! The invariants on the data that a newly served master holds.

use std::collections::BTreeSet;

use super::copies::Copies;
use super::knowledge::Knowledge;
use super::scene::Scene;
use super::writes::Writes;
use crate::config::Durability;
use crate::engine::Report;
use crate::engine::simulated::Id;
use crate::simulator::layout::Layout;
use crate::simulator::node::Redis;
use crate::simulator::process::ProxyProcess;

#[derive(Default)]
pub struct DataChecks {
    /// No acknowledged write may be lost.
    pub lossless: bool,
    pub knowledge: Knowledge,
    writes: Writes,
    copies: Copies,
    served_epoch: u64,
    /// The processes that any proxy has served.
    served: BTreeSet<Id>,
}

impl DataChecks {
    pub fn new(layout: &Layout) -> Self {
        let lossless = layout.master.durability != Durability::Async && layout.sentinels == 0;
        Self {
            lossless,
            ..Self::default()
        }
    }

    pub fn writes(&self) -> &Writes {
        &self.writes
    }

    pub fn has_a_voter_restarted(&self) -> bool {
        self.copies.has_a_voter_restarted()
    }

    /// Returns the write's id. `is_stored` says that a master has run it.
    pub fn add_write(&mut self, is_stored: bool) -> usize {
        self.writes.add(is_stored)
    }

    pub fn note_acknowledged(&mut self, scene: &Scene, write: usize) {
        self.writes.acknowledge(write);
        let is_alone =
            |it: &ProxyProcess| it.route().acks_needed == 0 && it.served(scene.nodes).is_some();
        if scene.layout.master.durability == Durability::InSync
            && scene.proxies.iter().any(is_alone)
        {
            self.copies.note_made_alone(write);
        }
    }

    /// Call it after a fault that may have destroyed the last copy of a write.
    pub fn excuse_vanished_writes(&mut self, nodes: &[Redis]) {
        self.writes.excuse_vanished(nodes);
    }

    pub fn note_stop(&mut self, scene: &Scene, node: usize) {
        self.copies.note_stop(scene, node);
    }

    pub fn note_full_copy(&mut self, replica: usize, data_before: &[usize]) {
        self.copies.note_restart(replica, data_before);
    }

    pub fn note_resumed(&mut self, replica: usize, source: &Redis) {
        if self.served.contains(source.run_id()) {
            self.copies.note_in_service(replica);
        }
    }

    pub fn note_voter_restart(&mut self) {
        self.copies.note_voter_restart();
    }

    pub fn note_report(&mut self, report: &Report, nodes: &[Redis]) {
        (self.knowledge).note_report(report, nodes, self.writes.count());
    }

    pub fn tick(&mut self, scene: &Scene) {
        self.knowledge.tick(scene, &self.writes);
        self.copies.note_writes_made(scene.now, self.writes.count());
    }

    /// Judges the master that a proxy serves, if it is the first to serve that master.
    pub fn check_route(&mut self, scene: &Scene, proxy: usize) {
        let (proxy, config) = (&scene.proxies[proxy], &scene.layout.master);
        let Some(index) = proxy.served(scene.nodes) else {
            return;
        };
        let (node, epoch) = (
            &scene.nodes[index],
            proxy.report().map_or(0, |it| it.config_epoch),
        );
        let is_new_process = self.served.insert(node.run_id().clone());
        let is_new_epoch = epoch > self.served_epoch;
        let is_newest = is_new_epoch || is_new_process && epoch == self.served_epoch;
        self.served_epoch = self.served_epoch.max(epoch);
        // A process without state serves what it finds, if no voter runs that could tell it more.
        let remembers =
            |it: &ProxyProcess| !it.stalled && it.report().is_some_and(Report::is_voting);
        let can_know = scene.proxies.iter().any(remembers);
        // So does one that knows of no voter, and has been told to do without the fence.
        let is_unfenced = !config.fence && !scene.layout.lists_peers;
        let has_met_nobody = proxy.report().is_some_and(|it| it.voters == 1);
        if has_met_nobody && (!can_know || is_unfenced) {
            self.lossless &= config.durability != Durability::InSync;
        }
        if !is_newest {
            return;
        } else if !node.is_running() {
            return self.knowledge.accept_losses_of_dead(node, epoch);
        }
        if config.durability != Durability::Replicated && can_know {
            (self.knowledge).check_choice(scene, &self.writes, index, epoch);
        }
        if self.lossless && is_new_epoch {
            self.excuse_what_is_not_promised(scene, index);
            let missing = self.writes.missing_on(node);
            assert!(
                missing.is_empty(),
                "node {index} is served without the acknowledged writes {missing:?}\n{scene}"
            );
        }
        self.copies.note_in_service(index);
        self.knowledge.accept_losses_of(node, self.writes.count());
    }

    fn excuse_what_is_not_promised(&mut self, scene: &Scene, master: usize) {
        let (nodes, config) = (scene.nodes, &scene.layout.master);
        // Once more than `min_acks` nodes have failed, a write is only as safe as their fsync policy.
        if nodes.iter().filter(|it| it.has_been_broken()).count() > config.min_acks {
            self.writes.excuse(nodes[master].unsynced());
        }
        if config.durability == Durability::InSync {
            let missing = self.writes.missing_on(&nodes[master]);
            (self.writes).excuse(&self.copies.beyond_promise(nodes, master, missing));
        }
    }
}
