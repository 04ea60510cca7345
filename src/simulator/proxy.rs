//! A process around a real engine: what the driver, the Sentinel port and the disk do.

use rustc_hash::FxHashMap;

use super::network::{Authority, Packet, Server};
use super::{Happening, NAME, Persistence, World, ms, node_address, proxy_address};
use crate::config::Address;
use crate::engine::simulated::Id;
use crate::engine::{
    Action, Answer, Audit, Command, Definition, Engine, FailoverMode, Input, LinkId, Membership,
    Notice, Order, Refusal, Reply, Report, Request, SavedState, Time,
};
use crate::route::{Hold, Route, Target};
use crate::status::MasterStatus;

/// The connection that waits for an answer, or `None` for a test's own request.
type Ticket = Option<usize>;

pub(super) struct Proxy {
    pub address: Address,
    pub observer: bool,
    pub stalled: bool,
    pub disk: Option<SavedState>,
    pub disk_fails: bool,
    pub route: Route,
    /// What the Sentinel port shows, which is only as new as the last published status.
    pub report: Option<Report>,
    pub id: Id,
    is_idle: bool,
    engine: Option<Engine<Ticket>>,
    answer: Option<Result<Answer, Refusal>>,
    life: u32,
    started_at: Time,
    wake_at: Time,
    reported_at: Time,
    saving: Option<SavedState>,
    links: FxHashMap<LinkId, usize>,
    pub(super) clients: Vec<usize>,
}

impl Proxy {
    pub(super) fn new(index: usize, observer: bool) -> Self {
        Self {
            address: proxy_address(index),
            observer,
            stalled: false,
            disk: None,
            disk_fails: false,
            route: Route::new(Target::Hold(Hold::Unconfirmed)),
            report: None,
            id: "".into(),
            is_idle: false,
            engine: None,
            answer: None,
            life: 0,
            started_at: Time::ZERO,
            wake_at: Time::MAX,
            reported_at: Time::ZERO,
            saving: None,
            links: FxHashMap::default(),
            clients: Vec::new(),
        }
    }

    pub fn is_running(&self) -> bool {
        self.engine.is_some()
    }

    pub fn status(&self) -> MasterStatus {
        self.engine
            .as_ref()
            .expect("it runs")
            .status(0)
            .masters
            .remove(0)
    }

    pub fn problems(&self) -> Vec<String> {
        self.status().problems().map(ToString::to_string).collect()
    }

    pub(super) fn portrait(&self) -> String {
        if !self.is_running() {
            return format!("{} is dead", self.address);
        }
        let MasterStatus {
            node,
            config_epoch,
            hold,
            vote,
            failover,
            ..
        } = self.status();
        let problems = self.problems();
        format!(
            "{} names {} in epoch {config_epoch}, hold {hold:?}, {vote:?}, {failover:?}, {problems:?}",
            self.address, node.address
        )
    }
}

impl World {
    fn config_of(&self, index: usize) -> (Membership, Vec<Definition>) {
        let listed = (0..self.layout.voters).filter(|_| self.layout.lists_peers);
        let membership = Membership {
            observer: self.proxies[index].observer,
            peers: listed.map(proxy_address).collect(),
            ..Membership::voter_at(&proxy_address(index))
        };
        (membership, vec![Definition::from(&self.layout.master)])
    }

    pub(super) fn reload(&mut self, index: usize) {
        let (membership, definitions) = self.config_of(index);
        if let Some((engine, now)) = self.engine(index) {
            engine.handle_reload(now, membership, definitions);
            self.configure_worker(index);
            self.turn(index);
        }
    }

    pub(super) fn start_proxy(&mut self, index: usize) {
        let (membership, definitions) = self.config_of(index);
        let life = self.proxies[index].life;
        let id = format!("{:04x}-{index}-{life}", self.random.u16(..));
        let proxy = &mut self.proxies[index];
        let state = proxy
            .disk
            .clone()
            .unwrap_or_else(|| SavedState::new(id.into()));
        proxy.disk = Some(state.clone()).filter(|_| !proxy.observer);
        proxy.id = state.id.clone();
        proxy.engine = Some(Engine::new(
            state,
            membership,
            definitions,
            self.now,
            self.random.u64(..),
        ));
        (proxy.life, proxy.started_at, proxy.wake_at) = (proxy.life + 1, self.now, Time::MAX);
        self.start_worker(index);
        self.turn(index);
    }

