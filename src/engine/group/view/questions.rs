//! The questions that need more than one part of the view to answer.

use super::View;
use crate::config::Durability;
use crate::engine::context::Context;
use crate::engine::info::{Info, Segment};
use crate::engine::limits::PATIENCE;
use crate::engine::node::Node;
use crate::engine::report::Report;
use crate::engine::rival::Rival;
use crate::engine::time::Time;

/// Why a node must not be pointed at the master.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::engine::group) enum OnlyCopy {
    /// It has come back with keys after an empty node had to be named in its absence.
    PredatesEmptyStart,
    /// It was the master on the other side of a fork.
    Rival,
    /// It has become a master unknown to us, and a voter that may have served it does not answer.
    Unexplained,
}

impl View {
    /// An answer that was asked for since then describes the present.
    pub fn fresh_since(&self, now: Time) -> Time {
        now.saturating_sub(self.settings().freshness())
    }

    /// The same for an answer that must also be about the present master.
    pub fn current_since(&self, now: Time) -> Time {
        self.fresh_since(now).max(self.changed_at())
    }

    /// Since when every other voter has had time to make itself known.
    pub fn found_everyone_at(&self, context: &mut Context) -> Option<Time> {
        (self.voters).found_everyone_at(context, self.master().observed.met_at())
    }

    pub fn is_learner(&self, context: &Context) -> bool {
        !self.is_voting() && !context.membership.observer
    }

    /// When the master was last asked, if it answered as the process that this config epoch names.
    pub fn master_confirmed_at(&self) -> Option<Time> {
        let asked_at = self.master().observed.asked_at();
        (self.config.master_seen_at).filter(|&at| at == asked_at && at >= self.changed_at())
    }

    /// The strictest durability among the living voters, which a leader has to keep.
    pub fn durability(&self) -> Durability {
        let all = self.durabilities().map(|(durability, _)| durability);
        all.max().unwrap_or(self.settings().durability)
    }

    /// The fewest acknowledgements that any of them asks of its replicas. `None` if all are async.
    pub fn acks(&self) -> Option<usize> {
        let waiting = (self.durabilities()).filter(|(it, _)| *it != Durability::Async);
        waiting.map(|(_, min_acks)| min_acks.max(1)).min()
    }

    fn durabilities(&self) -> impl Iterator<Item = (Durability, usize)> {
        let theirs = self.voters.living().filter_map(|peer| peer.state());
        let own = (self.settings().durability, self.settings().min_acks);
        theirs.map(|it| (it.durability(), it.min_acks)).chain([own])
    }

    /// Whether this process started without state, and has only the nodes' word for who the master is.
    pub fn is_newcomer(&self) -> bool {
        let has_met_a_voter = self.voters.reports().next().is_some();
        !self.config.settled || !self.is_voting() && !has_met_a_voter
    }

    /// Another process answers at the master's address than the one that has its history.
    pub fn is_restarted(&self) -> bool {
        let (named, master) = (self.config.run_id(), self.master());
        named.is_some()
            && master.run_id().is_some_and(|seen| Some(seen) != named)
            && master.observed.asked_at() >= self.changed_at()
    }

    /// The master says that it is a replica, and there is a node that could take its place.
    pub fn is_demoted(&self) -> bool {
        let master = self.master();
        master.info().is_some_and(|info| !info.is_master())
            && master.observed.asked_at() >= self.changed_at()
            && self.replicas().any(Node::is_counted)
    }

    /// Whether this voter saw the master's process end while its host stayed up.
    pub fn saw_master_exit(&self) -> bool {
        !self.suspicion.fell_silent && self.config.master_seen_at.is_some()
    }

    /// Whether a silent node may only seem down, because this voter was cut off until a moment ago.
    pub fn has_just_rejoined(&self, now: Time) -> bool {
        (self.suspicion.rejoined_at).is_some_and(|at| now < at + PATIENCE)
    }

    pub fn doubts_silence(&self, now: Time) -> bool {
        now < self.suspicion.doubted_until
    }

    /// Whether we count, and tell others, that the master is down. During a pause we do not, which
    /// also denies a quorum to a stock Sentinel, which knows of no pause.
    pub fn holds_master_down(&self, context: &mut Context) -> bool {
        self.is_sdown()
            && !self.is_failover_paused()
            && context.tilt_until.is_none()
            && context.reached(self.suspicion.doubted_until)
    }

    /// Whether the master is down, or too slow to be worth waiting for.
    pub fn is_master_unreachable(&self, context: &mut Context) -> bool {
        self.is_sdown() || !self.master().health().is_responsive(context)
    }

    /// Whether a pause rules out a failover. It does not keep the voters from finishing a
    /// switchover whose leader has left the master detached.
    pub fn is_failover_paused(&self) -> bool {
        let has_handed_over =
            !self.is_restarted() && self.master().info().is_some_and(Info::is_detached);
        self.maintenance.is_on() && !has_handed_over
    }

    /// Whether a replica has been told to follow the master. It may have been given a name that
    /// we do not know, and then its stream tells.
    pub fn aims_at_master(&self, info: &Info) -> bool {
        info.points_at()
            .is_some_and(|address| match self.nodes.at(address) {
                Some(node) => self.nodes.is_master(node.id()),
                None => info.link_up() && self.history().is_on_stream(&info.current.id),
            })
    }

