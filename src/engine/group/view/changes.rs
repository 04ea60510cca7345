//! Every way in which the view can change.
//!
//! A single node or voter is lent out, since it guards its own state. Which nodes and voters there
//! are, who the master is and what this voter has promised change only here.

use std::ops::IndexMut;
use std::slice::IterMut;
use std::time::Duration;

use super::View;
use crate::config::Address;
use crate::engine::command::Input;
use crate::engine::context::{Context, FarEnd, LinkId};
use crate::engine::event::{Event, Instance};
use crate::engine::group::dispute;
use crate::engine::group::in_sync::set::InSyncSet;
use crate::engine::group::maintenance::Maintenance;
use crate::engine::group::nodes::Nodes;
use crate::engine::hello::Hello;
use crate::engine::history::History;
use crate::engine::id::Id;
use crate::engine::in_sync::Alone;
use crate::engine::info::Info;
use crate::engine::lag::Lag;
use crate::engine::limits::PATIENCE;
use crate::engine::link::Upkeep;
use crate::engine::node::{Node, NodeId};
use crate::engine::peer::Peer;
use crate::engine::report::Report;
use crate::engine::request::Setting;
use crate::engine::rival::{Rival, UnheardWrites};
use crate::engine::settings::Definition;
use crate::engine::time::Time;
use crate::status::Vote;

/// An answer that concerns more than its sender, with when it was asked for.
pub(in crate::engine::group) enum Heard {
    Info(NodeId, Box<Info>, Time),
    Report(Box<Report>, Time),
}

impl IndexMut<NodeId> for View {
    fn index_mut(&mut self, id: NodeId) -> &mut Node {
        &mut self.nodes[id]
    }
}

/// The nodes and the voters.
impl View {
    pub fn master_mut(&mut self) -> &mut Node {
        self.nodes.master_mut()
    }

    pub fn each_node_mut(&mut self) -> IterMut<'_, Node> {
        self.nodes.iter_mut()
    }

    pub fn each_peer_mut(&mut self) -> IterMut<'_, Peer> {
        self.voters.iter_mut()
    }

    /// Asks each node for its INFO, unless that has been done since `moment`.
    pub fn ask_nodes_since(&mut self, moment: Time) {
        (self.each_node_mut()).for_each(|node| node.connection.ask_since(moment));
    }

    /// Asks each voter for its report, unless that has been done since `moment`.
    pub fn ask_voters_since(&mut self, moment: Time) {
        self.each_peer_mut().for_each(|peer| peer.ask_since(moment));
    }

    pub fn ask_everyone_since(&mut self, moment: Time) {
        self.ask_nodes_since(moment);
        self.ask_voters_since(moment);
    }

    pub fn ask_everyone_soon(&mut self) {
        (self.each_node_mut()).for_each(|node| node.connection.ask_soon());
        self.each_peer_mut().for_each(Peer::ask_soon);
    }

    /// Passes an input to the node or the voter whose link it came on.
    pub fn handle_input(
        &mut self,
        context: &mut Context,
        link: LinkId,
        input: Input,
    ) -> Option<Heard> {
        // The power may fail here next, and the offsets in memory are the last exact ones.
        let to_master = self.master().connection.link();
        if matches!(input, Input::Closed(_)) && to_master.is(link) && to_master.is_open() {
            self.last_saved.expire();
        }
        let has_link = |node: &&mut Node| node.connection.link().is(link);
        if let Some(node) = self.each_node_mut().find(has_link) {
            let (info, asked_at) = node.handle_input(context, input)?;
            return Some(Heard::Info(node.id(), info, asked_at));
        }
        if let Some(node) = self.nodes.iter_mut().find(|node| node.hellos.is(link)) {
            if matches!(input, Input::Opened { .. }) {
                self.voters.note_listening(context.now);
            }
            let hello = node.hellos.handle_input(context, input)?;
            if hello.master == *self.nodes.name() {
                self.handle_hello(context, hello, FarEnd::Applicant);
            }
            return None;
        }
        let is_newcomer = self.is_newcomer();
        let answer = (self.voters).handle_input(context, &self.nodes, is_newcomer, link, input);
        answer.map(|(report, asked_at)| Heard::Report(report, asked_at))
    }

    pub fn handle_hello(&mut self, context: &mut Context, hello: Hello, remote: FarEnd) {
        self.voters.handle_hello(context, hello, remote);
    }

    /// Keeps a voter's report, and takes from it a commitment or a pause that we have missed.
    pub fn file_report(&mut self, context: &mut Context, link: LinkId, report: Report, at: Time) {
        let state = report.voter_state.as_ref();
        if state.is_some_and(|it| it.committed) && self.is_named_by(&report) {
            self.commit();
        }
        if let Some(theirs) = state.and_then(|it| it.maintenance) {
            self.change_pause(context, |pause, context| {
                pause.merge(context.now, theirs, at)
            });
        }
        let (confirms, fresh) = (self.is_confirmed_by(&report), self.fresh_since(context.now));
        let peer = self.voters.on_link(link).expect("it has just reported");
        peer.file_report(context.now, at, report, confirms);
        self.voters.recount(fresh);
    }

    /// Finds or adds the node at `address`, unless there is no room for it.
    pub fn add_node(&mut self, context: &mut Context, address: &Address) -> Option<NodeId> {
        self.nodes.add(context, self.settings.in_force(), address)
    }

    /// The same for a node that a master has listed as its replica.
    pub fn add_listed_node(&mut self, context: &mut Context, address: &Address) -> Option<NodeId> {
        let id = self.add_node(context, address)?;
        if !self[id].saved().listed && !self.nodes.is_master(id) {
            self.emit_for(context, id, Event::ReplicaFound);
        }
        self[id].mark_listed();
        Some(id)
    }

    pub fn add_configured_nodes(&mut self, context: &mut Context) {
        for address in &self.configured_nodes {
            self.nodes.add(context, self.settings.in_force(), address);
        }
    }

    /// Returns whether this node's process is also known under another address. Then only one of
    /// the two is kept, and `id` may be gone.
    pub fn merge_twins(&mut self, context: &mut Context, id: NodeId) -> bool {
        self.nodes.merge_twins(context, id)
    }

    pub fn dismiss_nodes(&mut self, context: &mut Context, replicas: &[NodeId]) {
        self.nodes.dismiss(context, replicas);
    }

    pub fn retire_node(&mut self, context: &mut Context, replica: NodeId) {
        self.emit_for(context, replica, Event::ReplicaForgotten);
        self.nodes.retire(context, replica);
    }

    pub fn reinstate_node(&mut self, address: &Address) {
        self.nodes.reinstate(address);
    }

    pub fn remove_voters(&mut self, context: &mut Context, is_unwanted: impl Fn(&Peer) -> bool) {
        self.voters.remove(context, is_unwanted);
    }

    pub fn probe_applicants(&mut self, context: &mut Context, upkeep: Upkeep) {
        self.voters.probe_applicants(context, upkeep);
    }

    pub fn close_links(&mut self, context: &mut Context) {
        self.each_node_mut().for_each(|node| node.close(context));
        self.voters.close(context);
    }
}

