//! Puts the question of who should be the master to [`selection`], with all that is known of each
//! node.

mod eligibility;
mod evidence;
mod explanation;
mod promise;

pub(super) use eligibility::{flaw_of, too_new};

use super::view::View;
use crate::config::Address;
use crate::engine::context::Context;
use crate::engine::node::{Node, NodeId};
use crate::engine::selection::{
    self, Choice, Evidence, LAST_MASTER, NoMaster, Pause, Presence, Promise, Rules, Waited,
};
use crate::engine::time::Time;
use crate::status::Holding;

/// The table of evidence at one moment: a row for each node, in the order of `Nodes::iter`.
pub(super) struct Survey<'a> {
    now: Time,
    view: &'a View,
    table: Vec<Evidence>,
    promise: Option<Promise>,
}

impl<'a> Survey<'a> {
    /// For a leader to act on. A node is ready only if it has answered since `since`, and since its
    /// last order.
    pub fn since(context: &Context, view: &'a View, since: Time) -> Self {
        let has_answered = |node: &Node| node.info_since(since).is_some();
        let promise = promise::gather(context, view, true);
        Self::new(context.now, view, promise, has_answered)
    }

    /// Uses the answers that were asked for after the master's present process was first seen.
    pub fn since_restart(context: &Context, view: &'a View) -> Self {
        Self::since(context, view, view.master().observed.met_at())
    }

    /// Uses the latest probes. That will do for the status, and to tell if an election is
    /// worthwhile.
    pub fn recent(context: &Context, view: &'a View) -> Self {
        let fresh = view.fresh_since(context.now);
        let has_answered = |node: &Node| node.last_info_since(fresh).is_some();
        let promise = promise::gather(context, view, false);
        Self::new(context.now, view, promise, has_answered)
    }

    fn new(
        now: Time,
        view: &'a View,
        promise: Option<Promise>,
        has_answered: impl Fn(&Node) -> bool,
    ) -> Self {
        let row = |node| evidence::on(now, view, node, has_answered(node));
        let mut table: Vec<_> = view.nodes().iter().map(row).collect();
        selection::discount_flushed(&mut table);
        Self {
            now,
            view,
            table,
            promise,
        }
    }

    pub fn choose(&self) -> Result<Choice<NodeId>, NoMaster> {
        let saw_exit = self.view.saw_master_exit();
        let rules = Rules {
            pause: (self.view.is_failover_paused()).then_some(Pause { saw_exit }),
            ..self.rules(self.waited())
        };
        selection::choose(&self.table, rules).map(|choice| self.by_id(choice))
    }

    /// An operator who asks for a failover does not want to wait for absent nodes.
    pub fn choose_for_operator(
        &self,
        wanted: Option<&Address>,
    ) -> Result<Choice<NodeId>, NoMaster> {
        let mut table = self.table.clone();
        let replicas = self.view.replicas();
        for (node, row) in replicas.zip(&mut table[LAST_MASTER + 1..]) {
            row.promotable &= wanted.is_none_or(|address| node.is_at(address));
        }
        let choice = selection::choose(&table, self.rules(Waited::FailoverTimeout));
        choice.map(|choice| self.by_id(choice))
    }

    /// The replica to which a master that answers should hand over.
    pub fn choose_successor(&self, wanted: Option<&Address>) -> Option<&'a Node> {
        let is_follower = |&row: &usize| {
            let node = self.node(row);
            self.table[row].is_ready()
                && wanted.is_none_or(|address| node.is_at(address))
                && node.info().is_some_and(|it| self.view.follows_master(it))
                && flaw_of(self.now, self.view, node).is_none()
        };
        let followers: Vec<_> = (LAST_MASTER + 1..self.table.len())
            .filter(is_follower)
            .collect();
        let mut suitable = followers.clone();
        suitable.retain(|row| too_new(self.view, self.node(*row), true).is_none());
        let choose = |rows| selection::choose_successor(&self.table, rows);
        choose(&suitable)
            .or_else(|| choose(&followers))
            .map(|row| self.node(row))
    }

    /// Whether no replica has more of the old history than the restarted master.
    pub fn restart_lost_nothing(&self, ignores_down: bool) -> bool {
        selection::restart_lost_nothing(&self.table, ignores_down)
    }

    /// Whether a replica that has answered may have something that the restarted master lacks.
    pub fn has_replica_at_risk(&self) -> bool {
        let (master, replicas) = (&self.table[LAST_MASTER], &self.table[LAST_MASTER + 1..]);
        let mut ready = replicas.iter().filter(|row| row.is_ready());
        master.presence != Presence::Silent && ready.any(|row| !row.has_no_more_than(master))
    }

    /// The node that an operator who must force a choice loses least with.
    pub fn fullest(&self) -> Option<&'a Node> {
        // A master that is merely unconfirmed holds more than any replica can show.
        if !self.view.is_sdown() && self.table[LAST_MASTER].is_ready() {
            return Some(self.view.master());
        }
        Some(self.node(*selection::by_data(&self.table).first()?))
    }

    pub fn holdings(&self) -> Vec<Holding> {
        let holding = |(node, row): (&Node, &Evidence)| Holding {
            node: node.address().clone(),
            holds: explanation::of_row(row),
        };
        self.rows().map(holding).collect()
    }

    pub fn explain(&self, refusal: NoMaster) -> String {
        explanation::of_refusal(self.now, self.view, refusal)
    }

    /// What is lost if `target` becomes the master whatever the others hold.
    pub fn explain_loss(&self, target: NodeId) -> String {
        let kept = self.rows().position(|(node, _)| node.id() == target);
        let kept = kept.expect("every node has a row");
        let entry = |row: usize| (self.node(row).address(), &self.table[row]);
        let given_up = selection::given_up_for(&self.table, kept);
        explanation::of_loss(entry(kept), given_up.into_iter().map(entry))
    }

    fn rules(&self, waited: Waited) -> Rules<'_> {
        Rules {
            promise: self.promise.as_ref(),
            master_restarted: self.view.is_restarted(),
            waited,
            pause: None,
        }
    }

    fn by_id(&self, choice: Choice) -> Choice<NodeId> {
        Choice {
            target: self.node(choice.target).id(),
            donor: choice.donor.map(|row| self.node(row).id()),
        }
    }

    /// The wait begins with the first node that is back, however long the site was dark.
    fn waited(&self) -> Waited {
        let ready = self.rows().filter(|(_, row)| row.is_ready());
        let first_back = ready.map(|(node, _)| node.observed.met_at()).min();
        let began_at = first_back.max(self.view.sdown_since());
        match self.now - began_at.unwrap_or(self.now) {
            waited if waited < self.view.settings().down_after => Waited::Briefly,
            waited if waited < self.view.settings().failover_timeout => Waited::DownAfter,
            _ => Waited::FailoverTimeout,
        }
    }

    fn rows(&self) -> impl Iterator<Item = (&Node, &Evidence)> {
        self.view.nodes().iter().zip(&self.table)
    }

    fn node(&self, row: usize) -> &'a Node {
        &self.view.nodes().iter().as_slice()[row]
    }
}
