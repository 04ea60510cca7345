//! Counts voters. Every rule that rests on a majority is here.
//!
//! The rules are those of Paxos, with the master as the value. A vote is a promise to help no
//! earlier leader. A leader learns from its voters what earlier ones decided. And a master is
//! served only once so many voters have it that no later leader can miss it.

use super::view::View;
use crate::engine::context::Context;
use crate::engine::limits::ELECTION_TIMEOUT;
use crate::engine::peer::Peer;
use crate::engine::report::{Activity, Report};
use crate::engine::time::Time;

#[derive(Clone, Copy)]
pub(super) struct Quorum<'a> {
    view: &'a View,
}

impl<'a> Quorum<'a> {
    pub fn of(view: &'a View) -> Self {
        Self { view }
    }

    pub fn majority(self, context: &Context) -> usize {
        self.view.voters().majority(context)
    }

    pub fn votes_needed(self, context: &Context) -> usize {
        self.majority(context).max(self.view.settings().quorum)
    }

    /// The fewest voters that have a member in common with every majority.
    pub fn blocking_minority(self, context: &Context) -> usize {
        self.view.voters().count(context).div_ceil(2).max(1)
    }

    /// Voters that are not down and would vote, this one included.
    pub fn usable(self) -> usize {
        let is_usable = |peer: &&Peer| {
            let answers = !peer.health().is_down() && peer.health().complaint().is_none();
            answers && peer.report().is_some_and(Report::is_voting)
        };
        usize::from(self.view.is_voting()) + self.view.voters().iter().filter(is_usable).count()
    }

    /// A minority that held elections would only use up epochs, and unsettle the rest on its return.
    pub fn could_win(self, context: &mut Context) -> bool {
        let peers = self.view.voters().iter();
        let usable = peers.filter(|peer| peer.is_usable(context)).count();
        1 + usable >= self.votes_needed(context)
    }

    /// The votes that we have in our election, our own included, and those that may yet come.
    pub fn votes(self, context: &mut Context, epoch: u64) -> (usize, usize) {
        let (mut won, mut outstanding) = (1, 0);
        for peer in self.view.voters().iter() {
            let vote = peer.vote();
            if vote.epoch == epoch {
                won += usize::from(vote.leader.as_deref() == Some(&*context.id));
            } else if vote.epoch < epoch {
                outstanding += usize::from(peer.is_usable(context));
            }
        }
        (won, outstanding)
    }

    /// Whether this voter will remember its state, and has helped no leader after `epoch`.
    pub fn is_bound_to(self, context: &Context, epoch: u64) -> bool {
        self.view.is_voting() && self.view.vote().epoch <= epoch && self.view.is_saved(context)
    }

    /// Whether every later leader is sure to hear of our config epoch.
    pub fn may_commit(self, context: &Context) -> bool {
        self.view.epoch() == 0
            || self.count_at_rest(context, Time::ZERO) >= self.blocking_minority(context)
    }

    /// Whether, as of `moment`, no other master can have been committed.
    pub fn is_confirmed_since(self, context: &Context, moment: Time) -> bool {
        let view = self.view;
        let reports = || view.voters().reports_since(moment);
        // A stock Sentinel accepts a master that has restarted empty, so its word does not count
        // against a voter that has seen the master replaced.
        let is_doubted = reports().any(|it| {
            it.is_voting() && it.config_epoch >= view.epoch() && !view.is_confirmed_by(it)
        });
        let is_informed = |report: &&Report| !is_doubted || report.voter_state.is_some();
        let confirming = (reports().filter(is_informed)).filter(|it| view.is_confirmed_by(it));
        let count = usize::from(view.is_voting()) + confirming.count();
        view.config().committed && count >= self.blocking_minority(context)
    }

    /// A majority has voted in our election, in none since, and knows no newer master.
    pub fn is_backed_since(self, context: &Context, epoch: u64, since: Time) -> bool {
        let view = self.view;
        let backs = |peer: &&Peer| {
            peer.report_since(since).is_some_and(|report| {
                let agrees = report.config_epoch < view.epoch() || view.may_overrule(report);
                peer.has_reported_since_voting_in(epoch) && agrees && report.is_bound_to(epoch)
            })
        };
        let own = usize::from(self.is_bound_to(context, epoch));
        own + view.voters().iter().filter(backs).count() >= self.majority(context)
    }

    /// A majority has our master, and has voted for no leader since it was named.
    pub fn is_at_rest_since(self, context: &Context, since: Time) -> bool {
        self.count_at_rest(context, since) >= self.majority(context)
    }

    /// Whether a voter that answers is running a failover, or may be. A stock Sentinel's forced
    /// failover asks for no votes, so only its own report shows it.
    pub fn may_be_led_elsewhere(self, context: &mut Context, since: Time) -> bool {
        let may_lead = |peer: &Peer| match peer.report_since(since) {
            Some(report) if peer.is_stock() => {
                matches!(report.activity, Activity::Leading | Activity::Reconfiguring)
            }
            Some(report) => report.activity != Activity::Idle,
            None => peer.is_stock() && peer.health().is_responsive(context),
        };
        self.view.voters().iter().any(may_lead)
    }

    /// Some voter has promised itself to an election that named no master. Only a new election
    /// clears that.
    pub fn is_unresolved(self, context: &Context) -> bool {
        let (view, epoch) = (self.view, self.view.epoch());
        let mut reports = view.voters().reports_since(view.fresh_since(context.now));
        view.vote().epoch > epoch || reports.any(|report| report.vote_epoch() > epoch)
    }

    /// A voter names another node under our own config epoch, as after a forced failover.
    pub fn is_contested(self, context: &Context) -> bool {
        let view = self.view;
        let mut reports = view.voters().reports_since(view.fresh_since(context.now));
        reports.any(|report| {
            let is_certain = report.is_committed() || report.config_epoch > 0;
            is_certain && report.config_epoch == view.epoch() && !view.is_named_by(report)
        })
    }

    /// A learner may stand in for a voter that has voted. Before it votes itself, it must hear from
    /// a member of every majority that its predecessor could have been part of.
    pub fn has_learnt_enough(self, context: &mut Context) -> bool {
        let (view, voters) = (self.view, self.view.voters().count_met());
        if voters == 1 {
            return view.settings().quorum == 1 && view.found_everyone_at(context).is_some();
        }
        let heard_since = |moment| view.voters().reports_since(moment).count();
        // By then, a candidate that we cannot hear has either won or given up.
        let quiet_at = view.changed_at() + ELECTION_TIMEOUT;
        heard_since(Time::ZERO) + 1 >= voters || heard_since(quiet_at) >= voters.div_ceil(2)
    }

    fn count_at_rest(self, context: &Context, since: Time) -> usize {
        let (view, epoch) = (self.view, self.view.epoch());
        let is_at_rest =
            |report: &&Report| view.is_confirmed_by(report) && report.is_bound_to(epoch);
        let others = view.voters().reports_since(since).filter(is_at_rest);
        usize::from(self.is_bound_to(context, epoch)) + others.count()
    }
}
