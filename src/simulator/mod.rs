//! A deterministic world for real engines and sessions: modelled Redis nodes, network, disks and apps.
//! Everything in it follows from one seed. `docs/simulator.md` says what is modelled and checked.

mod campaign;
mod clients;
mod copies;
mod disk;
mod faults;
mod fingerprint;
mod invariants;
mod network;
mod proxy;
mod recovery;
mod redis;
mod replication;
mod scenarios;
mod split;
mod survival;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use disk::{Fsync, Persistence, Stop};
use faults::Fault;
use redis::Role;

use crate::config::{Address, Durability, MasterConfig};
use crate::engine::{Notice, Time};
use crate::route::Target;
use clients::{Traffic, Write};
use copies::Copies;
use fingerprint::Fingerprint;
use invariants::Invariants;
use network::{Connection, Direction, Network};
use proxy::Proxy;
use redis::Redis;
use survival::Knowledge;

const NAME: &str = "cache";

const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// What a world starts with. Node 0 is the master.
#[derive(Clone, Debug)]
struct Layout {
    pub nodes: usize,
    pub voters: usize,
    pub observers: usize,
    /// Whether proxies are given `peers`, or find each other by hellos.
    pub lists_peers: bool,
    pub master: MasterConfig,
}

impl Layout {
    pub fn new(nodes: usize, voters: usize) -> Self {
        let mut master = MasterConfig::new(NAME, vec![node_address(0)], ms(1000));
        (master.failover_timeout, master.failover_on_stop) = (ms(5000), false);
        master.durability = Durability::Async;
        Self {
            nodes,
            voters,
            observers: 0,
            lists_peers: false,
            master,
        }
    }
}

/// Ordered only so that it can sit in the agenda.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Happening {
    Deliver(usize, Direction),
    Wake(usize),
    Saved {
        proxy: usize,
        life: u32,
    },
    Cron(usize),
    Stream {
        replica: usize,
        offset: u64,
        session: u64,
    },
    Acknowledge {
        replica: usize,
        offset: u64,
        session: u64,
    },
    Connect {
        replica: usize,
        session: u64,
    },
    Loaded {
        replica: usize,
        session: u64,
    },
    Tick,
    Traffic(clients::Event),
}

struct World {
    pub now: Time,
    pub nodes: Vec<Redis>,
    pub proxies: Vec<Proxy>,
    pub network: Network,
    pub invariants: Invariants,
    /// Each proxy's events, with when they happened.
    pub events: Vec<(Time, usize, Notice)>,
    pub layout: Layout,
    random: fastrand::Rng,
    agenda: BinaryHeap<Reverse<(Time, u64, Happening)>>,
    connections: Vec<Connection>,
    writes: Vec<Write>,
    traffic: Traffic,
    knowledge: Knowledge,
    copies: Copies,
    /// Source of ids, and of order among happenings of the same moment.
    serial: u64,
    /// Prints what happens, to study a failing seed.
    traced: bool,
    fingerprint: Fingerprint,
}

fn node_address(node: usize) -> Address {
    Address::new(format!("10.0.0.{node}"), 6379)
}

fn proxy_address(proxy: usize) -> Address {
    Address::new(format!("10.0.1.{proxy}"), 26379)
}

impl World {
    /// Starts every process, and runs until all voters know each other and all nodes.
    pub fn settled(layout: Layout, seed: u64) -> Self {
        let mut world = Self::new(layout, seed);
        for proxy in 0..world.proxies.len() {
            world.start_proxy(proxy);
        }
        world.run_until("everyone has met", ms(10_000), Self::has_everyone_met);
        world
    }

    /// The nodes run, and no proxy does yet.
    pub fn new(layout: Layout, seed: u64) -> Self {
        let proxies = layout.voters + layout.observers;
        let mut world = Self {
            now: Time::ZERO,
            nodes: (0..layout.nodes).map(Redis::new).collect(),
            proxies: (0..proxies)
                .map(|proxy| Proxy::new(proxy, proxy >= layout.voters))
                .collect(),
            network: Network::new(layout.nodes + proxies),
            invariants: Invariants::new(&layout),
            events: Vec::new(),
            layout,
            random: fastrand::Rng::with_seed(seed),
            agenda: BinaryHeap::new(),
            connections: Vec::new(),
            writes: Vec::new(),
            traffic: Traffic::new(proxies),
            knowledge: Knowledge::default(),
            copies: Copies::default(),
            serial: 0,
            traced: std::env::var_os("SIMULATE_TRACE").is_some(),
            fingerprint: Fingerprint::from_environment(),
        };
        for node in 0..world.nodes.len() {
            world.start_node(node);
            let phase = ms(world.random.u64(..1000));
            world.schedule(phase, Happening::Cron(node));
        }
        world.start_traffic();
        world.schedule(Duration::ZERO, Happening::Tick);
        world.run_for(ms(100));
        world
    }

