//! How a node has stood towards the present master.

use std::time::Duration;

use crate::engine::lag::LagWatch;
use crate::engine::sync_fault::{SyncFault, SyncWatch, Unlinked};
use crate::engine::time::Time;

#[derive(Default)]
pub(in crate::engine) struct Following {
    /// When it last said that it follows or copies the master.
    followed_at: Option<Time>,
    /// When the master last said so.
    listed_at: Option<Time>,
    /// Since when it has been a second master, or the replica of another node.
    stray_since: Option<Time>,
    /// It has been astray since before the master last changed.
    strayed_earlier: bool,
    /// The master's offset soon after this process was first seen.
    catch_up_to: Option<u64>,
    sync_watch: SyncWatch,
    lag_watch: LagWatch,
}

impl Following {
    pub fn followed_at(&self) -> Option<Time> {
        self.followed_at
    }

    pub fn listed_at(&self) -> Option<Time> {
        self.listed_at
    }

    pub fn stray_since(&self) -> Option<Time> {
        self.stray_since
    }

    pub fn has_strayed_earlier(&self) -> bool {
        self.strayed_earlier
    }

    pub fn sync_fault(&self) -> Option<SyncFault> {
        self.sync_watch.fault()
    }

    pub fn lag(&self) -> Option<Duration> {
        self.lag_watch.lag()
    }

    /// It has all that the master had then.
    pub fn caught_up_at(&self) -> Option<Time> {
        self.lag_watch.caught_up_at()
    }

    pub fn lacks_since(&self) -> Option<Time> {
        self.lag_watch.lacks_since()
    }

    pub fn note_offsets(&mut self, at: Time, written: u64, acknowledged: u64) {
        self.lag_watch.observe(at, written, acknowledged);
    }

    pub fn note_unlisted(&mut self) {
        self.lag_watch.suspend();
    }

    pub fn note_copying(&mut self) {
        self.lag_watch = LagWatch::default();
    }

    pub fn note_followed(&mut self, at: Time) {
        self.followed_at = Some(at);
    }

    pub fn note_listed(&mut self, at: Time) {
        self.listed_at = Some(at);
    }

    pub fn note_unlinked(&mut self, probe: Unlinked) {
        self.sync_watch.observe(probe);
    }

    pub fn set_stray(&mut self, now: Time, is_stray: bool) {
        self.stray_since = is_stray.then(|| self.stray_since.unwrap_or(now));
        self.strayed_earlier &= is_stray;
    }

    /// The offset at which it has caught up. Under load it would never reach the master's latest,
    /// so the first that is given here stays, unless the master's offsets start again.
    pub fn catch_up_goal(&mut self, master_offset: u64) -> u64 {
        self.catch_up_to.take_if(|goal| *goal > master_offset);
        *self.catch_up_to.get_or_insert(master_offset)
    }

    pub fn restart_sync_watch(&mut self) {
        self.sync_watch = SyncWatch::default();
    }

    pub fn forget_followed(&mut self) {
        (self.followed_at, self.listed_at) = (None, None);
    }

    pub fn handle_new_master(&mut self) {
        self.forget_followed();
        self.lag_watch = LagWatch::default();
        self.strayed_earlier = self.stray_since.is_some();
        (self.stray_since, self.catch_up_to) = (None, None);
    }

    pub(super) fn handle_new_process(&mut self) {
        (self.stray_since, self.catch_up_to) = (None, None);
        self.lag_watch = LagWatch::default();
        self.restart_sync_watch();
    }
}
