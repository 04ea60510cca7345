//! Times how long each client is kept waiting, by the kernel's tick, so that no request reads the clock.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::experience::Experience;
use crate::proxy::limits::SWEEP_INTERVAL;
use crate::proxy::multiplexer::Replies;
use crate::proxy::session::Time;

/// A worker that is this late for its sweep has stood still.
const LATENESS_MAX: Duration = Duration::from_millis(100);

/// One client's wait, if it has one.
#[derive(Default)]
pub(super) struct Wait {
    since: Option<Time>,
    /// It was going on at the last survey.
    is_reported: bool,
}

pub(super) struct WaitMeter {
    experience: Arc<Experience>,
    /// How far a tick can be behind the clock.
    resolution: Duration,
    tick: Time,
    /// When a request that is read now may have arrived. After a stall, that is long before `tick`.
    arrival: Time,
    stall_ended_at: Time,
    /// `None` before the first survey.
    survey_due_at: Option<Time>,
    /// How many of the waits that the last survey found still go on.
    reported: usize,
}

impl WaitMeter {
    pub fn new(experience: Arc<Experience>, resolution: Duration) -> Self {
        Self {
            experience,
            resolution,
            tick: Time::ZERO,
            arrival: Time::ZERO,
            stall_ended_at: Time::ZERO,
            survey_due_at: None,
            reported: 0,
        }
    }

    pub fn experience(&self) -> Arc<Experience> {
        Arc::clone(&self.experience)
    }

    /// Call before each round of turns.
    #[inline]
    pub fn advance(&mut self, tick: Time) {
        if tick != self.tick {
            self.change_tick(tick);
        }
    }

    fn change_tick(&mut self, tick: Time) {
        let is_late = |due: Time| tick > due.max(self.tick) + LATENESS_MAX;
        if self.survey_due_at.is_some_and(is_late) {
            self.stall_ended_at = tick;
        } else if tick > self.stall_ended_at + LATENESS_MAX {
            self.arrival = tick;
        }
        self.tick = tick;
    }

    #[inline]
    pub fn note_turn(&mut self, wait: &mut Wait, replies: Replies) {
        if replies != Replies::Awaited
            && let Some(since) = wait.since.take()
            && (since != self.tick || wait.is_reported)
        {
            self.end(since, wait);
        }
        if replies != Replies::Complete && wait.since.is_none() {
            wait.since = Some(self.arrival);
        }
    }

    #[cold]
    fn end(&mut self, since: Time, wait: &mut Wait) {
        self.experience
            .note_wait(self.tick - since + self.resolution);
        if std::mem::take(&mut wait.is_reported) {
            self.reported -= 1;
            if self.reported == 0 {
                self.experience.set_waiting_since(None);
            }
        }
    }

    /// Reports the oldest wait that goes on. Call it at least at each sweep.
    pub fn survey<'a>(&mut self, tick: Time, waits: impl Iterator<Item = &'a mut Wait>) {
        self.advance(tick);
        self.survey_due_at = Some(tick + SWEEP_INTERVAL);
        self.reported = 0;
        let report = |wait: &mut Wait| {
            wait.is_reported = wait.since.is_some();
            self.reported += usize::from(wait.is_reported);
            wait.since
        };
        let oldest = waits.filter_map(report).min();
        (self.experience).set_waiting_since(oldest.map(|since| Instant::now() - (tick - since)));
    }
}

#[cfg(test)]
mod tests {
    use prometheus::Registry;

    use super::*;
    use crate::metrics::proxy::ProxyFamilies;

    /// The longest wait of a client that has these turns, each at so many milliseconds.
    fn longest(turns: &[(u64, Replies)]) -> u128 {
        let metrics = ProxyFamilies::register(&Registry::new())
            .unwrap()
            .master("m");
        let experience = Arc::new(Experience::new(metrics));
        let (mut meter, mut wait) = (
            WaitMeter::new(Arc::clone(&experience), Duration::ZERO),
            Wait::default(),
        );
        meter.survey(Time::from_secs(10), std::iter::empty());
        for (at, replies) in turns {
            meter.advance(Time::from_millis(10_000 + at));
            meter.note_turn(&mut wait, *replies);
        }
        experience.take_longest().as_millis()
    }

    #[test]
    fn a_wait_lasts_from_a_request_or_a_reply_to_the_next_reply() {
        use Replies::{Awaited, Complete, Partial};
        assert_eq!(
            longest(&[(100, Awaited), (150, Awaited), (400, Complete)]),
            300
        );
        assert_eq!(
            longest(&[(100, Awaited), (150, Partial), (400, Complete)]),
            250
        );
        assert_eq!(
            longest(&[(100, Complete), (900, Awaited), (904, Complete)]),
            4
        );
    }

    #[test]
    fn a_request_that_is_read_after_a_stall_may_have_waited_through_it() {
        use Replies::{Awaited, Complete};
        assert_eq!(
            longest(&[(500, Complete), (7500, Awaited), (7504, Complete)]),
            7004
        );
        assert_eq!(longest(&[(500, Complete), (7500, Complete)]), 0);
    }
}
