//! What one master's apps have met. The workers measure it on their requests, and the status tells it.

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use crate::metrics::proxy::ProxyMetrics;
use crate::threads::lock;

/// A wait is a time in which an app is owed a reply that Redis would give at once, and gets none.
pub(crate) struct Experience {
    pub metrics: ProxyMetrics,
    longest_us: AtomicU64,
    /// By worker, when the oldest wait began that is known to go on.
    ongoing: Mutex<HashMap<ThreadId, Instant>>,
}

impl Experience {
    pub fn new(metrics: ProxyMetrics) -> Self {
        Self {
            metrics,
            longest_us: AtomicU64::new(0),
            ongoing: Mutex::default(),
        }
    }

    pub fn note_wait(&self, length: Duration) {
        let length = length.as_micros().try_into().unwrap_or(u64::MAX);
        // Most waits are no record, and must not take the cache line from the other workers.
        if length > self.longest_us.load(Relaxed) {
            self.longest_us.fetch_max(length, Relaxed);
        }
    }

    /// Of the waits that have ended since the last call.
    pub fn take_longest(&self) -> Duration {
        Duration::from_micros(self.longest_us.swap(0, Relaxed))
    }

    /// Speaks for the calling worker's apps.
    pub fn set_waiting_since(&self, since: Option<Instant>) {
        let (mut ongoing, worker) = (lock(&self.ongoing), thread::current().id());
        match since {
            Some(since) => ongoing.insert(worker, since),
            None => ongoing.remove(&worker),
        };
    }

    /// A wait is known here within a second, and at once at a change of route.
    pub fn waiting_since(&self) -> Option<Instant> {
        lock(&self.ongoing).values().min().copied()
    }
}
