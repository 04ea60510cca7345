//! The invariants on votes, leaders and epochs.

use std::collections::BTreeMap;

use crate::engine::simulated::Id;
use crate::engine::{Notice, Report};
use crate::simulator::layout::Layout;
use crate::simulator::node::{Redis, RedisRole};
use crate::status::Vote;

#[derive(Default)]
pub struct ElectionChecks {
    votes_needed: usize,
    is_forced: bool,
    /// The votes that have been told to anyone, by epoch and voter.
    votes: BTreeMap<u64, BTreeMap<Id, String>>,
    /// The epoch in which each voter last stood.
    candidacies: BTreeMap<Id, u64>,
    leaders: BTreeMap<u64, Id>,
    /// The highest config epoch and vote epoch that each voter has reported as saved.
    saved_epochs: BTreeMap<Id, (u64, u64)>,
}

impl ElectionChecks {
    pub fn new(layout: &Layout) -> Self {
        let majority = layout.all_voters().count() / 2 + 1;
        Self {
            votes_needed: layout.master.quorum.max(majority),
            ..Self::default()
        }
    }

    /// Whether an operator has forced a failover without a majority, which waives the rules on majorities.
    pub fn is_forced(&self) -> bool {
        self.is_forced
    }

    pub fn note_forced(&mut self) {
        self.is_forced = true;
    }

    pub fn check_vote(&mut self, voter: &Id, vote: &Vote) {
        let Some(leader) = &vote.leader else { return };
        let cast = self.votes.entry(vote.epoch).or_default();
        let first = cast.entry(voter.clone()).or_insert_with(|| leader.clone());
        assert_eq!(first, leader, "{voter} voted twice in epoch {}", vote.epoch);
    }

    pub fn check_event(&mut self, voter: &Id, notice: &Notice) {
        match (notice.name, notice.payload.split_once(' ')) {
            ("+vote-for-leader", Some((leader, epoch))) if leader == &**voter => {
                (self.candidacies).insert(voter.clone(), epoch.parse().unwrap());
            }
            ("+elected-leader" | "+config-reaffirmed", _) if !self.is_forced => {
                self.check_leader(voter, self.candidacies[voter]);
            }
            _ => {}
        }
    }

    pub fn check_leader(&mut self, voter: &Id, epoch: u64) {
        if !self.is_forced {
            let leader = Some(voter.to_string());
            self.check_vote(voter, &Vote { leader, epoch });
            let first = self.leaders.entry(epoch).or_insert_with(|| voter.clone());
            assert_eq!(first, voter, "epoch {epoch} has two leaders");
        }
    }

    pub fn check_promotion(&self, leader: &Id, epoch: u64) {
        let cast = self.votes.get(&epoch).into_iter().flatten();
        let won = cast.filter(|(voter, chosen)| *voter != leader && ***chosen == **leader);
        let votes = 1 + won.count();
        assert!(
            self.is_forced || votes >= self.votes_needed,
            "a minority promotes: {leader} has {votes} votes in epoch {epoch}"
        );
    }

    pub fn check_role_change(&self, node: &Redis, role: RedisRole, epoch: u64) {
        let promoted_in = node.promoted_in;
        assert!(
            self.is_forced || role == RedisRole::Master || epoch >= promoted_in,
            "an order of epoch {epoch} demotes the master of epoch {promoted_in}, {node}"
        );
    }

    /// `before` is the voter's last report since it started.
    pub fn check_report(&mut self, voter: &Id, before: Option<&Report>, report: &Report) {
        let epochs = |report: &Report| (report.config_epoch, report.vote_epoch());
        let saved = self.saved_epochs.entry(voter.clone()).or_default();
        let (config, vote) = epochs(report);
        for (least_config, least_vote) in before.map(epochs).into_iter().chain([*saved]) {
            assert!(
                config >= least_config,
                "the config epoch of {voter} went back"
            );
            assert!(vote >= least_vote, "the vote epoch of {voter} went back");
        }
        if report.voter_state.as_ref().is_some_and(|it| it.saved) {
            *saved = (config, vote);
        }
    }
}
