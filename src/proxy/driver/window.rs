//! Keeps the kernel from ending a link whose node has only stopped reading.
//!
//! A frozen or busy node lets its socket fill, and its window closes. The kernel's limit on
//! unacknowledged data, which finds dead links, would end that link too. So the limit is lifted
//! while the window is closed and the node's kernel still answers.

use std::task::Context;
use std::time::Duration;

use tokio::time::Instant;

use super::timer::Timer;
use crate::net::{SendState, Stream};

/// Well below the kernel's limit on unacknowledged data.
const LOOK_INTERVAL: Duration = Duration::from_secs(1);
/// Less than the window with which any connection begins.
const FIRST_ROOM: u64 = 1024;
/// TLS can make a small request several times its size.
const OVERHEAD: u64 = 4;

pub(super) struct WindowWatch {
    /// The window cannot close before this much is written, so a quiet link is never looked at.
    safe_until: u64,
    next_look: Option<Instant>,
    timer: Timer,
    is_patient: bool,
}

impl Default for WindowWatch {
    fn default() -> Self {
        Self {
            safe_until: FIRST_ROOM,
            next_look: None,
            timer: Timer::default(),
            is_patient: false,
        }
    }
}

impl WindowWatch {
    /// Call at the end of each poll, with all that the link has written.
    #[inline]
    pub fn watch(&mut self, stream: &Stream, written: u64, cx: &mut Context<'_>) {
        while written > self.safe_until {
            let soon = || Instant::now() + LOOK_INTERVAL;
            let deadline = *self.next_look.get_or_insert_with(soon);
            if !self.timer.has_passed(deadline, cx) {
                return;
            }
            self.next_look = None;
            self.look(stream, written);
        }
    }

    #[cold]
    fn look(&mut self, stream: &Stream, written: u64) {
        // Where the kernel will not say, the limit stays, and the next write asks again.
        let delivery = stream
            .delivery()
            .unwrap_or(SendState::Complete { window: 0 });
        if let SendState::Complete { window } = delivery {
            self.safe_until = written + u64::from(window) / OVERHEAD;
        }
        let is_patient = delivery == SendState::WindowClosed;
        if is_patient != self.is_patient && stream.set_patient(is_patient).is_ok() {
            self.is_patient = is_patient;
        }
    }
}
