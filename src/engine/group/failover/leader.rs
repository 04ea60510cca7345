//! What every step of a failover has at hand, and how it gets a node to obey.

use std::time::Duration;

use super::state::{Failover, StepEnd};
use crate::engine::command::Order;
use crate::engine::context::Context;
use crate::engine::event::{Abort, Event};
use crate::engine::group::choice::Survey;
use crate::engine::group::quorum::Quorum;
use crate::engine::group::view::View;
use crate::engine::id::Id;
use crate::engine::info::Info;
use crate::engine::node::NodeId;

/// An order that was obeyed and then undone is given again after this.
const ORDER_RETRY: Duration = Duration::from_millis(100);

pub(super) struct Leader<'a> {
    pub context: &'a mut Context,
    pub view: &'a mut View,
    pub failover: &'a Failover,
}

impl Leader<'_> {
    pub fn master(&self) -> NodeId {
        self.view.master().id()
    }

    pub fn survey(&self) -> Survey<'_> {
        let since = self.failover.survey_at;
        Survey::since(self.context, self.view, since)
    }

    /// The node of a process that can still play its part.
    pub fn find_fit(&mut self, run_id: &Id) -> Option<NodeId> {
        let node = self.view.nodes().running(run_id)?;
        let is_fit = node.orders.obstacle(self.context.now).is_none()
            && node.health().is_responsive(self.context);
        is_fit.then(|| node.id())
    }

    /// Returns the run id of the chosen node.
    pub fn announce_choice(&mut self, node: NodeId, detail: Option<String>) -> Option<Id> {
        let event = Event::Selected(self.view.nodes().instance(node), detail);
        self.view.emit(self.context, event);
        self.view[node].run_id().cloned()
    }

    /// A leader that has lost its voters steps down, so that they need not wait for it.
    pub fn step_down_if_deserted(&mut self) -> Option<StepEnd> {
        let is_deserted = !self.failover.alone && !Quorum::of(self.view).could_win(self.context);
        is_deserted.then_some(StepEnd::Abort(Abort::VotersLost))
    }

    /// Gives a node this step's order. Returns whether it has obeyed, and its INFO shows `effect`.
    pub fn enforce(&mut self, id: NodeId, order: Order, effect: impl Fn(&Info) -> bool) -> bool {
        let (node, failover) = (&self.view[id], self.failover);
        let sent = node.orders.last();
        if let Some(sent) = sent.filter(|sent| sent.at >= failover.step_at && sent.is(&order)) {
            match node.info_since(sent.at).filter(|_| sent.obeyed) {
                Some(info) if effect(info) => return true,
                Some(_) if self.context.reached(sent.at + ORDER_RETRY) => {}
                _ => return false,
            }
        }
        let authority = failover.authority();
        if authority.seek(self.context, self.view, id, failover.started_at) {
            self.view[id].give(self.context, order);
        }
        false
    }
}