    pub(super) fn kill_proxy(&mut self, index: usize) {
        self.kill_worker(index);
        self.copies.note_voter_restart();
        let proxy = &mut self.proxies[index];
        // A write that was under way may or may not have reached the disk.
        if let Some(state) = proxy
            .saving
            .take()
            .filter(|_| !proxy.disk_fails && self.random.bool())
        {
            proxy.disk = Some(state);
        }
        (proxy.engine, proxy.report, proxy.stalled) = (None, None, false);
        proxy.route = Route::new(Target::Hold(Hold::Unconfirmed));
        let mut links: Vec<_> = proxy.links.keys().copied().collect();
        links.sort_unstable();
        links
            .into_iter()
            .for_each(|link| self.close_link(index, link));
        for client in std::mem::take(&mut self.proxies[index].clients) {
            if self.connections[client].is_accepted {
                self.hang_up(client);
            }
        }
    }

    pub(super) fn set_idle(&mut self, index: usize, is_idle: bool) {
        self.proxies[index].is_idle = is_idle;
        if !self.proxies[index].is_running() {
            return;
        }
        if is_idle {
            self.kill_worker(index);
            self.start_worker(index);
        } else {
            self.follow_route(index);
        }
    }

    /// Asks a proxy as an operator or a peer would, and waits for its answer.
    pub(super) fn ask(&mut self, index: usize, request: Request) -> Result<Answer, Refusal> {
        self.proxies[index].answer = None;
        self.submit(index, request, None);
        self.turn(index);
        self.run_until("an answer", ms(3000), |world| {
            world.proxies[index].answer.is_some()
        });
        self.proxies[index].answer.take().expect("just seen")
    }

    fn engine(&mut self, index: usize) -> Option<(&mut Engine<Ticket>, Time)> {
        let proxy = &mut self.proxies[index];
        let engine = proxy.engine.as_mut().filter(|_| !proxy.stalled)?;
        Some((engine, self.now - proxy.started_at))
    }

    fn submit(&mut self, index: usize, request: Request, ticket: Ticket) {
        if let Some((engine, now)) = self.engine(index) {
            engine.handle_request(now, request, ticket);
        }
    }

    pub(super) fn give_input(&mut self, index: usize, link: LinkId, input: Input) {
        if matches!(input, Input::Closed(_)) {
            self.close_link(index, link);
        }
        if let Some((engine, now)) = self.engine(index) {
            engine.handle_input(now, link, input);
            self.turn(index);
        }
    }

    pub(super) fn hint(&mut self, index: usize) {
        if let Some((engine, _)) = self.engine(index) {
            engine.handle_hint(NAME);
            self.turn(index);
        }
    }

    pub(super) fn wake(&mut self, index: usize) {
        if self.proxies[index].wake_at <= self.now {
            self.proxies[index].wake_at = Time::MAX;
            self.turn(index);
        }
    }

    pub(super) fn finish_save(&mut self, index: usize, life: u32) {
        let proxy = &mut self.proxies[index];
        if proxy.life != life || !proxy.is_running() {
            return;
        } else if proxy.stalled {
            return self.schedule(ms(50), Happening::Saved { proxy: index, life });
        }
        let written = proxy.saving.take().filter(|_| !proxy.disk_fails);
        let outcome = written
            .map(|state| proxy.disk = Some(state))
            .ok_or_else(|| "the disk is full".to_owned());
        if let Some((engine, now)) = self.engine(index) {
            engine.handle_saved(now, outcome);
            self.turn(index);
        }
    }

