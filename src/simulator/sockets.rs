//! The control plane's TCP connections. They carry whole commands and replies, in the engine's types.

use std::collections::{BTreeMap, VecDeque};

use super::clock::{Clock, Happening};
use super::layout::Party;
use super::network::{Direction, Lane};
use super::node::RedisRole;
use crate::engine::{Command, Input, LinkId, Time};

/// What a voter knew when it gave an order. Only the checks read it.
#[derive(Clone, Copy, Default)]
pub struct Mandate {
    pub epoch: u64,
    /// Which of its lives the node was in that the order names as the master.
    pub source_life: u32,
}

pub enum Packet {
    Open,
    Command(Command, Mandate),
    /// A stock Sentinel's transaction, which changes a node's role and closes all its clients.
    Reconfigure(RedisRole),
    Close,
    /// The only kind that travels to the client.
    Input(Input),
}

struct Socket {
    client: Party,
    server: Party,
    /// Set if the client is a proxy.
    link: Option<LinkId>,
    /// The client still has its end.
    is_wanted: bool,
    /// The server still has its end.
    is_accepted: bool,
    is_subscribed: bool,
    /// On a proxy's Sentinel port, the commands that wait for an earlier one's answer.
    backlog: VecDeque<Command>,
    awaits_answer: bool,
    lanes: [Lane<Packet>; 2],
}

#[derive(Default)]
pub struct Sockets {
    all: Vec<Socket>,
    /// By server, oldest first. Some may have been closed since.
    accepted: BTreeMap<Party, Vec<usize>>,
}

impl Sockets {
    pub fn add(&mut self, client: Party, server: Party, link: Option<LinkId>) -> usize {
        self.all.push(Socket {
            client,
            server,
            link,
            is_wanted: true,
            is_accepted: false,
            is_subscribed: false,
            backlog: VecDeque::new(),
            awaits_answer: false,
            lanes: Default::default(),
        });
        self.all.len() - 1
    }

    /// The sender and the receiver.
    pub fn ends(&self, socket: usize, direction: Direction) -> (Party, Party) {
        let Socket { client, server, .. } = self.all[socket];
        match direction {
            Direction::ToServer => (client, server),
            Direction::ToClient => (server, client),
        }
    }

    pub fn link(&self, socket: usize) -> LinkId {
        self.all[socket].link.expect("a proxy has opened it")
    }

    pub fn push(&mut self, clock: &mut Clock, delay: Time, index: usize, packet: Packet) {
        let socket = &mut self.all[index];
        socket.is_wanted &= !matches!(packet, Packet::Close);
        socket.is_accepted &= !matches!(packet, Packet::Input(Input::Closed(_)));
        let direction = match packet {
            Packet::Input(_) => Direction::ToClient,
            _ => Direction::ToServer,
        };
        if socket.lanes[direction as usize].push(clock.now() + delay, packet) {
            clock.schedule(delay, Happening::Deliver(index, direction));
        }
    }

    /// Takes the packet that is due. Returns it if there is still someone to read it.
    pub fn pop(&mut self, clock: &mut Clock, index: usize, direction: Direction) -> Option<Packet> {
        let socket = &mut self.all[index];
        let (packet, next) = socket.lanes[direction as usize].pop(clock.now());
        if let Some(delay) = next {
            clock.schedule(delay, Happening::Deliver(index, direction));
        }
        socket.is_accepted &= !matches!(packet, Packet::Close);
        match packet {
            Packet::Open | Packet::Input(_) => socket.is_wanted.then_some(packet),
            _ => socket.is_accepted.then_some(packet),
        }
    }

    pub fn accept(&mut self, socket: usize) {
        let accepted = self.accepted.entry(self.all[socket].server).or_default();
        accepted.retain(|&other| self.all[other].is_accepted);
        accepted.push(socket);
        self.all[socket].is_accepted = true;
    }

    pub fn subscribe(&mut self, socket: usize) {
        self.all[socket].is_subscribed = true;
    }

    /// The open connections to `server`, each with whether it has subscribed.
    pub fn clients_of(&self, server: Party) -> Vec<(usize, bool)> {
        let accepted = self.accepted.get(&server).into_iter().flatten();
        let open = accepted.filter(|&&socket| self.all[socket].is_accepted);
        open.map(|&it| (it, self.all[it].is_subscribed)).collect()
    }

    pub fn queue_command(&mut self, socket: usize, command: Command) {
        self.all[socket].backlog.push_back(command);
    }

    /// Gives out no other command until this one [is answered](Self::note_answered).
    pub fn next_command(&mut self, socket: usize) -> Option<Command> {
        let socket = &mut self.all[socket];
        let command = socket.backlog.pop_front_if(|_| !socket.awaits_answer)?;
        socket.awaits_answer = true;
        Some(command)
    }

    pub fn note_answered(&mut self, socket: usize) {
        self.all[socket].awaits_answer = false;
    }
}
