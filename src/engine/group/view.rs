//! What this process believes about one master's deployment, and the questions that need more than
//! one part of that to answer.

use super::ballot::Ballot;
use super::configuration::Configuration;
use super::in_sync::InSyncSet;
use super::maintenance::Maintenance;
use super::nodes::Nodes;
use super::rivals::{self, Rivals};
use super::saving::{Fact, LastSaved};
use super::setup::Setup;
use super::voters::Voters;
use crate::config::Durability;
use crate::engine::context::Context;
use crate::engine::event::{Event, Instance};
use crate::engine::history::History;
use crate::engine::in_sync::{Alone, InSyncRecord, Standing};
use crate::engine::info::{Info, Segment};
use crate::engine::node::{Node, NodeId};
use crate::engine::report::Report;
use crate::engine::rival::Rival;
use crate::engine::saved::{HardState, SavedMaster};
use crate::engine::settings::{Definition, Settings};
use crate::engine::time::Time;

/// Each part guards its own state. They are borrowed together, and one may change while the
/// others are read.
pub(super) struct View {
    pub setup: Setup,
    pub nodes: Nodes,
    pub voters: Voters,
    pub config: Configuration,
    pub ballot: Ballot,
    pub maintenance: Maintenance,
    pub rivals: Rivals,
    pub in_sync: InSyncSet,
    pub last_saved: LastSaved,
}

/// Why a node must not be pointed at the master.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum OnlyCopy {
    /// It has come back with keys after an empty node had to be named in its absence.
    PredatesEmptyStart,
    /// It was the master on the other side of a fork.
    Rival,
    /// It has become a master unknown to us, and a voter that may have served it does not answer.
    Unexplained,
}

impl View {
    pub fn new(
        context: &Context,
        definition: Definition,
        saved: Option<SavedMaster>,
        monitored: bool,
    ) -> Self {
        let last_saved = LastSaved::new(saved.as_ref());
        let saved = saved.unwrap_or_else(|| SavedMaster::new(definition.nodes[0].clone()));
        let nodes = Nodes::new(&definition.name, saved.master, saved.replicas);
        Self {
            in_sync: InSyncSet::new(context.now, saved.in_sync, &nodes),
            nodes,
            voters: Voters::new(context.now, saved.peers),
            config: Configuration::new(context.now, &saved.hard_state),
            ballot: Ballot::new(&saved.hard_state),
            maintenance: Maintenance::new(context, saved.maintenance),
            rivals: Rivals::new(saved.unheard_writes, saved.rivals),
            setup: Setup::new(definition, saved.overrides, monitored),
            last_saved,
        }
    }

    pub fn saved(&self, context: &Context) -> SavedMaster {
        let replicas = self.nodes.replicas();
        SavedMaster {
            hard_state: HardState {
                config_epoch: self.config.epoch(),
                committed: self.config.is_committed(),
                settled: self.config.is_settled(),
                voting: self.ballot.is_voting(),
                vote: self.ballot.vote().clone(),
                history: self.history().clone(),
            },
            master: self.master().saved().clone(),
            replicas: replicas.map(|node| node.saved().clone()).collect(),
            peers: self.voters.saved(),
            monitored: self.setup.monitored_quorum(),
            overrides: self.setup.overrides().to_vec(),
            maintenance: self.maintenance.saved(context),
            unheard_writes: self.rivals.writes().clone(),
            rivals: self.rivals.own().to_vec(),
            in_sync: Some(self.in_sync.record()),
        }
    }

    pub fn settings(&self) -> &Settings {
        self.setup.settings()
    }

    pub fn master(&self) -> &Node {
        self.nodes.master()
    }

    pub fn history(&self) -> &History {
        self.config.history()
    }

    /// An answer that was asked for since then describes the present.
    pub fn fresh_since(&self, now: Time) -> Time {
        now.saturating_sub(self.settings().freshness())
    }

    /// Whether the config epoch, the vote and the list of replicas would outlast a crash. Other
    /// voters rely on all three once we report this.
    pub fn is_saved(&self, context: &Context) -> bool {
        (self.last_saved).is_on_disk(context, &Fact::commitments(&self.saved(context)))
    }

    pub fn is_in_sync_saved(&self, context: &Context) -> bool {
        let fact = Fact::InSync(self.master().address().clone(), self.in_sync.record());
        self.last_saved.is_on_disk(context, &fact)
    }

    /// The in-sync record without the grants that a crash could still undo.
    pub fn reported_in_sync(&self, context: &Context) -> InSyncRecord {
        let (master, mut record) = (self.master().address(), self.in_sync.record());
        let is_saved = |to| (self.last_saved).is_on_disk(context, &Fact::Grant(master.clone(), to));
        for member in &mut record.members {
            if member.standing == Standing::Counted && !is_saved(Some(member.clone())) {
                member.standing = Standing::Uncounted;
            }
        }
        if record.alone == Alone::Granted && !is_saved(None) {
            record.alone = Alone::Withdrawn;
        }
        record
    }

