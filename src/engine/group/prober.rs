//! Keeps the links open, and asks nodes and voters their questions: in quick succession after each
//! turn of events, and then ever more slowly.

use std::time::Duration;

use super::view::View;
use crate::config::Address;
use crate::engine::command::Command;
use crate::engine::context::{Context, LinkId};
use crate::engine::hello::Hello;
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
        let (name, settings) = (view.nodes.name().clone(), view.settings());
        let upkeep = Upkeep {
            group: self.group,
            master: &name,
            timeout: settings.down_after.max(Duration::from_secs(1)),
            backoff_divisor: 2,
            backoff_max: settings.poll_period(),
        };
        let (master_address, config_epoch) = (view.master().address().clone(), view.config.epoch());
        let hello = |context: &Context, local: Option<&Address>| {
            Some(Hello {
                address: own_address(context, local)?,
                id: context.id.clone(),
                current_epoch: context.current_epoch,
                master: name.clone(),
                master_address: master_address.clone(),
                config_epoch,
            })
        };
        for id in view.nodes.ids() {
            let (link_upkeep, periods) = match view.nodes.is_master(id) {
                true => for_master(context, view, upkeep, period),
                false => (upkeep, for_replica(view, &view.nodes[id], period)),
            };
            view.nodes[id].probe(context, link_upkeep, periods);
            view.nodes[id].exchange_hellos(context, upkeep, hello);
        }
        let questions = view.voters.iter();
        let questions: Vec<_> = questions
            .map(|peer| question(context, view, situation, peer))
            .collect();
        for (peer, question) in view.voters.iter_mut().zip(questions) {
            if peer.keep_in_touch(context, upkeep, hello) {
                peer.poll(context, &name, period, question);
            }
        }
        view.voters.probe_applicants(context, upkeep);
    }

    /// Returns how long to wait between polls.
    fn set_pace(&mut self, context: &Context, view: &mut View, situation: Situation) -> Duration {
        let usual = view.settings().poll_period();
        let before = std::mem::replace(&mut self.situation, situation);
        if situation == Situation::default() {
            return usual;
        }
        if situation != before || self.situation_since < view.config.changed_at() {
            self.situation_since = context.now;
            for node in view.nodes.iter_mut() {
                node.connection.ask_soon();
            }
            view.voters.iter_mut().for_each(Peer::ask_soon);
        }
        // Every voter polls every other, so the work grows with the square of their number.
        let crowd = (view.voters.iter().len() as u32 / 2).max(1);
        let least = match context.membership.observer && !situation.uncommitted {
            true => OBSERVER_PERIOD_MIN,
            false => PERIOD_MIN * crowd * crowd,
        };
        let lasted = context.now - self.situation_since;
        (lasted / 2).max(least).min(usual)
    }
}

fn usual_periods(view: &View, info: Duration) -> Periods {
    Periods {
        ping: view.settings().poll_period(),
        info,
        full_info: FULL_INFO_PERIOD,
        pulse: None,
    }
}

fn for_replica(view: &View, node: &Node, info_period: Duration) -> Periods {
    let mut periods = usual_periods(view, info_period);
    if node.info().is_some_and(Info::is_master) {
        // It expires keys by itself, so its count of them is judged with its count of expired ones.
        periods.full_info = Duration::ZERO;
    }
    periods
}

fn for_master<'a>(
    context: &Context,
    view: &View,
    mut upkeep: Upkeep<'a>,
    info_period: Duration,
) -> (Upkeep<'a>, Periods) {
    let mut periods = usual_periods(view, info_period);
    if !context.membership.observer {
        periods.ping = view.settings().ping_period();
        let has_heir = view.nodes.replicas().any(Node::is_counted);
        periods.pulse = (view.settings().failover_on_stop && has_heir).then_some(PULSE_PERIOD);
        // A restarted master must be noticed before its replicas reconnect to it.
        (upkeep.backoff_divisor, upkeep.backoff_max) = (200, Duration::from_millis(100));
    }
    if view.is_restarted() {
        // Its count of keys is judged together with its count of expired ones.
        periods.full_info = Duration::ZERO;
    } else if view.count_unlinked() > 0 {
        // Its count of full copies shows a replica that fails again and again.
        periods.full_info = PATIENCE;
    }
    (upkeep, periods)
}

/// Where other voters can reach this one. `None` for an observer, which says no hellos.
fn own_address(context: &Context, local: Option<&Address>) -> Option<Address> {
    let membership = Some(&context.membership).filter(|it| !it.observer)?;
    membership.address(local)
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
