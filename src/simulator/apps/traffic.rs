//! The workers of all proxies, and when their apps send.

use super::worker::{ANNOUNCER, AUDIENCE, ModelWorker, SEATS, WorkerEnd};
use super::workload::Habit;
use crate::config::{Connections, InDoubt, MasterConfig};
use crate::engine::Time;
use crate::route::Route;
use crate::simulator::checks::MAX_AGE;
use crate::simulator::clock::{Happening, TrafficEvent, WorkerEvent};
use crate::simulator::env::Env;
use crate::simulator::layout::{Party, ms};
use crate::simulator::network::Direction;
use crate::simulator::process::ProxyProcess;
use crate::simulator::servers::{Servers, data};
use crate::simulator::wires::Chunk;

/// One pipeline in this many comes with an upgrade of its proxy.
const UPGRADE_RARITY: u8 = 40;

/// The data plane's settings that a seed chooses.
#[derive(Clone, Copy)]
struct TrafficSettings {
    hold_timeout: Time,
    connections: Connections,
    subscriptions: Connections,
    /// One in this many of an app's pipelines is its last.
    lifetime: u8,
    in_doubt: InDoubt,
}

pub struct AppTraffic {
    /// By proxy, while it runs.
    workers: Vec<Option<ModelWorker>>,
    settings: Option<TrafficSettings>,
    apps_made: usize,
    is_ending: bool,
}

impl AppTraffic {
    pub fn new(env: &mut Env) -> Self {
        env.clock.plan(Time::ZERO, TrafficEvent::NextRequests);
        env.clock.plan(ms(1000), TrafficEvent::Sweep);
        Self {
            workers: (0..env.layout.proxies()).map(|_| None).collect(),
            settings: None,
            apps_made: 0,
            is_ending: false,
        }
    }

    /// Chooses the data plane's settings, and begins to cut its connections.
    pub fn disturb(&mut self, env: &mut Env) {
        let random = &mut env.clock.random;
        env.network.cut_rate = [0.0, 0.005, 0.02, 0.05][random.usize(..4)];
        let in_doubt = match random.u8(..8) {
            0 => InDoubt::Close,
            1 => InDoubt::Resend,
            2 => InDoubt::Error,
            _ => InDoubt::Resolve,
        };
        let subscriptions = [Connections::Shared, Connections::Dedicated][random.usize(..2)];
        env.ledger.set_policy(in_doubt, subscriptions);
        self.settings = Some(TrafficSettings {
            hold_timeout: ms([150, 1000, 6000][random.usize(..3)]),
            connections: match random.u8(..6) {
                0 => Connections::Dedicated,
                _ => Connections::Shared,
            },
            subscriptions,
            lifetime: [2, 30, 30, 30][random.usize(..4)],
            in_doubt,
        });
        (0..self.workers.len()).for_each(|proxy| self.configure_worker(env, proxy));
    }

    /// From now on, apps send nothing new.
    pub fn end(&mut self) {
        self.is_ending = true;
    }

    /// Describes an app that still lacks a reply, or a probe on one of its channels.
    pub fn unserved_app(&self, env: &Env, nodes: &Servers) -> Option<String> {
        let connected = || (self.workers.iter().flatten()).flat_map(ModelWorker::connected_apps);
        connected().find_map(|app| {
            if let Some(command) = app.oldest_unanswered() {
                return Some(format!("{command:?} gets no reply"));
            }
            let state = app.state();
            if app.unprobed_channels() != 0 {
                return Some(format!("no message reaches a subscriber, {state:?}"));
            } else if env.ledger.shares_subscriptions() {
                return None;
            }
            let alike = connected().filter(|other| other.state() == state);
            (state.channels != 0 && nodes.callers.count_in_state(state) < alike.count())
                .then(|| format!("no connection has the state of a subscriber, {state:?}"))
        })
    }

    /// Has each proxy's audience send a pipeline. Its first one subscribes.
    pub fn gather_audience(&mut self, env: &mut Env) {
        for worker in self.workers.iter_mut().flatten() {
            let habit = Habit::Audience {
                is_resp3: env.clock.random.bool(),
            };
            worker.send(env, AUDIENCE, habit, None, &mut self.apps_made);
        }
    }

    /// Has one proxy's announcer publish, or now and then its audience send something.
    pub fn announce(&mut self, env: &mut Env) {
        let proxy = env.clock.random.usize(..self.workers.len());
        let is_by_audience = env.clock.random.u8(..6) == 0;
        if let Some(worker) = &mut self.workers[proxy] {
            let seat = match is_by_audience && worker.app_in(AUDIENCE).is_some() {
                true => AUDIENCE,
                false => ANNOUNCER,
            };
            worker.send(env, seat, Habit::Announcer, None, &mut self.apps_made);
            (env.clock).plan_for_worker(Time::ZERO, proxy, WorkerEvent::Timeout);
        }
    }

    /// Describes an audience that has not heard all of an announcer's messages, in order.
    pub fn unheard_announcement(&self) -> Option<String> {
        let apps = |seat| {
            self.workers
                .iter()
                .flatten()
                .filter_map(move |it| it.app_in(seat))
        };
        // The last fault may still have cost one its SUBSCRIBE, which it was told.
        let audiences = || apps(AUDIENCE).filter(|it| it.state().channels != 0);
        let mut pairs = apps(ANNOUNCER).flat_map(|it| audiences().map(move |other| (it, other)));
        pairs.find_map(|(announcer, audience)| {
            let said = announcer.published();
            let heard = Vec::from_iter(
                audience
                    .heard()
                    .iter()
                    .copied()
                    .filter(|it| said.contains(it)),
            );
            (heard != said || announcer.unanswered() > 0)
                .then(|| format!("the messages {said:?} are heard as {heard:?}"))
        })
    }

