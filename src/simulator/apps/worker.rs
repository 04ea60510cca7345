//! One proxy's worker: gives its apps, links and exchanges their turns, and stops as at `SIGTERM`.

use super::app::ModelApp;
use super::exchanges::ExchangeEnds;
use super::links::LinkEnds;
use super::plane::{Plane, Work};
use super::seats::AppSeat;
use super::workload::Habit;
use crate::config::{InDoubt, MasterConfig};
use crate::engine::Time;
use crate::proxy::simulated::{Multiplexer, SHUTDOWN_GRACE, Task, Wake};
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
        self.plane.with(|it| it.handle_route(route, env.now()));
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

    pub fn begin_stop(&mut self, env: &mut Env) {
        if self.stopping_since.is_none() {
            self.stopping_since = Some(env.now());
            self.plane.with(Multiplexer::begin_shutdown);
            env.trace(format_args!(
                "the worker of proxy {} is stopping",
                self.plane.proxy
            ));
            self.plan(env, STOP_POLL, WorkerEvent::Stopping);
        }
    }

    /// Returns whether the worker has finished stopping.
    pub fn play(&mut self, env: &mut Env, nodes: &mut Servers, event: WorkerEvent) -> bool {
        let (plane, mut seats) = (&mut self.plane, self.seats.iter_mut().flatten());
        match event {
            WorkerEvent::Timeout => {
                self.timeout.take_if(|at| *at <= env.now());
                plane.wake(Wake::Timer);
            }
            WorkerEvent::Stopping => return self.continue_stop(env),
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
        false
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
