//! One seed's run: a random deployment, a storm of faults, healing, and the verdict.

use std::ops::Range;
use std::{panic, thread};

use fastrand::Rng;

use super::redis::Role;
use super::{Fault, Fsync, Layout, NAME, Persistence, Stop, World, ms, node_address, split};
use crate::config::Durability;
use crate::engine::{FailoverMode, Request, Time};

/// Each thread stops after so many.
const FAILURES_MAX: usize = 5;

const PERSISTENCE: [Persistence; 7] = [
    Persistence::None,
    Persistence::Snapshots {
        master_keeps_id: true,
    },
    Persistence::Snapshots {
        master_keeps_id: true,
    },
    Persistence::Snapshots {
        master_keeps_id: false,
    },
    Persistence::Aof(Fsync::Always),
    Persistence::Aof(Fsync::EverySecond),
    Persistence::Aof(Fsync::No),
];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    /// Every fault, meddling with roles, and forced failovers.
    Meddling,
    /// Every fault. No acknowledged write may be lost.
    Durable,
    /// Switchovers with failing leaders and replicas. No acknowledged write may be lost.
    Switchover,
    /// An operator forces a failover in a minority. Neither side's writes may be overwritten.
    Split,
}

struct Campaign {
    world: World,
    kind: Kind,
    random: Rng,
    /// Each with when it ends.
    faults: Vec<(Time, Fault)>,
    /// Decides on pauses, in the runs that have any.
    operator: Option<Rng>,
}

fn layout(random: &mut Rng, kind: Kind) -> Layout {
    let voters = match random.u8(..100) {
        0 => random.usize(8..=17),
        1..=4 => random.usize(6..=7),
        5..=24 => random.usize(4..=5),
        _ => 3,
    };
    let mut layout = Layout::new([2, 3, 3, 3, 4, 5][random.usize(..6)], voters);
    layout.observers = usize::from(random.u8(..4) == 0);
    layout.lists_peers = random.u8(..4) == 0;
    let master = &mut layout.master;
    if random.bool() {
        master.nodes = (0..layout.nodes).map(node_address).collect();
    }
    master.quorum = random.usize(2..=voters / 2 + 1);
    master.down_after = ms(if kind == Kind::Switchover {
        1000
    } else {
        random.u64(300..800)
    });
    master.crash_after = if random.bool() {
        ms(50)
    } else {
        master.down_after
    };
    master.failover_on_stop = random.bool();
    master.failover_timeout = ms(3000);
    master.parallel_syncs = random.usize(1..=2);
    // Durability must not depend on the fence.
    master.fence = kind == Kind::Split || random.u8(..4) != 0;
    if kind == Kind::Durable {
        master.durability = Durability::Replicated;
        master.min_acks = random.usize(1..layout.nodes.min(4));
    }
    layout
}

