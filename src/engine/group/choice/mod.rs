//! Puts the question of who should be the master to [`selection`], with all that is known of each
//! node.

mod eligibility;
mod evidence;
mod explanation;
mod promise;

pub(super) use eligibility::Eligibility;

use super::detector::Detector;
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
    detector: &'a Detector,
    table: Vec<Evidence>,
    promise: Option<Promise>,
}

#[derive(Clone, Copy)]
pub(super) struct Plan {
    pub target: NodeId,
    /// A node that may not be promoted, and has data that the target must copy first.
    pub donor: Option<NodeId>,
}

impl<'a> Survey<'a> {
    /// For a leader to act on. A node is ready only if it has answered since `since`, and since its
    /// last order.
    pub fn since(context: &Context, view: &'a View, detector: &'a Detector, since: Time) -> Self {
        let promise = promise::gather(context, view, true);
        Self::new(context.now, view, detector, promise, |node| {
            node.info_since(since).is_some()
        })
    }

    /// By the answers that were asked for after the master's present process was first seen.
    pub fn since_restart(context: &Context, view: &'a View, detector: &'a Detector) -> Self {
        Self::since(context, view, detector, view.master().observed.met_at())
    }

    /// By the latest probes, to show and to decide whether an election is worth holding.
    pub fn recent(context: &Context, view: &'a View, detector: &'a Detector) -> Self {
        let (fresh, promise) = (
            view.fresh_since(context.now),
            promise::gather(context, view, false),
        );
        Self::new(context.now, view, detector, promise, |node| {
            node.last_info_since(fresh).is_some()
        })
    }

    fn new(
        now: Time,
        view: &'a View,
        detector: &'a Detector,
        promise: Option<Promise>,
        has_answered: impl Fn(&Node) -> bool,
    ) -> Self {
        let row = |node| evidence::on(now, view, detector, node, has_answered(node));
        let mut table: Vec<_> = view.nodes.iter().map(row).collect();
        selection::discount_flushed(&mut table);
        Self {
            now,
            view,
            detector,
            table,
            promise,
        }
    }

    pub fn choose(&self) -> Result<Plan, NoMaster> {
        let saw_exit = self.detector.saw_master_exit(self.view);
        let rules = Rules {
            pause: (self.view.is_failover_paused()).then_some(Pause { saw_exit }),
            ..self.rules(self.waited())
        };
        selection::choose(&self.table, rules).map(|choice| self.plan(choice))
    }

    /// An operator who asks for a failover does not want to wait for absent nodes.
    pub fn choose_for_operator(&self, wanted: Option<&Address>) -> Result<Plan, NoMaster> {
        let mut table = self.table.clone();
        let replicas = self.view.nodes.replicas();
        for (node, row) in replicas.zip(&mut table[LAST_MASTER + 1..]) {
            row.promotable &= wanted.is_none_or(|address| node.is_at(address));
        }
        let choice = selection::choose(&table, self.rules(Waited::FailoverTimeout));
        choice.map(|choice| self.plan(choice))
    }

    /// The replica to which a master that answers should hand over.
    pub fn choose_successor(&self, wanted: Option<&Address>) -> Option<&'a Node> {
        let eligibility = Eligibility::new(self.now, self.view, self.detector);
        let is_follower = |&row: &usize| {
            let node = self.node(row);
            self.table[row].is_ready()
                && wanted.is_none_or(|address| node.is_at(address))
                && node.info().is_some_and(|it| self.view.follows_master(it))
                && eligibility.flaw_of(node).is_none()
        };
        let followers: Vec<_> = (LAST_MASTER + 1..self.table.len())
            .filter(is_follower)
            .collect();
        selection::choose_successor(&self.table, &followers).map(|row| self.node(row))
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
        if !self.detector.is_sdown() && self.table[LAST_MASTER].is_ready() {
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
        let eligibility = Eligibility::new(self.now, self.view, self.detector);
        explanation::of_refusal(refusal, |row| self.node(row).address(), eligibility)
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

    fn plan(&self, choice: Choice) -> Plan {
        Plan {
            target: self.node(choice.target).id(),
            donor: choice.donor.map(|row| self.node(row).id()),
        }
    }

    /// The wait begins with the first node that is back, however long the site was dark.
    fn waited(&self) -> Waited {
        let ready = self.rows().filter(|(_, row)| row.is_ready());
        let first_back = ready.map(|(node, _)| node.observed.met_at()).min();
        let began_at = first_back.max(self.detector.sdown_since());
        match self.now - began_at.unwrap_or(self.now) {
            waited if waited < self.view.settings().down_after => Waited::Briefly,
            waited if waited < self.view.settings().failover_timeout => Waited::DownAfter,
            _ => Waited::FailoverTimeout,
        }
    }

    fn rows(&self) -> impl Iterator<Item = (&Node, &Evidence)> {
        self.view.nodes.iter().zip(&self.table)
    }

    fn node(&self, row: usize) -> &'a Node {
        &self.view.nodes.iter().as_slice()[row]
    }
}
