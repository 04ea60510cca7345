//! One proxy's control plane: a real engine, its state file, and what it has published.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use super::clock::{Clock, Happening};
use super::layout::{Layout, Party, ms, node_address};
use super::node::Redis;
use crate::engine::simulated::Id;
use crate::engine::{
    Answer, Definition, Engine, LinkId, Membership, Refusal, Report, SavedState, Time,
};
use crate::route::{HoldReason, Route, Target};
use crate::status::MasterStatus;

/// An answer is for a socket, or with `None` for a test's own request.
pub type SimulatedEngine = Engine<Option<usize>>;

pub struct ProxyProcess {
    pub stalled: bool,
    pub disk: Option<SavedState>,
    pub disk_fails: bool,
    /// Its worker is given no route, so that nothing is written through it.
    pub is_idle: bool,
    /// The answer to a test's own request.
    pub answer: Option<Result<Answer, Refusal>>,
    /// The socket of each of the engine's links.
    pub links: BTreeMap<LinkId, usize>,
    index: usize,
    id: Id,
    /// How often it has started.
    life: u32,
    engine: Option<SimulatedEngine>,
    route: Route,
    report: Option<Report>,
    started_at: Time,
    wake_at: Time,
    reported_at: Time,
    saving: Option<SavedState>,
}

impl ProxyProcess {
    pub fn new(index: usize) -> Self {
        Self {
            stalled: false,
            disk: None,
            disk_fails: false,
            is_idle: false,
            answer: None,
            links: BTreeMap::new(),
            index,
            id: Id::default(),
            life: 0,
            engine: None,
            route: Route::new(Target::Hold(HoldReason::Unconfirmed)),
            report: None,
            started_at: Time::ZERO,
            wake_at: Time::MAX,
            reported_at: Time::ZERO,
            saving: None,
        }
    }

    pub fn id(&self) -> &Id {
        &self.id
    }

    pub fn is_running(&self) -> bool {
        self.engine.is_some()
    }

    pub fn is_awake(&self) -> bool {
        self.is_running() && !self.stalled
    }

    pub fn route(&self) -> &Route {
        &self.route
    }

    /// The node whose present process its route names.
    pub fn served(&self, nodes: &[Redis]) -> Option<usize> {
        let Target::Serve(served) = &self.route.target else {
            return None;
        };
        let node = nodes.iter().position(|it| **it.run_id() == served.run_id);
        node.filter(|&node| node_address(node) == served.address)
    }

    /// What the Sentinel port shows, which is only as new as the last published status.
    pub fn report(&self) -> Option<&Report> {
        self.report.as_ref()
    }

    pub fn status(&self) -> MasterStatus {
        let engine = self.engine.as_ref().expect("it runs");
        engine.status(0).masters.remove(0)
    }

    pub fn problems(&self) -> Vec<String> {
        self.status().problems().map(ToString::to_string).collect()
    }

    /// The engine and its own time, unless the process is dead or stalled.
    pub fn engine(&mut self, now: Time) -> Option<(&mut SimulatedEngine, Time)> {
        let engine = self.engine.as_mut().filter(|_| !self.stalled)?;
        Some((engine, now - self.started_at))
    }

    /// What its config file says.
    pub fn config(&self, layout: &Layout) -> (Membership, Vec<Definition>) {
        let listed = layout.all_voters().filter(|_| layout.lists_peers);
        let membership = Membership {
            observer: self.index >= layout.voters,
            peers: listed.map(Party::address).collect(),
            ..Membership::voter_at(&Party::Proxy(self.index).address())
        };
        (membership, vec![Definition::from(&layout.master)])
    }

    pub fn start(&mut self, clock: &mut Clock, layout: &Layout) {
        let ((membership, definitions), now) = (self.config(layout), clock.now());
        let id = format!("{:04x}-{}-{}", clock.random.u16(..), self.index, self.life);
        let state = (self.disk.clone()).unwrap_or_else(|| SavedState::new(id.into()));
        self.disk = Some(state.clone()).filter(|_| !membership.observer);
        self.id = state.id.clone();
        let seed = clock.random.u64(..);
        self.engine = Some(Engine::new(state, membership, definitions, now, seed));
        (self.life, self.started_at, self.wake_at) = (self.life + 1, now, Time::MAX);
    }

    pub fn stop(&mut self, clock: &mut Clock) {
        // A write that was under way may or may not have reached the disk.
        let written = (self.saving.take()).filter(|_| !self.disk_fails && clock.random.bool());
        self.disk = written.or(self.disk.take());
        (self.engine, self.report, self.stalled) = (None, None, false);
        self.route = Route::new(Target::Hold(HoldReason::Unconfirmed));
    }

    /// Has a turn come after `delay` at the latest.
    pub fn set_alarm(&mut self, clock: &mut Clock, delay: Time) {
        if clock.now() + delay < self.wake_at {
            self.wake_at = clock.now() + delay;
            clock.schedule(delay, Happening::Wake(self.index));
        }
    }

    /// Returns whether the alarm is due, and if so clears it.
    pub fn take_alarm(&mut self, now: Time) -> bool {
        let is_due = self.wake_at <= now;
        if is_due {
            self.wake_at = Time::MAX;
        }
        is_due
    }

    pub fn start_save(&mut self, clock: &mut Clock, delay: Time, state: SavedState) {
        let (proxy, life) = (self.index, self.life);
        self.saving = Some(state);
        clock.schedule(delay, Happening::Saved { proxy, life });
    }

    /// Returns the outcome, unless the process that began the write has died or is stalled.
    pub fn finish_save(&mut self, clock: &mut Clock, life: u32) -> Option<Result<(), String>> {
        let state = self.saving.take_if(|_| self.life == life)?;
        if self.stalled {
            self.start_save(clock, ms(50), state);
            return None;
        } else if self.disk_fails {
            return Some(Err("the disk is full".to_owned()));
        }
        self.disk = Some(state);
        Some(Ok(()))
    }

    pub fn reported_at(&self) -> Time {
        self.reported_at
    }

    pub fn publish_report(&mut self, now: Time, report: Report) {
        (self.report, self.reported_at) = (Some(report), now);
    }

    pub fn publish_route(&mut self, route: Route) {
        self.route = route;
    }
}

impl Display for ProxyProcess {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if !self.is_running() {
            return write!(out, "proxy {} is dead", self.index);
        }
        let (index, status, problems) = (self.index, self.status(), self.problems());
        let (master, epoch) = (&status.node.address, status.config_epoch);
        let (hold, vote, failover) = (&status.hold, &status.vote, &status.failover);
        write!(
            out,
            "proxy {index} names {master} in epoch {epoch}, hold {hold:?}, {vote:?}, {failover:?}, {problems:?}"
        )
    }
}