/// Who the master is.
impl View {
    /// Takes another node for the master. Follow it with `configure` or `guess_again`.
    pub fn set_master(&mut self, context: &mut Context, node: NodeId) {
        self.nodes.set_master(node);
        self.ask_nodes_since(context.now);
        self.config.master_seen_at = None;
        (self.in_sync).handle_new_master(context.now, self.nodes.master());
        let it = &mut self.suspicion;
        (it.sdown_since, it.odown_since, it.fell_silent) = (None, None, false);
        // Its leader has just heard from it, so if it is down in our eyes, that may be old news.
        self.doubt_silence(context);
    }

    /// Puts the present master under a config epoch, and asks everyone what they make of that.
    pub fn configure(&mut self, now: Time, epoch: u64, history: History) {
        let master = self.master_mut();
        master.mark_listed();
        master.set_foreign(master.is_foreign() && history.run_id.as_ref() != master.run_id());
        master.connection.ask_since(now);
        let config = &mut self.config;
        debug_assert!(epoch >= config.epoch, "the config epoch never goes back");
        (config.epoch, config.history, config.changed_at) = (epoch, history, now);
        (config.committed, config.settled) = (false, true);
        self.each_node_mut().for_each(Node::handle_new_config);
        (self.each_peer_mut()).for_each(|peer| peer.handle_new_config(now));
    }

    /// The first guess at the master was wrong.
    pub fn guess_again(&mut self) {
        let config = &mut self.config;
        debug_assert!(!config.settled, "only an epoch replaces a settled master");
        (config.history, config.committed) = (History::default(), false);
        self.forget_confirmations();
    }

    /// Lets the process that now answers at the master's address go on as the master.
    pub fn accept_restart(&mut self) {
        let history = &mut self.config.history;
        (history.run_id, history.restarts) = (None, history.restarts.saturating_add(1));
        self.config.changed_at = self.master().observed.asked_at();
        self.forget_confirmations();
        (self.each_node_mut()).for_each(|node| node.following.sighted_lag = Lag::default());
    }

    /// What the voters confirmed was another process than the one that is now the master.
    pub fn forget_confirmations(&mut self) {
        self.each_peer_mut().for_each(Peer::forget_confirmation);
    }

    pub fn commit(&mut self) {
        self.config.committed = true;
    }

    pub fn settle(&mut self) {
        self.config.settled = true;
    }