impl Campaign {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let kind = match random.u8(..100) {
            0..35 => Kind::Meddling,
            35..75 => Kind::Durable,
            75..85 => Kind::Split,
            _ => Kind::Switchover,
        };
        let mut layout = layout(&mut random, kind);
        if (1..=3).contains(&(seed % 5)) {
            (layout.master.durability, layout.master.min_acks) = (Durability::InSync, 1);
        }
        let mut world = World::settled(layout, random.u64(..));
        world.trace(format_args!("{kind:?} {:?}", world.layout));
        world.invariants.lossless = matches!(kind, Kind::Durable | Kind::Switchover);
        world.network.latency = Time::from_micros([100, 500, 3000, 10_000][random.usize(..4)]);
        world.network.loss =
            [0.0, 0.005, 0.03][random.usize(..if kind == Kind::Switchover { 2 } else { 3 })];
        let usual = random.choice(PERSISTENCE).filter(|_| random.u8(..4) > 0);
        for node in &mut world.nodes {
            node.disk.persistence = usual.or(random.choice(PERSISTENCE)).unwrap();
            node.save();
            node.priority = [0, 10, 100, 100, 100, 100][random.usize(..6)];
            node.has_config_file = matches!(kind, Kind::Durable | Kind::Split) || random.bool();
            (node.swaps_copies_in, node.feeds_a_tool) = (random.u8(..4) == 0, random.u8(..12) == 0);
        }
        world.audit_nodes();
        world.disturb_traffic();
        Self {
            world,
            kind,
            random,
            faults: Vec::new(),
            operator: Some(Rng::with_seed(!seed)).take_if(|random| random.u8(..5) == 0),
        }
    }

    fn run(&mut self) {
        if self.kind == Kind::Split {
            split::run(&mut self.world, &mut self.random);
        } else {
            for _ in 0..self.random.usize(2..10) {
                self.pass_time();
                self.pause_or_resume();
                self.strike();
            }
        }
        self.pass_time();
        self.world.network.loss = 0.0;
        self.world.calm_traffic();
        // One node may be gone for good, if enough are left to acknowledge a write.
        let has_spare = self.world.nodes.len() > self.world.layout.master.min_acks + 1;
        let mut loses_a_node = has_spare && self.random.u8(..3) == 0;
        for (_, fault) in std::mem::take(&mut self.faults) {
            // A proxy without state finds nothing unless a node in its `nodes` runs.
            let is_expendable = matches!(fault, Fault::KillNode { node, .. }
                if node > 0 || self.world.layout.master.nodes.len() > 1);
            if !(is_expendable && std::mem::take(&mut loses_a_node)) {
                self.world.heal(fault);
            }
        }
        self.world.check_recovery();
        self.world.check_apps_are_served();
    }

    /// Lets some replicas fall behind for long enough that the voters know, and then stops several
    /// nodes at once: all of them, and the voters too, in a power cut of the site.
    fn strike_site(&mut self) {
        for (_, fault) in std::mem::take(&mut self.faults) {
            self.world.heal(fault);
        }
        let nodes = 0..self.world.nodes.len();
        let lagging: Vec<_> = nodes.clone().filter(|_| self.random.bool()).collect();
        let lags = lagging.into_iter().map(|node| {
            let by = ms(self.random.u64(600..6000));
            self.world.inject(Fault::Lag { node, by })
        });
        let lags: Vec<_> = lags.collect();
        self.world.run_for(ms(self.random.u64(..4500)));
        let is_whole_site = self.random.bool();
        let how = [Stop::Shutdown, Stop::PowerCut][self.random.usize(..2)];
        for node in nodes {
            if is_whole_site || self.random.u8(..3) > 0 {
                let how = if self.random.u8(..8) == 0 {
                    Stop::DiskLost
                } else {
                    how
                };
                let loading = self.loading_time();
                self.begin(Fault::KillNode { node, how, loading });
            }
        }
        for proxy in (0..self.world.proxies.len()).filter(|_| is_whole_site) {
            self.begin(Fault::kill_proxy(proxy));
        }
        lags.into_iter().for_each(|lag| self.world.heal(lag));
    }

    fn loading_time(&mut self) -> Time {
        ms(self.random.u64(..2500) * u64::from(self.random.bool()))
    }

    /// Half of the time it stops at a delicate moment, since the next fault comes right after.
    fn pass_time(&mut self) {
        const DELICATE: [&str; 6] = [
            "+vote-for-leader",
            "+elected-leader",
            "+selected-slave",
            "+failover-state-wait-promotion",
            "+promoted-slave",
            "+slave-reconf-sent",
        ];
        let end = self.world.now + ms(self.random.u64(..1200));
        let awaited = DELICATE.get(self.random.usize(..2 * DELICATE.len()));
        while self.world.now < end {
            let seen = self.world.events.len();
            self.world.run_for(self.world.network.latency.max(ms(1)));
            let now = self.world.now;
            for (_, fault) in self.faults.extract_if(.., |(until, _)| *until <= now) {
                self.world.heal(fault);
            }
            if self.world.events[seen..]
                .iter()
                .any(|(.., event)| Some(&event.name) == awaited)
            {
                return;
            }
        }
    }

    fn strike(&mut self) {
        let fault = match (self.kind, self.random.u8(..20)) {
            (Kind::Switchover, 0..9) | (_, 0..2) => return self.request_switchover(),
            (Kind::Meddling, 2) => return self.meddle(),
            (Kind::Meddling, 5) => return self.force_failover(),
            (Kind::Switchover, _) => self.switchover_fault(),
            (_, 2..5) => return self.strike_site(),
            _ => self.any_fault(),
        };
        self.begin(fault);
    }

    fn begin(&mut self, fault: Fault) {
        if self
            .faults
            .iter()
            .all(|(_, active)| !collide(active, &fault))
        {
            let longest = [150, 1500, 4000][self.random.usize(..3)];
            let until = self.world.now + ms(self.random.u64(5..longest));
            self.faults.push((until, self.world.inject(fault)));
        }
    }

    /// Mostly the voter that acted last, which is often a leader.
    fn pick_proxy(&mut self) -> usize {
        let mut events = self.world.events.iter().rev();
        let leader = events
            .find(|(.., event)| event.name == "+try-failover")
            .map(|(_, proxy, _)| *proxy);
        leader
            .filter(|_| self.random.u8(..3) > 0)
            .unwrap_or_else(|| self.random.usize(..self.world.proxies.len()))
    }

    /// Mostly a master.
    fn pick_node(&mut self) -> usize {
        let nodes = &self.world.nodes;
        let masters: Vec<_> = (0..nodes.len())
            .filter(|&node| nodes[node].is_master() && nodes[node].is_awake())
            .collect();
        self.random
            .choice(masters)
            .filter(|_| self.random.bool())
            .unwrap_or_else(|| self.random.usize(..nodes.len()))
    }

    fn any_fault(&mut self) -> Fault {
        let (node, proxy) = (self.pick_node(), self.pick_proxy());
        let (host, hosts) = (
            self.world.proxy_host(proxy),
            self.world.proxy_host(self.world.proxies.len()),
        );
        let may_lose_state = self.may_lose_state();
        let loading = self.loading_time();
        let random = &mut self.random;
        match random.u8(..20) {
            0..4 => {
                let stops = [Stop::Shutdown, Stop::Crash, Stop::PowerCut, Stop::DiskLost];
                let how = stops[random.usize(..4)];
                Fault::KillNode { node, how, loading }
            }
            4 if loading.is_zero() => Fault::BeginShutdown(node),
            4..6 => Fault::FreezeNode(node),
            6 => Fault::Lag {
                node,
                by: ms(random.u64(..600)),
            },
            7..10 => Fault::KillProxy {
                proxy,
                loses_state: may_lose_state && random.u8(..3) == 0,
            },
            10 => Fault::StallProxy(proxy),
            11 => Fault::FillDisk(proxy),
            12 => Fault::partition([host]),
            13 => Fault::partition([node, host]),
            14..16 => Fault::Partition {
                hosts: (0..hosts).filter(|_| random.bool()).collect(),
                one_way: random.u8(..3) == 0,
            },
            16 => Fault::Cut {
                from: host,
                to: node,
            },
            17 => Fault::FailCopies(node),
            18 => Fault::FillMemory(node),
            _ => Fault::Cut {
                from: random.usize(..hosts),
                to: random.usize(..hosts),
            },
        }
    }

    /// Two voters that forget at once can be a majority that remembers nothing.
    fn may_lose_state(&self) -> bool {
        let forgets = |(_, fault): &(Time, Fault)| {
            matches!(
                fault,
                Fault::KillProxy {
                    loses_state: true,
                    ..
                }
            )
        };
        let mut voters = self.world.proxies.iter().filter(|proxy| !proxy.observer);
        let remembers = |proxy: &super::Proxy| {
            proxy
                .disk
                .as_ref()
                .and_then(|disk| disk.masters.get(NAME))
                .is_some_and(|master| master.hard_state.voting)
        };
        !self.faults.iter().any(forgets) && voters.all(remembers)
    }

    fn switchover_fault(&mut self) -> Fault {
        let (node, proxy) = (
            self.random.usize(..self.world.nodes.len()),
            self.pick_proxy(),
        );
        match self.random.u8(..7) {
            6 => Fault::FillMemory(node),
            0..3 => Fault::kill_proxy(proxy),
            3 => Fault::StallProxy(proxy),
            _ => Fault::Lag {
                node,
                by: ms(self.random.u64(..3000)),
            },
        }
    }

    fn request_switchover(&mut self) {
        let index = self.random.usize(..self.world.layout.voters);
        let to = Some(node_address(self.pick_node())).filter(|_| self.random.u8(..4) == 0);
        let proxy = &self.world.proxies[index];
        if proxy.is_running() && !proxy.stalled {
            let answer = self.world.ask(
                index,
                Request::Failover {
                    master: NAME.into(),
                    from: None,
                    to,
                    mode: [FailoverMode::Coordinated, FailoverMode::Plain][self.random.usize(..2)],
                },
            );
            self.world.trace(format_args!(
                "proxy {index} is asked to fail over: {answer:?}"
            ));
        }
    }

    /// An operator names a node, whatever it holds and however few voters agree.
    fn force_failover(&mut self) {
        let index = self.random.usize(..self.world.layout.voters);
        let node = self.random.usize(..self.world.nodes.len());
        let proxy = &self.world.proxies[index];
        if proxy.is_running() && !proxy.stalled {
            let answer = self.world.force(index, node);
            self.world.trace(format_args!(
                "proxy {index} is asked to force node {node}: {answer:?}"
            ));
        }
    }

    /// Every pause has expired before the run's operator would step in.
    fn pause_or_resume(&mut self) {
        let Some(random) = &mut self.operator else {
            return;
        };
        let index = random.usize(..self.world.layout.voters);
        let length = ms(random.u64(..5000).saturating_sub(1000));
        let proxy = &self.world.proxies[index];
        if random.bool() && proxy.is_running() && !proxy.stalled {
            let master = NAME.into();
            let answer = self.world.ask(index, Request::Pause { master, length });
            self.world.trace(format_args!(
                "proxy {index} is asked to pause for {length:?}: {answer:?}"
            ));
        }
    }

    /// Someone changes a role by hand.
    fn meddle(&mut self) {
        let (node, other) = (
            self.pick_node(),
            self.random.usize(..self.world.nodes.len()),
        );
        let role = if node == other {
            Role::Master
        } else {
            Role::ReplicaOf(other)
        };
        if self.world.nodes[node].is_awake() {
            self.world
                .trace(format_args!("node {node} is made {role:?} by hand"));
            self.world.set_role(node, role);
            self.world.nodes[node].promoted_in = 0;
            self.world.nodes[node].is_operators_choice = role == Role::Master;
        }
    }
}