    pub fn start_worker(&mut self, env: &mut Env, proxy: usize) {
        let (config, seed) = (self.config(env), env.clock.next_serial());
        self.workers[proxy] = Some(ModelWorker::new(proxy, &config, seed));
    }

    pub fn configure_worker(&mut self, env: &Env, proxy: usize) {
        let config = self.config(env);
        (self.workers[proxy].iter_mut()).for_each(|worker| worker.configure(&config));
    }

    pub fn kill_worker(&mut self, env: &mut Env, proxy: usize) {
        (self.workers[proxy].take().into_iter()).for_each(|worker| worker.kill(env));
    }

    pub fn follow_route(&mut self, env: &mut Env, proxy: usize, route: &Route) {
        (self.workers[proxy].as_mut().expect("it runs")).follow_route(env, route);
    }

    /// A stalled engine does not stop its worker, which goes on by the last route.
    pub fn play(
        &mut self,
        env: &mut Env,
        nodes: &mut Servers,
        proxies: &[ProxyProcess],
        event: TrafficEvent,
    ) {
        match event {
            TrafficEvent::NextRequests if !self.is_ending => self.send_requests(env, nodes),
            TrafficEvent::NextRequests | TrafficEvent::Hint { .. } => {}
            TrafficEvent::Sweep => {
                env.clock.plan(ms(1000), TrafficEvent::Sweep);
                (self.workers.iter_mut().flatten()).for_each(|worker| worker.sweep(env.now()));
            }
            TrafficEvent::Worker(proxy, event) => {
                if let Some(end) = self.tell_worker(env, nodes, proxy, event) {
                    self.replace_worker(env, proxy, end);
                    self.follow_route(env, proxy, proxies[proxy].route());
                }
            }
            TrafficEvent::Deliver { wire, direction } => self.deliver(env, nodes, wire, direction),
            TrafficEvent::Serve { wire } => data::serve(env, nodes, wire),
        }
        let mut acknowledged = Vec::new();
        for worker in self.workers.iter_mut().flatten() {
            worker.work(env, nodes, &mut acknowledged);
        }
        let (checks, scene) = env.inspect(nodes, proxies);
        (acknowledged.into_iter()).for_each(|write| checks.note_acknowledged(&scene, write));
    }

    fn replace_worker(&mut self, env: &mut Env, proxy: usize, end: WorkerEnd) {
        let config = self.config(env);
        match (end, &mut self.workers[proxy]) {
            (WorkerEnd::Quiet, Some(worker)) => {
                let seed = env.clock.next_serial();
                worker.hand_over(env, &config, seed);
            }
            _ => {
                self.kill_worker(env, proxy);
                self.start_worker(env, proxy);
            }
        }
    }

    fn tell_worker(
        &mut self,
        env: &mut Env,
        nodes: &mut Servers,
        proxy: usize,
        event: WorkerEvent,
    ) -> Option<WorkerEnd> {
        self.workers[proxy].as_mut()?.play(env, nodes, event)
    }

    fn deliver(&mut self, env: &mut Env, nodes: &mut Servers, wire: usize, direction: Direction) {
        let (proxy, node) = (env.wires[wire].proxy, env.wires[wire].node);
        let passes = match direction {
            Direction::ToServer => {
                env.passes(Party::Proxy(proxy), Party::Node(node)) && !nodes[node].frozen
            }
            Direction::ToClient => env.passes(Party::Node(node), Party::Proxy(proxy)),
        };
        if !passes {
            return env.block(Happening::Traffic(TrafficEvent::Deliver {
                wire,
                direction,
            }));
        }
        match env.wires[wire].pop(&mut env.clock, wire, direction) {
            Some(Chunk::Bytes(bytes)) => data::receive(env, nodes, wire, &bytes),
            Some(Chunk::End) => nodes.callers.handle_end(env, wire),
            None => _ = self.tell_worker(env, nodes, proxy, WorkerEvent::Ready { wire }),
        }
    }

    fn send_requests(&mut self, env: &mut Env, nodes: &Servers) {
        let pause = ms(env.clock.random.u64(1..40));
        env.clock.plan(pause, TrafficEvent::NextRequests);
        nodes.callers.cut_some_wire(env);
        let proxy = env.clock.random.usize(..self.workers.len());
        let worker = &mut self.workers[proxy];
        if env.is_disturbed(0.2) {
            worker.iter_mut().for_each(|worker| worker.begin_stop(env));
        } else if self.settings.is_some() && env.clock.random.u8(..UPGRADE_RARITY) == 0 {
            worker
                .iter_mut()
                .for_each(|worker| worker.begin_upgrade(env));
        }
        // The app in the first seat only reads and writes, and stays, so that something is always at stake.
        let random = &mut env.clock.random;
        let (seat, habit) = match random.bool() {
            true => (0, Habit::Plain),
            false => (random.usize(1..SEATS), Habit::choose(random)),
        };
        let lifetime = (seat > 0).then(|| self.settings.map_or(30, |it| it.lifetime));
        if let Some(worker) = worker {
            worker.send(env, seat, habit, lifetime, &mut self.apps_made);
        }
    }

    fn config(&self, env: &Env) -> MasterConfig {
        let mut config = env.layout.master.clone();
        if let Some(settings) = self.settings {
            (config.cache.keys, config.cache.max_age) = (vec!["k*".to_owned()], MAX_AGE);
            config.hold_timeout = settings.hold_timeout;
            config.subscriptions = settings.subscriptions;
            // These few apps repeat a handshake too seldom for the default to cache any.
            config.handshake_cache = ms(60_000);
            (config.connections, config.in_doubt) = (settings.connections, settings.in_doubt);
        }
        config
    }
}
