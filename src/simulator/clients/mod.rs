//! Apps, and the real data plane between them and the nodes.
//!
//! Each proxy has one worker, which is the product's `Multiplexer` with its sessions, pools and
//! links. Around it, `worker` and `exchanges` stand in for the tokio driver, `wire` for TCP, and
//! `server` for Redis. `workload` makes up requests, and `app` and `ledger` check the outcomes.

mod app;
mod command;
mod exchanges;
mod ledger;
mod server;
mod stopping;
mod wire;
mod worker;
mod workload;
mod writes;

pub(super) use writes::Write;

use super::network::Direction;
use super::{Happening, World, ms};
use crate::config::{Connections, InDoubt, MasterConfig};
use crate::engine::Time;
use app::App;
use exchanges::Marks;
use ledger::Ledger;
use wire::Wire;
use worker::Worker;
use workload::Habit;

/// The first app of each proxy only reads and writes, so that something is always at stake.
const APPS_PER_PROXY: usize = 3;
/// An app with this many requests unanswered sends no more.
const UNANSWERED_MAX: usize = 40;
/// Once a master is agreed on, every request is answered within this.
const ANSWER_TIME_MAX: Time = ms(10_000);

/// Each names an entry of one of `Traffic`'s tables, and does nothing if that has ended since.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Event {
    NextRequests,
    Sweep,
    Hint { proxy: usize },
    WorkerTimeout { proxy: usize },
    Stopping { proxy: usize },
    AppTimeout { app: usize },
    Handshake { app: usize },
    Dial { wire: usize },
    Writable { wire: usize },
    Silence { wire: usize },
    Deliver { wire: usize, direction: Direction },
    Serve { wire: usize },
    Accept { wire: usize },
}

/// The data plane's settings that a seed chooses.
#[derive(Clone, Copy)]
struct Settings {
    hold_timeout: Time,
    connections: Connections,
    subscriptions: Connections,
    /// One in this many of an app's pipelines is its last.
    lifetime: u8,
    in_doubt: InDoubt,
}

#[derive(Default)]
pub(super) struct Traffic {
    /// By proxy, while it runs.
    workers: Vec<Option<Worker>>,
    apps: Vec<App>,
    wires: Vec<Wire>,
    /// The wires whose node still has its end.
    accepted: Vec<usize>,
    ledger: Ledger,
    marks: Marks,
    /// What waits for a partition to heal or a node to thaw.
    blocked: Vec<Event>,
    settings: Option<Settings>,
    /// The share of transmissions in which the connection is cut.
    cut_rate: f64,
    /// Apps send nothing new.
    is_ending: bool,
}

impl Traffic {
    pub(super) fn new(proxies: usize) -> Self {
        Self {
            workers: (0..proxies).map(|_| None).collect(),
            ..Self::default()
        }
    }
}

impl World {
    pub(super) fn start_traffic(&mut self) {
        self.plan(Time::ZERO, Event::NextRequests);
        self.plan(ms(1000), Event::Sweep);
    }

    /// Chooses the data plane's settings, and begins to cut its connections.
    pub(super) fn disturb_traffic(&mut self) {
        let random = &mut self.random;
        self.traffic.cut_rate = [0.0, 0.005, 0.02, 0.05][random.usize(..4)];
        let in_doubt = match random.u8(..8) {
            0 => InDoubt::Close,
            1 => InDoubt::Resend,
            2 => InDoubt::Error,
            _ => InDoubt::Resolve,
        };
        let subscriptions = [Connections::Shared, Connections::Dedicated][random.usize(..2)];
        self.traffic.ledger.set_policy(in_doubt, subscriptions);
        self.traffic.settings = Some(Settings {
            hold_timeout: ms([150, 1000, 6000][random.usize(..3)]),
            connections: match random.u8(..6) {
                0 => Connections::Dedicated,
                _ => Connections::Shared,
            },
            subscriptions,
            lifetime: [2, 30, 30, 30][random.usize(..4)],
            in_doubt,
        });
        (0..self.proxies.len()).for_each(|proxy| self.configure_worker(proxy));
    }

    pub(super) fn calm_traffic(&mut self) {
        self.traffic.cut_rate = 0.0;
    }

    /// Every request gets its reply, and a subscriber that sends nothing gets messages again.
    pub(super) fn check_apps_are_served(&mut self) {
        self.traffic.is_ending = true;
        let deadline = self.now + ANSWER_TIME_MAX;
        while let Some(complaint) = self.unserved_app() {
            assert!(self.now < deadline, "{complaint}\n{}", self.portrait());
            self.publish_probes();
            self.run_for(ms(20));
        }
    }

