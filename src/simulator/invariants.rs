//! The invariants, checked at every step from what the engines say and do.

use std::collections::{BTreeMap, BTreeSet};

use super::redis::{Redis, Role};
use super::{Layout, Proxy, World};
use crate::config::Durability;
use crate::engine::simulated::Id;
use crate::engine::{Notice, Report};
use crate::status::Vote;

pub(super) struct Invariants {
    votes_needed: usize,
    /// No acknowledged write may be lost.
    pub lossless: bool,
    /// An operator has forced a failover without a majority, which waives the rules on majorities.
    pub forced: bool,
    /// The votes that have been told to anyone, by epoch and voter.
    votes: BTreeMap<u64, BTreeMap<Id, String>>,
    /// The epoch in which each voter last stood.
    candidacies: BTreeMap<Id, u64>,
    leaders: BTreeMap<u64, Id>,
    /// The highest config epoch and vote epoch that each voter has reported as saved.
    promises: BTreeMap<Id, (u64, u64)>,
    served_epoch: u64,
    /// The processes that any proxy has served.
    served: BTreeSet<Id>,
}

impl Invariants {
    pub(super) fn new(layout: &Layout) -> Self {
        Self {
            votes_needed: layout.master.quorum.max(layout.voters / 2 + 1),
            lossless: layout.master.durability != Durability::Async,
            forced: false,
            votes: BTreeMap::new(),
            candidacies: BTreeMap::new(),
            leaders: BTreeMap::new(),
            promises: BTreeMap::new(),
            served_epoch: 0,
            served: BTreeSet::new(),
        }
    }

    pub(super) fn has_served(&self, run_id: &Id) -> bool {
        self.served.contains(run_id)
    }

    pub(super) fn check_vote(&mut self, voter: &Id, vote: &Vote) {
        let Some(leader) = &vote.leader else { return };
        let cast = self.votes.entry(vote.epoch).or_default();
        let first = cast.entry(voter.clone()).or_insert_with(|| leader.clone());
        assert_eq!(first, leader, "{voter} voted twice in epoch {}", vote.epoch);
    }

    pub(super) fn check_event(&mut self, voter: &Id, notice: &Notice) {
        match (notice.name, notice.payload.split_once(' ')) {
            ("+vote-for-leader", Some((leader, epoch))) if leader == &**voter => {
                self.candidacies
                    .insert(voter.clone(), epoch.parse().unwrap());
            }
            ("+elected-leader" | "+config-reaffirmed", _) if !self.forced => {
                let epoch = self.candidacies[voter];
                self.check_vote(
                    voter,
                    &Vote {
                        leader: Some(voter.to_string()),
                        epoch,
                    },
                );
                let first = self.leaders.entry(epoch).or_insert_with(|| voter.clone());
                assert_eq!(first, voter, "epoch {epoch} has two leaders");
            }
            _ => {}
        }
    }

    pub(super) fn check_promotion(&self, leader: &Id, epoch: u64) {
        let cast = self.votes.get(&epoch).into_iter().flatten();
        let votes = 1 + cast
            .filter(|(voter, chosen)| *voter != leader && ***chosen == **leader)
            .count();
        assert!(
            self.forced || votes >= self.votes_needed,
            "a minority promotes: {leader} has {votes} votes in epoch {epoch}"
        );
    }

    pub(super) fn check_role_change(&self, node: &Redis, role: Role, epoch: u64) {
        let (address, promoted_in) = (&node.address, node.promoted_in);
        assert!(
            self.forced || role == Role::Master || epoch >= promoted_in,
            "an order of epoch {epoch} demotes {address}, the master of epoch {promoted_in}"
        );
    }

    pub(super) fn check_report(&mut self, voter: &Id, before: Option<&Report>, report: &Report) {
        let epochs = |report: &Report| (report.config_epoch, report.vote_epoch());
        let promised = self.promises.entry(voter.clone()).or_default();
        let (config, vote) = epochs(report);
        for (least_config, least_vote) in before.map(epochs).into_iter().chain([*promised]) {
            assert!(
                config >= least_config,
                "the config epoch of {voter} went back"
            );
            assert!(vote >= least_vote, "the vote epoch of {voter} went back");
        }
        if report
            .voter_state
            .as_ref()
            .is_some_and(|voter_state| voter_state.saved)
        {
            *promised = (config, vote);
        }
    }
}

impl World {
    /// Where no write may be lost, the newest master has them all by the time it is served.
    pub(super) fn check_route(&mut self, index: usize) {
        let proxy = &self.proxies[index];
        let Some(node) = self.served_by(proxy) else {
            return;
        };
        let epoch = proxy
            .report
            .as_ref()
            .map_or(0, |report| report.config_epoch);
        let is_new_process = self
            .invariants
            .served
            .insert(self.nodes[node].run_id.clone());
        let is_new_epoch = epoch > self.invariants.served_epoch;
        let is_newest = is_new_epoch || is_new_process && epoch == self.invariants.served_epoch;
        self.invariants.served_epoch = self.invariants.served_epoch.max(epoch);
        // A process without state serves what it finds, if no voter runs that could tell it more.
        let remembers =
            |it: &Proxy| !it.stalled && it.report.as_ref().is_some_and(Report::is_voting);
        let can_know = self.proxies.iter().any(remembers);
        // So does one that knows of no voter, and has been told to do without the fence.
        let is_unfenced = !self.layout.master.fence && !self.layout.lists_peers;
        let has_met_nobody = proxy.report.as_ref().is_some_and(|it| it.voters == 1);
        if has_met_nobody && (!can_know || is_unfenced) {
            self.invariants.lossless &= self.layout.master.durability != Durability::InSync;
        }
        if !is_newest {
            return;
        } else if !self.nodes[node].is_running {
            return self.accept_losses_of_dead(node, epoch);
        }
        if self.layout.master.durability != Durability::Replicated && can_know {
            self.check_no_copy_is_passed_over(node, epoch);
        }
        if self.invariants.lossless && is_new_epoch {
            self.excuse_what_is_not_promised(node);
            self.check_nothing_is_lost(node);
        }
        self.copies.set_restarted(node, false);
        self.accept_losses_of(node);
    }

    fn excuse_what_is_not_promised(&mut self, master: usize) {
        self.excuse_unsynced_writes(master);
        if self.layout.master.durability == Durability::InSync {
            (self.writes_beyond_promise(master).into_iter()).for_each(|it| self.excuse_write(it));
        }
    }

    #[track_caller]
    pub(super) fn check_nothing_is_lost(&self, master: usize) {
        let missing = self.writes_missing_on(master);
        assert!(
            missing.is_empty(),
            "node {master} is served without the acknowledged writes {missing:?}\n{}",
            self.portrait()
        );
    }
}
