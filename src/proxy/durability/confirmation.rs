//! One round's proof that replicas hold every write that a master had answered when it began.

use std::time::Duration;

use bytes::Bytes;

use super::history::{Continuity, History};
use super::replication::{count_holders, count_listed, extent, is_master};
use crate::config::Address;
use crate::proxy::command::Marker;
use crate::resp::{InfoFields, codec};

/// The pauses after attempts that decide nothing double from the first to the last of these.
const RETRY_PAUSE_MIN: Duration = Duration::from_millis(2);
const RETRY_PAUSE_MAX: Duration = Duration::from_millis(100);

pub(super) const QUESTIONS: usize = 4;

/// An attempt sends `questions`, and passes the first reply to `note_first_report` and the last to
/// `decide`. Attempts are repeated until one decides or the round's time is over.
pub(super) struct Confirmation {
    /// The replication id and the offset that cover the round's writes.
    target: Option<(String, u64)>,
    /// How many replicas WAIT has counted that do not count here.
    uncounted: usize,
    pause: Duration,
}

impl Default for Confirmation {
    fn default() -> Self {
        Self {
            target: None,
            uncounted: 0,
            pause: RETRY_PAUSE_MIN,
        }
    }
}

impl Confirmation {
    /// WAIT also counts replicas that do not count here, so it is asked for that many more. It gets
    /// half of the time that is left: a replica may have the writes and miss the marker behind them.
    /// With uncounted replicas it gets less, since it would wait in vain for one that has left.
    pub fn questions(&self, needed: usize, time_left: Duration) -> [Bytes; QUESTIONS] {
        let mut patience = time_left / 2;
        if self.uncounted > 0 {
            patience = patience.min(RETRY_PAUSE_MAX);
        }
        let (replicas, milliseconds) = (needed + self.uncounted, patience.as_millis().max(1));
        let wait = codec::command(&["WAIT", &replicas.to_string(), &milliseconds.to_string()]);
        let info = codec::command(&["INFO", "replication"]);
        [info.clone(), Marker::Replicas.command(), wait, info]
    }

    /// Fixes the target at the first offset that it sees. The caller keeps the node's `history` from
    /// round to round, because a node that was demoted meanwhile still knows how far that went.
    pub fn note_first_report(&mut self, report: &[u8], history: &mut History) -> Continuity {
        if self.target.is_some() {
            return Continuity::Kept;
        }
        let report = InfoFields::of_reply(report);
        let continuity = history.follow(&report);
        self.target = extent(&report, history.id()).map(|offset| (history.id().into(), offset));
        continuity
    }

    /// Whether `needed` of the `replicas` hold the writes. `None` decides nothing.
    pub fn decide(
        &mut self,
        report: &[u8],
        needed: usize,
        replicas: &[Vec<Address>],
    ) -> Option<bool> {
        let report = InfoFields::of_reply(report);
        let (history, offset) = self.target.as_ref().filter(|_| is_master(&report))?;
        if extent(&report, history).is_none_or(|held| held < *offset) {
            return Some(false);
        }
        let holders = count_holders(&report, *offset, replicas);
        if holders >= needed {
            return Some(true);
        }
        self.uncounted = count_listed(&report, *offset) - holders;
        None
    }

    /// Prepares to ask the master that has replaced this one. Returns false while the target is
    /// unknown, because only the node that took the writes can say where they are in its history.
    pub fn move_to_successor(&mut self) -> bool {
        if self.target.is_some() {
            self.uncounted = 0;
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

    fn report(lines: &str) -> Vec<u8> {
        let text = lines.replace(' ', "\r\n");
        format!("${}\r\n{text}\r\n", text.len()).into_bytes()
    }

    fn at_offset_seven() -> Confirmation {
        let mut confirmation = Confirmation::default();
        let first = report("role:master master_replid:old master_repl_offset:7");
        let continuity = confirmation.note_first_report(&first, &mut History::default());
        assert_eq!(continuity, Continuity::Kept);
        confirmation
    }

    #[test]
    fn a_successor_confirms_only_what_it_had_when_it_was_promoted() {
        for (first_own_offset, confirmed) in [(8, true), (7, false)] {
            let mut confirmation = at_offset_seven();
            assert!(confirmation.move_to_successor());
            let last = report(&format!(
                "role:master master_replid:new master_replid2:old master_repl_offset:20 \
                 second_repl_offset:{first_own_offset} slave0:ip=a,port=1,state=online,offset=20"
            ));
            let replicas = [vec![Address::new("a", 1)]];
            assert_eq!(confirmation.decide(&last, 1, &replicas), Some(confirmed));
        }
        assert!(!Confirmation::default().move_to_successor());
    }

    #[test]
    fn a_replica_that_does_not_count_makes_wait_ask_for_one_more() {
        let mut confirmation = at_offset_seven();
        let last = report(
            "role:master master_replid:old master_repl_offset:7 \
             slave0:ip=stranger,port=1,state=online,offset=7",
        );
        assert_eq!(confirmation.decide(&last, 1, &[]), None);
        let [.., wait, _] = confirmation.questions(1, Duration::from_secs(1));
        assert_eq!(wait, codec::command(&["WAIT", "2", "100"]));
    }
}
