//! Whether a node is sure to hold every acknowledged write.

use super::choice::{Choice, NoMaster};
use super::evidence::{Data, Evidence, LAST_MASTER, Presence, Remains, listed};
use super::promise::{MemberRows, Promise, WithoutProof};
use super::ranking::{Ranking, is_contradicted};

pub(super) struct Proof<'a> {
    pub table: &'a [Evidence],
    pub ranking: &'a Ranking<'a>,
    pub promise: &'a Promise,
}

impl Proof<'_> {
    /// Whether so many members bear the choice out that each write must be on one of them.
    pub fn has_overlap(&self, choice: Choice) -> bool {
        self.promise.holds(|record| self.covers(record, choice))
    }

    /// A member that is away, and may bring back a write that the choice lacks. After a restart of
    /// the site the nodes' persistence bounds the promise, so a member's disk is not waited for,
    /// unless it is that of a master that was alone.
    pub fn awaited(&self, choice: Choice, is_site_restart: bool) -> Option<usize> {
        let find = |record: &MemberRows| {
            let is_left_behind = |row: usize| {
                record.was_alone && choice.source() == LAST_MASTER && !record.counts(row)
            };
            let is_ahead = |row| self.ranking.is_known_ahead(row, choice.source());
            // A master that is back with fewer keys than a lagging replica had has lost writes.
            let has_more_keys = |row: usize| {
                let master = &self.table[LAST_MASTER];
                let kept = master.keys.saturating_add(master.keys_dropped);
                !master.is_live() && kept < master.keys_seen.min(self.table[row].keys)
            };
            let may_have_more = |&row: &usize| match self.table[row].remains {
                _ if !self.is_away(row) || self.is_excused(record, row) => false,
                _ if is_left_behind(row) && !is_ahead(row) && !has_more_keys(row) => false,
                Remains::Known => is_ahead(row),
                Remains::Memory => true,
                Remains::Disk => !is_site_restart || row == LAST_MASTER && record.was_alone,
                Remains::Nothing => false,
            };
            // A replica is the more likely to come back, since the master has just failed.
            let last = record.holders().filter(may_have_more).last();
            last.filter(|_| !self.covers(record, choice))
        };
        let is_settled = self.promise.holds(|record| find(record).is_none());
        (self.promise.records.iter().find_map(find)).filter(|_| !is_settled)
    }

    /// The proof where too few members are witnesses: the choice outranks whatever could hold a
    /// write.
    pub fn has_everything(&self, choice: Choice) -> bool {
        let source = choice.source();
        // While a replica may run that has what the master's disk had yet to sync, it is worth
        // waiting for. After a power cut, no node can know better than the master.
        let may_still_run = |row: usize| {
            let node = &self.table[row];
            !node.is_ready() && node.unbroken
                || node.remains == Remains::Memory && self.is_member(row)
        };
        let is_site_restart = !self.table.iter().any(Evidence::is_live)
            && !(LAST_MASTER + 1..self.table.len()).any(may_still_run);
        let is_master_back = source == LAST_MASTER && self.has_whole_aof(source);
        // One of ours that was promoted unseen and has restarted looks like a stranger.
        let had_keys =
            |row: usize| self.table[row].presence == Presence::Stranger && self.table[row].keys > 0;
        let is_doubtful = self.table[source].keys == 0 && listed(self.table).any(had_keys);
        // Every write went through the master, so it may go on after a switchover has lost its target.
        let resumes = choice == Choice::of(LAST_MASTER) && self.is_unbroken_master(source);
        resumes
            || is_master_back && is_site_restart
            || !is_doubtful && self.is_everyone_ready() && self.find_rival(source).is_none()
    }

    /// The node that most likely has the most, where nothing proves it.
    pub fn best_guess(&self) -> Option<usize> {
        if self.has_only_masters_disk() {
            return Some(LAST_MASTER);
        }
        let ready = self.ranking.ready();
        let first = *ready.first()?;
        let further = ready
            .into_iter()
            .filter(|&row| self.has_outgrown(row, first));
        let fullest = further.max_by_key(|&row| self.table[row].keys);
        Some(fullest.unwrap_or(first))
    }

    /// Whether a member may be the only replica that the master's last writes reached: its AOF has grown
    /// past the keys of a running replica. Keys also go away, so that counts only if it exited together
    /// with the master. Had it exited earlier, it would have been relieved.
    fn has_outgrown(&self, row: usize, running: usize) -> bool {
        let (node, running) = (&self.table[row], &self.table[running]);
        matches!(node.data, Data::Aof(_))
            && node.saw_exit
            && !node.behind
            && running.is_live()
            && (node.keys_seen..node.keys).contains(&running.keys)
            && self.is_member(row)
    }

    /// Whether the master is back from its disk after it was alone, with all that it had or with more
    /// keys than any other node. A replica that seemed level then shows nothing of how far it got.
    fn has_only_masters_disk(&self) -> bool {
        let (master, others) = (&self.table[LAST_MASTER], &self.table[LAST_MASTER + 1..]);
        let has_less = |other: &Evidence| match master.data {
            Data::Snapshot(at) => other.data.position() <= Some(at) && other.keys <= master.keys,
            Data::Aof(_) | Data::Unverified(_) | Data::Reduced(_) => {
                other.keys_in_history() < master.keys
            }
            Data::Live(_) | Data::Nothing | Data::Unknown => false,
        };
        let is_fullest = !master.is_live()
            && master.data.position().is_some()
            && others.iter().all(|it| !it.is_ready() || has_less(it));
        !self.promise.holds(|record| !record.was_alone)
            && master.is_ready()
            && (is_fullest || self.has_whole_aof(LAST_MASTER))
    }

    /// Why neither `has_overlap` nor `has_everything` holds.
    pub fn refusal(&self, choice: Choice) -> NoMaster {
        let best = choice.source();
        match self.find_rival(best).filter(|_| self.is_everyone_ready()) {
            Some(rival) => NoMaster::Incomparable { best, rival },
            None => {
                let mut records = self.promise.records.iter();
                let record = records.find(|record| !self.covers(record, choice));
                record.map_or(NoMaster::NoCandidate, |record| NoMaster::TooFewWitnesses {
                    needed: self.witnesses_needed(record),
                    nodes: record.holders().count(),
                    found: self.count_witnesses(record, choice),
                })
            }
        }
    }

    /// A write is on the master and on `acks` other members. So any group of all but `acks` members
    /// has it, and leaves too few outside to acknowledge another. The master alone does both too.
    fn covers(&self, record: &MemberRows, choice: Choice) -> bool {
        self.is_witness(LAST_MASTER, choice) && self.table[LAST_MASTER].is_live()
            || self.count_witnesses(record, choice) >= self.witnesses_needed(record)
    }

    fn witnesses_needed(&self, record: &MemberRows) -> usize {
        let spared = if record.was_alone {
            0
        } else {
            self.promise.acks
        };
        record.holders().count().saturating_sub(spared)
    }

    fn count_witnesses(&self, record: &MemberRows, choice: Choice) -> usize {
        let counts = |&row: &usize| {
            let node = &self.table[row];
            match record.has_relieved(row) && node.is_live() {
                true => self.has_reached(choice.source(), row),
                false => self.is_excused(record, row) || self.is_witness(row, choice),
            }
        };
        record.holders().filter(counts).count()
    }

    /// Whether the node has lost no write, takes no more, and has none that the choice lacks.
    fn is_witness(&self, row: usize, choice: Choice) -> bool {
        let (node, source) = (&self.table[row], choice.source());
        // The last master is no witness for itself. If it stays, proxies that know nothing of this
        // election may go on writing to it.
        let keeps_master = choice.target == LAST_MASTER || source == LAST_MASTER;
        let is_covered = match node.data {
            Data::Live(_) => self.has_reached(source, row),
            _ => row == source && self.has_whole_aof(row),
        };
        node.is_ready() && node.unbroken && is_covered && !(row == LAST_MASTER && keeps_master)
    }

    /// A relieved member holds nothing of its own, unless it has followed the master again since.
    fn is_excused(&self, record: &MemberRows, row: usize) -> bool {
        let node = &self.table[row];
        let may_have_followed = match self.is_away(row) {
            true => matches!(node.remains, Remains::Known | Remains::Memory),
            false => node.is_live(),
        };
        record.has_relieved(row) && !may_have_followed
    }

    /// Whether a replica may hold an acknowledged write that no other has.
    fn is_member(&self, row: usize) -> bool {
        let holds_none =
            |record: &MemberRows| record.standings[row].is_none() || record.has_relieved(row);
        !self.promise.holds(holds_none)
    }

    fn is_away(&self, row: usize) -> bool {
        !matches!(
            self.table[row].presence,
            Presence::Ready | Presence::Stranger
        )
    }

    fn is_everyone_ready(&self) -> bool {
        let is_missed =
            |record: &MemberRows, row| self.is_away(row) && !self.is_excused(record, row);
        match self.promise.without_proof {
            // A node that has left the set may be the last with a write that the members have lost.
            WithoutProof::Refuse => !listed(self.table).any(|row| self.is_away(row)),
            _ => (self.promise).holds(|it| !it.holders().any(|row| is_missed(it, row))),
        }
    }

    /// A node that may hold an acknowledged write which `source` lacks.
    fn find_rival(&self, source: usize) -> Option<usize> {
        if source == LAST_MASTER && self.has_whole_aof(source) {
            return None;
        }
        let outranks = |row| self.ranking.of(source) >= self.ranking.of(row);
        let own_keys = (self.table[source].keys).saturating_add(self.table[source].keys_dropped);
        let is_fuller = |row: usize| self.table[row].keys > own_keys;
        let is_rival = |&row: &usize| match self.table[row].data {
            _ if row == source || !self.table[row].is_ready() => false,
            Data::Nothing => false,
            // Every acknowledged write went through the master, so one that never stopped has all.
            _ if self.is_unbroken_master(source) => !outranks(row),
            // A master's snapshot without an id promises no more than any other snapshot.
            Data::Live(_) | Data::Snapshot(_) if self.has_bare_snapshot(source) => {
                !outranks(row) || is_fuller(row)
            }
            Data::Live(_) | Data::Snapshot(_) => !self.has_reached(source, row),
            _ if self.has_bare_snapshot(row) => {
                !outranks(row) || self.table[row].keys > self.table[source].keys
            }
            // It may have gone on for any distance since it was last seen.
            Data::Aof(_) | Data::Unverified(_) | Data::Reduced(_) | Data::Unknown => true,
        };
        listed(self.table).find(is_rival)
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
