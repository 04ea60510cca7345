//! The paths between hosts. One connection keeps its order, while different ones overtake each
//! other. A lost packet arrives late. What a partition holds back arrives when it heals, even if its
//! sender has closed the connection or died since.

use std::collections::VecDeque;

use fastrand::Rng;

use super::layout::ms;
use crate::engine::Time;

pub struct Network {
    pub latency: Time,
    /// The share of packets that have to be sent again.
    pub loss: f64,
    /// The share of the data plane's transmissions in which the connection is cut.
    pub cut_rate: f64,
    hosts: usize,
    /// How many faults cut the path, by sender and receiver.
    cuts: Vec<u8>,
    changed_at: Time,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Direction {
    ToServer,
    ToClient,
}

/// What is under way in one direction of a connection. Only its first item is on the agenda.
pub struct Lane<Item>(VecDeque<(Time, Item)>);

impl Network {
    pub fn new(hosts: usize) -> Self {
        Self {
            latency: Time::from_micros(200),
            loss: 0.0,
            cut_rate: 0.0,
            hosts,
            cuts: vec![0; hosts * hosts],
            changed_at: Time::ZERO,
        }
    }

    pub fn passes(&self, from: usize, to: usize) -> bool {
        self.cuts[from * self.hosts + to] == 0
    }

    pub fn joins(&self, one: usize, other: usize) -> bool {
        self.passes(one, other) && self.passes(other, one)
    }

    /// Since when no path has been cut, if none is.
    pub fn whole_since(&self) -> Option<Time> {
        (self.cuts.iter().all(|&faults| faults == 0)).then_some(self.changed_at)
    }

    /// Cuts these paths, each from one host to another, or mends them.
    pub fn set_cuts(&mut self, now: Time, paths: Vec<(usize, usize)>, is_cut: bool) {
        self.changed_at = now;
        for (from, to) in paths {
            let count = &mut self.cuts[from * self.hosts + to];
            *count = if is_cut { *count + 1 } else { *count - 1 };
        }
    }

    pub fn transit_time(&self, random: &mut Rng) -> Time {
        let latency = self.latency.as_nanos() as u64;
        let usual = Time::from_nanos(latency / 2 + random.u64(..=latency));
        match self.loss > 0.0 && random.f64() < self.loss {
            true => usual + ms(random.u64(20..250)),
            false => usual,
        }
    }
}

impl<Item> Default for Lane<Item> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<Item> Lane<Item> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns whether the item is the first, so that the caller must schedule its arrival.
    pub fn push(&mut self, due: Time, item: Item) -> bool {
        self.0.push_back((due, item));
        self.0.len() == 1
    }

    /// Returns the first item, and how long after `now` the next one arrives.
    pub fn pop(&mut self, now: Time) -> (Item, Option<Time>) {
        let (_, item) = self.0.pop_front().expect("its arrival was scheduled");
        (item, self.0.front().map(|(due, _)| due.saturating_sub(now)))
    }
}
