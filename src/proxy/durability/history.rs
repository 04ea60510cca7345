//! Which replication stream a master's writes go into.
//!
//! A master can be demoted, take a full copy of its successor and be promoted again, all in one
//! process. Its replicas then hold all that it has, but not the writes that it answered before.

use super::replication::{has_branched, is_master};
use crate::resp::InfoFields;

/// The replication id that a node last had as a master.
#[derive(Default)]
pub(super) struct ReplicationId {
    /// Empty until the node has been seen as a master.
    id: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub(super) enum Continuity {
    Kept,
    /// The node may no longer have the writes that it answered earlier.
    Lost,
}

impl ReplicationId {
    /// From the reply to `INFO replication`.
    pub fn of(report: &[u8]) -> Self {
        Self::of_master(&InfoFields::of_reply(report)).unwrap_or_default()
    }

    pub(super) fn id(&self) -> &str {
        &self.id
    }

    /// Takes in a newer report.
    pub(super) fn follow(&mut self, report: &InfoFields) -> Continuity {
        let Some(current) = Self::of_master(report) else {
            return Continuity::Kept;
        };
        let earlier = std::mem::replace(self, current);
        // A master that was promoted again without having followed another names its own old id.
        let is_continued =
            earlier.id == self.id || report.text("master_replid2") == Some(&earlier.id);
        match is_continued || earlier.id.is_empty() || !has_branched(report) {
            true => Continuity::Kept,
            false => Continuity::Lost,
        }
    }

    fn of_master(report: &InfoFields) -> Option<Self> {
        is_master(report).then(|| Self {
            id: report.text("master_replid").unwrap_or_default().into(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn follow(history: &mut ReplicationId, role: &str, ids: [&str; 2]) -> Continuity {
        let [id, previous] = ids;
        history.follow(&InfoFields::new(&format!(
            "role:{role}\nmaster_replid:{id}\nmaster_replid2:{previous}"
        )))
    }

    #[test]
    fn a_master_that_has_followed_another_cannot_vouch_for_its_earlier_writes() {
        let mut history = ReplicationId::default();
        for (role, ids, expected) in [
            ("master", ["alone", "0"], Continuity::Kept),
            ("master", ["first", "0"], Continuity::Kept),
            ("master", ["second", "first"], Continuity::Kept),
            ("slave", ["other", "0"], Continuity::Kept),
            ("master", ["third", "other"], Continuity::Lost),
            ("master", ["third", "other"], Continuity::Kept),
        ] {
            assert_eq!(follow(&mut history, role, ids), expected, "{ids:?}");
        }
    }
}
