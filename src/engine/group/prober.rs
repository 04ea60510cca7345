//! Keeps the links open, and asks nodes and voters their questions: in quick succession after each
//! turn of events, and then ever more slowly.

use std::time::Duration;

use super::view::View;
use crate::engine::command::Command;
use crate::engine::context::{Context, LinkId};
use crate::engine::info::Info;
use crate::engine::limits::PATIENCE;
use crate::engine::link::Upkeep;
use crate::engine::node::{FULL_INFO_PERIOD, Node, Periods};
use crate::engine::peer::Peer;
use crate::engine::time::Time;

const PERIOD_MIN: Duration = Duration::from_millis(2);
/// There may be thousands of observers, and events tell them when to look.
const OBSERVER_PERIOD_MIN: Duration = Duration::from_millis(100);

/// Redis may say that it is shutting down for only one tick of its timer, which is 100 ms.
const PULSE_PERIOD: Duration = Duration::from_millis(50);

pub(super) struct Prober {
    /// Tells this group's links from those of the engine's other groups.
    group: u32,
    situation: Situation,
    situation_since: Time,
}

/// Whatever the group is waiting for. The default is a group at peace.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Situation {
    pub sdown: bool,
    pub stopping: bool,
    pub doubting: bool,
    pub odown: bool,
    pub held: bool,
    pub uncommitted: bool,
    pub grant_awaited: bool,
    pub repair_blocked: bool,
    pub voter_busy: bool,
    pub voter_learning: bool,
    pub failover_requested: bool,
    /// When our own failover entered its present step.
    pub step_at: Option<Time>,
    /// The epoch in which we want votes.
    pub election: Option<u64>,
}

impl Prober {
    pub fn new(group: u32) -> Self {
        Self {
            group,
            situation: Situation::default(),
            situation_since: Time::ZERO,
        }
    }

    pub fn has_opened(&self, link: LinkId) -> bool {
        link.group == self.group
    }

    pub fn advance(&mut self, context: &mut Context, view: &mut View, situation: Situation) {
        let period = self.set_pace(context, view, situation);
        let (name, settings) = (view.nodes().name().clone(), view.settings());
        let upkeep = Upkeep {
            group: self.group,
            master: &name,
            master_address: &view.master().address().clone(),
            config_epoch: view.epoch(),
            timeout: settings.down_after.max(Duration::from_secs(1)),
            backoff_divisor: 2,
            backoff_max: settings.poll_period(),
        };
        let usual = Periods {
            ping: settings.poll_period(),
            info: period,
            full_info: FULL_INFO_PERIOD,
            pulse: None,
        };
        for id in view.nodes().ids() {
            let (mut link_upkeep, mut periods) = (upkeep, usual);
            if view.nodes().is_master(id) {
                pace_master(context, view, &mut link_upkeep, &mut periods);
            } else if view[id].info().is_some_and(Info::is_master) {
                // A second master expires keys by itself, so its count of keys means little without
                // its count of expired ones, which only the full INFO has.
                periods.full_info = Duration::ZERO;
            }
            view[id].probe(context, link_upkeep, periods);
            view[id].exchange_hellos(context, upkeep);
        }
        let question = |peer| question(context, view, situation, peer);
        let questions: Vec<_> = view.voters().iter().map(question).collect();
        for (peer, question) in view.each_peer_mut().zip(questions) {
            peer.probe(context, upkeep, period, question);
        }
        view.probe_applicants(context, upkeep);
    }

    /// Returns how long to wait between polls.
    fn set_pace(&mut self, context: &Context, view: &mut View, situation: Situation) -> Duration {
        let usual = view.settings().poll_period();
        let before = std::mem::replace(&mut self.situation, situation);
        if situation == Situation::default() {
            return usual;
        }
        if situation != before || self.situation_since < view.changed_at() {
            self.situation_since = context.now;
            view.ask_everyone_soon();
        }
        // Every voter polls every other, so the work grows with the square of their number.
        let crowd = (view.voters().iter().len() as u32 / 2).max(1);
        let least = match context.membership.observer && !situation.uncommitted {
            true => OBSERVER_PERIOD_MIN,
            false => PERIOD_MIN * crowd * crowd,
        };
        let lasted = context.now - self.situation_since;
        (lasted / 2).max(least).min(usual)
    }
}

fn pace_master(context: &Context, view: &View, upkeep: &mut Upkeep, periods: &mut Periods) {
    if !context.membership.observer {
        periods.ping = view.settings().ping_period();
        let has_heir = view.replicas().any(Node::is_counted);
        periods.pulse = (view.settings().failover_on_stop && has_heir).then_some(PULSE_PERIOD);
        // A restarted master must be noticed before its replicas reconnect to it.
        (upkeep.backoff_divisor, upkeep.backoff_max) = (200, Duration::from_millis(100));
    }
    if view.is_restarted() {
        // Whether it has lost keys depends on how many expired, which only the full INFO tells.
        periods.full_info = Duration::ZERO;
    } else if view.count_unlinked() > 0 {
        // Its count of full copies shows a replica that fails again and again.
        periods.full_info = PATIENCE;
    }
}

/// What to ask a voter along with its report: its opinion of the master, or its vote too.
fn question(context: &Context, view: &View, situation: Situation, peer: &Peer) -> Option<Command> {
    let election = situation
        .election
        .filter(|&epoch| peer.vote().epoch < epoch);
    if context.membership.observer || election.is_none() && !situation.sdown {
        return None;
    }
    // A voter looks the master up by the address under which it knows it.
    let report = peer.report().filter(|report| match election {
        Some(_) => view.may_overrule(report),
        None => view.is_named_by(report),
    });
    let address = report.map_or(view.master().address(), |report| &report.address);
    Some(Command::IsMasterDown {
        address: address.clone(),
        epoch: election.unwrap_or(context.current_epoch),
        candidate: election.map(|_| context.id.clone()),
    })
}
