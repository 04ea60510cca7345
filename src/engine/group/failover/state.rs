//! How far a failover has got.

use std::time::Duration;

use super::reconfiguration::Reconfiguration;
use crate::config::Address;
use crate::engine::context::Context;
use crate::engine::event::Abort;
use crate::engine::group::authority::Authority;
use crate::engine::group::nodes::Nodes;
use crate::engine::group::view::View;
use crate::engine::history::Position;
use crate::engine::id::Id;
use crate::engine::node::{Node, NodeId};
use crate::engine::report::Activity;
use crate::engine::request::FailoverMode;
use crate::engine::time::Time;
use crate::status::FailoverStatus;

pub(in crate::engine::group) struct Failover {
    pub(super) epoch: u64,
    pub(super) trigger: Trigger,
    /// An operator forced it while no majority could be reached.
    pub(super) alone: bool,
    /// It moves a master that answers.
    pub(super) switchover: bool,
    pub(super) started_at: Time,
    pub(super) step: Step,
    pub(super) step_at: Time,
    /// A choice rests only on answers asked for since then.
    pub(super) survey_at: Time,
    pub(super) reconfiguration: Reconfiguration,
}

#[derive(Clone, PartialEq)]
pub(in crate::engine::group) enum Trigger {
    Down,
    Operator {
        to: Option<Address>,
        mode: FailoverMode,
    },
    /// The master is sound, and only needs naming again under a new epoch.
    Unresolved,
}

/// The target is named by its run id, so that a restart cannot slip another process into its place.
#[derive(PartialEq)]
pub(in crate::engine::group) enum Step {
    Elect,
    Select,
    /// Apps finish the transactions that began with `WATCH`, which could not move to another node.
    Notify(Id),
    /// The master pauses its writes, and the target catches up.
    Pause(Id),
    /// The master steps down.
    HandOver(Id),
    /// The master ends its pause, and as a replica refuses the writes that it held.
    Release(Id),
    /// The target is checked against the master's final offset.
    Verify(Id),
    /// The target copies a node that has more and may not be promoted.
    CatchUp {
        target: Id,
        donor: Id,
    },
    /// `held` is what the target had when it was chosen.
    Promote {
        target: Id,
        held: Held,
    },
    /// The master has been named, and the other nodes are pointed at it.
    Reconfigure,
}

#[derive(Clone, Copy, PartialEq)]
pub(in crate::engine::group) struct Held {
    pub(super) position: Option<Position>,
    pub(super) has_keys: bool,
}

/// How a step ends.
pub(in crate::engine::group) enum StepEnd {
    Enter(Step),
    /// This node is our epoch's master.
    Name(NodeId),
    Abort(Abort),
    End,
}

impl Failover {
    pub fn new(now: Time, epoch: u64, trigger: Trigger, alone: bool) -> Self {
        Self {
            epoch,
            trigger,
            alone,
            switchover: false,
            started_at: now,
            step: Step::Elect,
            step_at: now,
            survey_at: now,
            reconfiguration: Reconfiguration::default(),
        }
    }

    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    pub fn step_at(&self) -> Time {
        self.step_at
    }

    pub fn is_alone(&self) -> bool {
        self.alone
    }

    pub fn is_switchover(&self) -> bool {
        self.switchover
    }

    /// An election that only reaffirms the master stays out of Sentinel's events, which would make
    /// clients look for a new master.
    pub fn is_announced(&self) -> bool {
        self.trigger != Trigger::Unresolved
    }

    pub fn has_named_master(&self) -> bool {
        self.step == Step::Reconfigure
    }

    /// Whether the master's writes are paused, and it has not yet been told to step down.
    pub fn is_pausing(&self) -> bool {
        matches!(self.step, Step::Pause(_))
    }

    /// Sentinel's flag for this node's part in the failover.
    pub fn flag_of(&self, node: &Node) -> Option<&'static str> {
        match &self.step {
            Step::Promote { target, .. } if node.run_id() == Some(target) => Some("promoted"),
            _ => self.reconfiguration.flag_of(node.id()),
        }
    }

    pub fn activity(&self) -> Activity {
        match self.step {
            Step::Elect => Activity::Candidate,
            Step::Reconfigure => Activity::Reconfiguring,
            _ => Activity::Leading,
        }
    }

    pub fn authority(&self) -> Authority {
        match self.step {
            _ if self.alone => Authority::Operator,
            Step::Reconfigure => Authority::Reconfiguration,
            _ => Authority::Leader { epoch: self.epoch },
        }
    }

    /// The election has a timeout of its own, and the reconfiguration gets a full one again.
    pub fn has_timed_out(&self, context: &mut Context, timeout: Duration) -> bool {
        match self.step {
            Step::Elect => false,
            Step::Reconfigure => context.reached(self.step_at + timeout),
            _ => context.reached(self.started_at + timeout),
        }
    }

    pub fn status(&self, now: Time, nodes: &Nodes) -> FailoverStatus {
        let (state, target) = match &self.step {
            Step::Elect => ("wait_start", None),
            Step::Select => ("select_slave", None),
            Step::Notify(target)
            | Step::Pause(target)
            | Step::HandOver(target)
            | Step::Release(target)
            | Step::Verify(target)
            | Step::CatchUp { target, .. } => ("send_slaveof_noone", Some(target)),
            Step::Promote { target, .. } => ("wait_promotion", Some(target)),
            Step::Reconfigure => ("reconf_slaves", nodes.master().run_id()),
        };
        let target = target.and_then(|run_id| nodes.running(run_id));
        FailoverStatus {
            state: state.to_owned(),
            epoch: self.epoch,
            forced: matches!(self.trigger, Trigger::Operator { .. }),
            switchover: self.switchover,
            target: target.map(|node| node.address().clone()),
            elapsed_ms: now.saturating_sub(self.started_at).as_millis() as u64,
        }
    }

    /// Goes on to point the other nodes at `master`, which is about to be named.
    pub fn reconfigure(&mut self, context: &mut Context, view: &mut View, master: NodeId) {
        self.reconfiguration.begin(context, view, master);
        self.enter(context, Step::Reconfigure);
    }

    pub fn handle_repointed(&mut self, node: NodeId) {
        self.reconfiguration.note_sent(node);
    }

    pub fn enter(&mut self, context: &mut Context, step: Step) {
        debug_assert!(!self.has_named_master(), "an epoch names one master");
        // The first choice uses the answers that were asked for along with the votes.
        if step == Step::Select && self.step != Step::Elect {
            self.survey_at = context.now;
        }
        self.switchover |= matches!(step, Step::Notify(_));
        (self.step, self.step_at) = (step, context.now);
        context.news = true;
    }

    pub(super) fn is_forced(&self) -> bool {
        matches!(self.trigger, Trigger::Operator { mode, .. } if mode == FailoverMode::Forced)
    }
}
