//! Does for a real multiplexer what `proxy::driver` does: gives clients and links their turns,
//! opens connections and has handshakes answered. The turns that are due come in a random order.

use std::collections::BTreeMap;
use std::sync::Arc;

use prometheus::Registry;

use super::app::App;
use super::command::COMMAND_REPLY;
use super::stopping::Stop;
use super::wire::Owner;
use super::workload::Habit;
use super::{APPS_PER_PROXY, Event, Traffic};
use crate::config::{InDoubt, MasterConfig};
use crate::engine::Time;
use crate::engine::simulated::Id;
use crate::metrics::proxy::ProxyFamilies;
use crate::proxy::simulated::{
    BackendId, CommandTable, Connect, ExchangeId, Failure, HandshakeOrder, LinkId, LinkPhase,
    Login, Multiplexer, Next, Role, SharedState, Status, Task, Wake,
};
use crate::simulator::network::Direction;
use crate::simulator::{NAME, World, ms};

/// How long the driver pauses before it connects again.
pub(super) const RECONNECT_PAUSE: Time = ms(20);

/// More in one instant would be a busy loop.
const TURNS_MAX: usize = 10_000;

thread_local! {
    /// Nothing reads the metrics, and registering them for each world would be slow.
    static FAMILIES: ProxyFamilies = ProxyFamilies::register(&Registry::new()).unwrap();
}

pub(super) struct Worker {
    pub multiplexer: Multiplexer,
    pub config: MasterConfig,
    pub exchanges: BTreeMap<ExchangeId, usize>,
    /// When `handle_timeout` is planned.
    timeout: Option<Time>,
    pub stop: Option<Stop>,
    /// The replication id with which each node was first verified.
    pub first_streams: BTreeMap<BackendId, Id>,
    shared: Arc<SharedState>,
    pub seats: [Option<usize>; APPS_PER_PROXY],
    wires: BTreeMap<LinkId, usize>,
    due: Vec<Wake>,
    /// The multiplexer has been called since it was last asked for tasks.
    is_stirred: bool,
}

impl Worker {
    /// Runs `call`, and notes whom it has given something to do.
    pub fn with<T>(&mut self, call: impl FnOnce(&mut Multiplexer) -> T) -> T {
        let outcome = call(&mut self.multiplexer);
        while let Some(wake) = self.multiplexer.poll_wake() {
            self.wake(wake);
        }
        self.is_stirred = true;
        outcome
    }

    fn wake(&mut self, wake: Wake) {
        self.is_stirred = true;
        if !self.due.contains(&wake) {
            self.due.push(wake);
        }
    }
}

/// The process.
impl World {
    pub(in crate::simulator) fn start_worker(&mut self, proxy: usize) {
        let config = self.worker_config();
        let shared = Arc::new(SharedState::new(FAMILIES.with(|all| all.master(NAME))));
        let seed = self.next_serial();
        self.traffic.workers[proxy] = Some(Worker {
            multiplexer: Multiplexer::new(&config, Arc::clone(&shared), seed),
            config,
            exchanges: BTreeMap::new(),
            timeout: None,
            stop: None,
            first_streams: BTreeMap::new(),
            shared,
            seats: Default::default(),
            wires: BTreeMap::new(),
            due: Vec::new(),
            is_stirred: false,
        });
    }

    pub(in crate::simulator) fn configure_worker(&mut self, proxy: usize) {
        let config = self.worker_config();
        if let Some(worker) = &mut self.traffic.workers[proxy] {
            worker.multiplexer.configure(&config);
            worker.config = config;
        }
    }

    pub(in crate::simulator) fn kill_worker(&mut self, proxy: usize) {
        let Some(worker) = self.traffic.workers[proxy].take() else {
            return;
        };
        for app in worker.seats.into_iter().flatten() {
            let app = &mut self.traffic.apps[app];
            (app.client, app.handshake) = (None, None);
        }
        for wire in (worker.wires.into_values()).chain(worker.exchanges.into_values()) {
            self.abandon_wire(wire);
        }
    }

    /// It is called in the middle of the engine's turn, so the turns that follow are planned.
    pub(in crate::simulator) fn follow_route(&mut self, proxy: usize) {
        let (route, now) = (self.proxies[proxy].route.clone(), self.now);
        (self.worker(proxy)).with(|multiplexer| multiplexer.handle_route(&route, now));
        self.plan(Time::ZERO, Event::WorkerTimeout { proxy });
    }

    pub(super) fn time_out_worker(&mut self, proxy: usize) {
        if let Some(worker) = &mut self.traffic.workers[proxy] {
            worker.timeout.take_if(|at| *at <= self.now);
            worker.wake(Wake::Timer);
        }
    }

