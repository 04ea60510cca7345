//! The config epoch, and the process and the history that it names as the master's.

use crate::engine::history::History;
use crate::engine::id::Id;
use crate::engine::info::Info;
use crate::engine::node::Node;
use crate::engine::saved::HardState;
use crate::engine::time::Time;

pub(super) struct Configuration {
    epoch: u64,
    /// So many voters have this epoch that every later leader will hear of it.
    committed: bool,
    /// The master is no longer a guess from the configured nodes.
    settled: bool,
    history: History,
    /// When the epoch or the master's process last changed. Older answers say nothing about it.
    changed_at: Time,
    /// When the process that is the master last answered as such.
    master_seen_at: Option<Time>,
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

    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    pub fn is_committed(&self) -> bool {
        self.committed
    }

    pub fn is_settled(&self) -> bool {
        self.settled
    }

    pub fn history(&self) -> &History {
        &self.history
    }

    /// The process that is the master. `None` until one has been seen under this epoch.
    pub fn run_id(&self) -> Option<&Id> {
        self.history.run_id.as_ref()
    }

    pub fn changed_at(&self) -> Time {
        self.changed_at
    }

    pub fn master_seen_at(&self) -> Option<Time> {
        self.master_seen_at
    }

    pub fn commit(&mut self) {
        self.committed = true;
    }

    pub fn settle(&mut self) {
        self.settled = true;
    }

    pub fn replace(&mut self, now: Time, epoch: u64, history: History) {
        debug_assert!(epoch >= self.epoch, "the config epoch never goes back");
        (self.epoch, self.history) = (epoch, history);
        (self.committed, self.settled) = (false, true);
        self.changed_at = now;
    }

    /// The first guess at the master was wrong.
    pub fn guess_again(&mut self) {
        debug_assert!(!self.settled, "only an epoch replaces a settled master");
        (self.history, self.committed) = (History::default(), false);
    }

    pub fn handle_new_master(&mut self) {
        self.master_seen_at = None;
    }

    /// Lets the next process that answers at the master's address continue its history.
    pub fn accept_restart(&mut self, seen_at: Time) {
        self.history.run_id = None;
        self.history.restarts = self.history.restarts.saturating_add(1);
        self.changed_at = seen_at;
    }

    /// Takes the master's latest account. Returns whether it came from the master's own process.
    pub fn follow(&mut self, master: &Node, info: &Info) -> bool {
        let pins = self.run_id().is_none() && !master.observed.is_loading();
        if !pins && self.run_id() != master.run_id() {
            return false;
        }
        self.history.run_id = master.run_id().cloned();
        self.master_seen_at = Some(master.observed.asked_at());
        match pins {
            true => drop(self.history.extend(info)),
            false => self.history.follow(info),
        }
        true
    }

    /// Lets a replica speak for a master that nobody has seen.
    pub fn infer_from(&mut self, replica: &Info) {
        debug_assert!(self.history.is_unknown());
        self.history.extend(replica);
    }

    /// Remembers where a node has left the master's stream.
    pub fn note_branch(&mut self, info: &Info) {
        self.history.note_branch(info);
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
