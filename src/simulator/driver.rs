//! Does the I/O of one proxy's engine, in place of `sentinel::driver` and the Sentinel port.

use super::apps::AppTraffic;
use super::disk::Persistence;
use super::env::Env;
use super::layout::{NAME, Party, ms, node_address};
use super::process::{ProxyProcess, SimulatedEngine};
use super::servers::Servers;
use super::sockets::{Mandate, Packet};
use crate::config::Address;
use crate::engine::{
    Action, Answer, Audit, Command, FailoverMode, Input, LinkId, Notice, Order, Refusal, Reply,
    Request, Time,
};

/// Even without news, the status is published again after this long.
const STATUS_PERIOD: Time = ms(200);

/// The proxy `index` at work, with what it can act on.
pub struct ProxyDriver<'a> {
    pub index: usize,
    pub proxies: &'a mut [ProxyProcess],
    pub env: &'a mut Env,
    pub nodes: &'a mut Servers,
    pub traffic: &'a mut AppTraffic,
    pub events: &'a mut Vec<(Time, usize, Notice)>,
}

impl ProxyDriver<'_> {
    pub fn start(&mut self) {
        self.proxies[self.index].start(&mut self.env.clock, &self.env.layout);
        self.traffic.start_worker(self.env, self.index);
        self.turn();
    }

    pub fn reload(&mut self) {
        let (membership, definitions) = self.proxies[self.index].config(&self.env.layout);
        self.traffic.configure_worker(self.env, self.index);
        self.handle(|engine, now| engine.handle_reload(now, membership, definitions));
    }

    pub fn kill(&mut self) {
        self.traffic.kill_worker(self.env, self.index);
        self.env.data.note_voter_restart();
        self.proxies[self.index].stop(&mut self.env.clock);
        for socket in std::mem::take(&mut self.process().links).into_values() {
            self.env.send(socket, Packet::Close);
        }
        self.env.hang_up(Party::Proxy(self.index), |_, _| false);
    }

    pub fn set_idle(&mut self, is_idle: bool) {
        self.process().is_idle = is_idle;
        if self.process().is_running() && is_idle {
            self.traffic.kill_worker(self.env, self.index);
            self.traffic.start_worker(self.env, self.index);
        } else if self.process().is_running() {
            self.pass_route_on();
        }
    }

    /// Tells the engine something, unless the process is dead or stalled, and gives it its turn.
    pub fn handle(&mut self, tell: impl FnOnce(&mut SimulatedEngine, Time)) {
        self.with_engine(tell);
        self.turn();
    }

    pub fn handle_input(&mut self, link: LinkId, input: Input) {
        if matches!(input, Input::Closed(_)) {
            self.close_link(link);
        }
        self.handle(|engine, now| engine.handle_input(now, link, input));
    }

    /// A command has come on the Sentinel port.
    pub fn handle_command(&mut self, socket: usize, command: Command) {
        self.env.sockets.queue_command(socket, command);
        self.serve_port(socket);
        self.turn();
    }

    pub fn handle_alarm(&mut self) {
        if self.proxies[self.index].take_alarm(self.env.now()) {
            self.turn();
        }
    }

    pub fn handle_saved(&mut self, life: u32) {
        if let Some(outcome) = self.proxies[self.index].finish_save(&mut self.env.clock, life) {
            self.handle(|engine, now| engine.handle_saved(now, outcome));
        }
    }

    pub fn audit(&mut self, address: &Address) {
        let audit = self.env.layout.node_at(address).map(|node| Audit {
            denied: Vec::new(),
            may_save_snapshots: self.nodes[node].disk.persistence != Persistence::None,
        });
        self.with_engine(|engine, _| engine.handle_audit(NAME, address, audit));
    }

    /// Drains the engine in the order that its documentation asks for.
    pub fn turn(&mut self) {
        let (process, env) = (&mut self.proxies[self.index], &mut *self.env);
        let Some((engine, now)) = process.engine(env.now()) else {
            return;
        };
        let due_in = engine.advance(now).saturating_sub(now);
        let (state, has_news) = (engine.poll_save(), engine.take_news());
        process.set_alarm(&mut env.clock, due_in);
        if let Some(state) = state {
            env.digest.add(|| (env.clock.now(), &state));
            let is_slow = env.network.loss > 0.0 && env.clock.random.u8(..20) == 0;
            let micros = env
                .clock
                .random
                .u64(100..if is_slow { 200_000 } else { 3000 });
            process.start_save(&mut env.clock, Time::from_micros(micros), state);
        }
        if has_news || env.now() >= process.reported_at() + STATUS_PERIOD {
            self.publish_report();
        }
        while let Some(action) = self.with_engine(|it, _| it.poll_action()).flatten() {
            self.perform(action);
        }
        // An election that keeps the master changes no route, and must be judged all the same.
        if has_news {
            self.check_route();
        }
        if let Some((socket, answer)) = self.with_engine(|it, _| it.poll_answer()).flatten() {
            self.answer(socket, answer);
            self.turn();
        }
    }

    fn process(&mut self) -> &mut ProxyProcess {
        &mut self.proxies[self.index]
    }

    fn with_engine<T>(&mut self, call: impl FnOnce(&mut SimulatedEngine, Time) -> T) -> Option<T> {
        let (engine, now) = self.proxies[self.index].engine(self.env.now())?;
        Some(call(engine, now))
    }

    fn publish_report(&mut self) {
        let (process, now, env) = (
            &mut self.proxies[self.index],
            self.env.now(),
            &mut *self.env,
        );
        let (engine, _) = process.engine(now).expect("it has just run");
        let report = engine.report();
        env.digest.add(|| (now, engine.status(0)));
        if engine.acts_alone() {
            env.elections.note_forced();
        }
        (env.elections).check_report(process.id(), process.report(), &report);
        env.data.note_report(&report, self.nodes);
        process.publish_report(now, report);
    }

    fn check_route(&mut self) {
        let (checks, scene) = self.env.inspect(self.nodes, self.proxies);
        checks.check_route(&scene, self.index);
    }

    fn pass_route_on(&mut self) {
        let route = self.proxies[self.index].route();
        self.traffic.follow_route(self.env, self.index, route);
    }

    fn perform(&mut self, action: Action) {
        let (now, index) = (self.env.now(), self.index);
        self.env.digest.add(|| (now, index, &action));
        match action {
            Action::Connect { link, address, .. } => {
                if let Some(server) = self.env.layout.party_at(&address) {
                    let socket = self.env.connect(Party::Proxy(index), server, Some(link));
                    self.process().links.insert(link, socket);
                }
            }
            Action::Send(link, command) => {
                let mandate = match &command {
                    Command::Order(order) | Command::PipelinedOrder(order) => self.mandate(order),
                    _ => Mandate::default(),
                };
                let socket = self.process().links[&link];
                self.env.send(socket, Packet::Command(command, mandate));
            }
            Action::Close(link) => self.close_link(link),
            Action::Audit { address, .. } => self.audit(&address),
            Action::Route { route, .. } => {
                self.process().publish_route(route);
                self.check_route();
                if !self.process().is_idle {
                    self.pass_route_on();
                }
            }
            Action::Event(notice) => self.announce(notice),
        }
    }

    fn mandate(&self, order: &Order) -> Mandate {
        let process = &self.proxies[self.index];
        let report = process.report().expect("it has just run");
        // A repair rests on the config epoch, even if the voter has since voted in a later one.
        let epoch = (process.status().failover).map_or(report.config_epoch, |it| it.epoch);
        if *order == Order::Promote {
            self.env.elections.check_promotion(process.id(), epoch);
        }
        let source_life = match order {
            Order::Follow { master, .. } if let Some(node) = self.env.layout.node_at(master) => {
                let node = &self.nodes[node];
                let is_meant =
                    *master != report.address || Some(node.run_id()) == report.run_id.as_ref();
                if is_meant { node.life() } else { 0 }
            }
            _ => 0,
        };
        Mandate { epoch, source_life }
    }

    fn announce(&mut self, notice: Notice) {
        let (env, index, name) = (&mut *self.env, self.index, notice.name);
        let (now, detail) = (env.now(), notice.detail.as_deref().unwrap_or_default());
        env.trace(format_args!(
            "proxy {index} {name} {} {detail}",
            notice.payload
        ));
        env.elections.check_event(self.proxies[index].id(), &notice);
        if name == "+selected-slave" {
            env.data.knowledge.note_selection(now);
            // A master that an operator forces is detached first, which has cleared this flag.
            for (index, node) in self.nodes.iter_mut().enumerate() {
                let kept = format!("forced: keeps {} ", node_address(index));
                node.is_chosen_by_others |= detail.starts_with(&kept);
            }
        }
        if ["+switch-master", "+config-reaffirmed"].contains(&name) {
            env.publish(Party::Proxy(index), || Input::Switch, None);
        }
        self.events.push((now, index, notice));
    }

    fn close_link(&mut self, link: LinkId) {
        if let Some(socket) = self.process().links.remove(&link) {
            self.env.send(socket, Packet::Close);
        }
    }

    /// Answers a connection's commands in order, until one has to wait for the engine.
    fn serve_port(&mut self, socket: usize) {
        let Some(command) = self.env.sockets.next_command(socket) else {
            return;
        };
        let request = match command {
            Command::IsMasterDown {
                address,
                epoch,
                candidate,
            } => Request::IsMasterDown {
                address,
                epoch,
                candidate: candidate.map(|id| id.to_string()),
            },
            Command::Hello(hello) => Request::Hello {
                message: hello.to_string().into_bytes(),
                password_hashes: Vec::new(),
                is_permitted: true,
            },
            Command::Switchover { master, from, to } => Request::Failover {
                master: master.to_string(),
                from: Some(from),
                to,
                mode: FailoverMode::Coordinated,
            },
            Command::MyId => {
                return self.reply(socket, Reply::Id(self.proxies[self.index].id().clone()));
            }
            Command::Report { .. } => {
                let report = self.process().report().expect("it runs").clone();
                return self.reply(socket, Reply::Report(Box::new(report)));
            }
            Command::SubscribeToSwitches => {
                self.env.sockets.subscribe(socket);
                return self.reply(socket, Reply::Done);
            }
            _ => return self.reply(socket, Reply::Done),
        };
        self.with_engine(|engine, now| engine.handle_request(now, request, Some(socket)));
    }

    fn answer(&mut self, socket: Option<usize>, answer: Result<Answer, Refusal>) {
        if let Ok(Answer::Opinion { vote, .. }) = &answer {
            (self.env.elections).check_vote(self.proxies[self.index].id(), vote);
        }
        match (socket, answer) {
            (None, answer) => self.process().answer = Some(answer),
            (Some(socket), Ok(Answer::Done)) => self.reply(socket, Reply::Done),
            (Some(socket), Ok(Answer::Opinion { down, vote })) => {
                self.reply(socket, Reply::Opinion { down, vote })
            }
            (Some(socket), Err(refusal)) => self.reply(socket, Reply::Error(refusal.to_string())),
        }
    }

    fn reply(&mut self, socket: usize, reply: Reply) {
        self.env.reply(socket, reply);
        self.env.sockets.note_answered(socket);
        self.serve_port(socket);
    }
}