    fn turn_timer(&mut self, proxy: usize) {
        let now = self.now;
        let worker = self.worker(proxy);
        match worker.multiplexer.poll_timeout() {
            Some(at) if at <= now => {
                worker.with(|multiplexer| multiplexer.handle_timeout(now));
                worker.wake(Wake::Timer);
            }
            Some(at) if worker.timeout.is_none_or(|planned| at < planned) => {
                worker.timeout = Some(at);
                self.plan(at - now, Event::WorkerTimeout { proxy });
            }
            _ => {}
        }
    }

    pub(super) fn sweep_worker(&mut self, proxy: usize) {
        let now = self.now;
        let Some(worker) = &mut self.traffic.workers[proxy] else {
            return;
        };
        worker.with(|multiplexer| {
            let backends: Vec<_> = multiplexer.nodes().iter().map(|(id, _)| id).collect();
            // A connection that still fails says so again.
            for backend in backends {
                multiplexer.handle_connect_outcome(backend, false);
            }
            multiplexer.sweep(now);
        });
    }

    pub(super) fn worker(&mut self, proxy: usize) -> &mut Worker {
        self.traffic.workers[proxy].as_mut().expect("it runs")
    }

    /// Starts tasks and gives turns until nothing is left to do.
    pub(super) fn work(&mut self, proxy: usize) {
        let mut turns = 0;
        while let Some(worker) = &mut self.traffic.workers[proxy]
            && worker.is_stirred
        {
            turns += 1;
            assert!(turns < TURNS_MAX, "the worker of proxy {proxy} never rests");
            match worker.multiplexer.poll_task() {
                Some(Task::Connect(order)) => self.connect(proxy, order),
                Some(Task::Dial(order)) => self.open_exchange(proxy, &order),
                Some(Task::FindApps { .. }) => unreachable!("no app asks for the others"),
                Some(Task::ProbeMaster) => self.plan(Time::ZERO, Event::Hint { proxy }),
                None if worker.due.is_empty() => worker.is_stirred = false,
                None => match worker
                    .due
                    .swap_remove(self.random.usize(..worker.due.len()))
                {
                    Wake::Link(link) => self.turn_link(proxy, link),
                    Wake::Exchange(exchange) => self.turn_exchange(proxy, exchange),
                    Wake::Timer => self.turn_timer(proxy),
                    Wake::Client(client) => {
                        let mut apps = worker.seats.into_iter().flatten();
                        let is_meant = |&app: &usize| self.traffic.apps[app].client == Some(client);
                        apps.find(is_meant).inspect(|&app| self.turn_app(app));
                    }
                },
            }
        }
    }
}

/// Clients.
impl World {
    /// The app in this seat. If there is none, one with `habit` connects.
    pub(super) fn app_at(&mut self, proxy: usize, seat: usize, habit: Habit) -> Option<usize> {
        let Traffic { workers, apps, .. } = &mut self.traffic;
        let worker = workers[proxy].as_mut().filter(|it| it.stop.is_none())?;
        if worker.seats[seat].is_none_or(|app| !apps[app].is_connected()) {
            let port = match habit {
                Habit::Reader => Role::Reader,
                _ => Role::Master,
            };
            worker.seats[seat] = Some(apps.len());
            apps.push(App::new(
                proxy,
                worker.multiplexer.add_client(port, Default::default()),
                habit,
            ));
        }
        worker.seats[seat]
    }

    pub(super) fn wake_app(&mut self, app: usize) {
        if let App {
            proxy,
            client: Some(client),
            ..
        } = self.traffic.apps[app]
        {
            self.worker(proxy).wake(Wake::Client(client));
        }
    }

    fn turn_app(&mut self, index: usize) {
        let Traffic { workers, apps, .. } = &mut self.traffic;
        let app = &mut apps[index];
        let client = app.client.expect("it was found by that");
        let worker = workers[app.proxy].as_mut().expect("it has an app");
        let had_requests = app.socket.has_requests();
        app.socket.now = self.now;
        let turn = worker.with(|multiplexer| multiplexer.turn(client, &mut app.socket));
        // The end of the input takes a read of its own.
        if app.socket.has_ended && had_requests && !app.socket.has_requests() {
            worker.wake(Wake::Client(client));
        }
        let closes_in_doubt = worker.config.in_doubt == InDoubt::Close;
        let is_stopping = worker.stop.is_some();
        match turn.next {
            Next::Again => worker.wake(Wake::Client(client)),
            Next::Wait(Some(at)) if app.timeout.replace(at) != Some(at) || at <= self.now => {
                self.plan(
                    at.saturating_sub(self.now),
                    Event::AppTimeout { app: index },
                );
            }
            Next::Wait(_) => {}
            Next::Close => worker.with(|multiplexer| multiplexer.remove_client(client)),
        }
        match turn.handshake {
            Some(HandshakeOrder::Start(backend, request)) => {
                self.traffic.apps[index].handshake = Some((backend, request));
                let delay = self.transit_time() * 2;
                self.plan(delay, Event::Handshake { app: index });
            }
            Some(HandshakeOrder::Cancel) => self.traffic.apps[index].handshake = None,
            None => {}
        }
        self.read_replies(index);
        if turn.next == Next::Close {
            self.trace(format_args!("app {index} is closed"));
            let app = &mut self.traffic.apps[index];
            if !(is_stopping && app.accept_dismissal(closes_in_doubt, &mut self.traffic.ledger)) {
                app.check_closure(closes_in_doubt);
            }
            (app.client, app.handshake) = (None, None);
        }
    }

