//! How a node has stood towards the present master.

use crate::engine::lag::Lag;
use crate::engine::sync_fault::SyncWatch;
use crate::engine::time::Time;

#[derive(Default)]
pub(in crate::engine) struct Following {
    /// When it last said that it follows or copies the master.
    followed_at: Option<Time>,
    /// When we first heard that.
    followed_since: Option<Time>,
    /// When the master last said so.
    listed_at: Option<Time>,
    /// Since when it has been a second master, or the replica of another node.
    stray_since: Option<Time>,
    /// It has been astray since before the master last changed.
    strayed_earlier: bool,
    pub sync: SyncWatch,
    /// While the master streams to it. The in-sync set and the status go by this.
    pub lag: Lag,
    /// Also while it has no link. This tells whether it is level or behind.
    pub sighted_lag: Lag,
    /// Until its present process has first caught up.
    pub initial_lag: Lag,
}

impl Following {
    pub fn followed_at(&self) -> Option<Time> {
        self.followed_at
    }

    pub fn listed_at(&self) -> Option<Time> {
        self.listed_at
    }

    /// Whether it followed a master that was asked at `asked_at`, and that has never listed it.
    pub fn is_unlisted_as_of(&self, asked_at: Time) -> bool {
        self.listed_at.is_none() && self.followed_since.is_some_and(|since| since < asked_at)
    }

    pub fn stray_since(&self) -> Option<Time> {
        self.stray_since
    }

    pub fn has_strayed_earlier(&self) -> bool {
        self.strayed_earlier
    }

    pub fn note_followed(&mut self, now: Time, asked_at: Time) {
        self.followed_at = Some(asked_at);
        self.followed_since.get_or_insert(now);
    }

    pub fn note_listed(&mut self, at: Time) {
        self.listed_at = Some(at);
    }

    pub fn set_stray(&mut self, now: Time, is_stray: bool) {
        self.stray_since = is_stray.then(|| self.stray_since.unwrap_or(now));
        self.strayed_earlier &= is_stray;
    }

    pub fn forget_followed(&mut self) {
        (self.followed_at, self.followed_since, self.listed_at) = (None, None, None);
    }

    pub fn handle_new_master(&mut self) {
        self.forget_followed();
        self.strayed_earlier = self.stray_since.take().is_some();
        (self.lag, self.initial_lag) = Default::default();
    }

    pub(super) fn handle_new_process(&mut self) {
        (self.stray_since, self.sync, self.lag, self.initial_lag) = Default::default();
    }
}
