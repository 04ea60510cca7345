//! One proxy's worker: gives its apps, links and exchanges their turns, stops as at `SIGTERM`,
//! and hands its clients over as in an upgrade.

use super::app::ModelApp;
use super::exchanges::ExchangeEnds;
use super::links::LinkEnds;
use super::plane::{Plane, Work};
use super::seats::AppSeat;
use super::workload::Habit;
use crate::config::{InDoubt, MasterConfig};
use crate::engine::Time;
use crate::proxy::simulated::{Multiplexer, Parcel, SHUTDOWN_GRACE, SocketOf, Task, Wake};
use crate::route::Route;
use crate::simulator::clock::WorkerEvent;
use crate::simulator::env::Env;
use crate::simulator::layout::ms;
use crate::simulator::servers::Servers;

pub(super) const SEATS: usize = 3;
/// The seats beyond those, which are taken only for announcements.
pub(super) const ANNOUNCER: usize = SEATS;
pub(super) const AUDIENCE: usize = SEATS + 1;
/// More in one instant would be a busy loop.
const TURNS_MAX: usize = 10_000;
const STOP_POLL: Time = ms(20);
const QUIET_POLL: Time = ms(1);
const QUIET_PATIENCE: Time = ms(100);
const SHUTDOWN_TIMEOUT: Time = ms(2000);

pub(super) struct ModelWorker {
    plane: Plane,
    closes_in_doubt: bool,
    seats: [Option<AppSeat>; AUDIENCE + 1],
    links: LinkEnds,
    exchanges: ExchangeEnds,
    /// When the multiplexer's next timeout is planned.
    timeout: Option<Time>,
    stopping_since: Option<Time>,
    upgrading_since: Option<Time>,
}

/// How a worker ends.
pub(super) enum WorkerEnd {
    Stopped,
    /// It is ready for `hand_over`.
    Quiet,
}

impl ModelWorker {
    pub fn new(proxy: usize, config: &MasterConfig, seed: u64) -> Self {
        Self {
            plane: Plane::new(proxy, config, seed),
            closes_in_doubt: config.in_doubt == InDoubt::Close,
            seats: Default::default(),
            links: LinkEnds::default(),
            exchanges: ExchangeEnds::default(),
            timeout: None,
            stopping_since: None,
            upgrading_since: None,
        }
    }

    pub fn configure(&mut self, config: &MasterConfig) {
        self.plane.multiplexer().configure(config);
        self.closes_in_doubt = config.in_doubt == InDoubt::Close;
    }

    pub fn kill(self, env: &mut Env) {
        self.links.abandon(env);
        self.exchanges.abandon(env);
    }

    pub fn connected_apps(&self) -> impl Iterator<Item = &ModelApp> {
        let seats = self.seats.iter().flatten();
        seats.filter(|it| it.client().is_some()).map(|it| &it.app)
    }

    pub fn app_in(&self, seat: usize) -> Option<&ModelApp> {
        self.seats[seat].as_ref().map(|it| &it.app)
    }

    /// It is called in the middle of the engine's turn, so the worker's own turns are only planned.
    pub fn follow_route(&mut self, env: &mut Env, route: &Route) {
        let served = |it: &Multiplexer| it.nodes().master().filter(|id| it.nodes().is_serving(*id));
        let before = served(self.plane.multiplexer());
        self.plane.with(|it| it.handle_route(route, env.now()));
        if before.is_some() && before != served(self.plane.multiplexer()) {
            env.ledger
                .freshness
                .note_master_lost(self.plane.proxy, env.clock.now());
        }
        self.plan(env, Time::ZERO, WorkerEvent::Timeout);
    }

    pub fn sweep(&mut self, now: Time) {
        self.plane.with(|multiplexer| {
            let backends: Vec<_> = multiplexer.nodes().iter().map(|(id, _)| id).collect();
            // Old failures are forgotten. A connection that still fails will say so again.
            for backend in backends {
                multiplexer.handle_connect_outcome(backend, false);
            }
            multiplexer.sweep(now);
        });
    }

