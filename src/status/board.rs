//! Where the control plane posts its status and its events, for any thread to read.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use arc_swap::ArcSwap;
use tokio::sync::broadcast;

use super::event::Event;
use super::snapshot::Status;
use crate::threads::lock;

/// How many events are kept for newcomers, and how far a subscriber may lag.
const EVENTS_MAX: usize = 1024;

pub(crate) struct StatusBoard {
    status: ArcSwap<Status>,
    recent: Mutex<VecDeque<Arc<Event>>>,
    stream: broadcast::Sender<Arc<Event>>,
}

impl Default for StatusBoard {
    fn default() -> Self {
        Self {
            status: ArcSwap::default(),
            recent: Mutex::default(),
            stream: broadcast::Sender::new(EVENTS_MAX),
        }
    }
}

impl StatusBoard {
    pub fn status(&self) -> Arc<Status> {
        self.status.load_full()
    }

    /// The latest events, oldest first.
    pub fn recent_events(&self) -> Vec<Arc<Event>> {
        lock(&self.recent).iter().cloned().collect()
    }

    /// Events from now on. A subscriber that falls far behind is told how many it missed.
    pub fn subscribe(&self) -> broadcast::Receiver<Arc<Event>> {
        self.stream.subscribe()
    }

    pub fn publish(&self, status: Status) {
        self.status.store(Arc::new(status));
    }

    pub fn announce(&self, event: Event) {
        let event = Arc::new(event);
        let mut recent = lock(&self.recent);
        if recent.len() == EVENTS_MAX {
            recent.pop_front();
        }
        recent.push_back(Arc::clone(&event));
        // Sending fails only when nobody is subscribed.
        self.stream.send(event).ok();
    }
}
