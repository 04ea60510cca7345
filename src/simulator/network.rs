//! TCP between hosts. One connection keeps its order, while different ones overtake each other.
//! A lost packet arrives late, and what a partition holds back arrives when it heals, even if its
//! sender has closed the connection or died since.

use std::collections::VecDeque;
use std::time::Duration;

use super::{Happening, World, ms};
use crate::engine::{Command, Input, LinkId, Loss, Time};

pub(super) struct Network {
    hosts: usize,
    /// How many faults cut the path, by sender and receiver.
    cuts: Vec<u8>,
    /// When a path was last cut or mended.
    pub(super) whole_since: Time,
    pub latency: Duration,
    /// The share of packets that have to be sent again.
    pub loss: f64,
    /// Lanes that wait for a partition to heal or a process to thaw.
    blocked: Vec<(usize, Direction)>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Direction {
    ToServer,
    ToClient,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Server {
    Node(usize),
    Proxy(usize),
}

/// What the sender knew when it gave an order, for the judge.
#[derive(Clone, Copy, Default)]
pub(super) struct Authority {
    pub epoch: u64,
    /// The life of the node that it names as master.
    pub source_life: u32,
}

pub(super) enum Packet {
    Open,
    Command(Command, Authority),
    Close,
    Input(Input),
}

pub(super) struct Connection {
    pub proxy: usize,
    pub link: LinkId,
    pub server: Server,
    /// The proxy still has its end.
    pub is_wanted: bool,
    /// The server still has its end.
    pub is_accepted: bool,
    pub is_subscribed: bool,
    /// On the Sentinel port, the commands that wait for an earlier one's answer.
    pub backlog: VecDeque<Command>,
    pub awaits_answer: bool,
    queues: [VecDeque<(Time, Packet)>; 2],
}

impl Network {
    pub fn new(hosts: usize) -> Self {
        Self {
            hosts,
            cuts: vec![0; hosts * hosts],
            whole_since: Time::ZERO,
            latency: Duration::from_micros(200),
            loss: 0.0,
            blocked: Vec::new(),
        }
    }

    pub fn passes(&self, from: usize, to: usize) -> bool {
        self.cuts[from * self.hosts + to] == 0
    }

    pub fn is_whole(&self) -> bool {
        self.cuts.iter().all(|&faults| faults == 0)
    }

    pub fn joins(&self, one: usize, other: usize) -> bool {
        self.passes(one, other) && self.passes(other, one)
    }

    pub fn set_cut(&mut self, from: usize, to: usize, cut: bool) {
        let count = &mut self.cuts[from * self.hosts + to];
        *count = if cut { *count + 1 } else { *count - 1 };
    }
}

impl World {
    /// Nodes are the first hosts, and proxies follow.
    pub(super) fn proxy_host(&self, proxy: usize) -> usize {
        self.nodes.len() + proxy
    }

    pub(super) fn transit_time(&mut self) -> Duration {
        let latency = self.network.latency.as_nanos() as u64;
        let usual = Duration::from_nanos(latency / 2 + self.random.u64(..=latency));
        match self.network.loss > 0.0 && self.random.f64() < self.network.loss {
            true => usual + ms(self.random.u64(20..250)),
            false => usual,
        }
    }

    pub(super) fn open(&mut self, proxy: usize, link: LinkId, server: Server) -> usize {
        self.connections.push(Connection {
            proxy,
            link,
            server,
            is_wanted: true,
            is_accepted: false,
            is_subscribed: false,
            backlog: VecDeque::new(),
            awaits_answer: false,
            queues: Default::default(),
        });
        let connection = self.connections.len() - 1;
        self.send(connection, Packet::Open);
        connection
    }

    pub(super) fn send(&mut self, connection: usize, packet: Packet) {
        let direction = match packet {
            Packet::Input(_) => Direction::ToClient,
            _ => Direction::ToServer,
        };
        let delay = self.transit_time();
        let queue = &mut self.connections[connection].queues[direction as usize];
        queue.push_back((self.now + delay, packet));
        if queue.len() == 1 {
            self.schedule(delay, Happening::Deliver(connection, direction));
        }
    }

    pub(super) fn tell(&mut self, connection: usize, input: Input) {
        self.send(connection, Packet::Input(input));
    }

    /// Closes the server's end.
    pub(super) fn hang_up(&mut self, connection: usize) {
        self.connections[connection].is_accepted = false;
        self.tell(connection, Input::Closed(Loss::Broken));
    }

    pub(super) fn deliver(&mut self, index: usize, direction: Direction) {
        let connection = &self.connections[index];
        let (proxy, link) = (connection.proxy, connection.link);
        if self.is_blocked(connection, direction) {
            return self.network.blocked.push((index, direction));
        }
        let queue = &mut self.connections[index].queues[direction as usize];
        let (_, packet) = queue
            .pop_front()
            .expect("a queue is scheduled only while it has packets");
        if let Some((due, _)) = queue.front() {
            let delay = due.saturating_sub(self.now);
            self.schedule(delay, Happening::Deliver(index, direction));
        }
        let connection = &self.connections[index];
        match (packet, connection.server) {
            (Packet::Input(input), _) if connection.is_wanted => {
                self.give_input(proxy, link, input)
            }
            (Packet::Open, server) if connection.is_wanted => self.accept(index, server),
            (Packet::Command(command, authority), Server::Node(node)) if connection.is_accepted => {
                self.execute(node, index, command, authority);
            }
            (Packet::Command(command, _), Server::Proxy(server)) if connection.is_accepted => {
                self.connections[index].backlog.push_back(command);
                self.serve_port(server, index);
                self.turn(server);
            }
            (Packet::Close, _) => self.connections[index].is_accepted = false,
            _ => {}
        }
    }

    fn is_blocked(&self, connection: &Connection, direction: Direction) -> bool {
        let client = self.proxy_host(connection.proxy);
        let (server, server_frozen) = match connection.server {
            Server::Node(node) => (node, self.nodes[node].frozen),
            Server::Proxy(proxy) => (self.proxy_host(proxy), self.proxies[proxy].stalled),
        };
        match direction {
            Direction::ToServer => server_frozen || !self.network.passes(client, server),
            Direction::ToClient => {
                self.proxies[connection.proxy].stalled || !self.network.passes(server, client)
            }
        }
    }

    fn accept(&mut self, connection: usize, server: Server) {
        let is_mute = |node: &super::Redis| node.loads_mutely && self.now < node.loading_until;
        let (accepted, remote) = match server {
            Server::Node(node) if is_mute(&self.nodes[node]) => {
                return self.tell(connection, Input::Accepted);
            }
            Server::Node(node) if self.nodes[node].is_running => {
                (&mut self.nodes[node].clients, super::node_address(node))
            }
            Server::Proxy(proxy) if self.proxies[proxy].is_running() => (
                &mut self.proxies[proxy].clients,
                super::proxy_address(proxy),
            ),
            _ => return self.tell(connection, Input::Closed(Loss::Refused)),
        };
        accepted.retain(|&other| self.connections[other].is_accepted);
        accepted.push(connection);
        self.connections[connection].is_accepted = true;
        let local = self.proxies[self.connections[connection].proxy]
            .address
            .clone();
        self.tell(connection, Input::Opened { local, remote });
    }

    /// Tries every blocked queue again, each after a delay of up to `spread`.
    pub(super) fn unblock(&mut self, spread: Duration) {
        self.unblock_traffic(spread);
        for (connection, direction) in std::mem::take(&mut self.network.blocked) {
            let delay = spread.mul_f64(self.random.f64());
            self.schedule(delay, Happening::Deliver(connection, direction));
        }
    }
}
