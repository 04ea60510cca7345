//! Opens a worker's links, and moves their bytes.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::plane::{Plane, converse};
use crate::proxy::simulated::{
    BackendId, Connect, Failure, Identity, LinkId, LinkPhase, LoggedIn, NodeStatus,
    RECONNECT_PAUSE, ReplyReader, UnreadReplies, Wake, log_in,
};
use crate::simulator::clock::WorkerEvent;
use crate::simulator::env::Env;
use crate::simulator::layout::ms;
use crate::simulator::network::Direction;
use crate::simulator::servers::Servers;

struct LinkEnd {
    wire: usize,
    backend: BackendId,
    /// What it is to be logged in as, until it is connected.
    identity: Option<Identity>,
    reader: ReplyReader,
}

#[derive(Default)]
pub(super) struct LinkEnds(BTreeMap<LinkId, LinkEnd>);

impl LinkEnds {
    pub fn on_wire(&self, wire: usize) -> Option<LinkId> {
        (self.0.iter().find(|(_, end)| end.wire == wire)).map(|(link, _)| *link)
    }

    pub fn open(&mut self, env: &mut Env, nodes: &mut Servers, plane: &Plane, order: Connect) {
        if let Some(node) = plane.node_of(env, order.backend) {
            let wire = nodes.callers.add_wire(env, plane.proxy, node);
            let (backend, identity) = (order.backend, Some(order.identity));
            let reader = ReplyReader::default();
            self.0.insert(
                order.link,
                LinkEnd {
                    wire,
                    backend,
                    identity,
                    reader,
                },
            );
            let delay = env.transit_time() * 4;
            (env.clock).plan_for_worker(delay, plane.proxy, WorkerEvent::Dial { wire });
        }
    }

    /// One attempt to connect.
    pub fn dial(&mut self, env: &mut Env, nodes: &mut Servers, plane: &mut Plane, link: LinkId) {
        let end = self.0.get_mut(&link).expect("it was found by its wire");
        let wire = end.wire;
        let Some(node) = plane.verify(env, nodes, end.backend) else {
            return (env.clock).plan_for_worker(
                RECONNECT_PAUSE,
                plane.proxy,
                WorkerEvent::Dial { wire },
            );
        };
        let identity = end.identity.take().expect("it is not connected yet");
        let mut caller = std::mem::take(&mut nodes.callers[wire]);
        let login = converse(env, nodes, node, &mut caller, |it| {
            log_in(&identity, false, it)
        });
        let Ok(LoggedIn::Wholly(id)) = login else {
            panic!("wire {wire} is refused a login that its app had");
        };
        nodes.callers[wire] = caller;
        nodes.callers.accept(wire, node);
        plane.with(|multiplexer| multiplexer.handle_link_connected(link, id));
        plane.wake(Wake::Link(link));
    }

    /// With `must_spare_pops`, a sound link may be closed only if no pop on it could be served.
    pub fn turn(
        &mut self,
        env: &mut Env,
        nodes: &mut Servers,
        plane: &mut Plane,
        link: LinkId,
        must_spare_pops: bool,
    ) {
        let Some(end) = self.0.get_mut(&link) else {
            return;
        };
        let (index, wires) = (end.wire, env.wires.len());
        let wire = &mut env.wires[index];
        if plane.multiplexer().link(link).is_none() {
            let backend = plane.multiplexer().nodes().get(end.backend);
            if backend.is_some_and(|it| it.status() == NodeStatus::Gone) && wire.is_intact() {
                env.ledger.note_given_up(index, wires);
            }
            env.ledger.freshness.note_closed(index, env.clock.now());
            end.close(env, nodes, plane, must_spare_pops);
            return drop(self.0.remove(&link));
        } else if end.identity.is_some() || plane.multiplexer().is_link_held(link) {
            return;
        }
        if wire.take_news() {
            let arrived = wire.inbox.clone();
            let now = env.clock.now();
            let read = plane
                .with(|it| it.handle_link_input(link, &mut end.reader, &mut wire.inbox, || now));
            assert!(
                read.is_ok(),
                "wire {index} brings a reply that nobody awaits"
            );
            let taken = &arrived[..arrived.len() - wire.inbox.len()];
            env.ledger.note_read(index, taken);
            env.ledger.freshness.note_read(index, taken, now);
            if wire.is_broken() {
                plane.wake(Wake::Link(link));
            }
        } else if wire.is_broken() {
            plane.with(|multiplexer| multiplexer.handle_link_failure(link, Failure::Lost));
            return plane.hint(env);
        }
        if write(env, plane, link, index) {
            end.close(env, nodes, plane, must_spare_pops);
        }
    }

