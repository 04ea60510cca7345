//! One app's place on a worker: gives its session its turns, and has its handshakes answered.

use super::app::ModelApp;
use super::plane::Plane;
use super::workload::{Habit, Workload};
use crate::engine::Time;
use crate::proxy::simulated::{
    BackendId, ClientId, HandshakeOrder, HandshakeRequest, Login, Next, RECONNECT_PAUSE, Tier, Wake,
};
use crate::simulator::clock::WorkerEvent;
use crate::simulator::env::Env;
use crate::simulator::servers::{Caller, Servers, data};

/// An app with this many requests unanswered sends no more.
const UNANSWERED_MAX: usize = 40;

pub(super) struct AppSeat {
    /// Counts the apps of all proxies.
    pub number: usize,
    pub app: ModelApp,
    workload: Workload,
    /// `None` once the proxy has closed the connection.
    client: Option<ClientId>,
    /// When its session has asked for a turn.
    timeout: Option<Time>,
    handshake: Option<(BackendId, Box<HandshakeRequest>)>,
}

impl AppSeat {
    pub fn connect(plane: &mut Plane, number: usize, habit: Habit) -> Self {
        let port = if habit == Habit::Reader {
            Tier::Reader
        } else {
            Tier::Master
        };
        Self {
            number,
            app: ModelApp::new(plane.proxy, port == Tier::Reader),
            workload: Workload::new(habit),
            client: Some(plane.multiplexer().add_client(port, Default::default())),
            timeout: None,
            handshake: None,
        }
    }

    pub fn client(&self) -> Option<ClientId> {
        self.client
    }

    /// The next process has the app's socket, and asks any handshake again.
    pub fn resume(&mut self, client: ClientId) {
        (self.client, self.handshake) = (Some(client), None);
    }

    /// Sends one pipeline. With a `lifetime`, one pipeline in that many is the app's last.
    pub fn send(&mut self, env: &mut Env, plane: &mut Plane, lifetime: Option<u8>) {
        if self.app.unanswered() >= UNANSWERED_MAX || self.app.has_left() {
            return;
        }
        let commands = (self.workload).next_batch(&mut env.clock.random, &mut env.ledger);
        self.app.send(&commands, env.now());
        if lifetime.is_some_and(|lifetime| env.clock.random.u8(..lifetime) == 0) {
            self.app.close_its_side();
        }
        let (number, proxy) = (self.number, plane.proxy);
        env.trace(format_args!(
            "app {number} of proxy {proxy} sends {commands:?}"
        ));
        self.wake(plane);
    }

    pub fn wake(&self, plane: &mut Plane) {
        (self.client.iter()).for_each(|&client| plane.wake(Wake::Client(client)));
    }

    /// Returns the writes that the app has now been told of.
    pub fn turn(
        &mut self,
        env: &mut Env,
        plane: &mut Plane,
        closes_in_doubt: bool,
        is_stopping: bool,
    ) -> Vec<usize> {
        let (client, app, now) = (
            self.client.expect("it was found by that"),
            self.number,
            env.now(),
        );
        let had_requests = self.app.has_unread_requests();
        let turn = plane.with(|multiplexer| multiplexer.turn(client, self.app.socket(now)));
        // The end of the input takes a read of its own.
        if self.app.has_left() && had_requests && !self.app.has_unread_requests() {
            self.wake(plane);
        }
        match turn.next {
            Next::Again => self.wake(plane),
            Next::Wait(Some(at)) if self.timeout.replace(at) != Some(at) || at <= now => {
                let event = WorkerEvent::AppTimeout { app };
                (env.clock).plan_for_worker(at.saturating_sub(now), plane.proxy, event);
            }
            Next::Wait(_) => {}
            Next::Close => plane.with(|multiplexer| multiplexer.remove_client(client)),
        }
        match turn.handshake {
            Some(HandshakeOrder::Start(backend, request)) => {
                self.handshake = Some((backend, request));
                let delay = env.transit_time() * 2;
                (env.clock).plan_for_worker(delay, plane.proxy, WorkerEvent::Handshake { app });
            }
            Some(HandshakeOrder::Cancel) => self.handshake = None,
            None => {}
        }
        let replies = self.app.take_replies();
        if !replies.is_empty() {
            env.trace(format_args!("app {app} gets {}", replies.escape_ascii()));
        }
        let acknowledged = self.app.receive(&replies, &mut env.ledger);
        if turn.next == Next::Close {
            env.trace(format_args!("app {app} is closed"));
            if !(is_stopping && self.app.accept_dismissal(closes_in_doubt, &mut env.ledger)) {
                self.app.check_closure(closes_in_doubt);
            }
            (self.client, self.handshake) = (None, None);
        }
        acknowledged
    }

    /// Each handshake gets a new connection, and is answered in one instant.
    pub fn answer_handshake(&mut self, env: &mut Env, nodes: &mut Servers, plane: &mut Plane) {
        let (Some(client), Some((backend, request))) = (self.client, &self.handshake) else {
            return;
        };
        let may_go = request.is_intervention || plane.multiplexer().nodes().is_serving(*backend);
        let Some(node) = may_go.then(|| plane.verify(env, nodes, *backend)).flatten() else {
            let event = WorkerEvent::Handshake { app: self.number };
            return (env.clock).plan_for_worker(RECONNECT_PAUSE, plane.proxy, event);
        };
        let login = match &request.login {
            Login::Client(credentials) => credentials.auth_command(),
            Login::Presented | Login::Proxy => None,
        };
        let (mut caller, commands) = (Caller::default(), login.iter().chain(&request.commands));
        let mut replies: Vec<_> = commands
            .map(|it| data::answer(env, nodes, node, &mut caller, it))
            .collect();
        let reply = replies.pop().unwrap_or_default();
        self.handshake = None;
        plane.with(|multiplexer| multiplexer.handle_handshake(client, Ok(reply)));
        self.wake(plane);
    }
}
