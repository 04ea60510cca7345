//! Where a voter last saw each node, and whether it was level with the master or behind. That places
//! a node that comes back from its own disk without a replication id.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::history::{History, Position};
use super::id::Id;
use super::info::Segment;
use super::time::Time;

/// A replica is behind if it lacks what the master had this long ago.
const LAG_MAX: Duration = Duration::from_millis(400);
/// A replica tells its master how far it is once a second.
const ACK_PERIOD: Duration = Duration::from_secs(1);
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

    /// Whether the state file, which has `saved`, must be written at once.
    pub(super) fn changes_verdict_of(&self, saved: Option<&Self>) -> bool {
        saved.is_none_or(|saved| {
            (&self.run_id, self.behind, &self.judged_at.id)
                != (&saved.run_id, saved.behind, &saved.judged_at.id)
        })
    }

    /// Whether the saved key count has become a poor guide to what a restart should bring back.
    pub(super) fn has_drifted_from(&self, saved: &Self) -> bool {
        let slack = |share: u64| (KEYS_SLACK / 2).max(saved.keys / share);
        (self.keys == 0) != (saved.keys == 0)
            || self.keys.saturating_add(slack(20)) < saved.keys
            || self.keys > saved.keys.saturating_add(slack(4))
    }
}

/// One probe's answer to how far a node's replication stream goes.
#[derive(Clone, Copy)]
pub(super) struct Progress {
    pub asked_at: Time,
    /// `None` on another stream than the master's.
    pub offset: Option<u64>,
}

/// Judges whether a replica keeps up. Under load it never has the master's present offset, so it
/// is held to one that the master had a moment ago.
#[derive(Default)]
pub(super) struct LagCheck {
    goal: Option<Progress>,
}

impl LagCheck {
    /// Whether the replica is behind, if these probes decide that. `replica` is the most that it or
    /// the master reports, as of when the replica itself last answered.
    pub fn judge(&mut self, master: Progress, replica: Progress) -> Option<bool> {
        let goal = *self.goal.get_or_insert(master);
        let due_at = goal.asked_at + LAG_MAX;
        let behind = replica.offset < goal.offset;
        // Without the replica's own word, the master's may be one acknowledgement old.
        let is_overdue = master.asked_at.min(replica.asked_at) >= due_at
            || master.asked_at >= due_at + ACK_PERIOD;
        (!behind || is_overdue).then(|| {
            self.goal = Some(master);
            behind
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The verdicts on a replica that trails a busy master by `lag_ms`, probed four times a second.
    fn verdicts(lag_ms: u64, answers: bool) -> Vec<bool> {
        let mut check = LagCheck::default();
        let at = |ms, offset| Progress {
            asked_at: Duration::from_millis(ms),
            offset: Some(offset),
        };
        let probe = |now: u64| {
            let asked_at = if answers { now } else { 0 };
            check.judge(at(now, now), at(asked_at, now - lag_ms))
        };
        (10_000..16_000).step_by(250).filter_map(probe).collect()
    }

    #[test]
    fn a_replica_that_trails_by_a_moment_is_level() {
        assert_eq!(verdicts(300, true), [false; 11]);
    }

    #[test]
    fn a_replica_that_reaches_every_offset_late_stays_behind() {
        assert_eq!(verdicts(2000, true), [true; 11]);
    }

    #[test]
    fn a_replica_that_this_voter_cannot_reach_is_judged_by_its_acknowledgements() {
        assert_eq!(verdicts(1000, false), [false; 5]);
        assert_eq!(verdicts(2000, false), [true; 3]);
    }
}
