//! Keeps the kernel from ending a link whose node has only stopped reading.
//!
//! A frozen or busy node lets its socket fill, and its window closes. The kernel's limit on
//! unacknowledged data, which finds dead links, would end that link too. So the limit is lifted
//! while the window is closed and the node's kernel still answers.

use std::time::Duration;

use super::socket::Io;
use super::timer::now;
use crate::net::{SendState, Stream};
use crate::proxy::session::Time;

/// Well below the kernel's limit on unacknowledged data.
const LOOK_INTERVAL: Duration = Duration::from_secs(1);
/// Less than the window with which any connection begins.
const FIRST_ROOM: u64 = 1024;
/// TLS can make a small request several times its size.
const OVERHEAD: u64 = 4;

pub(super) struct WindowWatch {
    /// The window cannot close before this much is written, so a quiet link is never looked at.
    safe_until: u64,
    next_look: Option<Time>,
    is_patient: bool,
}

impl Default for WindowWatch {
    fn default() -> Self {
        Self {
            safe_until: FIRST_ROOM,
            next_look: None,
            is_patient: false,
        }
    }
}

impl WindowWatch {
    /// Call at the end of each turn, with all that the link has written.
    #[inline]
    pub fn watch(&mut self, written: u64, io: &mut Io) {
        while written > self.safe_until {
            if !io.has_passed(*self.next_look.get_or_insert_with(|| now() + LOOK_INTERVAL)) {
                return;
            }
            self.next_look = None;
            self.look(io.stream, written);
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