/// A process has one fault at a time.
fn collide(one: &Fault, other: &Fault) -> bool {
    let victim = |fault: &Fault| match *fault {
        Fault::KillNode { node, .. }
        | Fault::FreezeNode(node)
        | Fault::BeginShutdown(node)
        | Fault::Lag { node, .. }
        | Fault::FailCopies(node)
        | Fault::FillMemory(node) => Some((false, node)),
        Fault::KillProxy { proxy, .. } | Fault::StallProxy(proxy) | Fault::FillDisk(proxy) => {
            Some((true, proxy))
        }
        Fault::Partition { .. } | Fault::Sever { .. } | Fault::Cut { .. } | Fault::Idle(_) => None,
    };
    victim(one).is_some() && victim(one) == victim(other)
}

/// `FIRST..END`, from `scripts/simulate`.
fn seeds() -> Range<u64> {
    let text = std::env::var("SIMULATE_SEEDS").unwrap_or_else(|_| "0..30".to_owned());
    let (first, end) = text.split_once("..").expect("SIMULATE_SEEDS is FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn random_faults_break_no_invariant() {
    let fails = |&seed: &u64| {
        let run = || {
            let mut campaign = Campaign::new(seed);
            campaign.run();
            if let Some(fingerprint) = campaign.world.fingerprint.finish() {
                println!("seed {seed} {fingerprint:016x}");
            }
        };
        let failed = panic::catch_unwind(run).is_err();
        if failed {
            eprintln!("seed {seed} failed: replay it with scripts/simulate --trace {seed}");
        }
        failed
    };
    let threads = thread::available_parallelism().map_or(1, usize::from);
    let share = |first| {
        seeds()
            .skip(first)
            .step_by(threads)
            .filter(fails)
            .take(FAILURES_MAX)
            .collect::<Vec<_>>()
    };
    let failed: Vec<_> = thread::scope(|scope| {
        let running: Vec<_> = (0..threads)
            .map(|first| scope.spawn(move || share(first)))
            .collect();
        running
            .into_iter()
            .flat_map(|thread| thread.join().unwrap())
            .collect()
    });
    assert_eq!(failed, [0_u64; 0], "these seeds failed");
}

#[test]
fn a_seed_always_tells_the_same_story() {
    let story = || {
        let mut campaign = Campaign::new(7);
        campaign.run();
        format!("{:?}", campaign.world.events)
    };
    assert_eq!(story(), story());
}
