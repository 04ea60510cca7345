//! Carries the connections on which a worker confirms writes and listens for marks.

use std::collections::BTreeMap;

use super::plane::Plane;
use crate::proxy::simulated::{Dial, ExchangeId, RECONNECT_PAUSE};
use crate::resp::ReplyScanner;
use crate::simulator::clock::WorkerEvent;
use crate::simulator::env::Env;
use crate::simulator::network::Direction;
use crate::simulator::servers::Servers;

/// Each exchange's wire, and whether the node has accepted that.
#[derive(Default)]
pub(super) struct ExchangeEnds(BTreeMap<ExchangeId, (usize, bool)>);

impl ExchangeEnds {
    pub fn on_wire(&self, wire: usize) -> Option<ExchangeId> {
        self.0.iter().find(|(_, end)| end.0 == wire).map(|it| *it.0)
    }

    pub fn open(&mut self, env: &mut Env, nodes: &mut Servers, plane: &mut Plane, order: &Dial) {
        // The route may name a replica at an address where nothing listens.
        let Some(node) = env.layout.node_at(&order.address) else {
            return plane.with(|it| it.handle_exchange_loss(order.exchange));
        };
        let wire = nodes.callers.add_wire(env, plane.proxy, node);
        self.0.insert(order.exchange, (wire, false));
        let delay = env.transit_time() * 2;
        (env.clock).plan_for_worker(delay, plane.proxy, WorkerEvent::Dial { wire });
    }

    /// One attempt to connect.
    pub fn dial(&mut self, env: &mut Env, nodes: &mut Servers, plane: &mut Plane, id: ExchangeId) {
        let wire = self.0[&id].0;
        let node = env.wires[wire].node;
        if !plane.reaches(env, nodes, node) {
            (env.clock).plan_for_worker(RECONNECT_PAUSE, plane.proxy, WorkerEvent::Dial { wire });
        } else if nodes[node].is_running() {
            self.0.insert(id, (wire, true));
            nodes.callers.accept(wire, node);
            self.turn(env, plane, id);
        } else {
            plane.with(|multiplexer| multiplexer.handle_exchange_loss(id));
        }
    }

    pub fn turn(&mut self, env: &mut Env, plane: &mut Plane, id: ExchangeId) {
        let Some(&(index, is_connected)) = self.0.get(&id) else {
            return;
        };
        if !plane.multiplexer().exchanges(id).is_open(id) {
            self.0.remove(&id);
            return env.end_wire(index, Direction::ToServer);
        }
        let wire = &mut env.wires[index];
        while let Some(length) = ReplyScanner::default().scan(&wire.inbox).unwrap() {
            let reply = wire.inbox.split_to(length).freeze();
            plane.with(|multiplexer| multiplexer.handle_exchange_reply(id, reply));
        }
        if wire.is_broken() {
            plane.with(|multiplexer| multiplexer.handle_exchange_loss(id));
        } else if is_connected {
            let commands = plane.multiplexer().exchanges(id).take_commands(id);
            env.transmit(index, Direction::ToServer, commands.concat());
        }
    }

    /// The process has died. What it has written still arrives.
    pub fn abandon(self, env: &mut Env) {
        (self.0.into_values()).for_each(|(wire, _)| env.end_wire(wire, Direction::ToServer));
    }
}
