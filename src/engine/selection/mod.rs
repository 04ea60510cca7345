//! Which node should be the master: a pure function from a table of evidence to a choice or a
//! named refusal.
//!
//! Naming a master can be undone. Letting a node copy it cannot, since a full copy destroys what
//! that node had. Hence three rules, in this order:
//!
//! 1. A node that is known to be behind does not win against one that was ahead and is there or is
//!    loading. An empty node does not win against one with keys, unless it was emptied by
//!    replication.
//! 2. With async durability there is a master wherever Redis Sentinel would end with one.
//! 3. A refusal has a name, so that an operator can be told what overruling it gives up.

mod choice;
mod evidence;
mod promise;
mod proof;
mod ranking;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;

pub(super) use choice::{Choice, NoMaster};
use evidence::listed;
pub(super) use evidence::{
    Data, Evidence, LAST_MASTER, Presence, Remains, ReportedRole, discount_flushed,
};
pub(super) use promise::{MemberRows, Promise, WithoutProof};
use proof::Proof;
use ranking::{Ranking, is_contradicted};

#[derive(Clone, Copy, Debug)]
pub(super) struct Rules<'a> {
    /// `None` with async durability.
    pub promise: Option<&'a Promise>,
    /// The last master is another process than the one that was served.
    pub master_restarted: bool,
    pub waited: Waited,
    pub pause: Option<Pause>,
}

/// An operator has ruled a failover out for now.
#[derive(Clone, Copy, Debug)]
pub(super) struct Pause {
    /// The master's process was seen to end while its host stayed up.
    pub saw_exit: bool,
}

impl Rules<'_> {
    fn is_strict(self) -> bool {
        (self.promise).is_some_and(|it| it.without_proof == WithoutProof::Refuse)
    }
}

/// How long the nodes that are away have had to come back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Waited {
    Briefly,
    DownAfter,
    FailoverTimeout,
}

/// Chooses a master. The table has the last master first.
pub(super) fn choose(table: &[Evidence], rules: Rules) -> Result<Choice, NoMaster> {
    let ranking = &Ranking::new(table);
    let selection = Selection {
        table,
        ranking,
        rules,
    };
    let proof = |promise| Proof {
        table,
        ranking,
        promise,
    };
    let choice = match rules.promise.map(proof) {
        None => selection.best_placed(),
        Some(proof) if rules.is_strict() => selection.complete(&proof),
        Some(proof) => selection.complete_if_possible(&proof),
    };
    // An operator's choice ends a refusal. It yields only where a choice has become possible that
    // keeps a promise which the operator's would break.
    let is_adopted = |&row: &usize| {
        let node = &table[row];
        node.role == ReportedRole::PromotedByHand
            && (choice.is_err() || rules.promise.is_none() && node.promotable)
    };
    let adopted = selection.ranking.ready().into_iter().find(is_adopted);
    let choice = adopted.map_or(choice, |row| Ok(Choice::of(row)));
    match rules.pause {
        Some(pause) => selection.without_failover(choice, pause),
        None => choice,
    }
}

/// The replica to which a running master hands over, out of `followers`. It will have everything by
/// then, so what counts is whether it keeps up now.
pub(super) fn choose_successor(table: &[Evidence], followers: &[usize]) -> Option<usize> {
    let ranking = Ranking::new(table);
    let merit = |&row: &usize| ranking.merit(row, !table[row].behind);
    followers.iter().copied().max_by_key(merit)
}

/// The nodes that answer, the one with the most data first.
pub(super) fn by_data(table: &[Evidence]) -> Vec<usize> {
    Ranking::new(table).ready()
}

/// The nodes that may hold writes which `target` lacks.
pub(super) fn given_up_for(table: &[Evidence], target: usize) -> Vec<usize> {
    let may_have_more =
        |&row: &usize| row != target && !table[row].has_no_more_than(&table[target]);
    (0..table.len()).filter(may_have_more).collect()
}

/// Whether every other node shows that it has nothing which a restarted master lacks. That needs
/// no voter's memory, so every voter and observer that looks will find the same.
pub(super) fn restart_lost_nothing(table: &[Evidence], ignores_down: bool) -> bool {
    let master = &table[LAST_MASTER];
    let has_no_more = |node: &Evidence| match node.presence {
        Presence::Ready => node.has_no_more_than(master),
        Presence::Stranger => true,
        Presence::Down => ignores_down,
        Presence::Loading | Presence::Silent => false,
    };
    let mut replicas = table[LAST_MASTER + 1..].iter().filter(|node| node.listed);
    master.is_ready() && master.role != ReportedRole::Replica && replicas.all(has_no_more)
}