    /// Like the driver's turn.
    pub(super) fn turn(&mut self, index: usize) {
        let Some((engine, now)) = self.engine(index) else {
            return;
        };
        let due_in = engine.advance(now).saturating_sub(now);
        let (state, has_news) = (engine.poll_save(), engine.take_news());
        if self.now + due_in < self.proxies[index].wake_at {
            self.proxies[index].wake_at = self.now + due_in;
            self.schedule(due_in, Happening::Wake(index));
        }
        if let Some(state) = state {
            self.start_save(index, state);
        }
        if has_news || self.now >= self.proxies[index].reported_at + ms(200) {
            self.publish_report(index);
        }
        while let Some(action) = self
            .engine(index)
            .and_then(|(engine, _)| engine.poll_action())
        {
            self.perform(index, action);
        }
        // An election that keeps the master changes no route.
        if has_news {
            self.check_route(index);
        }
        if let Some((ticket, answer)) = self
            .engine(index)
            .and_then(|(engine, _)| engine.poll_answer())
        {
            self.answer(index, ticket, answer);
            self.turn(index);
        }
    }

    fn start_save(&mut self, index: usize, state: SavedState) {
        self.fingerprint.add(|| (self.now, &state));
        let proxy = &mut self.proxies[index];
        proxy.saving = Some(state);
        let life = proxy.life;
        let slowest = if self.network.loss > 0.0 && self.random.u8(..20) == 0 {
            200_000
        } else {
            3000
        };
        let delay = Time::from_micros(self.random.u64(100..slowest));
        self.schedule(delay, Happening::Saved { proxy: index, life });
    }

    fn publish_report(&mut self, index: usize) {
        let proxy = &mut self.proxies[index];
        let engine = proxy.engine.as_ref().expect("it has just run");
        let report = engine.report();
        self.fingerprint.add(|| (self.now, engine.status(0)));
        self.invariants.forced |= engine.acts_alone();
        self.invariants
            .check_report(&proxy.id, proxy.report.as_ref(), &report);
        self.knowledge
            .note_named(&report, &self.nodes, self.writes.len());
        (proxy.report, proxy.reported_at) = (Some(report), self.now);
    }

    fn perform(&mut self, index: usize, action: Action) {
        self.fingerprint.add(|| (self.now, index, &action));
        match action {
            Action::Connect { link, address, .. } => {
                let node = self
                    .nodes
                    .iter()
                    .position(|node| node.address == address)
                    .map(Server::Node);
                let peer = || {
                    self.proxies
                        .iter()
                        .position(|proxy| proxy.address == address)
                        .map(Server::Proxy)
                };
                // Nothing ever answers at any other address.
                if let Some(server) = node.or_else(peer) {
                    let connection = self.open(index, link, server);
                    self.proxies[index].links.insert(link, connection);
                }
            }
            Action::Send(link, command) => {
                let authority = self.authority(index, &command);
                self.send(
                    self.proxies[index].links[&link],
                    Packet::Command(command, authority),
                );
            }
            Action::Close(link) => self.close_link(index, link),
            Action::Audit { address, .. } => self.audit(index, &address),
            Action::Route { route, .. } => {
                self.proxies[index].route = route;
                self.check_route(index);
                if !self.proxies[index].is_idle {
                    self.follow_route(index);
                }
            }
            Action::Event(notice) => self.announce(index, notice),
        }
    }

    fn audit(&mut self, index: usize, address: &Address) {
        let node = self.nodes.iter().find(|node| node.address == *address);
        let audit = node.map(|node| Audit {
            denied: Vec::new(),
            may_save_snapshots: node.disk.persistence != Persistence::None,
        });
        if let Some((engine, _)) = self.engine(index) {
            engine.handle_audit(NAME, address, audit);
        }
    }

    /// As if the nodes had had their present settings from the start.
    pub(super) fn audit_nodes(&mut self) {
        for index in 0..self.proxies.len() {
            (0..self.nodes.len()).for_each(|node| self.audit(index, &node_address(node)));
        }
    }