    fn read_replies(&mut self, app: usize) {
        let replies = self.traffic.apps[app].take_replies();
        if !replies.is_empty() {
            self.trace(format_args!("app {app} gets {}", replies.escape_ascii()));
            for write in self.traffic.apps[app].receive(&replies, &mut self.traffic.ledger) {
                self.acknowledge_write(write);
            }
        }
    }

    pub(super) fn answer_handshake(&mut self, app: usize) {
        let App {
            proxy,
            client: Some(client),
            handshake: Some((backend, ref request)),
            ..
        } = self.traffic.apps[app]
        else {
            return;
        };
        let may_go =
            request.is_intervention || self.worker(proxy).multiplexer.nodes().is_serving(backend);
        let Some(node) = may_go.then(|| self.verify(proxy, backend)).flatten() else {
            return self.plan(RECONNECT_PAUSE, Event::Handshake { app });
        };
        let (_, request) = self.traffic.apps[app].handshake.take().expect("just seen");
        let login = match &request.login {
            Login::Client(credentials) => credentials.auth_command(),
            Login::Presented | Login::Proxy => None,
        };
        let (_, reply) = self.converse(node, &[login.as_slice(), &request.commands].concat());
        (self.worker(proxy)).with(|multiplexer| multiplexer.handle_handshake(client, Ok(reply)));
        self.wake_app(app);
    }
}

/// Links.
impl World {
    fn connect(&mut self, proxy: usize, order: Connect) {
        let Some(node) = self.node_of(proxy, order.backend) else {
            return;
        };
        let wire = self.add_wire(proxy, node, Owner::Link(order.link));
        self.worker(proxy).wires.insert(order.link, wire);
        self.traffic.wires[wire].backend = Some(order.backend);
        self.traffic.wires[wire].order = Some(order);
        let delay = self.transit_time() * 4;
        self.plan(delay, Event::Dial { wire });
    }

    pub(super) fn dial(&mut self, wire: usize) {
        let proxy = self.traffic.wires[wire].proxy;
        let Some(backend) = self.traffic.wires[wire].order.as_ref().map(|it| it.backend) else {
            return;
        };
        let Some(node) = self.verify(proxy, backend) else {
            return self.plan(RECONNECT_PAUSE, Event::Dial { wire });
        };
        let Connect { link, identity, .. } =
            self.traffic.wires[wire].order.take().expect("just seen");
        let login = [
            identity.credentials.auth_command(),
            identity.protocol.hello_command(),
            identity.select_command(),
        ];
        let login: Vec<_> = login.into_iter().flatten().collect();
        self.traffic.wires[wire].client = self.converse(node, &login).0;
        self.traffic.wires[wire].client.id = wire;
        self.traffic.accepted.push(wire);
        (self.worker(proxy))
            .with(|multiplexer| multiplexer.handle_link_connected(link, Some(wire as u64)));
        self.wake_link(proxy, link);
    }

    /// The node at a backend's address, whichever process runs there now.
    pub(super) fn node_of(&self, proxy: usize, backend: BackendId) -> Option<usize> {
        let worker = self.traffic.workers[proxy].as_ref()?;
        let address = &worker.multiplexer.nodes().get(backend)?.node().address;
        self.nodes.iter().position(|node| node.address == *address)
    }

    /// Whether an attempt to connect would get any answer, if only a refusal.
    pub(super) fn is_in_reach(&self, proxy: usize, node: usize) -> bool {
        self.network.joins(self.proxy_host(proxy), node) && !self.nodes[node].frozen
    }

