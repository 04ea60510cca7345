//! Times how long apps wait for a master. That begins before any hold: with the first request
//! that a dead master leaves unanswered, or that a switchover pauses.

use std::time::Duration;

use crate::engine::group::clean_stop::Stop;
use crate::engine::group::view::View;
use crate::engine::time::Time;

#[derive(Default)]
pub(super) struct Stopwatch {
    /// Since when the master that was last served may have kept apps waiting.
    since: Option<Time>,
    /// Since when an election has been under way, which may be a switchover's.
    electing_since: Option<Time>,
}

impl Stopwatch {
    /// Call while the master is served.
    pub fn watch(&mut self, now: Time, view: &View, is_electing: bool) {
        self.electing_since = is_electing.then(|| self.electing_since.unwrap_or(now));
        self.since = self.first_sign(view);
    }

    /// The master is about to be another, whose health says nothing of this one's.
    pub fn handle_deposed(&mut self, now: Time, view: &View) {
        self.start(self.first_sign(view).unwrap_or(now));
    }

    /// Apps wait from now on, if they do not already.
    pub fn start(&mut self, now: Time) {
        self.since = Some(self.since.map_or(now, |since| since.min(now)));
    }

    /// `None` on start-up, when no master was served before.
    pub fn stop(&mut self, now: Time) -> Option<Duration> {
        std::mem::take(self)
            .since
            .map(|since| now.saturating_sub(since))
    }

    fn first_sign(&self, view: &View) -> Option<Time> {
        // One that answers with errors keeps nobody waiting.
        let health = view.master().health();
        let owed_since = health.owed_since().filter(|_| !health.is_erring());
        let stopping_since = Stop::of_master(view).map(|stop| stop.seen_at());
        [owed_since, stopping_since, self.electing_since]
            .into_iter()
            .flatten()
            .min()
    }
}
