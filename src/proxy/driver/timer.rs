//! The clock, and a timer for hand-written polls.

use std::pin::Pin;
use std::task::Context;

use rustix::time::{ClockId, Timespec, clock_getres, clock_gettime};
use tokio::time::{Instant, Sleep, sleep_until};

use crate::proxy::session::Time;

/// The host's clock and not the process's, so that a deadline means the same after an upgrade.
pub(super) fn now() -> Time {
    time_of(clock_gettime(ClockId::Monotonic))
}

/// When the kernel's timer last ticked. To look that up costs no more than to read a variable.
#[inline]
pub(super) fn tick() -> Time {
    time_of(clock_gettime(ClockId::MonotonicCoarse))
}

pub(super) fn tick_length() -> Time {
    time_of(clock_getres(ClockId::MonotonicCoarse))
}

#[inline]
fn time_of(time: Timespec) -> Time {
    Time::new(time.tv_sec as u64, time.tv_nsec as u32)
}

pub(super) struct Timer {
    /// The instant at which `now` was zero, or a moment later.
    origin: Instant,
    sleep: Pin<Box<Sleep>>,
}

impl Timer {
    pub fn new() -> Self {
        let uptime = now();
        let origin = Instant::now() - uptime;
        let sleep = Box::pin(sleep_until(origin));
        Self { origin, sleep }
    }

    /// Whether `deadline` has passed. If not, the task is woken when it does.
    pub fn has_passed(&mut self, deadline: Time, cx: &mut Context<'_>) -> bool {
        if deadline.is_zero() {
            return true;
        }
        let Some(deadline) = self.origin.checked_add(deadline) else {
            return false;
        };
        if self.sleep.deadline() != deadline {
            self.sleep.as_mut().reset(deadline);
        }
        self.sleep.as_mut().poll(cx).is_ready()
    }
}
