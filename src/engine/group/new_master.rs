//! Tells a group's parts that the master has changed: by another voter's word, by a first guess or
//! a restart, or by this voter's own failover.

use super::leadership::Decision;
use super::router::Admission;
use super::{Group, succession};
use crate::engine::context::{Context, LinkId};
use crate::engine::event::{Abort, Event};
use crate::engine::history::History;
use crate::engine::node::{Node, NodeId};
use crate::engine::report::Report;
use crate::engine::rival::UnheardWrites;

impl Group {
    /// Takes the master that the report on `link` names.
    pub(super) fn adopt(&mut self, context: &mut Context, link: LinkId, report: &Report) {
        let (view, address, epoch) = (&mut self.view, &report.address, report.config_epoch);
        let known = view.nodes().meant_by(address, report.run_id.as_ref());
        let Some(node) = (known.map(Node::id)).or_else(|| view.add_node(context, address)) else {
            return;
        };
        let sender = view.voters().iter().find(|peer| peer.link().is(link));
        if let Some(peer) = sender.filter(|_| !view.nodes().is_master(node)) {
            view.emit(context, Event::ConfigUpdateFrom(peer.instance()));
        }
        let (history, state) = (
            succession::history_from(view, report, node),
            &report.voter_state,
        );
        // A stock leader waits for no majority after promoting, and nor do its clients.
        let is_served_at_once =
            state.is_none() && self.router.is_admitted() && view.settings().min_acks == 0;
        self.leadership.abort(context, view, Abort::Superseded);
        context.adopt_epoch(epoch);
        let writes = state.as_ref().map(|it| it.unheard_writes.clone());
        let was_served = self.router.hold().is_none();
        view.note_fork(
            was_served,
            node,
            epoch,
            &history,
            writes.unwrap_or_default(),
        );
        self.configure(context, node, epoch, history);
        if is_served_at_once {
            self.router.set_admission(Admission::ByVoters);
        }
    }

    /// Settles who the master is on a first start and after a restart, and follows its history.
    pub(super) fn review_master(&mut self, context: &mut Context) {
        if let Some(node) = succession::better_guess(&self.view) {
            self.swap_master(context, node);
            self.view.guess_again();
        }
        let view = &mut self.view;
        if succession::review_restart(context, view) {
            self.router.set_admission(Admission::Pending);
        }
        view.follow_history();
        succession::review_intact(context, view);
    }

    /// Runs this voter's failover, and carries out what it decides.
    pub(super) fn lead(&mut self, context: &mut Context) {
        while let Some(decision) = (self.leadership).lead(context, &mut self.view) {
            let view = &mut self.view;
            match decision {
                Decision::Master {
                    node,
                    epoch,
                    history,
                    alone,
                } => {
                    let stays = view.nodes().is_master(node);
                    // An operator who forces a failover here gives our master up knowingly.
                    if !alone {
                        let was_served = self.router.hold().is_none();
                        view.note_fork(was_served, node, epoch, &history, UnheardWrites::None);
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
                    (self.repair).repoint_all(context, view, authority);
                    self.leadership.end(context, view);
                }
            }
        }
    }

    /// Makes a node the master under a config epoch.
    fn configure(&mut self, context: &mut Context, node: NodeId, epoch: u64, history: History) {
        let is_same_node = self.view.nodes().is_master(node);
        let named = history.run_id.as_ref();
        let is_same_process =
            is_same_node && (named.is_none() || named == self.view.config().run_id());
        if !is_same_node {
            self.switch(context, node);
        }
        if !is_same_process {
            self.router.set_admission(Admission::Pending);
            self.view.forget_confirmations();
        }
        self.view.configure(context.now, epoch, history);
        self.leadership.handle_new_config();
    }

    fn switch(&mut self, context: &mut Context, node: NodeId) {
        let (old, view) = (self.view.master().id(), &mut self.view);
        let to = view[node].address().clone();
        view.emit(context, Event::SwitchMaster { to });
        self.router.handle_deposed(context, view);
        self.repair.handle_deposed(context.now, old);
        // A master that was only a wrong guess has never had the data, so it is no replica yet.
        if view.config().settled {
            view[old].mark_listed();
        }
        self.swap_master(context, node);
        if self.view[old].saved().listed {
            self.view.emit_for(context, old, Event::ReplicaFound);
        }
    }

    fn swap_master(&mut self, context: &mut Context, node: NodeId) {
        self.view.set_master(context, node);
        self.repair.handle_new_master();
    }
}
