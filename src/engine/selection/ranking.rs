//! Orders nodes by how much of the master's history they hold.
//!
//! A position that a node proves is exact. One that a voter remembers is only as new as the last
//! probe, or after a power cut as the last write of the state file, so it cannot be compared by
//! number alone. The record of who was level and who was behind fills that gap.

use std::cmp::Reverse;

use super::evidence::{Data, Evidence, Presence, ReportedRole};
use crate::engine::history::Position;

/// The greater holds more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    pub position: Option<Position>,
    /// Decides at the same position.
    certainty: Certainty,
    /// Only for nodes without a position, of which nothing else is known.
    keys: u64,
}

/// How sure it is that a node's data reaches its position.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Certainty {
    Remembered,
    Logged,
    Proven,
}

pub(super) struct Ranking<'a> {
    table: &'a [Evidence],
    ranks: Vec<Rank>,
}

impl<'a> Ranking<'a> {
    pub fn new(table: &'a [Evidence]) -> Self {
        let rank = |node: &Evidence| {
            let position = position(table, node);
            Rank {
                position,
                certainty: match position.map(|_| node.data) {
                    Some(Data::Live(_) | Data::Snapshot(_)) => Certainty::Proven,
                    Some(Data::Aof(_)) if !is_contradicted(table, node) => Certainty::Logged,
                    _ => Certainty::Remembered,
                },
                keys: if position.is_none() { node.keys } else { 0 },
            }
        };
        let ranks = table.iter().map(rank).collect();
        Self { table, ranks }
    }

    pub fn of(&self, row: usize) -> Rank {
        self.ranks[row]
    }

    /// The nodes that answer, best first. The last master leads among equals.
    pub fn ready(&self) -> Vec<usize> {
        let rows = 0..self.table.len();
        let mut rows: Vec<_> = rows.filter(|&row| self.table[row].is_ready()).collect();
        rows.sort_by_key(|&row| Reverse(self.ranks[row]));
        rows
    }

    /// The order of candidates: those whose data will do, and then Sentinel's, which is the lowest
    /// priority, the highest offset and the smallest run id. A node that is a master already comes
    /// before the priorities, since it may have taken writes.
    pub fn merit(&self, row: usize, will_do: bool) -> impl Ord + use<> {
        let node = &self.table[row];
        (
            will_do,
            will_do && node.role != ReportedRole::Replica && node.is_live(),
            Reverse(node.priority),
            self.of(row),
            Reverse(node.run_id.as_deref().map(str::to_ascii_lowercase)),
        )
    }

    /// Whether `ahead` is known, and not merely likely, to have had writes that `other` lacks.
    pub fn is_known_ahead(&self, ahead: usize, other: usize) -> bool {
        let (last_seen, node) = (self.table[ahead].data.position(), &self.table[other]);
        let falls_short = node.data.proven().is_some_and(|at| Some(at) < last_seen);
        self.ranks[ahead].position > self.ranks[other].position
            && (node.behind || falls_short || self.ranks[other].position.is_none())
    }

    /// Whether `row` lacks at most what was on its way to it when `best` was last seen.
    pub fn is_level_with(&self, row: usize, best: usize) -> bool {
        let (node, leader) = (&self.table[row], &self.table[best]);
        let alike = matches!(
            (node.data, leader.data),
            (Data::Live(_), Data::Live(_)) | (Data::Aof(_), Data::Aof(_))
        );
        let is_emptier = node.keys == 0 && leader.keys > 0;
        self.ranks[row] >= self.ranks[best] || alike && !node.behind && !is_emptier
    }
}

fn position(table: &[Evidence], node: &Evidence) -> Option<Position> {
    let ready = || table.iter().filter(|other| other.is_ready());
    match node.data {
        Data::Live(at) | Data::Snapshot(at) => {
            (node.keys > 0 || ready().all(|other| outweighs_keys(node, other))).then_some(at)
        }
        Data::Aof(at) if !is_contradicted(table, node) => Some(raised(table, node, at)),
        Data::Unverified(at) if !node.is_ready() => Some(raised(table, node, at)),
        Data::Reduced(_) if table.iter().any(|other| is_fuller(other, node)) => None,
        // Its disk may be much older than our memory of it, so a replica that kept up is safer.
        Data::Aof(at) | Data::Unverified(at) | Data::Reduced(at) => {
            let safer = ready().filter(|other| is_safer(other, node));
            let ceiling = safer.filter_map(|other| other.data.position()).max();
            let at = raised(table, node, at);
            Some(ceiling.map_or(at, |ceiling| at.min(ceiling)))
        }
        Data::Unknown | Data::Nothing => None,
    }
}

/// A node that was level has gone on since we last saw it, past every node that was behind and
/// every snapshot, whatever offsets those show.
fn raised(table: &[Evidence], node: &Evidence, last_seen: Position) -> Position {
    let passed = table
        .iter()
        .filter(|other| !node.behind && (other.behind || matches!(other.data, Data::Snapshot(_))));
    passed
        .filter_map(|other| other.data.position())
        .map(Position::next)
        .fold(last_seen, Position::max)
}

/// A replica that kept up has more keys, so this node's disk may have lost its last writes.
pub(super) fn is_contradicted(table: &[Evidence], node: &Evidence) -> bool {
    let mut live = table.iter().filter(|other| other.is_live_and_level());
    live.any(|other| other.keys > node.keys.saturating_add(node.keys_dropped))
}

/// Whether `other` kept up with the master, and has a better claim to it than a disk of unknown age.
fn is_safer(other: &Evidence, doubtful: &Evidence) -> bool {
    let is_as_full = !other.behind && other.keys >= doubtful.keys;
    match (other.data, doubtful.data) {
        (Data::Snapshot(at), Data::Unverified(last_seen)) => is_as_full && at >= last_seen,
        (Data::Aof(_), Data::Unverified(_)) => is_as_full,
        _ => other.is_live_and_level(),
    }
}

fn is_fuller(other: &Evidence, reduced: &Evidence) -> bool {
    let is_whole = other.data.position().is_some() && !matches!(other.data, Data::Reduced(_));
    let is_here = matches!(other.presence, Presence::Ready | Presence::Loading);
    is_here && is_whole && other.keys_in_history() >= reduced.keys
}

/// Whether an empty node's position may count against the keys of `other`. It may where the
/// emptiness came by replication, as after `FLUSHALL`, and `other` missed it or has an old disk.
fn outweighs_keys(empty: &Evidence, other: &Evidence) -> bool {
    match other.data {
        Data::Live(_) | Data::Snapshot(_) | Data::Nothing => true,
        Data::Aof(_) => other.behind,
        Data::Unverified(_) => other.behind || empty.is_live_and_level(),
        Data::Reduced(_) | Data::Unknown => empty.is_live_and_level(),
    }
}