    /// Has the app in this seat send a pipeline. If the seat is free, one with `habit` takes it first.
    pub fn send(
        &mut self,
        env: &mut Env,
        seat: usize,
        habit: Habit,
        lifetime: Option<u8>,
        apps_made: &mut usize,
    ) {
        if self.stopping_since.is_none() {
            self.seats[seat].take_if(|it| it.client().is_none());
            let seat = self.seats[seat].get_or_insert_with(|| {
                *apps_made += 1;
                AppSeat::connect(&mut self.plane, *apps_made, habit)
            });
            seat.send(env, &mut self.plane, lifetime);
        }
    }

    pub fn begin_upgrade(&mut self, env: &mut Env) {
        if self.stopping_since.or(self.upgrading_since).is_none() {
            self.upgrading_since = Some(env.now());
            self.plane.with(|it| it.pause_intake(true));
            self.plan(env, QUIET_POLL, WorkerEvent::Upgrading);
        }
    }

    /// Moves every client to a new multiplexer, through the bytes that two processes would exchange.
    pub fn hand_over(&mut self, env: &mut Env, config: &MasterConfig, seed: u64) {
        env.trace(format_args!("proxy {} is upgraded", self.plane.proxy));
        let (mut plane, mut links) = (self.plane.successor(config, seed), LinkEnds::default());
        let parcels = self
            .plane
            .multiplexer()
            .suspend(|link| self.links.unread(link));
        let seal = |(parcel, owners)| (rmp_serde::to_vec_named(&parcel).unwrap(), owners);
        let mut moved = Vec::new();
        for (bytes, owners) in Vec::from_iter(parcels.into_iter().map(seal)) {
            let parcel: Parcel = rmp_serde::from_slice(&bytes).unwrap();
            for pair in Vec::into_iter(owners).zip(plane.with(|it| it.resume(parcel))) {
                match pair {
                    (SocketOf::Client(old), SocketOf::Client(new)) => moved.push((old, new)),
                    (SocketOf::Link(old, ()), SocketOf::Link(new, unread)) => {
                        self.links
                            .pass_on(old, &mut links, &mut plane, (new, unread))
                    }
                    _ => panic!("the sockets of a parcel have changed places"),
                }
            }
        }
        for seat in self
            .seats
            .iter_mut()
            .flatten()
            .filter(|it| it.client().is_some())
        {
            let found = moved.iter().find(|(old, _)| seat.client() == Some(*old));
            seat.resume(found.expect("every app is handed over").1);
            seat.wake(&mut plane);
        }
        std::mem::replace(&mut self.links, links).abandon(env);
        std::mem::take(&mut self.exchanges).abandon(env);
        (self.plane, self.timeout, self.upgrading_since) = (plane, None, None);
    }

    pub fn begin_stop(&mut self, env: &mut Env) {
        if self.stopping_since.or(self.upgrading_since).is_none() {
            self.stopping_since = Some(env.now());
            self.plane.with(Multiplexer::begin_shutdown);
            env.trace(format_args!(
                "the worker of proxy {} is stopping",
                self.plane.proxy
            ));
            self.plan(env, STOP_POLL, WorkerEvent::Stopping);
        }
    }

    pub fn play(
        &mut self,
        env: &mut Env,
        nodes: &mut Servers,
        event: WorkerEvent,
    ) -> Option<WorkerEnd> {
        let (plane, mut seats) = (&mut self.plane, self.seats.iter_mut().flatten());
        match event {
            WorkerEvent::Timeout => {
                self.timeout.take_if(|at| *at <= env.now());
                plane.wake(Wake::Timer);
            }
            WorkerEvent::Stopping => return self.continue_stop(env).then_some(WorkerEnd::Stopped),
            WorkerEvent::Upgrading => return self.continue_upgrade(env),
            WorkerEvent::AppTimeout { app }
                if let Some(seat) = seats.find(|it| it.number == app) =>
            {
                seat.wake(plane)
            }
            WorkerEvent::Handshake { app }
                if let Some(seat) = seats.find(|it| it.number == app) =>
            {
                seat.answer_handshake(env, nodes, plane)
            }
            WorkerEvent::Dial { wire } if let Some(link) = self.links.on_wire(wire) => {
                self.links.dial(env, nodes, plane, link)
            }
            WorkerEvent::Dial { wire } if let Some(id) = self.exchanges.on_wire(wire) => {
                self.exchanges.dial(env, nodes, plane, id)
            }
            WorkerEvent::Ready { wire } if let Some(link) = self.links.on_wire(wire) => {
                plane.wake(Wake::Link(link))
            }
            WorkerEvent::Ready { wire } if let Some(id) = self.exchanges.on_wire(wire) => {
                self.exchanges.turn(env, plane, id)
            }
            WorkerEvent::Silence { wire }
                if nodes.callers[wire].is_paused()
                    && let Some(link) = self.links.on_wire(wire) =>
            {
                plane.with(|multiplexer| multiplexer.handle_link_stuck(link))
            }
            _ => {}
        }
        None
    }

