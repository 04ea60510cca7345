//! How far a replica trails its master.
//!
//! Under load a replica never has the master's present offset. So it is held to a goal: an offset
//! that the master had a moment ago. When it gets there, the master's latest is the next goal.

use std::time::Duration;

use super::time::Time;

/// A replica is behind if it lacks what the master had this long ago.
const LEVEL_LAG_MAX: Duration = Duration::from_millis(400);
/// A replica tells its master how far it is once a second.
pub(super) const ACK_PERIOD: Duration = Duration::from_secs(1);

/// The master's offset, and when it was asked for that.
#[derive(Clone, Copy)]
pub(crate) struct Goal {
    pub offset: u64,
    pub at: Time,
    /// A master that was frozen answers late, with writes that it has only just run.
    pub answered_at: Time,
}

impl Goal {
    /// For an answer whose delay does not matter.
    pub fn new(offset: u64, at: Time) -> Self {
        let answered_at = at;
        Self {
            offset,
            at,
            answered_at,
        }
    }
}

#[derive(Default)]
pub(crate) struct Lag {
    goal: Option<Goal>,
    /// How long it is known to have lacked the previous goal. Without this, a replica that is
    /// always a minute behind would seem to have caught up at each new one.
    previous: Duration,
    observed_at: Option<Time>,
    caught_up_at: Option<Time>,
}

impl Lag {
    /// `None` until it has been observed.
    pub fn length(&self) -> Option<Duration> {
        Some(self.previous.max(self.age_of_goal()?))
    }

    /// The replica has all that the master had then.
    pub fn caught_up_at(&self) -> Option<Time> {
        self.caught_up_at
    }

    /// When the master had the oldest write that the replica is known to lack.
    pub fn lacks_since(&self) -> Option<Time> {
        Some(self.goal?.at).filter(|at| Some(*at) > self.caught_up_at)
    }

    /// The master does not list the replica. A goal that it lacks stays, or one that reconnects
    /// again and again without getting anywhere would never be seen to lag.
    pub fn suspend(&mut self) {
        self.goal.take_if(|goal| Some(goal.at) <= self.caught_up_at);
        self.observed_at = None;
    }

    /// Returns whether the replica has reached its goal. `reached` is `None` on another stream.
    pub fn observe(&mut self, master: Goal, reached: Option<u64>) -> bool {
        // Offsets start again when a master comes back from its AOF.
        if self.goal.is_some_and(|goal| goal.offset > master.offset) {
            *self = Self::default();
        }
        let goal = *self.goal.get_or_insert(master);
        let has_reached = reached >= Some(goal.offset);
        if has_reached {
            (self.previous, self.caught_up_at) = match reached >= Some(master.offset) {
                true => (Duration::ZERO, Some(master.at)),
                false => (self.age_of_goal().unwrap_or_default(), Some(goal.at)),
            };
            self.goal = Some(master);
        }
        self.observed_at = Some(master.at);
        has_reached
    }

    /// Observes likewise, but gives up a goal that is overdue. Returns whether the replica is
    /// behind, if this decides that. `heard_at` is when the replica itself last answered.
    pub fn judge(&mut self, master: Goal, reached: Option<u64>, heard_at: Time) -> Option<bool> {
        if self.observe(master, reached) {
            return Some(false);
        }
        // Without the replica's own word, the master's may be one acknowledgement old.
        let known_at = (heard_at.min(master.at)).max(master.at.saturating_sub(ACK_PERIOD));
        (known_at >= self.goal?.at + LEVEL_LAG_MAX).then(|| {
            self.goal = Some(master);
            true
        })
    }

    fn age_of_goal(&self) -> Option<Duration> {
        Some(self.observed_at?.saturating_sub(self.goal?.answered_at))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The lag after each of 30 probes, a second apart, of a master that writes a byte a second.
    fn lags(acknowledged: impl Fn(u64) -> u64) -> Vec<u64> {
        let mut lag = Lag::default();
        let probe = |offset| {
            let at = Duration::from_secs(offset);
            lag.observe(Goal::new(offset, at), Some(acknowledged(offset)));
            lag.length().unwrap().as_secs()
        };
        (100..130).map(probe).collect()
    }

    #[test]
    fn a_replica_that_keeps_its_distance_is_seen_to_lag_all_the_time() {
        assert!(lags(|second| second - 1).iter().all(|lag| *lag == 0));
        assert!(lags(|second| second - 10)[9..].iter().all(|lag| *lag == 9));
    }

    #[test]
    fn a_stalled_replica_lags_more_and_more_until_it_catches_up() {
        let lags = lags(|second| if second < 120 { 99 } else { second - 1 });
        assert_eq!((lags[5], lags[19], lags[22]), (5, 19, 0));
    }

    #[test]
    fn the_time_for_which_the_master_was_frozen_is_no_lag() {
        let (mut lag, at) = (Lag::default(), Duration::from_secs);
        let late = Goal {
            answered_at: at(15),
            ..Goal::new(200, at(10))
        };
        lag.observe(late, Some(100));
        lag.observe(Goal::new(300, at(15)), Some(100));
        assert_eq!(lag.length(), Some(Duration::ZERO));
        lag.observe(Goal::new(300, at(16)), Some(200));
        assert_eq!(lag.caught_up_at(), Some(at(10)));
    }

    /// The verdicts on a replica that trails a busy master by `lag_ms`, probed four times a second.
    fn verdicts(lag_ms: u64, answers: bool) -> Vec<bool> {
        let mut lag = Lag::default();
        let probe = |offset: u64| {
            let at = Duration::from_millis(offset);
            let heard_at = if answers { at } else { Time::ZERO };
            lag.judge(Goal::new(offset, at), Some(offset - lag_ms), heard_at)
        };
        (10_000..16_000).step_by(250).filter_map(probe).collect()
    }

    #[test]
    fn a_replica_that_trails_by_a_moment_is_level() {
        assert_eq!(verdicts(300, true), [false; 11]);
    }

    #[test]
    fn a_replica_that_reaches_every_offset_late_stays_behind() {
        assert_eq!(verdicts(2000, true), [true; 11]);
    }

    #[test]
    fn a_replica_that_this_voter_cannot_reach_is_judged_by_its_acknowledgements() {
        assert_eq!(verdicts(1000, false), [false; 5]);
        assert_eq!(verdicts(2000, false), [true; 3]);
    }
}
