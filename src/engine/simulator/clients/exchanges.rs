//! Carries the connections on which a worker confirms writes, and its closing marks to the replicas.

use super::Event;
use super::wire::Owner;
use super::worker::RECONNECT_PAUSE;
use crate::engine::simulator::World;
use crate::engine::simulator::network::Direction;
use crate::proxy::simulated::{Dial, ExchangeId};
use crate::resp::ReplyScanner;

/// A closing mark on its way to one replica.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::engine::simulator) struct Mark {
    pub channel: u64,
    pub number: u64,
}

impl World {
    pub(super) fn open_exchange(&mut self, proxy: usize, order: &Dial) {
        let mut nodes = self.nodes.iter();
        let node = nodes.position(|node| node.address == order.address);
        let wire = self.add_wire(
            proxy,
            node.expect("it was routed"),
            Owner::Exchange(order.exchange),
        );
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
        if !self.nodes[node].is_master() {
            return;
        }
        for replica in 0..self.nodes.len() {
            if self.nodes[replica].source() == Some(node) {
                let (delay, offset, session) = self.next_feed(replica, node);
                self.plan(
                    delay,
                    Event::Replicate {
                        replica,
                        offset,
                        session,
                        mark,
                    },
                );
            }
        }
    }

    pub(super) fn replicate_mark(&mut self, replica: usize, offset: u64, session: u64, mark: Mark) {
        if self.stream(replica, offset, session) {
            self.announce_mark(replica, mark);
        }
    }

    fn announce_mark(&mut self, node: usize, Mark { channel, number }: Mark) {
        for wire in self.clients_of(node, |client| client.hears_marks == Some(channel)) {
            let message = format!("*3\r\n+message\r\n+marks\r\n$16\r\n{number:016x}\r\n");
            self.transmit(wire, Direction::ToClient, message.into_bytes());
        }
    }
}
