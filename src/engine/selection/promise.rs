//! What the proxies have promised apps, and where the voters say that those writes are.

use super::evidence::LAST_MASTER;
use crate::engine::in_sync::Standing;

#[derive(Clone, Debug)]
pub(in crate::engine) struct Promise {
    /// An acknowledged write is on the master and on so many members of a record.
    pub acks: usize,
    pub records: Vec<MemberRows>,
    /// Any so many of the records together vouch for every acknowledged write.
    pub records_needed: usize,
    pub without_proof: WithoutProof,
}

/// One voter's in-sync set.
#[derive(Clone, Debug)]
pub(in crate::engine) struct MemberRows {
    /// For each row of the table.
    pub standings: Vec<Option<Standing>>,
    /// A write may be on the master only.
    pub was_alone: bool,
}

/// What happens if no node can be shown to hold every acknowledged write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::engine) enum WithoutProof {
    /// Only an operator may choose.
    Refuse,
    /// The members that may bring writes back are waited for. Then the best node is taken.
    Wait,
    /// The best node is taken, since a stock Sentinel would do that anyway.
    GoOn,
}

impl Promise {
    /// Whether enough records pass `test`.
    pub(super) fn holds(&self, test: impl Fn(&MemberRows) -> bool) -> bool {
        self.records.iter().filter(|it| test(it)).count() >= self.records_needed
    }
}

impl MemberRows {
    /// The rows that may hold a write, the master's first.
    pub(super) fn holders(&self) -> impl Iterator<Item = usize> {
        let rows = 0..self.standings.len();
        rows.filter(|&row| row == LAST_MASTER || self.standings[row].is_some())
    }

    pub(super) fn counts(&self, row: usize) -> bool {
        self.standings[row] == Some(Standing::Counted)
    }

    pub(super) fn has_relieved(&self, row: usize) -> bool {
        row != LAST_MASTER && self.standings[row] == Some(Standing::Relieved)
    }
}
