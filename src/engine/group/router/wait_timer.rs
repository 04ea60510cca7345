//! Times how long apps wait for a master. That begins before any hold: with the first request
//! that a dead master leaves unanswered, or that a switchover pauses.

use std::time::Duration;

use crate::engine::group::clean_stop::CleanStop;
use crate::engine::group::view::View;
use crate::engine::time::Time;
use crate::route::Target;

#[derive(Default)]
pub(super) struct WaitTimer {
    /// Since when the master that was last served may have kept apps waiting.
    since: Option<Time>,
    /// Since when an election has been under way, which may be a switchover's.
    electing_since: Option<Time>,
}

impl WaitTimer {
    /// Takes the route's last target and its next. Returns how long apps have waited, if this ends
    /// a wait. The first route after start-up ends none.
    pub fn advance(
        &mut self,
        now: Time,
        view: &View,
        targets: [&Target; 2],
        is_electing: bool,
    ) -> Option<Duration> {
        match targets {
            [Target::Hold(_), Target::Hold(_)] => {}
            [before, after @ Target::Serve(_)] if before != after => {
                return Some(now.saturating_sub(std::mem::take(self).since?));
            }
            [_, Target::Serve(_)] => {
                self.electing_since = is_electing.then(|| self.electing_since.unwrap_or(now));
                self.since = self.first_sign(view);
            }
            [_, Target::Hold(_)] => self.start(now),
        }
        None
    }

    /// Call it while the old master is still in place, since its health tells when the wait began.
    pub fn handle_deposed(&mut self, now: Time, view: &View) {
        self.start(self.first_sign(view).unwrap_or(now));
    }

    fn start(&mut self, at: Time) {
        self.since = Some(self.since.map_or(at, |since| since.min(at)));
    }

    fn first_sign(&self, view: &View) -> Option<Time> {
        // One that answers with errors keeps nobody waiting.
        let health = view.master().health();
        let owed_since = health.owed_since().filter(|_| !health.is_erring());
        let stopping_since = CleanStop::of_master(view).map(|stop| stop.seen_at());
        [owed_since, stopping_since, self.electing_since]
            .into_iter()
            .flatten()
            .min()
    }
}
