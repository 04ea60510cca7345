//! Gets a worker's clients out of their watched transactions before a switchover.
//!
//! A watch cannot move to another node, so its `EXEC` would answer null although no key has changed.
//! Some libraries take that for another client's work, and do not try again. So the leader gives notice
//! on the master, and waits for each worker to strike itself off the roll there.

use std::time::Duration;

use crate::proxy::session::Time;

/// How long a `WATCH` is held back for a switchover that does not come.
const NOTICE_MAX: Duration = Duration::from_secs(1);
const POLL_PAUSE: Duration = Duration::from_millis(2);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Notice {
    /// No client has used `WATCH`.
    #[default]
    Unconcerned,
    Listening,
    /// The transactions that have begun are being finished.
    Finishing {
        until: Time,
    },
    Ready {
        until: Time,
    },
}

impl Notice {
    /// Returns whether the worker has to enter the roll.
    #[inline]
    pub fn note_watcher(&mut self) -> bool {
        let is_first = *self == Self::Unconcerned;
        if is_first {
            *self = Self::Listening;
        }
        is_first
    }

    pub fn hear(&mut self, now: Time) {
        if *self == Self::Listening {
            let until = now + NOTICE_MAX;
            *self = Self::Finishing { until };
        }
    }

    /// `is_watched` says whether a client has a watch, which matters only while `is_finishing`.
    pub fn advance(&mut self, now: Time, is_watched: bool) {
        match *self {
            Self::Finishing { until } | Self::Ready { until } if now >= until => self.end(),
            Self::Finishing { until } if !is_watched => *self = Self::Ready { until },
            _ => {}
        }
    }

    /// The master has changed, or will not.
    pub fn end(&mut self) {
        if self.holds_watches() {
            *self = Self::Listening;
        }
    }

    pub fn is_finishing(self) -> bool {
        matches!(self, Self::Finishing { .. })
    }

    pub fn is_on_roll(self) -> bool {
        self == Self::Listening || self.is_finishing()
    }

    pub fn holds_watches(self) -> bool {
        matches!(self, Self::Finishing { .. } | Self::Ready { .. })
    }

    pub fn timeout(self, now: Time) -> Option<Time> {
        match self {
            Self::Unconcerned | Self::Listening => None,
            Self::Finishing { .. } => Some(now + POLL_PAUSE),
            Self::Ready { until } => Some(until),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_worker_leaves_the_roll_with_its_last_watch_and_returns_if_no_switchover_comes() {
        let (mut notice, at) = (Notice::default(), Time::from_millis);
        let state = |it: Notice| (it.is_on_roll(), it.holds_watches());
        assert!(notice.note_watcher() && !notice.note_watcher());
        assert_eq!(state(notice), (true, false));
        notice.hear(at(0));
        notice.advance(at(2), true);
        assert_eq!(state(notice), (true, true));
        notice.hear(at(3));
        notice.advance(at(4), false);
        assert_eq!(state(notice), (false, true));
        assert_eq!(notice.timeout(at(4)), Some(NOTICE_MAX));
        notice.advance(NOTICE_MAX, false);
        assert_eq!(state(notice), (true, false));
    }
}
