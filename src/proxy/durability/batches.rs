//! The batches of writes that have a closing mark, and the replicas on which each was heard.

use std::collections::VecDeque;
use std::time::Duration;

use super::outcome::Waiter;
use crate::proxy::session::Time;

/// A mark is given up after one to two of these, so that no write has to read the clock.
const TICK: Duration = Duration::from_millis(50);

/// One bit for each listener.
type Holders = u64;

/// A mark speaks for its own batch alone. A later one may be in another history of the same master.
#[derive(Default)]
pub(super) struct Batches {
    /// By mark, from `first` on. One can be heard before the master's replies have been read.
    holders: VecDeque<Holders>,
    first: u64,
    waiters: Vec<(u64, Waiter)>,
    /// When the marks before this number are given up.
    expiry: Option<(Time, u64)>,
}

impl Batches {
    pub fn is_empty(&self) -> bool {
        self.holders.is_empty()
    }

    /// The numbers of its marks must follow each other.
    pub fn add(&mut self, mark: u64) {
        if self.is_empty() {
            self.first = mark;
        }
        debug_assert_eq!(mark, self.end());
        self.holders.push_back(0);
    }

    /// On how many replicas the mark was heard, unless it has been given up.
    pub fn count_holders(&self, mark: u64) -> Option<usize> {
        Some(self.holders[self.index_of(mark)?].count_ones() as usize)
    }

    pub fn join(&mut self, mark: u64, waiter: Waiter) {
        self.waiters.push((mark, waiter));
    }

    /// Calls `confirm` for the mark's waiters, if this listener is the last that they need.
    pub fn note_heard(
        &mut self,
        mark: u64,
        listener: usize,
        min_acks: usize,
        confirm: impl FnMut(Waiter),
    ) {
        let Some(index) = self.index_of(mark) else {
            return;
        };
        self.holders[index] |= 1 << listener;
        if self.count_holders(mark) == Some(min_acks) {
            let confirmed = self.waiters.extract_if(.., |(own, _)| *own == mark);
            confirmed.map(|(_, waiter)| waiter).for_each(confirm);
        }
    }

    /// Returns the waiters whose marks are overdue.
    pub fn handle_timeout(&mut self, now: Time) -> Vec<Waiter> {
        let expired = self.expiry.take_if(|(at, _)| now >= *at);
        let overdue = expired.map_or_else(Vec::new, |(_, end)| self.give_up_before(end));
        if self.expiry.is_none() && !self.is_empty() {
            self.expiry = Some((now + TICK, self.end()));
        }
        overdue
    }

    pub fn timeout(&self) -> Option<Time> {
        self.expiry.map(|(at, _)| at)
    }

    /// Returns all waiters.
    pub fn give_up(&mut self) -> Vec<Waiter> {
        self.expiry = None;
        self.give_up_before(self.end())
    }

    fn give_up_before(&mut self, end: u64) -> Vec<Waiter> {
        self.holders.drain(..(end - self.first) as usize);
        self.first = end;
        let overdue = self.waiters.extract_if(.., |(mark, _)| *mark < end);
        overdue.map(|(_, waiter)| waiter).collect()
    }

    fn end(&self) -> u64 {
        self.first + self.holders.len() as u64
    }

    fn index_of(&self, mark: u64) -> Option<usize> {
        (self.first..self.end())
            .contains(&mark)
            .then(|| (mark - self.first) as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn waiting_for(marks: std::ops::Range<u64>) -> Batches {
        let mut batches = Batches::default();
        for mark in marks {
            let (client, ticket) = Default::default();
            batches.add(mark);
            batches.join(mark, Waiter { client, ticket });
        }
        batches
    }

    fn confirmed_by(batches: &mut Batches, mark: u64, listener: usize) -> usize {
        let mut count = 0;
        batches.note_heard(mark, listener, 2, |_| count += 1);
        count
    }

    #[test]
    fn a_mark_confirms_only_its_own_batch_and_counts_each_replica_once() {
        let mut batches = waiting_for(7..9);
        for (mark, listener, confirmed) in [(8, 0, 0), (8, 0, 0), (8, 1, 1), (9, 0, 0), (9, 1, 0)] {
            assert_eq!(confirmed_by(&mut batches, mark, listener), confirmed);
        }
        assert_eq!(batches.give_up().len(), 1);
    }

    #[test]
    fn a_mark_is_given_up_after_a_whole_tick() {
        let mut batches = waiting_for(0..1);
        assert_eq!(batches.handle_timeout(Time::ZERO), []);
        batches.add(1);
        assert_eq!(batches.handle_timeout(TICK).len(), 1);
        assert_eq!([0, 1].map(|it| batches.count_holders(it)), [None, Some(0)]);
        batches.handle_timeout(2 * TICK);
        assert!(batches.is_empty() && batches.timeout().is_none());
    }
}