    pub fn run_for(&mut self, length: Duration) {
        let end = self.now + length;
        while self
            .agenda
            .peek()
            .is_some_and(|Reverse((at, ..))| *at <= end)
        {
            let Reverse((at, _, happening)) = self.agenda.pop().expect("just seen");
            self.now = at;
            self.play(happening);
        }
        self.now = end;
    }

    /// Returns how long it took, to within a fiftieth of that or a millisecond.
    #[track_caller]
    pub fn run_until(
        &mut self,
        what: &str,
        limit: Duration,
        done: impl Fn(&Self) -> bool,
    ) -> Duration {
        let start = self.now;
        while !done(self) {
            assert!(
                self.now < start + limit,
                "not within {limit:?}: {what}\n{}",
                self.portrait()
            );
            self.run_for(((self.now - start) / 50).max(ms(1)));
        }
        self.now - start
    }

    /// The node that every running proxy serves, once it is the only master and all follow it.
    pub fn agreed_master(&self) -> Option<usize> {
        let mut running = self.proxies.iter().filter(|proxy| proxy.is_running());
        let master = self.served_by(running.next()?)?;
        let in_place = |(index, node): (usize, &Redis)| match index == master {
            true => node.is_master() && node.is_awake(),
            false => !node.is_awake() || node.source() == Some(master),
        };
        let agreed = running.all(|proxy| self.served_by(proxy) == Some(master));
        (agreed && self.nodes.iter().enumerate().all(in_place)).then_some(master)
    }

    pub fn served_by(&self, proxy: &Proxy) -> Option<usize> {
        let Target::Serve(served) = &proxy.route.target else {
            return None;
        };
        self.nodes
            .iter()
            .position(|node| node.address == served.address && *node.run_id == served.run_id)
    }

    pub fn count_events(&self, name: &str) -> usize {
        self.events
            .iter()
            .filter(|(.., event)| event.name == name)
            .count()
    }

    fn has_everyone_met(&self) -> bool {
        let has_met_all = |proxy: &Proxy| {
            let report = proxy.report.as_ref();
            let voter_state = report.and_then(|report| report.voter_state.as_ref());
            let knows_voters = report.is_some_and(|report| report.voters == self.layout.voters);
            let is_ready = voter_state.is_some_and(|voter_state| {
                voter_state.voting
                    && voter_state.saved
                    && voter_state.replicas.len() + 1 == self.nodes.len()
            });
            proxy.observer || knows_voters && is_ready
        };
        self.proxies.iter().all(has_met_all) && self.agreed_master().is_some()
    }

    fn play(&mut self, happening: Happening) {
        match happening {
            Happening::Deliver(connection, direction) => self.deliver(connection, direction),
            Happening::Wake(proxy) => self.wake(proxy),
            Happening::Saved { proxy, life } => self.finish_save(proxy, life),
            Happening::Cron(node) => self.cron(node),
            Happening::Stream {
                replica,
                offset,
                session,
            } => _ = self.stream(replica, offset, session),
            Happening::Acknowledge {
                replica,
                offset,
                session,
            } => self.acknowledge(replica, offset, session),
            Happening::Connect { replica, session } => self.connect_to_master(replica, session),
            Happening::Loaded { replica, session } => self.finish_full_sync(replica, session),
            Happening::Tick => {
                self.schedule(ms(250), Happening::Tick);
                self.note_what_voters_know();
                self.note_writes_made();
            }
            Happening::Traffic(event) => self.play_traffic(event),
        }
    }

    fn schedule(&mut self, delay: Duration, happening: Happening) {
        let order = self.next_serial();
        self.agenda
            .push(Reverse((self.now + delay, order, happening)));
    }

    fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    fn trace(&self, line: std::fmt::Arguments) {
        if self.traced {
            println!("{:>10.4} {line}", self.now.as_secs_f64());
        }
    }

    /// The state of every process, for a failure's message.
    fn portrait(&self) -> String {
        let nodes = self.nodes.iter().map(Redis::portrait);
        let proxies = self.proxies.iter().map(Proxy::portrait);
        nodes.chain(proxies).collect::<Vec<_>>().join("\n")
    }
}
