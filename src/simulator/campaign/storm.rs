//! One seed's run: its deployment, and the faults and operators that it meets.

use fastrand::Rng;

use super::{announcements, recovery, split};
use crate::config::Durability;
use crate::engine::{FailoverMode, Request, Time};
use crate::simulator::disk::{Exit, Fsync, Persistence};
use crate::simulator::fault::Fault;
use crate::simulator::layout::{Layout, NAME, Party, ms, node_address};
use crate::simulator::node::RedisRole;
use crate::simulator::process::ProxyProcess;
use crate::simulator::world::World;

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
enum Storm {
    /// Every fault, meddling with roles, and forced failovers.
    Meddling,
    /// Every fault. No acknowledged write may be lost.
    Durable,
    /// Switchovers with failing leaders and replicas. No acknowledged write may be lost.
    Switchover,
    /// An operator forces a failover in a minority. Neither side's writes may be overwritten.
    Split,
}

pub(super) struct Campaign {
    world: World,
    storm: Storm,
    random: Rng,
    /// Each with when it ends.
    faults: Vec<(Time, Fault)>,
    /// Decides on pauses, in the runs that have any.
    operator: Option<Rng>,
}

/// Whether some of the voters are stock Sentinels. The divisor has no factor in common with the one
/// that chooses the durability.
pub(super) fn has_sentinels(seed: u64) -> bool {
    seed % 21 == 20
}