    fn unserved_app(&self) -> Option<String> {
        let Traffic { apps, wires, .. } = &self.traffic;
        let connected = || apps.iter().filter(|app| app.is_connected());
        connected().find_map(|app| {
            if let Some(command) = app.oldest_unanswered() {
                return Some(format!("{command:?} gets no reply"));
            }
            let state = app.state();
            if app.unprobed_channels() != 0 {
                return Some(format!("no message reaches a subscriber, {state:?}"));
            } else if self.traffic.ledger.shares_subscriptions() {
                return None;
            }
            let alike = connected().filter(|other| other.state() == state);
            let accepted = self.traffic.accepted.iter();
            let restored = accepted.filter(|&&wire| wires[wire].client.state == state);
            (state.channels != 0 && restored.count() < alike.count())
                .then(|| format!("no connection has the state of a subscriber, {state:?}"))
        })
    }

    pub(super) fn play_traffic(&mut self, event: Event) {
        match event {
            Event::NextRequests => self.send_requests(),
            Event::Sweep => {
                self.plan(ms(1000), Event::Sweep);
                (0..self.proxies.len()).for_each(|proxy| self.sweep_worker(proxy));
            }
            Event::Hint { proxy } => self.hint(proxy),
            Event::WorkerTimeout { proxy } => self.time_out_worker(proxy),
            Event::Stopping { proxy } => self.continue_stop(proxy),
            Event::AppTimeout { app } => self.wake_app(app),
            Event::Handshake { app } => self.answer_handshake(app),
            Event::Dial { wire } => self.dial(wire),
            Event::Writable { wire } => self.wake_wire(wire),
            Event::Silence { wire } => self.notice_silence(wire),
            Event::Deliver { wire, direction } => self.deliver_segment(wire, direction),
            Event::Serve { wire } => self.serve(wire),
            Event::Accept { wire } => self.accept_exchange(wire),
        }
        (0..self.proxies.len()).for_each(|proxy| self.work(proxy));
    }

    /// Tries again all that was blocked, each after a delay of up to `spread`.
    pub(super) fn unblock_traffic(&mut self, spread: Time) {
        for event in std::mem::take(&mut self.traffic.blocked) {
            let delay = spread.mul_f64(self.random.f64());
            self.plan(delay, event);
        }
    }

    fn plan(&mut self, delay: Time, event: Event) {
        self.schedule(delay, Happening::Traffic(event));
    }

    fn worker_config(&self) -> MasterConfig {
        let mut config = self.layout.master.clone();
        if let Some(settings) = self.traffic.settings {
            config.hold_timeout = settings.hold_timeout;
            config.subscriptions = settings.subscriptions;
            // These apps are too few for a question to be frequent within the usual time.
            config.handshake_cache = ms(60_000);
            (config.connections, config.in_doubt) = (settings.connections, settings.in_doubt);
        }
        config
    }

    /// A stalled engine does not stop its worker, which goes on by the last route.
    fn send_requests(&mut self) {
        if self.traffic.is_ending {
            return;
        }
        let pause = ms(self.random.u64(1..40));
        self.plan(pause, Event::NextRequests);
        self.cut_some_wire();
        let proxy = self.random.usize(..self.proxies.len());
        if self.is_disturbed(0.2) {
            self.begin_stop(proxy);
        }
        let (seat, habit) = match self.random.bool() {
            true => (0, Habit::Plain),
            false => (
                self.random.usize(1..APPS_PER_PROXY),
                Habit::choose(&mut self.random),
            ),
        };
        let Some(index) = self.app_at(proxy, seat, habit) else {
            return;
        };
        let lifetime = self
            .traffic
            .settings
            .map_or(30, |settings| settings.lifetime);
        let Traffic { apps, ledger, .. } = &mut self.traffic;
        let app = &mut apps[index];
        if app.unanswered() < UNANSWERED_MAX && !app.socket.has_ended {
            let commands = app.workload.next_batch(&mut self.random, ledger);
            app.send(&commands, self.now);
            if seat > 0 && self.random.u8(..lifetime) == 0 {
                app.close_its_side();
            }
            self.trace(format_args!(
                "app {index} of proxy {proxy} sends {commands:?}"
            ));
            self.wake_app(index);
        }
    }
}
