//! One master with its replicas and its voters.
//!
//! [`View`] holds what this process believes. The other parts each make one kind of decision from
//! it, and own whatever they must remember for that. [`Group`] runs them in order, and in
//! `new_master` tells them when the master changes.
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
mod new_master;
mod nodes;
mod prober;
mod quorum;
mod repair;
mod router;
mod saving;
mod sightings;
mod status;
mod stranding;
mod strangers;
mod succession;
mod view;
mod voters;

use std::time::Duration;

use super::command::{Audit, Input};
use super::context::{Context, FarEnd, LinkId};
use super::event::{Abort, Event};
use super::hello::Hello;
use super::id::Id;
use super::report::Report;
use super::request::{Answer, FailoverMode, Refusal, Setting};
use super::saved::SavedMaster;
use super::settings::{Definition, Settings};
use super::time::Time;
use crate::config::Address;
use crate::status::{MasterStatus, Vote};
use clean_stop::CleanStop;
use failover::{Failover, FailoverRequest};
use leadership::Leadership;
use prober::{Prober, Situation};
use quorum::Quorum;
use repair::Repair;
use router::Router;
use status::Overview;
use view::View;
use view::changes::Heard;

pub(super) struct Group {
    view: View,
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
    ) -> Self {
        let mut view = View::new(context, definition, saved);
        view.apply_settings(context, None, Vec::new());
        let quorum = view.settings().quorum;
        view.emit(context, Event::Monitor { quorum });
        Self {
            view,
            leadership: Leadership::default(),
            repair: Repair::default(),
            router: Router::new(),
            prober: Prober::new(key),
            wake_at: Time::ZERO,
        }
    }

    /// Returns when it next needs to run.
    pub fn advance(&mut self, context: &mut Context) -> Time {
        if context.now < self.wake_at {
            return self.wake_at;
        }
        context.wake_at = Time::MAX;
        self.view.expire(context);
        if self.view.is_learner(context) && Quorum::of(&self.view).has_learnt_enough(context) {
            leadership::start_voting(context, &mut self.view);
        }
        self.review_master(context);
        let view = &mut self.view;
        if !context.membership.observer {
            sightings::review(view);
        }
        detector::review(context, view);
        let is_leading = self.leadership.failover().is_some();
        if !is_leading {
            forgetting::review(context, view);
        }
        stranding::review(context, view, is_leading);
        let is_on_its_own = self.router.is_on_its_own(context, view);
        in_sync::review(context, view, is_on_its_own);
        (self.leadership).consider_campaign(context, view, self.repair.is_blocked());
        self.lead(context);
        let view = &mut self.view;
        view.review_rivals(context.now);
        if !view.config().committed && Quorum::of(view).may_commit(context) {
            view.commit();
        }
        let authority = self.leadership.repair_authority();
        for node in self.repair.advance(context, view, authority) {
            self.leadership.handle_repointed(node);
        }
        self.router.advance(context, view);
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
        self.view.nodes().name()
    }

    pub fn settings(&self) -> &Settings {
        self.view.settings()
    }

    pub fn is_monitored(&self) -> bool {
        self.view.is_monitored()
    }

    pub fn is_leading(&self) -> bool {
        self.leadership.failover().is_some()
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
        let loading = self.view.nodes().count_loading();
        match self.view.handle_input(context, link, input) {
            Some(Heard::Info(node, info, asked_at)) => {
                let view = &mut self.view;
                if discovery::handle_info(context, view, node, *info, asked_at) {
                    self.leadership.handle_node_start();
                }
            }
            Some(Heard::Report(report, asked_at)) => {
                if succession::is_superseded_by(context, &self.view, &report) {
                    self.adopt(context, link, &report);
                } else {
                    self.view.merge_history(&report);
                }
                sightings::merge(&mut self.view, &report);
                self.view.file_report(context, link, *report, asked_at);
            }
            None if self.view.nodes().count_loading() < loading => {
                self.leadership.handle_node_start();
            }
            None => {}
        }
    }

    /// A hello on the Sentinel port, where apps cannot publish. A sender that has logged in with
    /// the voters' password is trusted with it in turn, which is how a stock Sentinel proves
    /// itself.
    pub fn handle_direct_hello(&mut self, context: &mut Context, hello: Hello, has_password: bool) {
        let mut peers = self.view.voters().iter();
        let is_known = peers.any(|peer| peer.id() == Some(&hello.id));
        if is_known && context.is_plausible(hello.current_epoch) {
            context.adopt_epoch(hello.current_epoch);
        }
        let remote = match has_password {
            true => FarEnd::Peer,
            false => FarEnd::Applicant,
        };
        self.touch();
        self.view.handle_hello(context, hello, remote);
    }

    pub fn handle_hint(&mut self) {
        self.touch();
        let master = &mut self.view.master_mut().connection;
        master.ping_soon();
        master.ask_soon();
    }

    pub fn probe(&mut self, context: &mut Context) {
        self.touch();
        self.view.ask_everyone_soon();
        context.news = true;
    }

    pub fn handle_audit(&mut self, context: &mut Context, address: &Address, audit: Option<Audit>) {
        let mut nodes = self.view.each_node_mut();
        if let Some(node) = nodes.find(|node| node.address() == address) {
            node.handle_audit(context.now, audit);
            context.news = true;
        }
    }

    /// What was heard before a stall may be long out of date, so everything is asked again.
    pub fn handle_stall(&mut self, stall: Duration) {
        self.touch();
        (self.view.each_node_mut()).for_each(|node| node.excuse(stall));
        (self.view.each_peer_mut()).for_each(|peer| peer.excuse(stall));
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
        view.master_mut().connection.ping_soon();
        let down = view.holds_master_down(context);
        let candidate = candidate.filter(|_| view.is_voting());
        let vote = candidate.map_or_else(Vote::default, |id| {
            self.leadership.handle_candidate(context, view, &id, epoch);
            view.vote()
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
        let view = &mut self.view;
        let has_master = !view.is_sdown() && self.router.hold().is_none();
        let request = FailoverRequest::new(context.now, view, has_master, from, to, mode);
        let is_forced = request.is_forced();
        (self.leadership).handle_request(context, view, request)?;
        // The voters that a learner waits for may be gone for good.
        if is_forced && view.is_learner(context) {
            leadership::start_voting(context, view);
        }
        Ok(())
    }

    pub fn redefine(&mut self, context: &mut Context, definition: Definition) {
        self.touch();
        (self.view).apply_settings(context, Some(definition), Vec::new());
    }

    pub fn set(&mut self, context: &mut Context, settings: Vec<Setting>) -> Result<(), Refusal> {
        settings.iter().try_for_each(Setting::validate)?;
        self.view.apply_settings(context, None, settings);
        self.handle_hint();
        Ok(())
    }

    pub fn pause(&mut self, context: &mut Context, length: Duration) {
        self.view.pause(context, length);
    }

    pub fn reset(&mut self, context: &mut Context) {
        self.leadership.reset(context, &mut self.view);
        forgetting::reset(context, &mut self.view);
    }

    pub fn may_forget(&self, context: &mut Context, name: &str) -> Result<bool, Refusal> {
        forgetting::may_forget(context, &self.view, name)
    }

    pub fn forget(&mut self, context: &mut Context, name: &str) {
        forgetting::forget(context, &mut self.view, name);
        self.touch();
    }

    pub fn retire(mut self, context: &mut Context) {
        let view = &mut self.view;
        self.leadership.abort(context, view, Abort::MonitorEnded);
        view.emit(context, Event::MonitorEnded);
        view.close_links(context);
        self.router.retire(context, view);
    }

    fn situation(&self, now: Time) -> Situation {
        let (view, epoch) = (&self.view, self.view.epoch());
        Situation {
            sdown: view.is_sdown(),
            stopping: CleanStop::of_master(view).is_some(),
            doubting: view.doubts_silence(now),
            odown: view.odown_since().is_some(),
            held: self.router.holds_requests(),
            uncommitted: !view.config().committed
                || view.voters().reports().any(|it| it.config_epoch > epoch),
            grant_awaited: self.router.awaits_grant(),
            repair_blocked: self.repair.is_blocked(),
            voter_busy: view.voters().is_anyone_busy(),
            voter_learning: !view.voters().reports().all(Report::is_voting),
            failover_requested: self.leadership.has_request(),
            step_at: self.leadership.failover().map(Failover::step_at),
            election: self.leadership.open_epoch(),
        }
    }

    fn overview<'a>(&'a self, context: &'a Context) -> Overview<'a> {
        Overview {
            context,
            view: &self.view,
            failover: self.leadership.failover(),
            router: &self.router,
        }
    }
}