    /// Starts tasks and gives turns until nothing is left to do. Adds the writes that apps were told of.
    pub fn work(&mut self, env: &mut Env, nodes: &mut Servers, acknowledged: &mut Vec<usize>) {
        let is_stopping = self.stopping_since.is_some();
        for _ in 0..TURNS_MAX {
            let (plane, mut seats) = (&mut self.plane, self.seats.iter_mut().flatten());
            match plane.next_work(&mut env.clock.random) {
                None => return,
                Some(Work::Task(Task::Connect(order))) => self.links.open(env, nodes, plane, order),
                Some(Work::Task(Task::Dial(order))) => {
                    self.exchanges.open(env, nodes, plane, &order)
                }
                Some(Work::Task(Task::FindApps { .. })) => {
                    unreachable!("no app asks for the others")
                }
                Some(Work::Task(Task::ProbeMaster)) => plane.hint(env),
                Some(Work::Turn(Wake::Link(link))) => {
                    // A blocked app is closed if it has left, as on Redis, or with `in_doubt = "close"`.
                    let must_spare_pops =
                        is_stopping && !self.closes_in_doubt && seats.all(|it| !it.app.has_left());
                    self.links.turn(env, nodes, plane, link, must_spare_pops);
                }
                Some(Work::Turn(Wake::Exchange(id))) => self.exchanges.turn(env, plane, id),
                Some(Work::Turn(Wake::Timer)) => self.turn_timer(env),
                Some(Work::Turn(Wake::Client(client))) => {
                    if let Some(seat) = seats.find(|it| it.client() == Some(client)) {
                        acknowledged.extend(seat.turn(
                            env,
                            plane,
                            self.closes_in_doubt,
                            is_stopping,
                        ));
                    }
                }
            }
        }
        panic!("the worker of proxy {} never rests", self.plane.proxy);
    }

    fn turn_timer(&mut self, env: &mut Env) {
        let now = env.now();
        match self.plane.multiplexer().poll_timeout() {
            Some(at) if at <= now => {
                self.plane
                    .with(|multiplexer| multiplexer.handle_timeout(now));
                self.plane.wake(Wake::Timer);
            }
            Some(at) if self.timeout.is_none_or(|planned| at < planned) => {
                self.timeout = Some(at);
                self.plan(env, at - now, WorkerEvent::Timeout);
            }
            _ => {}
        }
    }

    fn continue_upgrade(&mut self, env: &mut Env) -> Option<WorkerEnd> {
        let began = self.upgrading_since?;
        if self.plane.multiplexer().obstacle().is_none() {
            return Some(WorkerEnd::Quiet);
        } else if env.now() < began + QUIET_PATIENCE {
            self.plan(
                env,
                QUIET_POLL.max((env.now() - began) / 4),
                WorkerEvent::Upgrading,
            );
        } else {
            self.upgrading_since = None;
            self.plane.with(|it| it.pause_intake(false));
        }
        None
    }

    fn continue_stop(&mut self, env: &mut Env) -> bool {
        let Some(began) = self.stopping_since else {
            return false;
        };
        assert!(
            env.now() <= began + SHUTDOWN_GRACE
                || self.connected_apps().all(|app| app.unanswered() > 0),
            "an idle app holds up the shutdown of proxy {}",
            self.plane.proxy
        );
        let must_wait =
            self.plane.multiplexer().has_clients() && env.now() < began + SHUTDOWN_TIMEOUT;
        if must_wait {
            self.plan(env, STOP_POLL, WorkerEvent::Stopping);
        }
        !must_wait
    }

    fn plan(&self, env: &mut Env, delay: Time, event: WorkerEvent) {
        env.clock.plan_for_worker(delay, self.plane.proxy, event);
    }
}
