//! The writes that nodes have run, and which of them an app was told of.

use crate::simulator::World;

pub(in crate::simulator) struct Write {
    /// A master ran it. What a writable replica runs goes nowhere.
    is_stored: bool,
    is_acknowledged: bool,
    /// Faults have destroyed every copy.
    is_excused: bool,
}

impl World {
    /// Returns the write's id. The caller feeds the replicas, so that they get a transaction whole.
    pub(super) fn store_write(&mut self, node: usize) -> usize {
        let (id, node) = (self.writes.len(), &mut self.nodes[node]);
        if node.is_master() {
            node.data.push(id);
            node.current.end += 1;
            node.writes.since_last_save += 1;
        }
        self.writes.push(Write {
            is_stored: node.is_master(),
            is_acknowledged: false,
            is_excused: false,
        });
        id
    }

    pub(super) fn acknowledge_write(&mut self, id: usize) {
        self.writes[id].is_acknowledged = true;
        self.note_acknowledged(id);
    }

    pub(in crate::simulator) fn is_acknowledged(&self, id: usize) -> bool {
        self.writes[id].is_acknowledged
    }

    pub(in crate::simulator) fn excuse_vanished_writes(&mut self) {
        let mut survives = vec![false; self.writes.len()];
        for &id in self.nodes.iter().flat_map(|node| &node.data) {
            survives[id] = true;
        }
        for (write, survives) in self.writes.iter_mut().zip(survives) {
            write.is_excused |= write.is_stored && !survives;
        }
    }

    /// Replicated durability holds only up to the nodes' own fsync policy, once more nodes have
    /// failed than `min_acks`.
    pub(in crate::simulator) fn excuse_unsynced_writes(&mut self, master: usize) {
        let broken = self.nodes.iter().filter(|node| node.has_been_broken);
        if broken.count() > self.layout.master.min_acks {
            for &id in &self.nodes[master].unsynced {
                self.writes[id].is_excused = true;
            }
        }
    }

    pub(in crate::simulator) fn excuse_write(&mut self, id: usize) {
        self.writes[id].is_excused = true;
    }

    pub(in crate::simulator) fn acknowledged_writes(&self) -> usize {
        self.writes
            .iter()
            .filter(|write| write.is_acknowledged)
            .count()
    }

    /// The acknowledged writes that a node lacks, though faults left a copy of them.
    pub(in crate::simulator) fn writes_missing_on(&self, node: usize) -> Vec<usize> {
        let mut is_held = vec![false; self.writes.len()];
        for &id in &self.nodes[node].data {
            is_held[id] = true;
        }
        let is_missing = |&id: &usize| {
            self.writes[id].is_acknowledged && !self.writes[id].is_excused && !is_held[id]
        };
        (0..self.writes.len()).filter(is_missing).collect()
    }
}