    /// Has the state file written, if it is out of date.
    pub fn review_saved(&mut self, context: &mut Context) {
        let streams = self.nodes.iter().filter_map(|it| Some(&it.info()?.current));
        let current = self.saved(context);
        self.last_saved.review(context, current, streams);
    }

    /// When the master was last asked, if it answered as the process that this config epoch names.
    pub fn master_confirmed_at(&self) -> Option<Time> {
        let asked_at = self.master().observed.asked_at();
        (self.config.master_seen_at())
            .filter(|&at| at == asked_at && at >= self.config.changed_at())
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
        let living = self.voters.iter().filter(|peer| !peer.health().is_down());
        let theirs = living.filter_map(|peer| peer.state());
        let own = (self.settings().durability, self.settings().min_acks);
        theirs.map(|it| (it.durability(), it.min_acks)).chain([own])
    }

    /// Whether this process started without state, and has only the nodes' word for who the master is.
    pub fn is_newcomer(&self) -> bool {
        let has_met_a_voter = self.voters.reports().next().is_some();
        !self.config.is_settled() || !self.ballot.is_voting() && !has_met_a_voter
    }

    /// Another process answers at the master's address than the one that has its history.
    pub fn is_restarted(&self) -> bool {
        let (named, master) = (self.config.run_id(), self.master());
        named.is_some()
            && master.run_id().is_some_and(|seen| Some(seen) != named)
            && master.observed.asked_at() >= self.config.changed_at()
    }

    /// The master says that it is a replica, and there is a node that could take its place.
    pub fn is_demoted(&self) -> bool {
        let master = self.master();
        master.info().is_some_and(|info| !info.is_master())
            && master.observed.asked_at() >= self.config.changed_at()
            && self.nodes.replicas().any(Node::is_counted)
    }

    /// Whether a pause rules out a failover. It does not keep the voters from finishing a
    /// switchover whose leader has left the master detached.
    pub fn is_failover_paused(&self) -> bool {
        let has_handed_over =
            !self.is_restarted() && self.master().info().is_some_and(Info::is_detached);
        self.maintenance.is_on() && !has_handed_over
    }

    /// Whether a pause keeps this node out of a failover: it had strayed before the master changed.
    pub fn is_set_aside(&self, node: &Node) -> bool {
        self.maintenance.is_on()
            && node.following.has_strayed_earlier()
            && !node.info().is_some_and(Info::is_detached)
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

    /// Whether the replicas follow the master, which lists them at addresses where no node answers,
    /// as behind address translation. They can never be in sync, and may still be promoted.
    pub fn has_only_hidden_replicas(&self) -> bool {
        let is_hidden = |node: &Node| {
            let following = &node.following;
            following.followed_at().is_some() && following.listed_at().is_none()
        };
        let is_unknown = |node: &Node| !node.is_enrolled() && self.nodes.is_streaming_to(node);
        self.nodes.replicas().any(is_hidden)
            && self.nodes.replicas().any(is_unknown)
            && !self.nodes.replicas().any(|node| self.in_sync.counts(node))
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
        let replicas = self.nodes.replicas();
        let infos = replicas.filter_map(|node| node.last_info_since(Time::ZERO));
        let unlinked = infos.filter(|info| !info.link_up() && self.aims_at_master(info));
        unlinked.count() as u64
    }

    /// Whether pointing a node at the master would destroy writes that nobody has agreed to give up.
    pub fn holds_only_copy(&self, node: &Node) -> bool {
        self.only_copy(node).is_some()
    }

    pub fn only_copy(&self, node: &Node) -> Option<OnlyCopy> {
        let is_anyone_down = || rivals::met(&self.voters).any(|peer| peer.health().is_down());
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
        let all = (self.rivals.own().iter()).chain(states.flat_map(|state| &state.rivals));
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
        report.config_epoch == self.config.epoch()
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
        let is_rival = report.config_epoch > 0 && report.config_epoch == self.config.epoch();
        is_rival || self.is_named_by(report)
    }

    /// Puts the present master under a config epoch, and asks everyone what they make of that.
    pub fn configure(&mut self, context: &mut Context, epoch: u64, history: History) {
        let master = self.nodes.master_mut();
        master.mark_listed();
        master.set_foreign(master.is_foreign() && history.run_id.as_ref() != master.run_id());
        master.connection.ask_since(context.now);
        self.config.replace(context.now, epoch, history);
        self.nodes.iter_mut().for_each(Node::handle_new_config);
        (self.voters.iter_mut()).for_each(|peer| peer.handle_new_config(context.now));
    }

    pub fn emit(&self, context: &mut Context, event: Event) {
        context.emit(self.nodes.subject(), event);
    }

    pub fn emit_for(&self, context: &mut Context, node: NodeId, event: fn(Instance) -> Event) {
        self.emit(context, event(self.nodes.instance(node)));
    }

    pub fn ask_everyone_since(&mut self, moment: Time) {
        self.nodes.ask_since(moment);
        self.voters.ask_since(moment);
    }
}
