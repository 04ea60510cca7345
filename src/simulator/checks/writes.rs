//! The writes that nodes have run, and which of them an app was told of. A write's id is its place here.

use crate::simulator::node::Redis;

#[derive(Default)]
struct Write {
    /// A master ran it. What a writable replica runs goes nowhere.
    is_stored: bool,
    is_acknowledged: bool,
    /// No promise covers it any longer, so a master may lack it.
    is_excused: bool,
}

#[derive(Default)]
pub struct Writes(Vec<Write>);

impl Writes {
    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn count_acknowledged(&self) -> usize {
        self.0.iter().filter(|write| write.is_acknowledged).count()
    }

    pub fn is_acknowledged(&self, id: usize) -> bool {
        self.0[id].is_acknowledged
    }

    /// The acknowledged writes that `node` lacks, and that are not excused.
    pub fn missing_on(&self, node: &Redis) -> Vec<usize> {
        let is_held = self.held_by(std::slice::from_ref(node));
        let is_due = |write: &Write| write.is_acknowledged && !write.is_excused;
        (0..self.count())
            .filter(|&id| is_due(&self.0[id]) && !is_held[id])
            .collect()
    }

    pub(super) fn add(&mut self, is_stored: bool) -> usize {
        self.0.push(Write {
            is_stored,
            ..Write::default()
        });
        self.count() - 1
    }

    pub(super) fn acknowledge(&mut self, id: usize) {
        self.0[id].is_acknowledged = true;
    }

    pub(super) fn excuse(&mut self, ids: &[usize]) {
        ids.iter().for_each(|&id| self.0[id].is_excused = true);
    }

    /// Excuses those of which no node has a copy any longer.
    pub(super) fn excuse_vanished(&mut self, nodes: &[Redis]) {
        let is_held = self.held_by(nodes);
        for (write, is_held) in self.0.iter_mut().zip(is_held) {
            write.is_excused |= write.is_stored && !is_held;
        }
    }

    fn held_by(&self, nodes: &[Redis]) -> Vec<bool> {
        let mut is_held = vec![false; self.count()];
        (nodes.iter().flat_map(Redis::data)).for_each(|&id| is_held[id] = true);
        is_held
    }
}
