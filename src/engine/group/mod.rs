//! One master with its replicas and its voters.
//!
//! [`View`] holds what this process believes. The other parts each make one kind of decision from
//! it, and own whatever they must remember for that. [`Group`] runs them in order, and tells them
//! when the master changes.
//!
//! An input is filed when it arrives. Two kinds also take effect at once, because the next input
//! must not be judged without them: a request for our vote, and a report of a later config epoch.
//! Either ends our own failover. Every other decision is taken in [`Group::advance`], from the whole
//! state. No node is given an order and no route changes anywhere else.
//!
//! A question (`is_*`, `has_*`, `may_*`, `could_*`) changes no part. One whose answer can change by
//! time alone takes the [`Context`] mutably, to have the engine woken then. A method that first asks
//! the nodes or voters for fresh answers is called `seek_*` or `verify_*`.

mod applicants;
mod authority;
mod ballot;
mod choice;
mod clean_stop;
mod configuration;
mod detector;
mod discovery;
mod dispute;
mod election;
mod failover;
mod forgetting;
mod in_sync;
mod leadership;
mod maintenance;
mod nodes;
mod prober;
mod quorum;
mod repair;
mod rivals;
mod router;
mod saving;
mod setup;
mod sightings;
mod status;
mod strangers;
mod succession;
mod view;
mod voters;

use std::time::Duration;

use super::command::{Audit, Input};
use super::context::{Context, LinkId, Remote};
use super::event::{Abort, Event};
use super::hello::Hello;
use super::history::History;
use super::id::Id;
use super::node::{Node, NodeId, NodeNews};
use super::peer::Peer;
use super::report::Report;
use super::request::{Answer, FailoverMode, Refusal, Setting};
use super::saved::SavedMaster;
use super::settings::{Definition, Settings};
use super::time::Time;
use crate::config::Address;
use crate::status::{MasterStatus, Vote};
use clean_stop::Stop;
use detector::Detector;
use failover::{Failover, FailoverRequest};
use leadership::{Decision, Leadership};
use prober::{Prober, Situation};
use quorum::Quorum;
use repair::Repair;
use router::{Admission, Router};
use status::Overview;
use view::View;

pub(super) struct Group {
    view: View,
    detector: Detector,
    leadership: Leadership,
    repair: Repair,
    router: Router,
    prober: Prober,
    wake_at: Time,
}

impl Group {
    pub fn new(
        context: &mut Context,
        key: u32,
        definition: Definition,
        saved: Option<SavedMaster>,
        monitored: bool,
    ) -> Self {
        let view = View::new(context, definition, saved, monitored);
        let mut group = Self {
            view,
            detector: Detector::default(),
            leadership: Leadership::default(),
            repair: Repair::default(),
            router: Router::new(),
            prober: Prober::new(key),
            wake_at: Time::ZERO,
        };
        group.apply_setup(context);
        let quorum = group.settings().quorum;
        group.view.emit(context, Event::Monitor { quorum });
        group
    }

    /// Returns when it next needs to run.
    pub fn advance(&mut self, context: &mut Context) -> Time {
        if context.now < self.wake_at {
            return self.wake_at;
        }
        context.wake_at = Time::MAX;
        self.view.voters.review(context);
        (self.view.maintenance).expire(context, self.view.nodes.subject());
        if self.view.ballot.is_learner(context) && Quorum::of(&self.view).has_learnt_enough(context)
        {
            leadership::start_voting(context, &mut self.view);
        }
        self.review_master(context);
        let (view, detector) = (&mut self.view, &mut self.detector);
        if !context.membership.observer {
            sightings::review(view);
        }
        detector.advance(context, view);
        self.leadership.review_stranded(context, view, detector);
        let is_on_its_own = self.router.is_on_its_own(context, view);
        in_sync::review(context, view, detector, is_on_its_own);
        (self.leadership).consider_campaign(context, view, detector, self.repair.is_blocked());
        self.lead(context);
        let view = &mut self.view;
        dispute::review(context, view);
        if !view.config.is_committed() && Quorum::of(view).may_commit(context) {
            view.config.commit();
        }
        let authority = self.leadership.repair_authority();
        for node in self
            .repair
            .advance(context, view, &self.detector, authority)
        {
            self.leadership.handle_repointed(node);
        }
        let is_electing = self.leadership.open_epoch().is_some() || view.voters.is_anyone_busy();
        self.router.advance(context, view, is_electing);
        let situation = self.situation(context.now);
        self.prober.advance(context, &mut self.view, situation);
        self.view.review_saved(context);
        self.wake_at = context.wake_at;
        self.wake_at
    }

    /// Something has happened that the next `advance` must look at.
    pub fn touch(&mut self) {
        self.wake_at = Time::ZERO;
    }

