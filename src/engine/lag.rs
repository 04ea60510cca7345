//! How far a replica trails its master, in time.

use std::time::Duration;

use super::time::Time;

/// Marks the master's offset, and sees how long the replica takes to acknowledge it.
#[derive(Default)]
pub(super) struct LagWatch {
    /// An offset that the replica has yet to reach, and when the master had it.
    mark: Option<(u64, Time)>,
    /// How long it is known to have lacked the previous mark. Without this, a replica that is
    /// always a minute behind would seem to have caught up at each new one.
    previous: Duration,
    observed_at: Option<Time>,
    caught_up_at: Option<Time>,
}

impl LagWatch {
    /// `None` until it has been observed.
    pub fn lag(&self) -> Option<Duration> {
        self.observed_at
            .map(|_| self.previous.max(self.age_of_mark()))
    }

    /// The replica has all that the master had then.
    pub fn caught_up_at(&self) -> Option<Time> {
        self.caught_up_at
    }

    /// When the master had the oldest write that the replica is known to lack.
    pub fn lacks_since(&self) -> Option<Time> {
        self.mark.map(|(_, at)| at)
    }

    /// The master does not list the replica. The mark stays, or one that reconnects again and again
    /// without getting anywhere would never be seen to lag.
    pub fn suspend(&mut self) {
        self.observed_at = None;
    }

    pub fn observe(&mut self, at: Time, written: u64, acknowledged: u64) {
        // Offsets start again when a master comes back from its AOF.
        self.mark.take_if(|(offset, _)| *offset > written);
        if acknowledged >= written {
            (self.mark, self.previous, self.caught_up_at) = (None, Duration::ZERO, Some(at));
        } else if self.mark.is_none_or(|(offset, _)| acknowledged >= offset) {
            self.caught_up_at = self.lacks_since().or(self.caught_up_at);
            (self.previous, self.mark) = (self.age_of_mark(), Some((written, at)));
        }
        self.observed_at = Some(at);
    }

    fn age_of_mark(&self) -> Duration {
        let span = self.mark.zip(self.observed_at);
        span.map_or(Duration::ZERO, |((_, since), until)| {
            until.saturating_sub(since)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The lag after each of 30 probes, a second apart, of a master that writes a byte a second.
    fn lags(acknowledged: impl Fn(u64) -> u64) -> Vec<u64> {
        let mut watch = LagWatch::default();
        let probe = |second| {
            watch.observe(Duration::from_secs(second), second, acknowledged(second));
            watch.lag().unwrap().as_secs()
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
}
