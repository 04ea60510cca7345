//! The parts of a world together. It hands each happening and each fault to the part that it is for.

use super::apps::AppTraffic;
use super::clock::{Happening, TrafficEvent};
use super::driver::ProxyDriver;
use super::env::Env;
use super::fault::Fault;
use super::layout::{Layout, NAME, Party, ms, node_address};
use super::network::Direction;
use super::node::{Redis, RedisRole};
use super::process::ProxyProcess;
use super::servers::{Servers, control, data};
use super::sockets::Packet;
use super::stock::StockSentinel;
use crate::engine::{Answer, FailoverMode, Input, Loss, Notice, Refusal, Request, Time};

/// A test may look at each part, and change what that part lets it.
pub struct World {
    pub env: Env,
    pub nodes: Servers,
    pub proxies: Vec<ProxyProcess>,
    pub sentinels: Vec<StockSentinel>,
    pub traffic: AppTraffic,
    /// Each proxy's events, with when they happened.
    pub events: Vec<(Time, usize, Notice)>,
}

impl World {
    /// The nodes and any stock Sentinels run, and no proxy does yet.
    pub fn new(layout: Layout, seed: u64) -> Self {
        let mut env = Env::new(layout, seed);
        let mut world = Self {
            nodes: Servers::new(&mut env),
            proxies: (0..env.layout.proxies()).map(ProxyProcess::new).collect(),
            sentinels: (0..env.layout.sentinels)
                .map(|it| StockSentinel::new(&mut env, it))
                .collect(),
            traffic: AppTraffic::new(&mut env),
            events: Vec::new(),
            env,
        };
        world.env.clock.schedule(Time::ZERO, Happening::Tick);
        world.run_for(ms(100));
        world
    }

    /// Starts every process, and runs until all voters know each other and all nodes.
    pub fn settled(layout: Layout, seed: u64) -> Self {
        let mut world = Self::new(layout, seed);
        (0..world.proxies.len()).for_each(|proxy| world.proxy(proxy).start());
        world.run_until("everyone has met", ms(15_000), Self::has_everyone_met);
        world
    }

    pub fn run_for(&mut self, length: Time) {
        let end = self.env.now() + length;
        while let Some(happening) = self.env.clock.advance(end) {
            self.play(happening);
        }
    }

    /// Returns how long it took, to within a fiftieth of that or a millisecond.
    #[track_caller]
    pub fn run_until(&mut self, what: &str, limit: Time, done: impl Fn(&Self) -> bool) -> Time {
        let mut taken = Time::ZERO;
        while !done(self) {
            assert!(
                taken < limit,
                "not within {limit:?}: {what}\n{}",
                self.portrait()
            );
            let step = (taken / 50).max(ms(1));
            self.run_for(step);
            taken += step;
        }
        taken
    }