    pub fn name(&self) -> &str {
        self.view.nodes.name()
    }

    pub fn settings(&self) -> &Settings {
        self.view.settings()
    }

    pub fn is_monitored(&self) -> bool {
        self.view.setup.monitored_quorum().is_some()
    }

    pub fn is_master_at(&self, address: &Address) -> bool {
        self.view.master().is_at(address)
    }

    pub fn owns(&self, link: LinkId) -> bool {
        self.prober.has_opened(link)
    }

    pub fn saved(&self, context: &Context) -> SavedMaster {
        self.view.saved(context)
    }

    pub fn status(&self, context: &Context) -> MasterStatus {
        self.overview(context).status()
    }

    #[cfg(test)]
    pub fn report(&self, context: &Context) -> Report {
        self.overview(context).report()
    }

    #[cfg(test)]
    pub fn acts_alone(&self) -> bool {
        self.leadership.failover().is_some_and(Failover::is_alone)
    }

    pub fn handle_input(&mut self, context: &mut Context, link: LinkId, input: Input) {
        self.touch();
        let (is_newcomer, view) = (self.view.is_newcomer(), &mut self.view);
        if let Some(node) = view.nodes.iter_mut().find(|node| node.owns(link)) {
            let id = node.id();
            if let Some(news) = node.handle_input(context, input) {
                self.handle_node_news(context, id, news);
            }
        } else if let Some(node) = view.nodes.iter_mut().find(|node| node.hellos.is(link)) {
            if matches!(input, Input::Opened { .. }) {
                view.voters.note_listening(context.now);
            }
            let hello = node.hellos.handle_input(context, input);
            if let Some(hello) = hello.filter(|hello| hello.master == *view.nodes.name()) {
                view.voters.handle_hello(context, hello, Remote::Applicant);
            }
        } else if let Some((report, asked_at)) =
            (view.voters).handle_input(context, &view.nodes, is_newcomer, link, input)
        {
            self.handle_report(context, link, report, asked_at);
        }
    }

    /// A hello on the Sentinel port. Only a voter knows its password, so the epoch can be believed,
    /// and so can the address. That is how a stock Sentinel proves itself.
    pub fn handle_direct_hello(&mut self, context: &mut Context, hello: Hello, has_password: bool) {
        let is_known = self.view.voters.with_id(&hello.id).is_some();
        if is_known && context.is_plausible(hello.current_epoch) {
            context.adopt_epoch(hello.current_epoch);
        }
        let remote = match has_password {
            true => Remote::Peer,
            false => Remote::Applicant,
        };
        self.touch();
        self.view.voters.handle_hello(context, hello, remote);
    }

    pub fn handle_hint(&mut self) {
        self.touch();
        let master = &mut self.view.nodes.master_mut().connection;
        master.ping_soon();
        master.ask_soon();
    }

    pub fn probe(&mut self, context: &mut Context) {
        self.touch();
        (self.view.nodes.iter_mut()).for_each(|node| node.connection.ask_soon());
        self.view.voters.iter_mut().for_each(Peer::ask_soon);
        context.news = true;
    }

    pub fn handle_audit(&mut self, context: &mut Context, address: &Address, audit: Option<Audit>) {
        let mut nodes = self.view.nodes.iter_mut();
        if let Some(node) = nodes.find(|node| node.address() == address) {
            node.handle_audit(context.now, audit);
            context.news = true;
        }
    }

    /// What was heard before a stall may be long out of date, so everything is asked again.
    pub fn handle_stall(&mut self, stall: Duration) {
        self.touch();
        (self.view.nodes.iter_mut()).for_each(|node| node.excuse(stall));
        (self.view.voters.iter_mut()).for_each(|peer| peer.excuse(stall));
    }

    /// Answers `SENTINEL is-master-down-by-addr`.
    pub fn give_opinion(
        &mut self,
        context: &mut Context,
        epoch: u64,
        candidate: Option<Id>,
    ) -> Answer {
        self.touch();
        let view = &mut self.view;
        view.nodes.master_mut().connection.ping_soon();
        let down = self.detector.holds_master_down(context, view);
        let candidate = candidate.filter(|_| view.ballot.is_voting());
        let vote = candidate.map_or_else(Vote::default, |id| {
            self.leadership.handle_candidate(context, view, &id, epoch);
            view.ballot.vote().clone()
        });
        Answer::Opinion { down, vote }
    }

    pub fn request_failover(
        &mut self,
        context: &mut Context,
        from: Option<Address>,
        to: Option<Address>,
        mode: FailoverMode,
    ) -> Result<(), Refusal> {
        if context.membership.observer {
            return Err(Refusal::Observer);
        }
        let (view, detector) = (&mut self.view, &self.detector);
        let has_master = !detector.is_sdown() && self.router.hold().is_none();
        let request = FailoverRequest::new(context.now, view, has_master, from, to, mode);
        let is_forced = request.is_forced();
        (self.leadership).handle_request(context, view, detector, request)?;
        // The voters that a learner waits for may be gone for good.
        if is_forced && view.ballot.is_learner(context) {
            leadership::start_voting(context, view);
        }
        Ok(())
    }

