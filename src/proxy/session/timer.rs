//! The time of one turn, and when the next turn is due.

use super::context::Time;

#[derive(Default)]
pub(super) struct Timer {
    /// `None` unless the driver has told the time in this turn.
    now: Option<Time>,
    /// The earliest deadline that was found to lie ahead in this turn.
    earliest: Option<Time>,
    /// What `earliest` was at the end of the last turn.
    timeout: Option<Time>,
}

impl Timer {
    #[inline]
    pub fn is_set(&self) -> bool {
        self.now.is_some()
    }

    pub fn set(&mut self, now: Time) {
        self.now = Some(now);
    }

    pub fn now(&self) -> Time {
        self.now
            .expect("a turn asks for the time before a step that needs it")
    }

    /// Whether `deadline` has passed. If not, there will be a turn when it does.
    pub fn has_passed(&mut self, deadline: Time) -> bool {
        let has_passed = self.now() >= deadline;
        if !has_passed {
            self.wake_at(deadline);
        }
        has_passed
    }

    pub fn wake_at(&mut self, deadline: Time) {
        self.earliest = Some(self.earliest.map_or(deadline, |other| other.min(deadline)));
    }

    #[inline]
    pub fn end_turn(&mut self) {
        self.now = None;
        self.timeout = self.earliest.take();
    }

    #[inline]
    pub fn timeout(&self) -> Option<Time> {
        self.timeout
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_next_turn_is_due_at_the_earliest_deadline_ahead() {
        let (mut timer, at) = (Timer::default(), Time::from_secs);
        timer.set(at(2));
        let passed = [1, 9, 5].map(|deadline| timer.has_passed(at(deadline)));
        assert_eq!(passed, [true, false, false]);
        timer.end_turn();
        assert_eq!((timer.timeout(), timer.is_set()), (Some(at(5)), false));
        timer.end_turn();
        assert_eq!(timer.timeout(), None);
    }
}
