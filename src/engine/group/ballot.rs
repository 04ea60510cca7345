//! This voter's vote: one for each epoch, and a promise to help no leader of an earlier one.

use crate::engine::context::Context;
use crate::engine::id::Id;
use crate::engine::saved::HardState;
use crate::status::Vote;

pub(super) struct Ballot {
    /// False for an observer, and for a learner: a voter that started without state, and does not
    /// yet know of every vote that an earlier voter in its place may have cast.
    voting: bool,
    vote: Vote,
}

impl Ballot {
    pub fn new(saved: &HardState) -> Self {
        Self {
            voting: saved.voting,
            vote: saved.vote.clone(),
        }
    }

    pub fn is_voting(&self) -> bool {
        self.voting
    }

    pub fn is_learner(&self, context: &Context) -> bool {
        !self.voting && !context.membership.observer
    }

    pub fn vote(&self) -> &Vote {
        &self.vote
    }

    pub fn cast(&mut self, candidate: &Id, epoch: u64) {
        debug_assert!(self.voting, "a learner may have voted in this epoch before");
        debug_assert!(epoch > self.vote.epoch, "one vote for each epoch");
        let leader = Some(candidate.to_string());
        self.vote = Vote { leader, epoch };
    }

    /// Ends a learner's wait. It takes its vote as spent in every epoch up to this one.
    pub fn start_voting_after(&mut self, epoch: u64) {
        let leader = None;
        (self.vote, self.voting) = (Vote { leader, epoch }, true);
    }
}