    /// Returns the node, if a new connection would show that it is what the route says.
    fn verify(&mut self, proxy: usize, id: BackendId) -> Option<usize> {
        let index = self
            .node_of(proxy, id)
            .filter(|&node| self.is_in_reach(proxy, node))?;
        let (node, is_loading) = (&self.nodes[index], self.is_loading(index));
        let mut report = String::new();
        self.report_replication(index, &mut report);
        let worker = self.traffic.workers[proxy].as_mut()?;
        let backend = worker.multiplexer.nodes().get(id)?;
        let is_fit = node.is_running
            && *node.run_id == backend.node().run_id
            && (node.is_master() || backend.role() == Role::Reader)
            && !is_loading;
        if is_fit {
            worker
                .multiplexer
                .handle_node_verified(id, report.as_bytes());
            (worker.first_streams.entry(id)).or_insert_with(|| node.current.id.clone());
            if !worker.shared.knows_commands() {
                let commands = CommandTable::from_reply(COMMAND_REPLY);
                worker.shared.learn_commands(Some(commands));
            }
        }
        if worker.with(|multiplexer| multiplexer.handle_connect_outcome(id, !is_fit)) {
            self.plan(Time::ZERO, Event::Hint { proxy });
        }
        is_fit.then_some(index)
    }

    pub(super) fn notice_silence(&mut self, wire: usize) {
        let wire = &self.traffic.wires[wire];
        if let (Owner::Link(link), true) = (wire.owner, wire.client.is_paused) {
            (self.worker(wire.proxy)).with(|multiplexer| multiplexer.handle_link_stuck(link));
        }
    }

    pub(super) fn wake_link(&mut self, proxy: usize, link: LinkId) {
        self.worker(proxy).wake(Wake::Link(link));
    }

    fn turn_link(&mut self, proxy: usize, link: LinkId) {
        let Traffic {
            workers,
            wires,
            ledger,
            ..
        } = &mut self.traffic;
        let worker = workers[proxy].as_mut().expect("it runs");
        let Some(&index) = worker.wires.get(&link) else {
            return;
        };
        let wire = &mut wires[index];
        if worker.multiplexer.link(link).is_none() {
            worker.wires.remove(&link);
            let backend = wire
                .backend
                .and_then(|it| worker.multiplexer.nodes().get(it));
            let is_given_up = backend.is_some_and(|it| it.status() == Status::Gone);
            if is_given_up && wire.is_intact() {
                ledger.note_given_up(index, wires.len());
            }
            self.note_closing_of(index);
            return self.abandon_wire(index);
        } else if wire.order.is_some() || worker.multiplexer.is_link_held(link) {
            return;
        }
        if std::mem::take(&mut wire.has_news) {
            let arrived = wire.inbox.clone();
            let read =
                worker.with(|it| it.handle_link_input(link, &mut wire.reader, &mut wire.inbox));
            assert!(
                read.is_ok(),
                "wire {index} brings a reply that nobody awaits"
            );
            ledger.note_read(index, &arrived[..arrived.len() - wire.inbox.len()]);
            if wire.is_broken {
                worker.wake(Wake::Link(link));
            }
        } else if wire.is_broken {
            worker.with(|multiplexer| multiplexer.handle_link_failure(link, Failure::Lost));
            return self.plan(Time::ZERO, Event::Hint { proxy });
        }
        self.write_link(proxy, link, index);
    }

    /// Now and then the socket takes only a part, or the link is judged to be stuck.
    fn write_link(&mut self, proxy: usize, id: LinkId, wire: usize) {
        // This adds what ends the batch, so that the socket can also stop in the middle of that.
        (self.worker(proxy)).with(|multiplexer| multiplexer.write_link(id, |_| ()));
        let Some(link) = self.worker(proxy).multiplexer.link(id) else {
            return;
        };
        let (waiting, is_half_closed) = (link.unwritten(), link.phase() == LinkPhase::HalfClosed);
        let mut taken = waiting;
        if waiting > 0 {
            let is_stuck = self.is_disturbed(1.0);
            if self.is_disturbed(3.0) {
                taken = self.random.usize(..waiting);
                let delay = ms(self.random.u64(..30));
                self.plan(delay, Event::Writable { wire });
            }
            let bytes = self.worker(proxy).with(|multiplexer| {
                if is_stuck {
                    multiplexer.handle_link_stuck(id);
                }
                multiplexer.write_link(id, |outbox| {
                    let bytes = outbox.pieces().flatten().take(taken).copied().collect();
                    outbox.consume(taken);
                    outbox.note_flushed();
                    bytes
                })
            });
            self.transmit(wire, Direction::ToServer, bytes.expect("just seen"));
        }
        if is_half_closed && taken == waiting {
            self.note_closing_of(wire);
            self.end_stream(wire, Direction::ToServer);
        }
    }
}