fn layout(random: &mut Rng, storm: Storm) -> Layout {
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
    master.down_after = ms(if storm == Storm::Switchover {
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
    master.fence = storm == Storm::Split || random.u8(..4) != 0;
    if storm == Storm::Durable {
        master.durability = Durability::Replicated;
        master.min_acks = random.usize(1..layout.nodes.min(4));
    }
    layout
}

impl Campaign {
    pub fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let storm = match random.u8(..100) {
            0..35 => Storm::Meddling,
            35..75 => Storm::Durable,
            75..85 if has_sentinels(seed) => Storm::Meddling,
            75..85 => Storm::Split,
            _ => Storm::Switchover,
        };
        let mut layout = layout(&mut random, storm);
        if (1..=3).contains(&(seed % 5)) {
            (layout.master.durability, layout.master.min_acks) = (Durability::InSync, 1);
        }
        if has_sentinels(seed) {
            layout.sentinels = random.usize(1..layout.voters);
            layout.voters -= layout.sentinels;
        }
        let mut world = World::settled(layout, random.u64(..));
        world
            .env
            .trace(format_args!("{storm:?} {:?}", world.env.layout));
        // A stock Sentinel chooses a master without regard to who has which write.
        world.env.data.lossless =
            matches!(storm, Storm::Durable | Storm::Switchover) && !has_sentinels(seed);
        world.env.network.latency = Time::from_micros([100, 500, 3000, 10_000][random.usize(..4)]);
        world.env.network.loss =
            [0.0, 0.005, 0.03][random.usize(..if storm == Storm::Switchover { 2 } else { 3 })];
        let usual = random.choice(PERSISTENCE).filter(|_| random.u8(..4) > 0);
        for node in world.nodes.iter_mut() {
            node.disk.persistence = usual.or(random.choice(PERSISTENCE)).unwrap();
            node.save();
            node.priority = [0, 10, 100, 100, 100, 100][random.usize(..6)];
            node.has_config_file = matches!(storm, Storm::Durable | Storm::Split) || random.bool();
            (node.swaps_copies_in, node.feeds_a_tool) = (random.u8(..4) == 0, random.u8(..12) == 0);
        }
        world.audit_nodes();
        world.traffic.disturb(&mut world.env);
        Self {
            world,
            storm,
            random,
            faults: Vec::new(),
            operator: Some(Rng::with_seed(!seed)).take_if(|random| random.u8(..5) == 0),
        }
    }

    pub fn run(mut self) -> World {
        if self.storm == Storm::Split {
            split::run(&mut self.world, &mut self.random);
        } else {
            for _ in 0..self.random.usize(2..10) {
                self.pass_time();
                self.pause_or_resume();
                self.strike();
            }
        }
        self.pass_time();
        self.world.env.network.loss = 0.0;
        self.world.env.network.cut_rate = 0.0;
        // One node may be gone for good, if enough are left to acknowledge a write.
        let has_spare = self.world.nodes.len() > self.world.env.layout.master.min_acks + 1;
        let mut loses_a_node = has_spare && self.random.u8(..3) == 0;
        for (_, fault) in std::mem::take(&mut self.faults) {
            // A proxy without state finds nothing unless a node in its `nodes` runs.
            let is_expendable = matches!(fault, Fault::KillNode { node, .. }
                if node > 0 || self.world.env.layout.master.nodes.len() > 1);
            if !(is_expendable && std::mem::take(&mut loses_a_node)) {
                self.world.heal(fault);
            }
        }
        recovery::check_a_master_comes(&mut self.world);
        recovery::check_apps_are_served(&mut self.world);
        announcements::check_through_switchover(&mut self.world);
        self.world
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
        let how = [Exit::Shutdown, Exit::PowerCut][self.random.usize(..2)];
        for node in nodes {
            if is_whole_site || self.random.u8(..3) > 0 {
                let how = if self.random.u8(..8) == 0 {
                    Exit::DiskLost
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
        for sentinel in (0..self.world.sentinels.len()).filter(|_| is_whole_site) {
            self.begin(Fault::KillSentinel(sentinel));
        }
        lags.into_iter().for_each(|lag| self.world.heal(lag));
    }

    fn loading_time(&mut self) -> Time {
        ms(self.random.u64(..2500) * u64::from(self.random.bool()))
    }

    /// Half of the time it returns early at a delicate moment, so that the next fault strikes then.
    fn pass_time(&mut self) {
        const DELICATE: [&str; 6] = [
            "+vote-for-leader",
            "+elected-leader",
            "+selected-slave",
            "+failover-state-wait-promotion",
            "+promoted-slave",
            "+slave-reconf-sent",
        ];
        let end = self.world.env.now() + ms(self.random.u64(..1200));
        let awaited = DELICATE.get(self.random.usize(..2 * DELICATE.len()));
        while self.world.env.now() < end {
            let seen = self.world.events.len();
            self.world
                .run_for(self.world.env.network.latency.max(ms(1)));
            let now = self.world.env.now();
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
        let fault = match (self.storm, self.random.u8(..20)) {
            (Storm::Switchover, 0..9) | (_, 0..2) => return self.request_switchover(),
            (Storm::Meddling, 2) => return self.meddle(),
            (Storm::Meddling, 5) => return self.force_failover(),
            (Storm::Switchover, _) => self.switchover_fault(),
            (_, 2..5) => return self.strike_site(),
            _ => self.any_fault(),
        };
        self.begin(fault);
        if let Some(sentinel) = self.pick_sentinel(5) {
            let faults = [Fault::KillSentinel, Fault::StallSentinel];
            let fault = faults[self.random.usize(..2)](sentinel);
            self.begin(fault);
        }
    }

    fn begin(&mut self, fault: Fault) {
        // A process has one fault at a time.
        let is_taken = |victim| self.faults.iter().any(|it| it.1.victim() == Some(victim));
        if !fault.victim().is_some_and(is_taken) {
            let longest = [150, 1500, 4000][self.random.usize(..3)];
            let until = self.world.env.now() + ms(self.random.u64(5..longest));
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

    /// The host of `proxy`, or as often that of a stock Sentinel, if there is any.
    fn pick_voters_host(&mut self, proxy: usize) -> usize {
        let sentinel = self.pick_sentinel(2).map(Party::Sentinel);
        (self.world.env.layout).host(sentinel.unwrap_or(Party::Proxy(proxy)))
    }

    /// Picks one of any stock Sentinels, once in so many `times`.
    fn pick_sentinel(&mut self, times: u8) -> Option<usize> {
        let count = self.world.sentinels.len();
        (count > 0 && self.random.u8(..times) == 0).then(|| self.random.usize(..count))
    }

    fn any_fault(&mut self) -> Fault {
        let (node, proxy) = (self.pick_node(), self.pick_proxy());
        let (host, hosts) = (self.pick_voters_host(proxy), self.world.env.layout.hosts());
        let may_lose_state = self.may_lose_state();
        let loading = self.loading_time();
        let random = &mut self.random;
        match random.u8(..20) {
            0..4 => {
                let stops = [Exit::Shutdown, Exit::Crash, Exit::PowerCut, Exit::DiskLost];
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

    /// Only one voter at a time may lose its state: two could be a majority that remembers nothing.
    /// Nor may the only one beside stock Sentinels, which record no node's process or data.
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
        let mut voters = self.world.proxies[..self.world.env.layout.voters].iter();
        let remembers = |proxy: &ProxyProcess| {
            proxy
                .disk
                .as_ref()
                .and_then(|disk| disk.masters.get(NAME))
                .is_some_and(|master| master.hard_state.voting)
        };
        voters.len() > 1 && !self.faults.iter().any(forgets) && voters.all(remembers)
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
        let index = self.random.usize(..self.world.env.layout.voters);
        let to = Some(node_address(self.pick_node())).filter(|_| self.random.u8(..4) == 0);
        if self.world.proxies[index].is_awake() {
            let answer = self.world.ask(
                index,
                Request::Failover {
                    master: NAME.into(),
                    from: None,
                    to,
                    mode: [FailoverMode::Coordinated, FailoverMode::Plain][self.random.usize(..2)],
                },
            );
            self.world.env.trace(format_args!(
                "proxy {index} is asked to fail over: {answer:?}"
            ));
        }
    }

    /// An operator names a node, whatever it holds and however few voters agree.
    fn force_failover(&mut self) {
        let index = self.random.usize(..self.world.env.layout.voters);
        let node = self.random.usize(..self.world.nodes.len());
        if self.world.proxies[index].is_awake() {
            let answer = self.world.force(index, node);
            self.world.env.trace(format_args!(
                "proxy {index} is asked to force node {node}: {answer:?}"
            ));
        }
    }

    /// A pause is short enough to expire before the run's end needs an operator.
    fn pause_or_resume(&mut self) {
        let Some(random) = &mut self.operator else {
            return;
        };
        let index = random.usize(..self.world.env.layout.voters);
        let length = ms(random.u64(..5000).saturating_sub(1000));
        if random.bool() && self.world.proxies[index].is_awake() {
            let master = NAME.into();
            let answer = self.world.ask(index, Request::Pause { master, length });
            self.world.env.trace(format_args!(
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
            RedisRole::Master
        } else {
            RedisRole::ReplicaOf(other)
        };
        if self.world.nodes[node].is_awake() {
            self.world
                .env
                .trace(format_args!("node {node} is made {role:?} by hand"));
            (self.world.nodes).meddle(&mut self.world.env, node, role);
        }
    }
}
