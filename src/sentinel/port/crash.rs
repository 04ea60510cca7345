//! `SENTINEL SIMULATE-FAILURE`: a leader that dies on purpose, to rehearse what the others do.

use std::sync::atomic::{AtomicU8, Ordering};

use tokio::sync::broadcast::error::RecvError;

use super::reply::{Error, Reply, Response};
use super::words::is;
use crate::status::StatusBoard;

/// Each point's name, and the event that marks it. Its bit in INFO is its position here.
const POINTS: [(&str, &str); 2] = [
    ("crash-after-election", "+elected-leader"),
    ("crash-after-promotion", "+promoted-slave"),
];
/// The same as Redis Sentinel's.
const EXIT_CODE: i32 = 99;

#[derive(Default)]
pub(super) struct CrashPoints(AtomicU8);

impl CrashPoints {
    /// Arms the points named, and no others.
    pub fn arm(&self, names: &[&str]) -> Response {
        self.0.store(0, Ordering::Relaxed);
        for name in names {
            if is(name, "help") {
                return Ok(Reply::bulks(POINTS.map(|(point, _)| point)));
            }
            let bit = POINTS.iter().position(|(point, _)| is(name, point));
            let bit = bit.ok_or_else(|| Error::new("Unknown failure simulation specified"))?;
            tracing::warn!("this process will exit at {}", POINTS[bit].1);
            self.0.fetch_or(1 << bit, Ordering::Relaxed);
        }
        Ok(Reply::ok())
    }

    pub fn flags(&self) -> u8 {
        self.0.load(Ordering::Relaxed)
    }

    pub async fn watch(&self, board: &StatusBoard) {
        let mut events = board.subscribe();
        loop {
            match events.recv().await {
                Ok(event) if self.is_armed_for(&event.name) => {
                    tracing::error!("exiting, as SENTINEL SIMULATE-FAILURE asked");
                    std::process::exit(EXIT_CODE);
                }
                Ok(_) | Err(RecvError::Lagged(_)) => {}
                Err(RecvError::Closed) => return,
            }
        }
    }

    fn is_armed_for(&self, event: &str) -> bool {
        let bit = POINTS.iter().position(|(_, marker)| *marker == event);
        bit.is_some_and(|bit| self.flags() & (1 << bit) != 0)
    }
}