    /// Extends the history by what the master has last said. If it is down and nobody has seen it,
    /// its most advanced replica speaks for it.
    pub fn follow_history(&mut self) {
        let master = self.nodes.master_mut();
        let is_followed = self.config.follow(master) && self.config.settled;
        if is_followed && !(master.is_intact() && master.saved().was_master) {
            master.mark_intact();
            master.mark_was_master();
            master.mark_listed();
            master.mark_member();
        }
        let answers = (master.info_since(self.config.changed_at)).is_some_and(Info::is_master);
        if !answers && self.is_sdown() && self.history().is_unknown() {
            let infos = self.nodes.replicas().filter_map(Node::info);
            let followers = infos.filter(|it| self.aims_at_master(it) && it.has_been_linked());
            if let Some(best) = followers.max_by_key(|info| info.offset()) {
                self.config.history.extend(best);
            }
        }
    }

    /// Learns from a voter that names the same master what it has seen of that master's history.
    pub fn merge_history(&mut self, report: &Report) {
        let master = self.master();
        let sees_master = master.connection.is_identified()
            && master.run_id() == self.config.run_id()
            && !self.is_sdown();
        if let Some(state) = &report.voter_state
            && state.voting
            && self.is_named_by(report)
        {
            self.config.merge_history(&state.history, sees_master);
        }
    }

    /// Compares a node's latest INFO with the history. It may have branched off, or have lost its
    /// keys to a full copy that failed.
    pub fn place_node(&mut self, id: NodeId, has_lost_keys: bool) {
        let observed = &mut self.nodes[id].observed;
        if let Some(info) = observed.info() {
            self.config.history.note_branch(info);
        }
        observed.review_copy(&self.config.history, has_lost_keys);
    }

    /// Remembers our master as a rival, if `node` is about to replace it from across a fork.
    /// `writes` is what the voter that names `node` says of it.
    pub fn note_fork(
        &mut self,
        was_served: bool,
        node: NodeId,
        epoch: u64,
        theirs: &History,
        writes: UnheardWrites,
    ) {
        if self.nodes.is_master(node) || !self.is_voting() {
            return;
        }
        let is_rival = self.is_rival(&self[node]);
        let (master, ours) = (self.nodes.master(), &self.config.history);
        if ours.fork() != theirs.fork() {
            let is_unheard_of = ours.head().is_some_and(|head| !theirs.includes(&head.id));
            let forked_in = |history: &History| history.fork().map(|fork| fork.epoch);
            self.rivals.retain(|rival| !master.is_at(&rival.address));
            self.rivals.push(Rival {
                address: master.address().clone(),
                // The new master's writes become ours to tell: a leader may hear of them from us only.
                writes: std::mem::replace(&mut self.unheard_writes, writes),
                displaced_in: epoch,
                prevails: was_served && is_unheard_of && forked_in(ours) > forked_in(theirs),
            });
        }
        if is_rival {
            self.unheard_writes = UnheardWrites::Some;
        }
    }

    /// Brings up to date what this voter knows of the writes on its master and on each rival.
    pub fn review_rivals(&mut self, now: Time) {
        if !self.is_voting() {
            return;
        }
        let (since, master) = (Some(self.current_since(now)), self.nodes.master());
        let is_left_over =
            |it: &Node| it.is_counted() && self.history().predates_fork(it.streams());
        if self.voters.met().all(|peer| peer.confirmed_at() >= since)
            && self.known_rivals().next().is_none()
            && !self.replicas().any(is_left_over)
        {
            // Every voter has confirmed the master of late, and no node is left from another side.
            self.unheard_writes = UnheardWrites::None;
        }
        if master.run_id() == self.config.run_id()
            && master.info().is_some_and(Info::is_master)
            && !master.observed.is_loading()
        {
            self.unheard_writes = dispute::brought_up_to_date(&self.unheard_writes, master);
        }
        (self.rivals).retain_mut(|it| dispute::review(it, &self.nodes, self.config.changed_at));
    }
}

/// Whether the master is down.
impl View {
    /// Asks the master, unless it has been asked since `moment`. Returns whether it has answered
    /// since then, as a master and as the process that we know.
    pub fn verify_master(&mut self, moment: Time) -> bool {
        self.master_mut().connection.ask_since(moment);
        (self.master().info_since(moment)).is_some_and(Info::is_master)
            && !self.is_sdown()
            && self.master().run_id() == self.config.run_id()
    }