    pub fn follows_master(&self, info: &Info) -> bool {
        info.link_up() && self.aims_at_master(info)
    }

    /// Whether a node has said so in an answer that was asked for at `moment` or later.
    pub fn is_followed_by(&self, node: &Node, moment: Time) -> bool {
        (node.info_since(moment)).is_some_and(|info| self.follows_master(info))
    }

    /// Whether the replicas follow the master, which lists them at addresses where no node answers,
    /// as behind address translation. They can never be in sync, and may still be promoted.
    pub fn has_only_hidden_replicas(&self) -> bool {
        let asked_at = self.master().observed.asked_at();
        let is_hidden = |node: &Node| node.following.is_unlisted_as_of(asked_at);
        let is_unknown = |node: &Node| !node.is_enrolled() && self.nodes.is_streaming_to(node);
        self.replicas().any(is_hidden)
            && self.replicas().any(is_unknown)
            && !self.replicas().any(|node| self.in_sync.counts(node))
    }

    /// Whether a node could follow the master without a full copy.
    pub fn can_resume(&self, node: &Node) -> bool {
        let infos = node.info().zip(self.master().info());
        !node.observed.has_failed_copy()
            && !self.nodes.is_copying_master(node)
            && infos.is_some_and(|(own, master)| own.can_resume_from(master))
    }

    /// Replicas that answer, and have been told to follow the master, and do not.
    pub fn count_unlinked(&self) -> u64 {
        let replicas = self.replicas();
        let infos = replicas.filter_map(|node| node.last_info_since(Time::ZERO));
        let unlinked = infos.filter(|info| !info.link_up() && self.aims_at_master(info));
        unlinked.count() as u64
    }

    /// Whether pointing a node at the master would destroy writes that nobody has agreed to give up.
    pub fn holds_only_copy(&self, node: &Node) -> bool {
        self.only_copy(node).is_some()
    }

    pub fn only_copy(&self, node: &Node) -> Option<OnlyCopy> {
        let is_anyone_down = || self.voters.met().any(|peer| peer.health().is_down());
        if self.nodes.is_master(node.id()) || node.observed.keys() == 0 || node.is_foreign() {
            None
        } else if self.is_rival(node) {
            Some(OnlyCopy::Rival)
        } else if self.history().predates_empty_start(node.streams()) {
            Some(OnlyCopy::PredatesEmptyStart)
        } else {
            (self.is_unexplained_master(node) && is_anyone_down()).then_some(OnlyCopy::Unexplained)
        }
    }

    pub fn is_rival(&self, node: &Node) -> bool {
        self.known_rivals()
            .any(|(rival, _)| rival.id() == node.id())
    }

    /// Ours, and those of the voters that name our master. One that follows a master is none.
    pub fn known_rivals(&self) -> impl Iterator<Item = (&Node, &Rival)> {
        let states = self.voters.reports().filter_map(|report| {
            let state = report.voter_state.as_ref()?;
            (!state.rivals.is_empty() && self.is_named_by(report)).then_some(state)
        });
        let all = (self.rivals.iter()).chain(states.flat_map(|state| &state.rivals));
        all.filter_map(|rival| {
            let node = self.nodes.at(&rival.address)?;
            let is_apart = node.info().and_then(Info::points_at).is_none();
            (is_apart && !self.nodes.is_master(node.id())).then_some((node, rival))
        })
    }

    /// Whether a node was made a master on a stream that we never named, and may have taken writes
    /// since. An operator may have forced that on any one voter. A former master that has merely
    /// restarted has another run id, and shows no promotion.
    pub fn is_unexplained_master(&self, node: &Node) -> bool {
        let Some(info) = node.info().filter(|info| info.is_master()) else {
            return false;
        };
        let is_ours = |held: &Segment| self.history().has_announced(&held.id);
        let sighted = node.saved().sighting.as_ref().map(|seen| &seen.run_id);
        let was_promoted = info.previous.is_some() || sighted == node.run_id();
        let is_untouched = !node.observed.has_taken_writes() && info.previous.iter().all(is_ours);
        node.observed.keys() > 0 && !is_ours(&info.current) && was_promoted && !is_untouched
    }

    /// The report has our config epoch and means our master.
    pub fn is_named_by(&self, report: &Report) -> bool {
        report.config_epoch == self.epoch()
            && (self.master()).is_meant_by(&report.address, report.run_id.as_ref())
    }

    /// A voter names our master, and has not seen it replaced by another process.
    pub fn is_confirmed_by(&self, report: &Report) -> bool {
        let state = report.voter_state.as_ref();
        let theirs = state.and_then(|state| state.history.run_id.as_ref());
        let is_same_process = theirs.is_none() || theirs == self.config.run_id();
        report.is_voting() && self.is_named_by(report) && is_same_process
    }

    /// A voter gets prompt answers from the process that is our master.
    pub fn is_master_reached_by(&self, report: &Report) -> bool {
        report.reaches_master && report.run_id.as_ref() == self.config.run_id()
    }

    /// The report names our master, or a rival that a forced failover gave the same epoch. Either
    /// way its voter knows of nothing later than we do, and can vote in our election.
    pub fn may_overrule(&self, report: &Report) -> bool {
        let is_rival = report.config_epoch > 0 && report.config_epoch == self.epoch();
        is_rival || self.is_named_by(report)
    }
}
