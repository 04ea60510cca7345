//! The data plane's TCP connections. They carry bytes, arrive in pieces, and are cut at any byte.

use bytes::BytesMut;

use super::clock::{Clock, TrafficEvent};
use super::network::{Direction, Lane};
use crate::engine::Time;

pub enum Chunk {
    Bytes(Vec<u8>),
    End,
}

/// A connection from a proxy to a node.
#[derive(Default)]
pub struct Wire {
    pub proxy: usize,
    pub node: usize,
    /// What has reached the proxy, and its worker has not taken.
    pub inbox: BytesMut,
    has_news: bool,
    is_broken: bool,
    lanes: [Lane<Chunk>; 2],
    has_ended: [bool; 2],
}

impl Wire {
    pub fn new(proxy: usize, node: usize) -> Self {
        Self {
            proxy,
            node,
            ..Self::default()
        }
    }

    /// Whether neither direction has been cut or closed.
    pub fn is_intact(&self) -> bool {
        self.has_ended == [false; 2]
    }

    /// Whether the proxy has been told of the connection's end.
    pub fn is_broken(&self) -> bool {
        self.is_broken
    }

    /// Whether the inbox has grown since the last call.
    pub fn take_news(&mut self) -> bool {
        std::mem::take(&mut self.has_news)
    }

    pub fn has_replies_under_way(&self) -> bool {
        !self.lanes[Direction::ToClient as usize].is_empty() || !self.inbox.is_empty()
    }

    /// Returns whether the caller must schedule the chunk's arrival.
    pub fn push(&mut self, direction: Direction, due: Time, chunk: Chunk) -> bool {
        let has_ended = &mut self.has_ended[direction as usize];
        !*has_ended && {
            *has_ended = matches!(chunk, Chunk::End);
            self.lanes[direction as usize].push(due, chunk)
        }
    }

    /// Takes the chunk that is due. Returns it if it is for the node, and keeps it if it is for
    /// the proxy. `wire` is this wire's number.
    pub fn pop(&mut self, clock: &mut Clock, wire: usize, direction: Direction) -> Option<Chunk> {
        let (chunk, next) = self.lanes[direction as usize].pop(clock.now());
        if let Some(delay) = next {
            clock.plan(delay, TrafficEvent::Deliver { wire, direction });
        }
        match chunk {
            _ if direction == Direction::ToServer => return Some(chunk),
            Chunk::Bytes(bytes) => {
                self.inbox.extend_from_slice(&bytes);
                self.has_news = true;
            }
            Chunk::End => self.is_broken = true,
        }
        None
    }
}