    /// The master has gone down for this reason, or with `None` has come back.
    pub fn set_sdown(&mut self, context: &mut Context, fault: Option<&'static str>) {
        let health = self.nodes.master().health();
        let is_gone = health.is_refusing() || health.is_given_up();
        self.suspicion.fell_silent = health.is_down() && !is_gone;
        self.suspicion.sdown_since = fault.map(|_| context.now);
        match fault {
            Some(_) => self.emit(context, Event::Sdown(Instance::Master, fault)),
            None => self.emit(context, Event::SdownCleared(Instance::Master)),
        }
        self.ask_everyone_since(context.now);
    }

    /// `agreeing` voters hold the master down.
    pub fn review_odown(&mut self, context: &mut Context, agreeing: usize) {
        let (quorum, was_odown) = (self.settings().quorum, self.odown_since().is_some());
        if agreeing >= quorum && !was_odown {
            self.suspicion.odown_since = Some(context.now);
            self.emit(context, Event::Odown { agreeing, quorum });
        } else if agreeing < quorum && was_odown {
            self.suspicion.odown_since = None;
            self.emit(context, Event::OdownCleared);
        }
    }

    /// When a partition heals, voters that were cut off may find each other before they find the
    /// master, and would agree that it is down.
    pub fn note_rejoined(&mut self, context: &mut Context) {
        self.suspicion.rejoined_at = Some(context.now);
        self.doubt_silence(context);
    }

    /// Gives a silent master a new connection to answer on, before its silence counts again.
    fn doubt_silence(&mut self, context: &mut Context) {
        let master = self.master_mut();
        if master.is_down() && !master.health().is_refusing() {
            master.close(context);
            master.connection.retry_soon();
            self.suspicion.doubted_until = context.now + self.settings().down_after.min(PATIENCE);
        }
    }
}

/// What this voter has promised, and what it has been told.
impl View {
    pub fn cast_vote(&mut self, context: &mut Context, candidate: Id, epoch: u64) {
        debug_assert!(
            self.is_voting(),
            "a learner may have voted in this epoch before"
        );
        debug_assert!(epoch > self.vote().epoch, "one vote for each epoch");
        let leader = Some(candidate.to_string());
        self.vote = Some(Vote { leader, epoch });
        self.emit(context, Event::Vote { candidate, epoch });
    }

    /// Ends a learner's wait. It takes its vote as spent in every epoch up to this one.
    pub fn start_voting_after(&mut self, now: Time, epoch: u64) {
        let has_heard_all = self.voters.reports().count() + 1 >= self.voters.count_met();
        let mut records = self.voters.reports().filter_map(Report::in_sync);
        let may_have_been_alone = !has_heard_all || records.any(|it| it.alone != Alone::No);
        self.in_sync.inherit(now, &self.nodes, may_have_been_alone);
        let leader = None;
        self.vote = Some(Vote { leader, epoch });
    }

    /// The set's methods for this are private to `in_sync`, so no other module can use the loan.
    pub fn change_in_sync<T>(&mut self, change: impl FnOnce(&mut InSyncSet, &Nodes) -> T) -> T {
        change(&mut self.in_sync, &self.nodes)
    }

    pub fn pause(&mut self, context: &mut Context, length: Duration) {
        self.change_pause(context, |pause, context| pause.command(context, length));
    }

    /// Drops what has run out: applicants that have not answered, and a pause.
    pub fn expire(&mut self, context: &mut Context) {
        self.voters.review(context);
        self.change_pause(context, Maintenance::expire);
    }

    /// Takes a reloaded `definition`, if there is one, and then `settings` from `SENTINEL SET`.
    pub fn apply_settings(
        &mut self,
        context: &mut Context,
        definition: Option<Definition>,
        settings: Vec<Setting>,
    ) {
        let credentials = self.settings().credentials();
        if let Some(definition) = definition {
            self.settings.reload(definition.settings);
            (self.configured_nodes, self.is_monitored) = (definition.nodes, false);
        }
        for setting in settings {
            let (name, value) = setting.describe();
            self.emit(context, Event::Set { name, value });
            self.settings.set(setting);
        }
        if credentials != self.settings().credentials() {
            for node in self.each_node_mut() {
                node.close(context);
                node.orders.audit_again(context.now);
            }
        }
        self.add_configured_nodes(context);
        self.voters.apply_list(context);
    }

    /// Has the state file written, if it is out of date.
    pub fn review_saved(&mut self, context: &mut Context) {
        let streams = self.nodes.iter().filter_map(|it| Some(&it.info()?.current));
        let current = self.saved(context);
        self.last_saved.review(context, current, streams);
    }

    fn change_pause(
        &mut self,
        context: &mut Context,
        change: impl FnOnce(&mut Maintenance, &mut Context),
    ) {
        let was_on = self.maintenance.is_on();
        change(&mut self.maintenance, context);
        match (was_on, self.maintenance.is_on()) {
            (false, true) => self.emit(context, Event::Paused),
            (true, false) => self.emit(context, Event::Resumed),
            _ => {}
        }
    }
}
