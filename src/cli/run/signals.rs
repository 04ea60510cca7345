//! What signals ask of the process.

use std::io;

use tokio::signal::unix::{Signal, SignalKind, signal};

/// The numbers pass between releases, on the lifeline.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Wish {
    Reload = 1,
    Stop = 2,
    StopAtOnce = 3,
}

pub(super) struct Signals {
    hangup: Signal,
    stops: StopSignals,
    is_stopping: bool,
}

impl Signals {
    pub fn install() -> io::Result<Self> {
        Ok(Self {
            hangup: signal(SignalKind::hangup())?,
            stops: StopSignals::install()?,
            is_stopping: false,
        })
    }

    /// Cancel safe.
    pub async fn next(&mut self) -> Wish {
        tokio::select! {
            _ = self.hangup.recv() => Wish::Reload,
            () = self.stops.next() => match std::mem::replace(&mut self.is_stopping, true) {
                false => Wish::Stop,
                true => Wish::StopAtOnce,
            },
        }
    }
}

/// SIGTERM and SIGINT.
pub(in crate::cli) struct StopSignals {
    terminate: Signal,
    interrupt: Signal,
}

impl StopSignals {
    pub fn install() -> io::Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
        })
    }

    pub async fn next(&mut self) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv() => {}
        }
    }
}