    pub fn redefine(&mut self, context: &mut Context, definition: Definition) {
        self.view.setup.redefine(definition);
        self.apply_setup(context);
    }

    pub fn set(&mut self, context: &mut Context, settings: Vec<Setting>) -> Result<(), Refusal> {
        settings.iter().try_for_each(Setting::validate)?;
        for setting in settings {
            let (name, value) = setting.describe();
            self.view.emit(context, Event::Set { name, value });
            self.view.setup.set(setting);
        }
        self.apply_setup(context);
        self.handle_hint();
        Ok(())
    }

    pub fn pause(&mut self, context: &mut Context, length: Duration) {
        (self.view.maintenance).command(context, self.view.nodes.subject(), length);
    }

    pub fn reset(&mut self, context: &mut Context) {
        self.leadership.reset(context, &mut self.view);
        forgetting::reset(context, &mut self.view);
    }

    pub fn may_forget(&self, context: &mut Context, voter: &str) -> Result<bool, Refusal> {
        forgetting::may_forget(context, &self.view, voter)
    }

    pub fn forget(&mut self, context: &mut Context, voter: &str) {
        forgetting::forget(context, &mut self.view, voter);
        self.touch();
    }

    pub fn retire(mut self, context: &mut Context) {
        let view = &mut self.view;
        self.leadership.abort(context, view, Abort::MonitorEnded);
        view.emit(context, Event::MonitorEnded);
        view.nodes.iter_mut().for_each(|node| node.close(context));
        view.voters.close(context);
        self.router.retire(context, view);
    }

    fn apply_setup(&mut self, context: &mut Context) {
        let view = &mut self.view;
        if view.setup.apply() {
            for node in view.nodes.iter_mut() {
                node.close(context);
                node.orders.audit_again(context.now);
            }
        }
        discovery::add_configured_nodes(context, view);
        view.voters.apply_list(context);
        self.touch();
    }

    fn handle_node_news(&mut self, context: &mut Context, node: NodeId, news: NodeNews) {
        let view = &mut self.view;
        match news {
            NodeNews::Info { asked_at, info } => {
                if discovery::handle_info(context, view, &self.detector, node, *info, asked_at) {
                    self.leadership.handle_node_restart();
                }
            }
            // The power may fail here next, and these are the last exact figures.
            NodeNews::LinkBroke if view.nodes.is_master(node) => view.last_saved.expire(),
            NodeNews::LinkBroke => {}
        }
    }

    fn handle_report(
        &mut self,
        context: &mut Context,
        link: LinkId,
        report: Report,
        asked_at: Time,
    ) {
        if succession::is_superseded_by(context, &self.view, &report) {
            self.adopt(context, link, &report);
        } else {
            succession::merge_history(&mut self.view, &self.detector, &report);
        }
        let view = &mut self.view;
        if let Some(state) = (report.voter_state.as_ref()).filter(|_| view.is_named_by(&report)) {
            sightings::merge(view, &self.detector, state);
            if state.committed {
                view.config.commit();
            }
        }
        if let Some(theirs) = report.voter_state.as_ref().and_then(|it| it.maintenance) {
            (view.maintenance).merge(context, view.nodes.subject(), theirs, asked_at);
        }
        let (confirms, fresh) = (view.is_confirmed_by(&report), view.fresh_since(context.now));
        let peer = view.voters.on_link(link).expect("it has just reported");
        peer.file_report(context.now, asked_at, report, confirms);
        view.voters.recount(fresh);
    }

    /// Takes the master that another voter's report names.
    fn adopt(&mut self, context: &mut Context, link: LinkId, report: &Report) {
        let view = &mut self.view;
        let known = view.nodes.meant_by(&report.address, report.run_id.as_ref());
        let Some(node) = (known.map(Node::id)).or_else(|| {
            view.nodes
                .add(context, view.setup.settings(), &report.address)
        }) else {
            return;
        };
        if let Some(peer) = view
            .voters
            .on_link(link)
            .filter(|_| !view.nodes.is_master(node))
        {
            context.emit(
                view.nodes.subject(),
                Event::ConfigUpdateFrom(peer.instance()),
            );
        }
        let history = succession::history_from(view, report, node);
        // A stock leader waits for no majority after promoting, and nor do its clients.
        let is_served_at_once = report.voter_state.is_none()
            && self.router.is_admitted()
            && view.settings().min_acks == 0;
        self.leadership.abort(context, view, Abort::Superseded);
        context.adopt_epoch(report.config_epoch);
        let writes = (report.voter_state.as_ref()).map(|state| &state.unheard_writes);
        let was_served = self.router.hold().is_none();
        dispute::note_fork(
            view,
            was_served,
            node,
            report.config_epoch,
            &history,
            writes,
        );
        self.configure(context, node, report.config_epoch, history);
        if is_served_at_once {
            self.router.set_admission(Admission::ByVoters);
        }
    }

