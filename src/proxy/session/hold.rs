//! Why a client waits, and until when.
//!
//! Waiting for a connection that is merely being opened is no hold. It becomes one when the node
//! is known to be unusable, or when it lasts.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::context::Time;
use super::pipeline::Pipeline;
use super::timer::Timer;

/// How long a connection may take to open before its client counts as held.
const CONNECT_PATIENCE: Duration = Duration::from_secs(1);
/// How long a node that could not take a client's state is left alone.
const RESTORE_PAUSE: Duration = Duration::from_millis(250);
/// How long a new master that lacks replicas is left alone.
const REFUSAL_PAUSE: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
enum Delay {
    #[default]
    Over,
    /// It begins when the time is next known, and lasts so long.
    Due(Duration),
    Until(Time),
}

impl Delay {
    fn advance(&mut self, timer: &mut Timer) {
        let end = match *self {
            Self::Over => return,
            Self::Due(length) => timer.now() + length,
            Self::Until(end) => end,
        };
        *self = match timer.has_passed(end) {
            true => Self::Over,
            false => Self::Until(end),
        };
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
enum HoldPhase {
    #[default]
    None,
    Connecting {
        since: Time,
    },
    Held {
        since: Time,
    },
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Hold {
    wait: HoldPhase,
    /// Before the client's state is offered to the node again.
    restoration: Delay,
    /// Before the client's requests are offered to the node again.
    retry: Delay,
}

impl Hold {
    #[inline]
    pub fn is_held(&self) -> bool {
        matches!(self.wait, HoldPhase::Held { .. })
    }

    /// The next request cannot be sent. If that amounts to a hold, returns when the request expires.
    pub fn wait(
        &mut self,
        is_outage: bool,
        hold_timeout: Duration,
        pipeline: &mut Pipeline,
        timer: &mut Timer,
    ) -> Option<Time> {
        let since = match self.wait {
            HoldPhase::None => timer.now(),
            HoldPhase::Connecting { since } | HoldPhase::Held { since } => since,
        };
        let is_held = is_outage
            || self.is_held()
            || self.is_backing_off()
            || timer.has_passed(since + CONNECT_PATIENCE.min(hold_timeout));
        self.wait = match is_held {
            true => HoldPhase::Held { since },
            false => HoldPhase::Connecting { since },
        };
        is_held.then(|| pipeline.mark_held(since, timer.now()) + hold_timeout)
    }

    pub fn begin(&mut self, since: Time) {
        self.wait = HoldPhase::Held { since };
    }

    /// A request has been sent or answered, so those behind it begin to wait afresh.
    #[inline]
    pub fn end(&mut self, pipeline: &mut Pipeline) {
        if self.is_held() {
            pipeline.unmark_held();
        }
        self.wait = HoldPhase::None;
    }

    /// Whatever waits now has waited through a change of master.
    pub fn note_new_node(&mut self) {
        if let HoldPhase::Connecting { since } = self.wait {
            self.begin(since);
        }
    }

    /// Requests that return from a held node have in truth waited since its hold began.
    pub fn backdate(&mut self, since: Time) {
        self.wait = match self.wait {
            HoldPhase::Held { .. } => HoldPhase::Held { since },
            HoldPhase::None | HoldPhase::Connecting { .. } => HoldPhase::Connecting { since },
        };
    }

    /// The node has refused requests that it may soon take.
    pub fn back_off(&mut self) {
        self.retry = Delay::Due(REFUSAL_PAUSE);
    }

    #[inline]
    pub fn is_backing_off(&self) -> bool {
        !matches!(self.retry, Delay::Over)
    }

    /// The node has refused the client's state for now.
    pub fn pause_restoration(&mut self) {
        self.restoration = Delay::Due(RESTORE_PAUSE);
    }

    #[inline]
    pub fn may_restore(&self) -> bool {
        matches!(self.restoration, Delay::Over)
    }

    #[inline]
    pub fn is_pausing(&self) -> bool {
        self.is_backing_off() || !self.may_restore()
    }

    /// Ends the pauses whose time is over.
    pub fn advance(&mut self, timer: &mut Timer) {
        self.restoration.advance(timer);
        self.retry.advance(timer);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOLD_TIMEOUT: Duration = Duration::from_secs(10);

    fn at(milliseconds: u64) -> Time {
        Time::from_millis(milliseconds)
    }

    /// Returns since when the client is held, and when its next turn is due.
    fn turn(hold: &mut Hold, now: Time, is_outage: bool) -> (Option<Time>, Option<Time>) {
        let timer = &mut Timer::default();
        timer.set(now);
        hold.advance(timer);
        let expiry = hold.wait(is_outage, HOLD_TIMEOUT, &mut Pipeline::default(), timer);
        timer.end_turn();
        (expiry.map(|it| it - HOLD_TIMEOUT), timer.timeout())
    }

    #[test]
    fn a_slow_connection_becomes_a_hold_that_counts_from_its_start() {
        let mut hold = Hold::default();
        assert_eq!(turn(&mut hold, at(100), false), (None, Some(at(1100))));
        assert_eq!(turn(&mut hold, at(1100), false).0, Some(at(100)));
        hold.end(&mut Pipeline::default());
        assert!(!hold.is_held());
    }

    #[test]
    fn an_outage_or_a_new_master_makes_it_a_hold_at_once() {
        assert_eq!(turn(&mut Hold::default(), at(5), true).0, Some(at(5)));
        let mut hold = Hold::default();
        hold.note_new_node();
        assert!(!hold.is_held(), "nothing was waiting");
        hold.backdate(at(2));
        hold.note_new_node();
        assert_eq!(turn(&mut hold, at(5), false).0, Some(at(2)));
    }

    #[test]
    fn a_pause_runs_from_the_next_turn() {
        let (mut hold, end) = (Hold::default(), at(10) + RESTORE_PAUSE);
        hold.pause_restoration();
        assert_eq!(turn(&mut hold, at(10), false).1, Some(end));
        assert!(!hold.may_restore());
        turn(&mut hold, end, false);
        assert!(hold.may_restore());
    }
}
