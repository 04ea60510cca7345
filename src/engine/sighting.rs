//! Where a voter last saw each node, and whether it was level with the master or behind. That places
//! a node that comes back from its own disk without a replication id.

use serde::{Deserialize, Serialize};

use super::history::{History, Position};
use super::id::Id;
use super::info::Segment;

/// Key counts that differ by no more than this are the same, whatever their size.
const KEYS_SLACK: u64 = 8;

/// What a voter last saw of a node that could prove its position.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Sighting {
    pub run_id: Id,
    pub held: Segment,
    pub keys: u64,
    /// Those of its keys that Valkey may leave out, uncounted, when it loads a snapshot.
    #[serde(default)]
    pub volatile_hashes: u64,
    pub behind: bool,
    /// Where the master was when `behind` was last judged. Voters share no clock, so this is also
    /// what tells the newer of two sightings.
    pub judged_at: Segment,
}

impl Sighting {
    /// A node has to be seen to catch up with each new master.
    pub(super) fn is_behind(&self, history: &History) -> bool {
        self.behind || !history.is_on_stream(&self.judged_at.id)
    }

    pub(super) fn recency(&self, history: &History) -> (Option<Position>, Option<Position>) {
        (history.place(&self.judged_at), history.place(&self.held))
    }

    /// Whether a node with `keys` has lost more than expiry and a late fsync can explain.
    pub(super) fn is_much_more_than(&self, keys: u64) -> bool {
        self.keys.saturating_sub(keys) > KEYS_SLACK.max(self.keys / 10)
    }

    /// Drops all but the process, whether it was behind, and the stream on which that was judged.
    pub(super) fn keep_only_verdict(&mut self) {
        (self.keys, self.volatile_hashes, self.judged_at.end) = (0, 0, 0);
        self.held = self.judged_at.clone();
    }

    /// Whether the saved key count has become a poor guide to what a restart should bring back.
    pub(super) fn has_drifted_from(&self, saved: &Self) -> bool {
        let slack = |share: u64| (KEYS_SLACK / 2).max(saved.keys / share);
        (self.keys == 0) != (saved.keys == 0)
            || self.keys.saturating_add(slack(20)) < saved.keys
            || self.keys > saved.keys.saturating_add(slack(4))
    }
}
