//! Whether a node is sure to hold every write that replicated durability has acknowledged.

use super::evidence::{Data, Evidence, LAST_MASTER, Presence};
use super::ranking::{Ranking, is_contradicted};
use super::{Choice, NoMaster};

pub(super) struct Proof<'a> {
    pub table: &'a [Evidence],
    pub ranking: &'a Ranking<'a>,
    pub min_acks: usize,
}

impl Proof<'_> {
    /// An acknowledged write is on `min_acks + 1` nodes. So any group of all but `min_acks` nodes
    /// has it, and leaves too few outside to acknowledge another.
    pub fn has_overlap(&self, choice: Choice) -> bool {
        self.count_witnesses(choice) >= self.witnesses_needed()
    }

    /// Without an overlap, the choice must outrank whatever could hold a write.
    pub fn has_everything(&self, choice: Choice) -> bool {
        let source = choice.source();
        // While a replica runs that may have what the master's disk had yet to sync, a node that
        // is away is worth waiting for. After a power cut, no node can know better than the master.
        let has_kept_running = |node: &Evidence| !node.is_ready() && node.unbroken;
        let is_site_restart = !self.table.iter().any(Evidence::is_live)
            && !self.table[LAST_MASTER + 1..].iter().any(has_kept_running);
        let is_master_back = source == LAST_MASTER && self.has_whole_aof(source);
        // One of ours that was promoted unseen and has restarted looks like a stranger.
        let had_keys =
            |row: usize| self.table[row].presence == Presence::Stranger && self.table[row].keys > 0;
        let is_doubtful = self.table[source].keys == 0 && self.listed().any(had_keys);
        // Every write went through the master, so it may go on after a switchover has lost its target.
        let resumes = choice == Choice::of(LAST_MASTER) && self.is_unbroken_master(source);
        resumes
            || is_master_back && is_site_restart
            || !is_doubtful && self.is_everyone_ready() && self.find_rival(source).is_none()
    }

    /// Why neither holds.
    pub fn refusal(&self, choice: Choice) -> NoMaster {
        let best = choice.source();
        match self.find_rival(best).filter(|_| self.is_everyone_ready()) {
            Some(rival) => NoMaster::Incomparable { best, rival },
            None => NoMaster::TooFewWitnesses {
                needed: self.witnesses_needed(),
                nodes: self.listed().count(),
                found: self.count_witnesses(choice),
            },
        }
    }

    fn listed(&self) -> impl Iterator<Item = usize> {
        (0..self.table.len()).filter(|&row| row == LAST_MASTER || self.table[row].listed)
    }

    fn witnesses_needed(&self) -> usize {
        self.listed().count().saturating_sub(self.min_acks)
    }

    /// The unbroken nodes whose writes the choice is sure to have.
    fn count_witnesses(&self, choice: Choice) -> usize {
        let source = choice.source();
        // A master that is promoted again would be served by proxies that know nothing of this
        // election, so it does not count as stopped.
        let keeps_master = choice.target == LAST_MASTER || source == LAST_MASTER;
        let is_witness = |&row: &usize| {
            let node = &self.table[row];
            let is_covered = match node.data {
                Data::Live(_) => self.has_reached(source, row),
                _ => row == source && self.has_whole_aof(row),
            };
            node.is_ready() && node.unbroken && is_covered && !(row == LAST_MASTER && keeps_master)
        };
        self.listed().filter(is_witness).count()
    }

    fn is_everyone_ready(&self) -> bool {
        self.listed().all(|row| {
            matches!(
                self.table[row].presence,
                Presence::Ready | Presence::Stranger
            )
        })
    }

    /// A node that may hold an acknowledged write which `source` lacks.
    fn find_rival(&self, source: usize) -> Option<usize> {
        if source == LAST_MASTER && self.has_whole_aof(source) {
            return None;
        }
        let outranks = |row| self.ranking.of(source) >= self.ranking.of(row);
        let is_rival = |&row: &usize| match self.table[row].data {
            _ if row == source || !self.table[row].is_ready() => false,
            Data::Nothing => false,
            // Every acknowledged write went through the master, so one that never stopped has all.
            _ if self.is_unbroken_master(source) => !outranks(row),
            // A master's snapshot without an id promises no more than any other snapshot.
            Data::Live(_) | Data::Snapshot(_) if self.has_bare_snapshot(source) => !outranks(row),
            Data::Live(_) | Data::Snapshot(_) => !self.has_reached(source, row),
            _ if self.has_bare_snapshot(row) => {
                !outranks(row) || self.table[row].keys > self.table[source].keys
            }
            // It may have gone on for any distance since it was last seen.
            Data::Aof(_) | Data::Unverified(_) | Data::Reduced(_) | Data::Unknown => true,
        };
        self.listed().find(is_rival)
    }

    /// Whether `source` has at least what `row` proves.
    fn has_reached(&self, source: usize, row: usize) -> bool {
        let data = self.table[source].data;
        let at_least = data
            .position()
            .filter(|_| data.proven().is_some() || self.has_whole_aof(source));
        at_least >= self.table[row].data.proven()
    }

    /// Whether the node has all that it had, up to its own fsync policy.
    fn has_whole_aof(&self, row: usize) -> bool {
        let node = &self.table[row];
        matches!(node.data, Data::Aof(_)) && node.unbroken && !is_contradicted(self.table, node)
    }

    fn is_unbroken_master(&self, row: usize) -> bool {
        row == LAST_MASTER && self.table[row].is_live() && self.table[row].unbroken
    }

    fn has_bare_snapshot(&self, row: usize) -> bool {
        let node = &self.table[row];
        row == LAST_MASTER && matches!(node.data, Data::Unverified(_)) && node.unbroken
    }
}