    fn authority(&mut self, index: usize, command: &Command) -> Authority {
        let (Command::Order(order) | Command::PipelinedOrder(order), proxy) =
            (command, &self.proxies[index])
        else {
            return Authority::default();
        };
        let report = proxy.report.as_ref().expect("it has just run");
        // A voter with a vote outstanding may still repair, on the others' word.
        let epoch = match proxy.status().failover {
            Some(failover) => failover.epoch,
            None => report.config_epoch,
        };
        if *order == Order::Promote {
            self.invariants.check_promotion(&proxy.id, epoch);
        }
        let source = self
            .nodes
            .iter()
            .find(|node| matches!(order, Order::Follow { master, .. } if *master == node.address));
        let is_meant = |node: &&super::Redis| {
            node.address != report.address || Some(&node.run_id) == report.run_id.as_ref()
        };
        Authority {
            epoch,
            source_life: source.filter(is_meant).map_or(0, |node| node.life),
        }
    }

    fn announce(&mut self, index: usize, notice: Notice) {
        self.trace(format_args!(
            "proxy {index} {} {} {}",
            notice.name,
            notice.payload,
            notice.detail.as_deref().unwrap_or("")
        ));
        self.invariants
            .check_event(&self.proxies[index].id, &notice);
        if notice.name == "+selected-slave" {
            self.knowledge.selected_at = Some(self.now);
            // A master that is forced is detached first, which ends its earlier standing.
            let detail = notice.detail.as_deref().unwrap_or_default();
            for node in &mut self.nodes {
                node.is_operators_choice |=
                    detail.starts_with(&format!("forced: keeps {} ", node.address));
            }
        }
        if ["+switch-master", "+config-reaffirmed"].contains(&notice.name) {
            for client in self.proxies[index].clients.clone() {
                if self.connections[client].is_accepted && self.connections[client].is_subscribed {
                    self.tell(client, Input::Switch);
                }
            }
        }
        self.events.push((self.now, index, notice));
    }

    fn close_link(&mut self, index: usize, link: LinkId) {
        if let Some(connection) = self.proxies[index].links.remove(&link) {
            self.connections[connection].is_wanted = false;
            self.send(connection, Packet::Close);
        }
    }

    /// Answers a connection's commands in order, as far as that needs no waiting.
    pub(super) fn serve_port(&mut self, index: usize, client: usize) {
        while !self.connections[client].awaits_answer
            && let Some(command) = self.connections[client].backlog.pop_front()
        {
            let proxy = &self.proxies[index];
            let reply = match command {
                Command::MyId => Reply::Id(proxy.id.clone()),
                Command::Report { .. } => {
                    Reply::Report(Box::new(proxy.report.clone().expect("it runs")))
                }
                Command::IsMasterDown {
                    address,
                    epoch,
                    candidate,
                } => {
                    let candidate = candidate.map(|id| id.to_string());
                    self.connections[client].awaits_answer = true;
                    return self.submit(
                        index,
                        Request::IsMasterDown {
                            address,
                            epoch,
                            candidate,
                        },
                        Some(client),
                    );
                }
                Command::Hello(hello) => {
                    self.connections[client].awaits_answer = true;
                    return self.submit(
                        index,
                        Request::Hello {
                            message: hello.to_string().into_bytes(),
                            password_hashes: Vec::new(),
                            is_permitted: true,
                        },
                        Some(client),
                    );
                }
                Command::Switchover { master, from, to } => {
                    let request = Request::Failover {
                        master: master.to_string(),
                        from: Some(from),
                        to,
                        mode: FailoverMode::Coordinated,
                    };
                    self.connections[client].awaits_answer = true;
                    return self.submit(index, request, Some(client));
                }
                _ => {
                    self.connections[client].is_subscribed = true;
                    Reply::Done
                }
            };
            self.tell(client, Input::Reply(reply));
        }
    }

    fn answer(&mut self, index: usize, ticket: Ticket, answer: Result<Answer, Refusal>) {
        if let Ok(Answer::Opinion { vote, .. }) = &answer {
            self.invariants.check_vote(&self.proxies[index].id, vote);
        }
        let Some(client) = ticket else {
            return self.proxies[index].answer = Some(answer);
        };
        let reply = match answer {
            Ok(Answer::Done) => Reply::Done,
            Ok(Answer::Opinion { down, vote }) => Reply::Opinion { down, vote },
            Err(refusal) => Reply::Error(refusal.to_string()),
        };
        self.tell(client, Input::Reply(reply));
        self.connections[client].awaits_answer = false;
        self.serve_port(index, client);
    }
}
