//! The data plane's TCP connections. They carry bytes, arrive in pieces, and are cut at any byte.

use std::collections::VecDeque;

use bytes::BytesMut;

use super::Event;
use super::server::Client;
use crate::engine::Time;
use crate::proxy::simulated::{BackendId, Connect, ExchangeId, LinkId, ReplyReader};
use crate::simulator::World;
use crate::simulator::network::Direction;

/// Who has the proxy's end.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Owner {
    Link(LinkId),
    Exchange(ExchangeId),
    Nobody,
}

enum Segment {
    Bytes(Vec<u8>),
    End,
}

#[derive(Default)]
struct Stream {
    segments: VecDeque<(Time, Segment)>,
    has_ended: bool,
}

pub(super) struct Wire {
    pub proxy: usize,
    pub node: usize,
    pub owner: Owner,
    /// Set for a link.
    pub backend: Option<BackendId>,
    /// A worker that was stopping has closed it while nothing was wrong with it.
    pub is_dismissed: bool,
    /// What the link is to be connected as, until it is.
    pub order: Option<Connect>,
    /// Set for an exchange, once the node has accepted it.
    pub is_connected: bool,
    /// What has reached the proxy, whether any of it is new, and whether that is all.
    pub inbox: BytesMut,
    pub has_news: bool,
    pub is_broken: bool,
    pub reader: ReplyReader,
    /// The node's end.
    pub client: Client,
    streams: [Stream; 2],
}

impl Wire {
    /// Whether neither direction has been cut or closed.
    pub fn is_intact(&self) -> bool {
        self.streams.iter().all(|stream| !stream.has_ended)
    }

    pub fn has_replies_under_way(&self) -> bool {
        let stream = &self.streams[Direction::ToClient as usize];
        !stream.segments.is_empty() || !self.inbox.is_empty()
    }
}

impl World {
    pub(super) fn add_wire(&mut self, proxy: usize, node: usize, owner: Owner) -> usize {
        self.traffic.wires.push(Wire {
            proxy,
            node,
            owner,
            backend: None,
            is_dismissed: false,
            order: None,
            is_connected: false,
            inbox: BytesMut::new(),
            has_news: false,
            is_broken: false,
            reader: ReplyReader::default(),
            client: Client::default(),
            streams: Default::default(),
        });
        self.traffic.wires.len() - 1
    }

    /// Closes the proxy's end. What it has written still arrives.
    pub(super) fn abandon_wire(&mut self, wire: usize) {
        self.traffic.wires[wire].owner = Owner::Nobody;
        if self.traffic.wires[wire].order.take().is_none() {
            self.end_stream(wire, Direction::ToServer);
        }
    }

    pub(super) fn transmit(&mut self, wire: usize, direction: Direction, mut bytes: Vec<u8>) {
        if bytes.is_empty() {
            return;
        }
        if self.is_disturbed(1.0) {
            let sent = bytes.len();
            bytes.truncate(self.random.usize(..=sent));
            let left = bytes.len();
            self.trace(format_args!(
                "wire {wire} is cut after {left} of {sent} bytes"
            ));
            self.push_segment(wire, direction, Segment::Bytes(bytes));
            return self.end_stream(wire, direction);
        }
        if self.is_disturbed(2.0) {
            let rest = bytes.split_off(self.random.usize(..bytes.len()));
            self.push_segment(wire, direction, Segment::Bytes(bytes));
            bytes = rest;
        }
        self.push_segment(wire, direction, Segment::Bytes(bytes));
    }

    /// Cuts a connection that may be idle. The node still gets what was on its way.
    pub(super) fn cut_some_wire(&mut self) {
        if self.is_disturbed(2.0)
            && let Some(&wire) = self.random.choice(&self.traffic.accepted)
        {
            self.trace(format_args!("wire {wire} is cut"));
            self.end_stream(wire, Direction::ToClient);
        }
    }

    /// Whether a mishap strikes that is `weight` times as likely as a cut.
    pub(super) fn is_disturbed(&mut self, weight: f64) -> bool {
        self.traffic.cut_rate > 0.0 && self.random.f64() < self.traffic.cut_rate * weight
    }

    pub(super) fn end_stream(&mut self, wire: usize, direction: Direction) {
        self.push_segment(wire, direction, Segment::End);
    }

    fn push_segment(&mut self, wire: usize, direction: Direction, segment: Segment) {
        let delay = self.transit_time();
        let stream = &mut self.traffic.wires[wire].streams[direction as usize];
        if stream.has_ended {
            return;
        }
        stream.has_ended = matches!(segment, Segment::End);
        stream.segments.push_back((self.now + delay, segment));
        if stream.segments.len() == 1 {
            self.plan(delay, Event::Deliver { wire, direction });
        }
    }

    pub(super) fn deliver_segment(&mut self, wire: usize, direction: Direction) {
        let Wire { proxy, node, .. } = self.traffic.wires[wire];
        let host = self.proxy_host(proxy);
        let passes = match direction {
            Direction::ToServer => self.network.passes(host, node) && !self.nodes[node].frozen,
            Direction::ToClient => self.network.passes(node, host),
        };
        if !passes {
            return self
                .traffic
                .blocked
                .push(Event::Deliver { wire, direction });
        }
        let segments = &mut self.traffic.wires[wire].streams[direction as usize].segments;
        let (_, segment) = segments.pop_front().expect("planned only with a segment");
        if let Some((due, _)) = segments.front() {
            let delay = due.saturating_sub(self.now);
            self.plan(delay, Event::Deliver { wire, direction });
        }
        let entry = &mut self.traffic.wires[wire];
        match (direction, segment) {
            (Direction::ToServer, Segment::Bytes(bytes)) => self.receive_requests(wire, &bytes),
            (Direction::ToServer, Segment::End) => {
                self.check_no_pop_is_dropped(wire);
                self.drop_client(wire);
            }
            (Direction::ToClient, Segment::Bytes(bytes)) => {
                entry.inbox.extend_from_slice(&bytes);
                entry.has_news = true;
                self.wake_wire(wire);
            }
            (Direction::ToClient, Segment::End) => {
                entry.is_broken = true;
                self.wake_wire(wire);
            }
        }
    }

    pub(super) fn wake_wire(&mut self, wire: usize) {
        match self.traffic.wires[wire].owner {
            Owner::Link(link) => self.wake_link(self.traffic.wires[wire].proxy, link),
            Owner::Exchange(id) => self.turn_exchange(self.traffic.wires[wire].proxy, id),
            Owner::Nobody => {}
        }
    }
}