    /// Bytes that the worker has not taken stay on the wire.
    pub fn unread(&self, link: LinkId) -> UnreadReplies {
        let reader = self.0[&link].reader.clone();
        UnreadReplies {
            reader,
            bytes: Bytes::new(),
        }
    }

    /// Moves a link's wire to the next process's table, where the link is `new`.
    pub fn pass_on(
        &mut self,
        old: LinkId,
        next: &mut Self,
        plane: &mut Plane,
        (new, unread): (LinkId, UnreadReplies),
    ) {
        let mut end = self.0.remove(&old).expect("it has travelled");
        end.backend =
            (plane.multiplexer().link(new)).map_or_else(BackendId::default, |it| it.backend());
        end.reader = unread.reader;
        next.0.insert(new, end);
        plane.wake(Wake::Link(new));
    }

    /// The process has died. What it has written still arrives.
    pub fn abandon(self, env: &mut Env) {
        for end in self.0.into_values().filter(|end| end.identity.is_none()) {
            env.end_wire(end.wire, Direction::ToServer);
        }
    }
}

impl LinkEnd {
    /// Closes its sending side.
    fn close(&self, env: &mut Env, nodes: &mut Servers, plane: &mut Plane, must_spare_pops: bool) {
        let wire = &env.wires[self.wire];
        // Every link to a master is closed when it turns out to have another history.
        if must_spare_pops
            && plane.first_stream(self.backend) == Some(&nodes[wire.node].position().id)
            && wire.is_intact()
            && plane.multiplexer().nodes().is_serving(self.backend)
        {
            nodes.callers[self.wire].check_dismissal(wire);
        }
        if self.identity.is_none() {
            env.end_wire(self.wire, Direction::ToServer);
        }
    }
}

/// Now and then the socket takes only a part, or the link is judged to be stuck. Returns whether
/// the link has written the last that it ever will.
fn write(env: &mut Env, plane: &mut Plane, id: LinkId, wire: usize) -> bool {
    let now = env.now();
    // This adds what ends the batch, so that the socket can also stop in the middle of that.
    plane.with(|multiplexer| multiplexer.write_link(id, || now, |_| ()));
    let Some(link) = plane.multiplexer().link(id) else {
        return false;
    };
    let (waiting, is_half_closed) = (link.unwritten(), link.phase() == LinkPhase::HalfClosed);
    let mut taken = waiting;
    if waiting > 0 {
        let is_stuck = env.is_disturbed(1.0);
        if env.is_disturbed(3.0) {
            taken = env.clock.random.usize(..waiting);
            let delay = ms(env.clock.random.u64(..30));
            (env.clock).plan_for_worker(delay, plane.proxy, WorkerEvent::Ready { wire });
        }
        let bytes = plane.with(|multiplexer| {
            if is_stuck {
                multiplexer.handle_link_stuck(id);
            }
            multiplexer.write_link(
                id,
                || now,
                |outbox| {
                    let bytes = outbox.pieces().flatten().take(taken).copied().collect();
                    outbox.consume(taken);
                    outbox.note_flushed();
                    bytes
                },
            )
        });
        env.transmit(wire, Direction::ToServer, bytes.expect("just seen"));
    }
    is_half_closed && taken == waiting
}