    pub fn proxy(&mut self, index: usize) -> ProxyDriver<'_> {
        ProxyDriver {
            index,
            proxies: &mut self.proxies,
            env: &mut self.env,
            nodes: &mut self.nodes,
            traffic: &mut self.traffic,
            events: &mut self.events,
        }
    }

    pub fn proxy_host(&self, proxy: usize) -> usize {
        self.env.layout.host(Party::Proxy(proxy))
    }

    pub fn serves(&self, proxy: usize) -> Option<usize> {
        self.proxies[proxy].served(&self.nodes)
    }

    /// The node that every running proxy serves and every running Sentinel names, once it is the
    /// only master and all follow it.
    pub fn agreed_master(&self) -> Option<usize> {
        let mut running = self.proxies.iter().filter(|proxy| proxy.is_running());
        let master = running.next()?.served(&self.nodes)?;
        let in_place = |(index, node): (usize, &Redis)| match index == master {
            true => node.is_master() && node.is_awake(),
            false => !node.is_awake() || node.source() == Some(master),
        };
        let agreed = running.all(|proxy| proxy.served(&self.nodes) == Some(master))
            && (self.sentinels.iter()).all(|it| !it.is_running() || it.named_master() == master);
        (agreed && self.nodes.iter().enumerate().all(in_place)).then_some(master)
    }

    pub fn count_events(&self, name: &str) -> usize {
        (self.events.iter().filter(|(.., event)| event.name == name)).count()
    }

    pub fn acknowledged_writes(&self) -> usize {
        self.env.data.writes().count_acknowledged()
    }

    /// The acknowledged writes that a node lacks.
    pub fn missing_on(&self, node: usize) -> Vec<usize> {
        self.env.data.writes().missing_on(&self.nodes[node])
    }

    #[track_caller]
    pub fn check_nothing_is_lost(&self, master: usize) {
        let missing = self.missing_on(master);
        assert!(
            missing.is_empty(),
            "node {master} is served without the acknowledged writes {missing:?}\n{}",
            self.portrait()
        );
    }

    /// The state of every process, for a failure's message.
    pub fn portrait(&self) -> String {
        let nodes = self.nodes.iter().map(|it| format!("{it}\n"));
        let proxies = self.proxies.iter().map(|it| format!("{it}\n"));
        let sentinels = self.sentinels.iter().map(|it| format!("{it}\n"));
        nodes.chain(proxies).chain(sentinels).collect()
    }

    /// Asks a proxy as an operator or a peer would, and waits for its answer.
    pub fn ask(&mut self, proxy: usize, request: Request) -> Result<Answer, Refusal> {
        self.proxies[proxy].answer = None;
        (self.proxy(proxy)).handle(|engine, now| engine.handle_request(now, request, None));
        self.run_until("an answer", ms(3000), |world| {
            world.proxies[proxy].answer.is_some()
        });
        self.proxies[proxy].answer.take().expect("just seen")
    }

    /// `standfast switchover --to NODE --force`.
    pub fn force(&mut self, proxy: usize, to: usize) -> Result<Answer, Refusal> {
        (self.env.data.lossless, self.nodes[to].is_chosen_by_others) = (false, true);
        let request = Request::Failover {
            master: NAME.into(),
            from: None,
            to: Some(node_address(to)),
            mode: FailoverMode::Forced,
        };
        self.ask(proxy, request)
    }

    /// `REPLICAOF`, typed by hand.
    pub fn set_role(&mut self, node: usize, role: RedisRole) {
        self.nodes.set_role(&mut self.env, node, role);
    }

    /// Tells the proxies the nodes' present settings, as if the nodes had had them from the start.
    pub fn audit_nodes(&mut self) {
        for proxy in 0..self.proxies.len() {
            (0..self.nodes.len()).for_each(|node| self.proxy(proxy).audit(&node_address(node)));
        }
    }

    /// Returns the fault, to end it with.
    pub fn inject(&mut self, fault: Fault) -> Fault {
        self.env.trace(format_args!("begin {fault:?}"));
        self.set_fault(&fault, true);
        fault
    }

    pub fn heal(&mut self, fault: Fault) {
        self.env.trace(format_args!("end {fault:?}"));
        self.set_fault(&fault, false);
        // A thawed process reads its sockets at once, while TCP takes a while to try a path again.
        let is_network = fault.paths(self.env.layout.hosts()).is_some();
        self.env.unblock(ms(if is_network { 300 } else { 1 }));
        if let Fault::StallProxy(proxy) = fault {
            self.proxy(proxy).turn();
        }
    }

    fn set_fault(&mut self, fault: &Fault, on: bool) {
        let (now, env, nodes) = (self.env.now(), &mut self.env, &mut self.nodes);
        if let Fault::KillNode { node, .. } | Fault::FreezeNode(node) = *fault {
            nodes[node].awake_since = now;
        } else if fault.disturbs_voters() {
            env.data.knowledge.note_disturbance(now);
        }
        match *fault {
            Fault::KillNode { node, how, .. } if on => nodes.kill(env, node, how),
            Fault::KillNode { node, loading, .. } => {
                nodes[node].loading_until =
                    now + loading * u32::from(!nodes[node].data().is_empty());
                nodes.start(env, node);
            }
            Fault::FreezeNode(node) => nodes[node].frozen = on,
            Fault::FailCopies(node) => {
                nodes[node].copies_fail = on;
                nodes.reconnect(env, node);
            }
            Fault::BeginShutdown(node) => {
                nodes[node].is_stopping = on;
                nodes[node].paused_until = if on { now + ms(10_000) } else { Time::ZERO };
            }
            Fault::FillMemory(node) => nodes[node].is_full = on,
            Fault::Lag { node, by } => nodes[node].lag = by * u32::from(on),
            Fault::KillProxy { proxy, .. } if on => self.proxy(proxy).kill(),
            Fault::KillProxy { proxy, loses_state } => {
                self.proxies[proxy].disk.take_if(|_| loses_state);
                self.proxy(proxy).start();
            }
            Fault::StallProxy(proxy) => self.proxies[proxy].stalled = on,
            Fault::FillDisk(proxy) => self.proxies[proxy].disk_fails = on,
            Fault::Idle(proxy) => self.proxy(proxy).set_idle(on),
            Fault::KillSentinel(sentinel) => self.sentinels[sentinel].set_running(env, !on),
            Fault::StallSentinel(sentinel) => self.sentinels[sentinel].stalled = on,
            Fault::Cut { .. } | Fault::Sever { .. } | Fault::Partition { .. } => {
                let paths = fault.paths(env.layout.hosts()).unwrap_or_default();
                env.network.set_cuts(now, paths, on);
            }
        }
    }

    fn has_everyone_met(&self) -> bool {
        let (layout, voters) = (&self.env.layout, self.env.layout.all_voters().count());
        let has_met_all = |proxy: &ProxyProcess| {
            let report = proxy.report().filter(|report| report.voters == voters);
            let state = report.and_then(|report| report.voter_state.as_ref());
            state.is_some_and(|it| it.voting && it.saved && it.replicas.len() + 1 == layout.nodes)
        };
        self.proxies[..layout.voters].iter().all(has_met_all)
            && (self.sentinels.iter()).all(|it| it.count_known() + 1 == layout.nodes + voters)
            && self.agreed_master().is_some()
    }

    fn play(&mut self, happening: Happening) {
        let (env, nodes) = (&mut self.env, &mut self.nodes);
        match happening {
            Happening::Deliver(socket, direction) => self.deliver(socket, direction),
            Happening::Wake(proxy) => self.proxy(proxy).handle_alarm(),
            Happening::Saved { proxy, life } => self.proxy(proxy).handle_saved(life),
            Happening::Cron(node) => nodes.cron(env, node),
            Happening::Replication {
                replica,
                session,
                step,
            } => {
                if let Some(master) = nodes.replicate(env, replica, session, step) {
                    data::release_writes(env, nodes, master);
                }
            }
            Happening::SentinelTimer(sentinel) => self.sentinels[sentinel].handle_timer(env),
            Happening::Tick => {
                env.clock.schedule(ms(250), Happening::Tick);
                let (checks, scene) = env.inspect(nodes, &self.proxies);
                checks.tick(&scene);
            }
            Happening::Traffic(event) => {
                if let TrafficEvent::Hint { proxy } = event {
                    self.proxy(proxy).handle(|it, _| it.handle_hint(NAME));
                }
                (self.traffic).play(&mut self.env, &mut self.nodes, &self.proxies, event);
            }
        }
    }

    fn deliver(&mut self, socket: usize, direction: Direction) {
        let (env, nodes) = (&mut self.env, &mut self.nodes);
        let (from, to) = env.sockets.ends(socket, direction);
        let (is_running, is_frozen) = match to {
            Party::Node(it) => (nodes[it].is_running(), nodes[it].frozen),
            Party::Proxy(it) => (self.proxies[it].is_running(), self.proxies[it].stalled),
            Party::Sentinel(it) => (self.sentinels[it].is_running(), self.sentinels[it].stalled),
        };
        if is_frozen || !env.passes(from, to) {
            return env.block(Happening::Deliver(socket, direction));
        }
        let Some(packet) = env.sockets.pop(&mut env.clock, socket, direction) else {
            return;
        };
        match (packet, to) {
            (Packet::Open, Party::Node(it))
                if nodes[it].loads_mutely && env.now() < nodes[it].loading_until =>
            {
                env.tell(socket, Input::Accepted)
            }
            (Packet::Open, _) if !is_running => env.tell(socket, Input::Closed(Loss::Refused)),
            (Packet::Open, _) => {
                env.sockets.accept(socket);
                let (local, remote) = (from.address(), to.address());
                env.tell(socket, Input::Opened { local, remote });
            }
            (Packet::Command(command, mandate), Party::Node(node)) => {
                control::execute(env, nodes, node, socket, command, mandate)
            }
            (Packet::Reconfigure(role), Party::Node(node)) => {
                control::reconfigure(env, nodes, node, socket, role)
            }
            (Packet::Command(command, _), Party::Proxy(proxy)) => {
                self.proxy(proxy).handle_command(socket, command)
            }
            (Packet::Input(input), Party::Proxy(proxy)) => {
                let link = env.sockets.link(socket);
                self.proxy(proxy).handle_input(link, input);
            }
            (Packet::Command(command, _), Party::Sentinel(it)) => {
                self.sentinels[it].handle_command(env, socket, command)
            }
            (Packet::Input(input), Party::Sentinel(it)) => {
                self.sentinels[it].handle_input(env, from, socket, input)
            }
            _ => unreachable!("nobody sends that to {to:?}"),
        }
    }
}
