//! One round's proof that replicas hold every write that a master had answered when it began.

use std::time::Duration;

use bytes::Bytes;

use super::history::{Continuity, ReplicationId};
use super::replication::{count_holders, count_listed, extent, has_branched, is_master};
use crate::config::Address;
use crate::resp::{InfoFields, codec};

/// The pauses after attempts that decide nothing double from the first to the last of these.
const RETRY_PAUSE_MIN: Duration = Duration::from_millis(2);
const RETRY_PAUSE_MAX: Duration = Duration::from_millis(100);
/// `WAIT` is short, since the replicas that count may change, or the one that it waits for leave.
const WAIT_MILLISECONDS: &str = "100";

/// An attempt begins with a report for `note_first_report`, and may end with one for `decide`.
/// Attempts are repeated until one decides.
pub(super) struct RoundProof {
    /// The replication id and the offset that cover the round's writes.
    target: Option<(String, u64)>,
    /// The node that is asked is not the one that took the writes.
    has_moved: bool,
    /// How many replicas WAIT has counted that do not count here.
    uncounted: usize,
    pause: Duration,
}

impl Default for RoundProof {
    fn default() -> Self {
        Self {
            target: None,
            has_moved: false,
            uncounted: 0,
            pause: RETRY_PAUSE_MIN,
        }
    }
}

impl RoundProof {
    /// WAIT also counts replicas that do not count here, so it is asked for that many more.
    pub fn wait_command(&self, needed: usize) -> Bytes {
        let replicas = (needed + self.uncounted).to_string();
        codec::command(&["WAIT", &replicas, WAIT_MILLISECONDS])
    }

    /// Fixes the target at the first offset that it sees. The caller keeps the node's `history` from
    /// round to round, because a node that was demoted meanwhile still knows how far that went.
    pub fn note_first_report(
        &mut self,
        report: &InfoFields,
        history: &mut ReplicationId,
    ) -> Continuity {
        if self.has_moved {
            return Continuity::Kept;
        }
        let continuity = history.follow(report);
        let is_renamed = |(id, _): &(String, u64)| {
            is_master(report) && !has_branched(report) && extent(report, id).is_none()
        };
        if self.target.as_ref().is_none_or(is_renamed) {
            self.target = extent(report, history.id()).map(|offset| (history.id().into(), offset));
        }
        continuity
    }

    /// Whether the node has the writes. `None` while it is not a master.
    pub fn is_held_by(&self, report: &InfoFields) -> Option<bool> {
        let (history, offset) = self.target.as_ref().filter(|_| is_master(report))?;
        Some(extent(report, history).is_some_and(|held| held >= *offset))
    }

    /// Whether `needed` of the `replicas` hold the writes.
    pub fn decide(
        &mut self,
        report: &InfoFields,
        needed: usize,
        replicas: &[Vec<Address>],
    ) -> bool {
        let (Some(true), Some((_, offset))) = (self.is_held_by(report), &self.target) else {
            return false;
        };
        let holders = count_holders(report, *offset, replicas);
        self.uncounted = count_listed(report, *offset) - holders;
        holders >= needed
    }

    /// Prepares to ask the master that has replaced this one. Returns false while the target is
    /// unknown, because only the node that took the writes can say where they are in its history.
    pub fn move_to_successor(&mut self) -> bool {
        if self.target.is_some() {
            (self.has_moved, self.uncounted) = (true, 0);
        }
        self.target.is_some()
    }

    /// How long to wait before the next attempt.
    pub fn next_pause(&mut self) -> Duration {
        let next = (self.pause * 2).min(RETRY_PAUSE_MAX);
        std::mem::replace(&mut self.pause, next)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at_offset_seven(history: &mut ReplicationId) -> RoundProof {
        let mut proof = RoundProof::default();
        let first = InfoFields::new("role:master\nmaster_replid:old\nmaster_repl_offset:7");
        assert_eq!(proof.note_first_report(&first, history), Continuity::Kept);
        proof
    }

    #[test]
    fn a_successor_confirms_only_what_it_had_when_it_was_promoted() {
        for (first_own_offset, confirmed) in [(8, true), (7, false)] {
            let mut proof = at_offset_seven(&mut ReplicationId::default());
            assert!(proof.move_to_successor());
            let text = format!(
                "role:master\nmaster_replid:new\nmaster_replid2:old\nmaster_repl_offset:20\n\
                 second_repl_offset:{first_own_offset}\nslave0:ip=a,port=1,state=online,offset=20"
            );
            let (last, replicas) = (InfoFields::new(&text), [vec![Address::new("a", 1)]]);
            assert_eq!(proof.is_held_by(&last), Some(confirmed));
            assert_eq!(proof.decide(&last, 1, &replicas), confirmed);
        }
        assert!(!RoundProof::default().move_to_successor());
    }

    #[test]
    fn only_the_node_that_took_the_writes_keeps_them_under_a_new_id() {
        let renamed = InfoFields::new("role:master\nmaster_replid:new\nmaster_repl_offset:9");
        for has_moved in [false, true] {
            let mut history = ReplicationId::default();
            let mut proof = at_offset_seven(&mut history);
            assert!(!has_moved || proof.move_to_successor());
            let continuity = proof.note_first_report(&renamed, &mut history);
            assert_eq!(continuity, Continuity::Kept);
            assert_eq!(proof.is_held_by(&renamed), Some(!has_moved));
        }
    }

    #[test]
    fn a_replica_that_does_not_count_makes_wait_ask_for_one_more() {
        let mut proof = at_offset_seven(&mut ReplicationId::default());
        let last = InfoFields::new(
            "role:master\nmaster_replid:old\nmaster_repl_offset:7\n\
             slave0:ip=stranger,port=1,state=online,offset=7",
        );
        assert!(!proof.decide(&last, 1, &[]));
        assert_eq!(proof.wait_command(1), codec::command(&["WAIT", "2", "100"]));
    }
}
