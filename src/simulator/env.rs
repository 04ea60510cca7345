//! What lies between the processes, and is lent to whichever one acts.

use std::fmt::Arguments;

use super::checks::{DataChecks, ElectionChecks, Ledger, Scene};
use super::clock::{Clock, Happening, TrafficEvent};
use super::fingerprint::RunDigest;
use super::layout::{Layout, Party, ms};
use super::network::{Direction, Network};
use super::node::Redis;
use super::process::ProxyProcess;
use super::sockets::{Packet, Sockets};
use super::wires::{Chunk, Wire};
use crate::engine::{Input, LinkId, Loss, Reply, Time};

pub struct Env {
    pub layout: Layout,
    pub clock: Clock,
    pub network: Network,
    pub sockets: Sockets,
    pub wires: Vec<Wire>,
    pub elections: ElectionChecks,
    pub data: DataChecks,
    pub ledger: Ledger,
    pub digest: RunDigest,
    /// What waits for a partition to heal or a process to thaw.
    blocked: Vec<Happening>,
}

impl Env {
    pub fn new(layout: Layout, seed: u64) -> Self {
        Self {
            clock: Clock::new(seed),
            network: Network::new(layout.hosts()),
            sockets: Sockets::default(),
            wires: Vec::new(),
            elections: ElectionChecks::new(&layout),
            data: DataChecks::new(&layout),
            ledger: Ledger::default(),
            digest: RunDigest::from_environment(),
            blocked: Vec::new(),
            layout,
        }
    }

    pub fn now(&self) -> Time {
        self.clock.now()
    }

    pub fn trace(&self, line: Arguments) {
        self.clock.trace(line);
    }

    /// The checks on data, with what they may look at.
    pub fn inspect<'a>(
        &'a mut self,
        nodes: &'a [Redis],
        proxies: &'a [ProxyProcess],
    ) -> (&'a mut DataChecks, Scene<'a>) {
        let scene = Scene {
            now: self.clock.now(),
            layout: &self.layout,
            network: &self.network,
            is_forced: self.elections.is_forced(),
            nodes,
            proxies,
        };
        (&mut self.data, scene)
    }

    pub fn transit_time(&mut self) -> Time {
        self.network.transit_time(&mut self.clock.random)
    }

    pub fn passes(&self, from: Party, to: Party) -> bool {
        (self.network).passes(self.layout.host(from), self.layout.host(to))
    }

    /// Keeps a happening that cannot take place until some fault ends.
    pub fn block(&mut self, happening: Happening) {
        self.blocked.push(happening);
    }

    /// Tries again all that was blocked, each after a delay of up to `spread`.
    pub fn unblock(&mut self, spread: Time) {
        (self.blocked).sort_by_key(|it| !matches!(it, Happening::Traffic(_)));
        for happening in self.blocked.drain(..) {
            let delay = spread.mul_f64(self.clock.random.f64());
            self.clock.schedule(delay, happening);
        }
    }

    /// Begins to open a socket, and returns its number.
    pub fn connect(&mut self, client: Party, server: Party, link: Option<LinkId>) -> usize {
        let socket = self.sockets.add(client, server, link);
        self.send(socket, Packet::Open);
        socket
    }

    pub fn send(&mut self, socket: usize, packet: Packet) {
        let delay = self.transit_time();
        self.sockets.push(&mut self.clock, delay, socket, packet);
    }

    pub fn tell(&mut self, socket: usize, input: Input) {
        self.send(socket, Packet::Input(input));
    }

    pub fn reply(&mut self, socket: usize, reply: Reply) {
        self.tell(socket, Input::Reply(reply));
    }

    pub fn publish(&mut self, server: Party, message: impl Fn() -> Input, except: Option<usize>) {
        for (socket, is_subscribed) in self.sockets.clients_of(server) {
            if is_subscribed && Some(socket) != except {
                self.tell(socket, message());
            }
        }
    }

    /// Closes the server's end of its sockets. `is_spared` is told whether each has subscribed.
    pub fn hang_up(&mut self, server: Party, is_spared: impl Fn(usize, bool) -> bool) {
        for (socket, is_subscribed) in self.sockets.clients_of(server) {
            if !is_spared(socket, is_subscribed) {
                self.tell(socket, Input::Closed(Loss::Broken));
            }
        }
    }

    /// Whether a mishap strikes that is `weight` times as likely as a wire's being cut.
    pub fn is_disturbed(&mut self, weight: f64) -> bool {
        let rate = self.network.cut_rate;
        rate > 0.0 && self.clock.random.f64() < rate * weight
    }

    /// Sends bytes on a wire. Now and then they arrive in two pieces, or the wire is cut among them.
    pub fn transmit(&mut self, wire: usize, direction: Direction, mut bytes: Vec<u8>) {
        if bytes.is_empty() {
            return;
        }
        if self.is_disturbed(1.0) {
            let sent = bytes.len();
            bytes.truncate(self.clock.random.usize(..=sent));
            let left = bytes.len();
            self.trace(format_args!(
                "wire {wire} is cut after {left} of {sent} bytes"
            ));
            self.push_chunk(wire, direction, Chunk::Bytes(bytes));
            return self.end_wire(wire, direction);
        }
        if self.is_disturbed(2.0) {
            let rest = bytes.split_off(self.clock.random.usize(..bytes.len()));
            self.push_chunk(wire, direction, Chunk::Bytes(bytes));
            bytes = rest;
        }
        self.push_chunk(wire, direction, Chunk::Bytes(bytes));
    }

    /// Closes one direction of a wire. What was sent before still arrives.
    pub fn end_wire(&mut self, wire: usize, direction: Direction) {
        self.push_chunk(wire, direction, Chunk::End);
    }

    /// Holds up what a node sends next on the wire, sometimes for longer than a cache's lease.
    pub fn stall_wire(&mut self, wire: usize) {
        let delay = ms(self.clock.random.u64(..800));
        self.push_chunk_after(delay, wire, Direction::ToClient, Chunk::Bytes(Vec::new()));
    }

    fn push_chunk(&mut self, wire: usize, direction: Direction, chunk: Chunk) {
        let delay = self.transit_time();
        self.push_chunk_after(delay, wire, direction, chunk);
    }

    fn push_chunk_after(&mut self, delay: Time, wire: usize, direction: Direction, chunk: Chunk) {
        if self.wires[wire].push(direction, self.clock.now() + delay, chunk) {
            (self.clock).plan(delay, TrafficEvent::Deliver { wire, direction });
        }
    }
}
