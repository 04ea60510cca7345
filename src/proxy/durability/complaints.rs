//! What one worker has seen that an operator should mend.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use bytes::Bytes;

use super::outcome::{TICK, Waiter};
use crate::findings::{Finding, writes};
use crate::proxy::session::Time;

/// For how many sweeps, about a second each, a refusal is believed. Asking again can add to `ACL LOG`.
pub(super) const SWEEPS_AFTER_REFUSAL: u8 = 60;
/// Longer than a refusal is believed, so that its finding has no gap while the right is missing.
const SWEEPS_REPORTED: u8 = SWEEPS_AFTER_REFUSAL + 10;

/// A wait for a replica in another zone is shorter than this, and one in another region is longer.
const LONG_WAIT: Duration = Duration::from_millis(10);
const SAMPLES_MIN: usize = 5;
const SAMPLES_MAX: usize = 32;
const SAMPLE_SWEEPS: u8 = 60;

/// The missing rights, each with how many more sweeps it is reported for.
#[derive(Default)]
pub(super) struct Complaints {
    own_rules: BTreeMap<&'static str, u8>,
    users: BTreeMap<Bytes, u8>,
}

impl Complaints {
    /// The proxy's own user lacks this ACL rule.
    pub fn note_own_rule(&mut self, rule: &'static str) {
        self.own_rules.insert(rule, SWEEPS_REPORTED);
    }

    /// This user has written, and may not publish marks.
    pub fn note_user(&mut self, user: &[u8]) {
        match self.users.get_mut(user) {
            Some(sweeps) => *sweeps = SWEEPS_REPORTED,
            None => _ = (self.users).insert(Bytes::copy_from_slice(user), SWEEPS_REPORTED),
        }
    }

    pub fn forgive_user(&mut self, user: &[u8]) {
        self.users.remove(user);
    }

    pub fn sweep(&mut self) {
        self.own_rules.retain(|_, sweeps| count_down(sweeps));
        self.users.retain(|_, sweeps| count_down(sweeps));
    }

    pub fn findings(&self) -> impl Iterator<Item = Finding> {
        let rules: Vec<_> = self.own_rules.keys().copied().collect();
        let own = (!rules.is_empty()).then(|| writes::own_rights_missing(&rules.join(" ")));
        let of_user = |user: &Bytes| writes::marks_forbidden(&String::from_utf8_lossy(user));
        own.into_iter().chain(self.users.keys().map(of_user))
    }
}

#[derive(Default)]
enum Sampling {
    #[default]
    Ready,
    /// Its start is `None` until the next call of `tell_time`.
    Running(Waiter, Option<Time>),
    Stopped(Option<Time>),
    RestsUntil(Time),
}

/// How long writes wait for replicas. It times at most one in a tick.
#[derive(Default)]
pub(super) struct Waits {
    sampling: Sampling,
    /// Each with how many more sweeps it counts for.
    samples: VecDeque<(Duration, u8)>,
}

impl Waits {
    /// Returns whether it needs to be told the time.
    #[inline]
    pub fn note_start(&mut self, waiter: Waiter) -> bool {
        let is_ready = matches!(self.sampling, Sampling::Ready);
        if is_ready {
            self.sampling = Sampling::Running(waiter, None);
        }
        is_ready
    }

    /// Returns whether it needs to be told the time.
    #[inline]
    pub fn note_end(&mut self, waiter: Waiter) -> bool {
        match self.sampling {
            Sampling::Running(timed, start) if timed == waiter => {
                self.sampling = Sampling::Stopped(start);
                true
            }
            _ => false,
        }
    }

    pub fn tell_time(&mut self, now: Time) {
        match &mut self.sampling {
            Sampling::Running(_, start) => _ = start.get_or_insert(now),
            Sampling::Stopped(start) => {
                let wait = now - start.unwrap_or(now);
                self.samples.push_front((wait, SAMPLE_SWEEPS));
                self.samples.truncate(SAMPLES_MAX);
                self.sampling = Sampling::RestsUntil(now + TICK);
            }
            Sampling::RestsUntil(end) if now >= *end => self.sampling = Sampling::Ready,
            Sampling::Ready | Sampling::RestsUntil(_) => {}
        }
    }

    pub fn sweep(&mut self) {
        self.samples.retain_mut(|(_, sweeps)| count_down(sweeps));
    }

    /// The median, if most waits are long. A stall or a busy host makes only some of them so.
    pub fn long_wait(&self) -> Option<Duration> {
        let mut waits: Vec<_> = self.samples.iter().map(|(wait, _)| *wait).collect();
        waits.sort_unstable();
        (waits.len() >= SAMPLES_MIN && waits[waits.len() / 4] >= LONG_WAIT)
            .then(|| waits[waits.len() / 2])
    }
}

/// Returns whether any sweeps are left.
fn count_down(sweeps: &mut u8) -> bool {
    *sweeps -= 1;
    *sweeps > 0
}

#[cfg(test)]
mod tests {
    use super::*;

    fn timed(milliseconds: &[u64]) -> Waits {
        let (client, ticket) = Default::default();
        let (waiter, mut waits, mut now) = (Waiter { client, ticket }, Waits::default(), TICK);
        for wait in milliseconds {
            assert!(waits.note_start(waiter));
            waits.tell_time(now);
            now += Duration::from_millis(*wait);
            assert!(waits.note_end(waiter));
            waits.tell_time(now);
            assert!(!waits.note_start(waiter));
            now += TICK;
            waits.tell_time(now);
        }
        waits
    }

    #[test]
    fn only_many_long_waits_are_reported_and_only_for_a_while() {
        assert_eq!(timed(&[1, 3000, 1, 40, 40, 40]).long_wait(), None);
        assert_eq!(timed(&[40, 40]).long_wait(), None);
        let mut waits = timed(&[1, 30, 40, 50, 3000]);
        assert_eq!(waits.long_wait(), Some(Duration::from_millis(40)));
        (0..SAMPLE_SWEEPS).for_each(|_| waits.sweep());
        assert_eq!(waits.long_wait(), None);
    }
}
