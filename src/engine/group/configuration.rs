//! The config epoch, and the process and the history that it names as the master's.

use crate::engine::history::History;
use crate::engine::id::Id;
use crate::engine::node::Node;
use crate::engine::saved::HardState;
use crate::engine::time::Time;

/// The view lends this out only to be read.
pub(super) struct Configuration {
    pub epoch: u64,
    /// So many voters have this epoch that every later leader will hear of it.
    pub committed: bool,
    /// The master is no longer a guess from the configured nodes.
    pub settled: bool,
    pub history: History,
    /// When the epoch or the master's process last changed. Older answers say nothing about it.
    pub changed_at: Time,
    /// When the process that is the master last answered as such.
    pub master_seen_at: Option<Time>,
}

impl Configuration {
    pub fn new(now: Time, saved: &HardState) -> Self {
        Self {
            epoch: saved.config_epoch,
            committed: saved.committed,
            settled: saved.settled,
            history: saved.history.clone(),
            changed_at: now,
            master_seen_at: None,
        }
    }

    /// The process that is the master. `None` until one has been seen under this epoch.
    pub fn run_id(&self) -> Option<&Id> {
        self.history.run_id.as_ref()
    }

    /// Takes the master's latest INFO. Returns whether that was new, and from the master's own
    /// process. Where no process is named yet, the first that has loaded its data is pinned.
    pub fn follow(&mut self, master: &Node) -> bool {
        let pins = self.run_id().is_none() && !master.observed.is_loading();
        let is_new =
            Some(master.observed.asked_at()) > self.master_seen_at || self.run_id().is_none();
        let is_named = pins || self.run_id() == master.run_id();
        let info = master.info_since(self.changed_at);
        let Some(info) = info.filter(|info| is_new && is_named && info.is_master()) else {
            return false;
        };
        self.history.run_id = master.run_id().cloned();
        self.master_seen_at = Some(master.observed.asked_at());
        match pins {
            true => drop(self.history.extend(info)),
            false => self.history.follow(info),
        }
        true
    }

    /// Takes another voter's account of the same master, where that has seen more than we could.
    pub fn merge_history(&mut self, theirs: &History, sees_master: bool) {
        let ours = &self.history;
        let is_ahead = match (&ours.run_id, &theirs.run_id) {
            (_, None) => false,
            (None, _) => true,
            (own, other) if own == other => theirs.offset() > ours.offset(),
            _ => theirs.restarts > ours.restarts,
        };
        if sees_master || !is_ahead {
            return self.history.learn_branches(theirs);
        }
        let merged = ours.continued_by(theirs);
        let ours = std::mem::replace(&mut self.history, merged);
        self.history.learn_branches(&ours);
    }
}