#[derive(Clone, Copy)]
struct Selection<'a> {
    table: &'a [Evidence],
    ranking: &'a Ranking<'a>,
    rules: Rules<'a>,
}

impl Selection<'_> {
    /// The choice with async durability: the node with the most data.
    fn best_placed(&self) -> Result<Choice, NoMaster> {
        let best = *self.ranking.ready().first().ok_or(NoMaster::NoCandidate)?;
        let choice = self.choice_with_data_of(best)?;
        self.check_nobody_is_coming(best)?;
        Ok(choice)
    }

    /// The choice with in-sync durability: one with every acknowledged write, or else the best that
    /// is left once no member can bring more.
    fn complete_if_possible(&self, proof: &Proof) -> Result<Choice, NoMaster> {
        let is_site_restart = !self.table.iter().any(Evidence::is_live);
        let mut by_evidence = *self;
        if is_site_restart {
            by_evidence.rules.promise = None;
        } else if let Ok(choice) = self.complete(proof) {
            return Ok(choice);
        }
        let best = proof.best_guess().ok_or(NoMaster::NoCandidate)?;
        let choice = by_evidence.choice_with_data_of(best)?;
        let waits = proof.promise.without_proof == WithoutProof::Wait;
        match proof.awaited(choice, is_site_restart).filter(|_| waits) {
            Some(row) if self.table[row].is_loading() => Err(NoMaster::Loading(row)),
            Some(row) => Err(NoMaster::MemberAway(row)),
            None => self.check_nobody_is_coming(best).map(|()| choice),
        }
    }

    /// A choice that is sure to hold every acknowledged write.
    fn complete(&self, proof: &Proof) -> Result<Choice, NoMaster> {
        let (table, ranking) = (self.table, self.ranking);
        let ready = ranking.ready();
        let best = self.choice_with_data_of(*ready.first().ok_or(NoMaster::NoCandidate)?)?;
        // Proof comes first: it does not depend on what a disk had synced.
        let proven = |&row: &usize| Some((table[row].data.proven()?, Reverse(row)));
        if let Some((_, Reverse(row))) = ready.iter().filter_map(proven).max()
            && let Ok(choice) = self.choice_with_data_of(row)
            && proof.has_overlap(choice)
        {
            return Ok(choice);
        }
        self.check_nobody_is_loading(best.source())?;
        let mut choices = ready
            .iter()
            .filter_map(|&row| self.choice_with_data_of(row).ok());
        let choice = choices
            .find(|&choice| proof.has_overlap(choice) || proof.has_everything(choice))
            .ok_or_else(|| proof.refusal(best))?;
        self.check_nobody_is_coming(choice.source())?;
        Ok(choice)
    }

    /// What is left of a choice during a pause. The master's AOF is trusted over a running replica
    /// only if it was seen to exit, since only a host that goes down loses what was not synced.
    fn without_failover(
        &self,
        choice: Result<Choice, NoMaster>,
        pause: Pause,
    ) -> Result<Choice, NoMaster> {
        let (table, stay) = (self.table, Choice::of(LAST_MASTER));
        let master = &table[LAST_MASTER];
        let is_whole = pause.saw_exit
            && matches!(master.data, Data::Aof(_))
            && !is_contradicted(table, master);
        let is_trusted =
            is_whole && master.is_ready() && master.promotable && !self.rules.is_strict();
        match choice {
            Ok(it) if it == stay || table[it.target].role == ReportedRole::PromotedByHand => Ok(it),
            Ok(it) if is_trusted && table[it.source()].is_live() => Ok(stay),
            _ => Err(NoMaster::Paused),
        }
    }

    /// The node to promote so that the data of `source` survives.
    fn choice_with_data_of(&self, source: usize) -> Result<Choice, NoMaster> {
        let master = &self.table[LAST_MASTER];
        let master_may_stay = master.is_ready() && master.promotable;
        let master_is_complete = master_may_stay && self.has_all_of(LAST_MASTER, source);
        if master_is_complete && self.rules.master_restarted {
            return Ok(Choice::of(LAST_MASTER));
        }
        // Priority may cost writes only where the master has taken them with it.
        let is_lossless =
            self.rules.promise.is_some() || master_may_stay && !self.rules.master_restarted;
        let will_do = |row| match is_lossless {
            true => self.has_all_of(row, source),
            false => self.ranking.is_level_with(row, source),
        };
        let candidates = (LAST_MASTER + 1..self.table.len()).filter(|&row| {
            let node = &self.table[row];
            // One that never had our data would only replace the master with an empty node.
            let could_replace = node.has_synced || node.keys > 0 || !will_do(row);
            node.is_ready() && node.promotable && could_replace
        });
        let best = candidates.max_by_key(|&row| self.ranking.merit(row, will_do(row)));
        let donor = Some(source);
        match best {
            Some(target) if will_do(target) => Ok(Choice::of(target)),
            _ if master_is_complete => Ok(Choice::of(LAST_MASTER)),
            Some(target) => Ok(Choice { target, donor }),
            None if master_may_stay => Ok(Choice {
                target: LAST_MASTER,
                donor,
            }),
            None => Err(NoMaster::NoCandidate),
        }
    }

    fn has_all_of(&self, row: usize, source: usize) -> bool {
        let (held, needed) = (self.table[row].data, self.table[source].data);
        match (self.rules.promise, needed) {
            _ if row == source => true,
            (None, _) => self.ranking.of(row) >= self.ranking.of(source),
            (Some(_), Data::Live(_) | Data::Snapshot(_)) => held.proven() >= needed.proven(),
            (Some(_), Data::Nothing) => self.table[source].keys == 0,
            (Some(_), _) => false,
        }
    }

    fn check_nobody_is_loading(&self, best: usize) -> Result<(), NoMaster> {
        // Only a node that ran through the failure can show that it is rightly empty.
        let is_proven = self.table[best].is_live() && self.ranking.of(best).position.is_some();
        let is_empty = self.table[best].keys == 0 && !is_proven;
        // A mute node may be frozen, unless every node that answers shows that the site has restarted.
        let is_site_restart = !self.table.iter().any(Evidence::is_live);
        let is_loading = |node: &Evidence| node.is_loading() || node.mute && is_site_restart;
        let is_ahead = |&row: &usize| {
            is_loading(&self.table[row]) && (is_empty || self.ranking.is_known_ahead(row, best))
        };
        let loading = listed(self.table).find(is_ahead);
        loading.map_or(Ok(()), |row| Err(NoMaster::Loading(row)))
    }

    /// When a site comes back from a power cut, the first node that answers is seldom the best.
    fn check_nobody_is_coming(&self, best: usize) -> Result<(), NoMaster> {
        self.check_nobody_is_loading(best)?;
        let awaited = |&row: &usize| self.wait_for(row, best) > Some(self.rules.waited);
        match listed(self.table).find(awaited) {
            Some(row) if self.table[row].is_loading() => Err(NoMaster::Loading(row)),
            Some(row) => Err(NoMaster::Awaited(row)),
            None => Ok(()),
        }
    }

    /// How long `row` is waited for before the data of `best` is taken instead.
    fn wait_for(&self, row: usize, best: usize) -> Option<Waited> {
        let (node, chosen) = (&self.table[row], &self.table[best]);
        let is_ahead = self.ranking.is_known_ahead(row, best);
        let may_be_ahead = row == LAST_MASTER
            || node.data == Data::Unknown
            || self.ranking.of(row).position > self.ranking.of(best).position;
        match node.presence {
            Presence::Ready | Presence::Stranger => None,
            Presence::Silent if is_ahead && row != LAST_MASTER && !chosen.is_live_and_level() => {
                Some(Waited::FailoverTimeout)
            }
            _ if chosen.is_live() || !may_be_ahead => None,
            Presence::Loading => Some(Waited::FailoverTimeout),
            // It was lost before the failure, and has no reason to come back now. Old keys are
            // still worth waiting for where there are no others.
            Presence::Down if node.behind && (chosen.keys > 0 || node.keys == 0) => None,
            _ if is_ahead => Some(Waited::FailoverTimeout),
            Presence::Silent | Presence::Down => Some(Waited::DownAfter),
        }
    }
}