    /// Settles who the master is on a first start and after a restart, and follows its history.
    fn review_master(&mut self, context: &mut Context) {
        if let Some(node) = succession::better_guess(&self.view) {
            self.swap_master(context, node);
            self.view.config.guess_again();
            self.view.voters.forget_confirmations();
        }
        let (view, detector) = (&mut self.view, &self.detector);
        if succession::review_restart(context, view, detector) {
            self.router.set_admission(Admission::Pending);
        }
        succession::follow_history(view, detector);
        succession::review_intact(context, view, detector);
    }

    fn lead(&mut self, context: &mut Context) {
        while let Some(decision) = self
            .leadership
            .lead(context, &mut self.view, &self.detector)
        {
            match decision {
                Decision::Master {
                    node,
                    epoch,
                    history,
                    alone,
                } => {
                    let stays = self.view.nodes.is_master(node);
                    // An operator who forces a failover here gives our master up knowingly.
                    if !alone {
                        let was_served = self.router.hold().is_none();
                        dispute::note_fork(&mut self.view, was_served, node, epoch, &history, None);
                    }
                    self.configure(context, node, epoch, history);
                    if alone {
                        self.router.admit_by_operator(&mut self.view);
                    }
                    if stays {
                        self.view.emit(context, Event::Reaffirmed { epoch });
                    }
                }
                Decision::RepointAll(authority) => {
                    let (view, detector) = (&mut self.view, &self.detector);
                    self.repair.repoint_all(context, view, detector, authority);
                    self.leadership.end(context, view);
                }
            }
        }
    }

    /// Makes a node the master under a config epoch.
    fn configure(&mut self, context: &mut Context, node: NodeId, epoch: u64, history: History) {
        let is_same_node = self.view.nodes.is_master(node);
        let is_same_process = is_same_node
            && (history.run_id.as_ref())
                .is_none_or(|named| Some(named) == self.view.config.run_id());
        if !is_same_node {
            self.switch(context, node);
        }
        if !is_same_process {
            self.router.set_admission(Admission::Pending);
            self.view.voters.forget_confirmations();
        }
        self.view.configure(context, epoch, history);
        self.leadership.handle_new_config();
    }

    fn switch(&mut self, context: &mut Context, node: NodeId) {
        let (old, view) = (self.view.master().id(), &mut self.view);
        let to = view.nodes[node].address().clone();
        view.emit(context, Event::SwitchMaster { to });
        self.router.handle_deposed(context, view);
        self.repair.handle_deposed(context.now, old);
        // A mere guess that was wrong has never had the data.
        if view.config.is_settled() {
            view.nodes[old].mark_listed();
        }
        self.swap_master(context, node);
        if self.view.nodes[old].saved().listed {
            self.view.emit_for(context, old, Event::ReplicaFound);
        }
    }

    fn swap_master(&mut self, context: &mut Context, node: NodeId) {
        self.view.nodes.set_master(context.now, node);
        self.view.config.handle_new_master();
        (self.view.in_sync).handle_new_master(context.now, self.view.nodes.master());
        self.detector.handle_new_master(context, &mut self.view);
        self.repair.handle_new_master();
    }

    fn situation(&self, now: Time) -> Situation {
        let (view, epoch) = (&self.view, self.view.config.epoch());
        Situation {
            sdown: self.detector.is_sdown(),
            stopping: Stop::of_master(view).is_some(),
            doubting: self.detector.is_doubting(now),
            odown: self.detector.odown_since().is_some(),
            held: self.router.holds_requests(),
            uncommitted: !view.config.is_committed()
                || view.voters.reports().any(|it| it.config_epoch > epoch),
            grant_awaited: self.router.awaits_grant(),
            repair_blocked: self.repair.is_blocked(),
            voter_busy: view.voters.is_anyone_busy(),
            voter_learning: !view.voters.reports().all(Report::is_voting),
            failover_requested: self.leadership.has_request(),
            step_at: self.leadership.failover().map(Failover::step_at),
            election: self.leadership.open_epoch(),
        }
    }

    fn overview<'a>(&'a self, context: &'a Context) -> Overview<'a> {
        Overview {
            context,
            view: &self.view,
            detector: &self.detector,
            failover: self.leadership.failover(),
            router: &self.router,
        }
    }
}
