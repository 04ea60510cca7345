//! The pace at which all workers together open links to one node.
//!
//! After a change of master, every subscriber and blocked client needs a new link at once. Opened
//! together, they would fill the node's listen queue and its event loop. The voters' probes and
//! the held requests would wait behind them, and the new master would be taken for dead.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use tokio::sync::{Mutex as AsyncMutex, MutexGuard, Semaphore, SemaphorePermit};

/// The links of one queue that may be opening at once. Redis's listen queue holds 511 by default, for all proxies together.
const OPENING_MAX: usize = 32;

/// Links wait for their turn only behind others of the same queue.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Queue {
    /// The link serves many clients.
    Shared,
    /// It is one client's own, and a request waits for it that Redis would answer at once.
    Request,
    /// Its client only listens, or is about to block.
    Listener,
}

pub(super) struct Pace {
    queues: [Semaphore; 3],
    briefing: AsyncMutex<()>,
}

impl Pace {
    /// Keep the permit until the link is open.
    pub async fn turn(&self, queue: Queue) -> Option<SemaphorePermit<'_>> {
        self.queues[queue as usize].acquire().await.ok()
    }

    /// One connection briefs the node, and the others wait for it instead of doing the same.
    pub async fn turn_to_brief(&self) -> MutexGuard<'_, ()> {
        self.briefing.lock().await
    }
}

/// Each node has its own, so that one that is frozen delays no connection to its successor.
#[derive(Default)]
pub(crate) struct Paces(Mutex<HashMap<String, Weak<Pace>>>);

impl Paces {
    pub(super) fn of(&self, run_id: &str) -> Arc<Pace> {
        let mut paces = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        paces.retain(|_, pace| pace.strong_count() > 0);
        let known = paces.entry(run_id.to_owned()).or_default();
        known.upgrade().unwrap_or_else(|| {
            let pace = Arc::new(Pace {
                queues: std::array::from_fn(|_| Semaphore::new(OPENING_MAX)),
                briefing: AsyncMutex::default(),
            });
            *known = Arc::downgrade(&pace);
            pace
        })
    }
}
