//! Carries the connections on which a worker confirms writes, and its marks to the replicas.

use std::collections::BTreeMap;

use super::Event;
use super::wire::Owner;
use super::worker::RECONNECT_PAUSE;
use crate::engine::simulated::Id;
use crate::proxy::simulated::{Dial, ExchangeId};
use crate::resp::ReplyScanner;
use crate::simulator::World;
use crate::simulator::network::Direction;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Mark {
    pub channel: u64,
    pub source: u64,
    pub number: u64,
}

#[derive(Default)]
pub(super) struct Marks {
    /// A mark has a place in a node's history, as a write has. These are by that write's id.
    published: BTreeMap<usize, Mark>,
    /// How many each process has refused, by its run id.
    refused: BTreeMap<Id, usize>,
}

impl World {
    pub(super) fn open_exchange(&mut self, proxy: usize, order: &Dial) {
        let mut nodes = self.nodes.iter();
        // The route may name a replica at an address where nothing listens.
        let Some(node) = nodes.position(|node| node.address == order.address) else {
            return (self.worker(proxy)).with(|it| it.confirmer().handle_loss(order.exchange));
        };
        let wire = self.add_wire(proxy, node, Owner::Exchange(order.exchange));
        self.worker(proxy).exchanges.insert(order.exchange, wire);
        let delay = self.transit_time() * 2;
        self.plan(delay, Event::Accept { wire });
    }

    pub(super) fn accept_exchange(&mut self, index: usize) {
        let wire = &self.traffic.wires[index];
        let (proxy, node, Owner::Exchange(id)) = (wire.proxy, wire.node, wire.owner) else {
            return;
        };
        if !self.is_in_reach(proxy, node) {
            self.plan(RECONNECT_PAUSE, Event::Accept { wire: index });
        } else if self.nodes[node].is_running {
            self.traffic.wires[index].is_connected = true;
            self.traffic.accepted.push(index);
            self.turn_exchange(proxy, id);
        } else {
            (self.worker(proxy)).with(|multiplexer| multiplexer.confirmer().handle_loss(id));
        }
    }

    pub(super) fn turn_exchange(&mut self, proxy: usize, id: ExchangeId) {
        let worker = self.traffic.workers[proxy].as_mut().expect("it runs");
        let Some(&index) = worker.exchanges.get(&id) else {
            return;
        };
        if !worker.multiplexer.confirmer().is_open(id) {
            worker.exchanges.remove(&id);
            return self.abandon_wire(index);
        }
        let wire = &mut self.traffic.wires[index];
        while let Some(length) = ReplyScanner::default().scan(&wire.inbox).unwrap() {
            let reply = wire.inbox.split_to(length).freeze();
            worker.with(|multiplexer| multiplexer.confirmer().handle_reply(id, reply));
        }
        if wire.is_broken {
            worker.with(|multiplexer| multiplexer.confirmer().handle_loss(id));
        } else if wire.is_connected {
            let commands = worker.multiplexer.confirmer().take_commands(id);
            self.transmit(index, Direction::ToServer, commands.concat());
        }
    }

    /// The node's own subscribers hear it whatever its role is. Only a master passes it on.
    pub(super) fn publish_mark(&mut self, node: usize, mark: Mark) {
        self.announce_mark(node, mark);
        let write = self.store_write(node);
        self.traffic.marks.published.insert(write, mark);
    }

    pub(super) fn refuse_mark(&mut self, node: usize) {
        let run_id = self.nodes[node].run_id.clone();
        *self.traffic.marks.refused.entry(run_id).or_default() += 1;
    }

    pub(super) fn marks_refused(&self, node: usize) -> usize {
        let refused = self.traffic.marks.refused.get(&self.nodes[node].run_id);
        refused.copied().unwrap_or_default()
    }

    /// These writes have reached a replica in its master's stream.
    pub(in crate::simulator) fn announce_marks(&mut self, replica: usize, writes: &[usize]) {
        for write in writes {
            if let Some(&mark) = self.traffic.marks.published.get(write) {
                self.announce_mark(replica, mark);
            }
        }
    }

    /// A full copy flushes the node, of which Redis tells the connections that track keys.
    pub(in crate::simulator) fn announce_flush(&mut self, node: usize) {
        for wire in self.clients_of(node, |it| it.hears_marks.is_some() && it.state.is_tracking) {
            let push = ">2\r\n$10\r\ninvalidate\r\n_\r\n";
            self.transmit(wire, Direction::ToClient, push.into());
        }
    }

    fn announce_mark(&mut self, node: usize, mark: Mark) {
        for wire in self.clients_of(node, |client| client.hears_marks == Some(mark.channel)) {
            let kind = self.traffic.wires[wire].client.push_type();
            let text = format!("{:012x}{:012x}", mark.source, mark.number);
            let message = format!("{kind}3\r\n$7\r\nmessage\r\n+marks\r\n$24\r\n{text}\r\n");
            self.transmit(wire, Direction::ToClient, message.into_bytes());
        }
    }
}
