//! The nodes' ends of the data plane's connections, and what a node sends on them unasked.

use std::collections::{BTreeMap, VecDeque};
use std::ops::{Index, IndexMut};

use bytes::BytesMut;

use crate::engine::Time;
use crate::proxy::simulated::Roll;
use crate::resp::{RequestLimits, RequestScanner, codec};
use crate::simulator::command::{
    CACHED_KEYS, CallerState, ChannelSet, DataCommand, Key, PublishedMark,
};
use crate::simulator::env::Env;
use crate::simulator::network::Direction;
use crate::simulator::wires::Wire;

const UNBLOCKED: &str = "-UNBLOCKED force unblock from blocking operation, \
    instance state changed (master -> replica?)\r\n";
const CANCELLED: &str = "-UNBLOCKED client unblocked via CLIENT UNBLOCK\r\n";

/// What has come since `MULTI`.
#[derive(Default)]
pub(super) struct QueuedCommands {
    pub commands: Vec<DataCommand>,
    pub is_aborted: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Blocked {
    /// At `until`, an item comes for `pop`. Without one, the command times out then.
    Pop {
        until: Time,
        pop: Option<DataCommand>,
    },
    Wait {
        until: Time,
        replicas: usize,
        offset: u64,
    },
}

/// What a node knows of one connection.
#[derive(Default)]
pub struct Caller {
    /// The wire's number, which also serves as the id that `HELLO` gives.
    pub(super) id: usize,
    pub(super) state: CallerState,
    pub(super) backlog: VecDeque<DataCommand>,
    pub(super) transaction: Option<QueuedCommands>,
    pub(super) blocked: Option<Blocked>,
    /// When it will next be served without new input.
    pub(super) resume_at: Time,
    pub(super) is_paused: bool,
    /// Its latest command was a blocking pop that took an item.
    pub(super) has_popped: bool,
    /// The worker whose marks it has subscribed to.
    pub(super) hears_marks: Option<u64>,
    pub(super) rolls: [bool; Roll::ALL.len()],
    /// The keys that it has read with tracking on, and has not been told of since.
    pub(super) tracked: [bool; CACHED_KEYS],
    /// Its latest mark was an opening one, and was refused.
    pub(super) is_unopened: bool,
    /// A worker that was stopping has closed it while nothing was wrong with it.
    is_dismissed: bool,
    input: BytesMut,
    scanner: RequestScanner,
}

#[derive(Default)]
pub struct Callers {
    by_wire: Vec<Caller>,
    /// Each wire whose node still has its end, with that node.
    accepted: Vec<(usize, usize)>,
    /// A mark has a place in a node's history, as a write has. These are by that write's id.
    marks: BTreeMap<usize, PublishedMark>,
    /// The same for the apps' messages, each with its channel and its text.
    messages: BTreeMap<usize, (ChannelSet, String)>,
}

impl Caller {
    /// Whether a pause of writes holds back its next command.
    pub fn is_paused(&self) -> bool {
        self.is_paused
    }

    /// A worker that is stopping closes the connection, though it is sound. No item may be lost by that.
    pub fn check_dismissal(&mut self, wire: &Wire) {
        self.is_dismissed = true;
        let is_lost = std::mem::take(&mut self.has_popped) && wire.has_replies_under_way();
        assert!(
            !is_lost,
            "wire {} is closed with an item on its way",
            self.id
        );
    }

    pub(super) fn receive(&mut self, bytes: &[u8]) {
        self.input.extend_from_slice(bytes);
        let limits = RequestLimits::Authenticated;
        while let Some(request) = self.scanner.next(&mut self.input, limits).unwrap() {
            self.backlog.push_back(DataCommand::parse(&request));
        }
    }

    pub(super) fn push_type(&self) -> char {
        if self.state.is_resp3 { '>' } else { '*' }
    }

    fn is_tracking_keys(&self) -> bool {
        self.state.is_tracking && self.state.is_resp3 && self.tracked.contains(&true)
    }

    fn is_popping(&self) -> bool {
        matches!(self.blocked, Some(Blocked::Pop { .. }))
    }
}

impl Index<usize> for Callers {
    type Output = Caller;

    fn index(&self, wire: usize) -> &Caller {
        &self.by_wire[wire]
    }
}

impl IndexMut<usize> for Callers {
    fn index_mut(&mut self, wire: usize) -> &mut Caller {
        &mut self.by_wire[wire]
    }
}

impl Callers {
    /// Returns the number of a new wire, which the node has yet to accept.
    pub fn add_wire(&mut self, env: &mut Env, proxy: usize, node: usize) -> usize {
        let id = env.wires.len();
        env.wires.push(Wire::new(proxy, node));
        self.by_wire.push(Caller {
            id,
            ..Caller::default()
        });
        id
    }

    pub fn accept(&mut self, wire: usize, node: usize) {
        self.accepted.push((wire, node));
    }

    pub fn count_in_state(&self, state: CallerState) -> usize {
        let accepted = self.accepted.iter();
        accepted.filter(|it| self[it.0].state == state).count()
    }

    /// Now and then cuts a connection, which may be idle. The node still gets what was on its way.
    pub fn cut_some_wire(&self, env: &mut Env) {
        if env.is_disturbed(2.0)
            && let Some(&(wire, _)) = env.clock.random.choice(&self.accepted)
        {
            env.trace(format_args!("wire {wire} is cut"));
            env.end_wire(wire, Direction::ToClient);
        }
    }

    pub fn publish(&self, env: &mut Env, node: usize, channel: ChannelSet, text: &str) {
        for wire in self.of(node, |caller| caller.state.channels & channel != 0) {
            let kind = self[wire].push_type();
            let message = format!("{kind}3\r\n+message\r\n+{channel}\r\n+{text}\r\n");
            env.transmit(wire, Direction::ToClient, message.into_bytes());
        }
    }

    /// Publishes on the roll of watchers, and returns how many are on it.
    pub(super) fn give_notice(&self, env: &mut Env, node: usize) -> u64 {
        let wires = self.of(node, |caller| caller.rolls[Roll::Watchers as usize]);
        let notice = codec::command(&["message", Roll::Watchers.channel(), "switchover"]);
        for wire in &wires {
            env.transmit(*wire, Direction::ToClient, notice.to_vec());
        }
        wires.len() as u64
    }

    /// The node learns that the proxy has closed the wire. It may have served a pop until now.
    pub fn handle_end(&mut self, env: &mut Env, wire: usize) {
        let caller = &self[wire];
        assert!(
            !(caller.is_dismissed && (caller.is_popping() || caller.has_popped)),
            "wire {wire} is closed with a pop that was not cancelled"
        );
        self.close(env, wire);
    }

    pub(super) fn is_accepted(&self, wire: usize) -> bool {
        self.accepted.iter().any(|it| it.0 == wire)
    }

    pub(super) fn of(&self, node: usize, is_meant: impl Fn(&Caller) -> bool) -> Vec<usize> {
        let on_node = self.accepted.iter().filter(|it| it.1 == node);
        (on_node.map(|it| it.0).filter(|&wire| is_meant(&self[wire]))).collect()
    }

    /// Closes the node's end.
    pub(super) fn close(&mut self, env: &mut Env, wire: usize) {
        self.accepted.retain(|it| it.0 != wire);
        env.end_wire(wire, Direction::ToClient);
    }

    /// `CLIENT KILL`, or the end of the process.
    pub(super) fn kill(&mut self, env: &mut Env, node: usize, subscribers_too: bool) {
        let is_normal = |it: &Caller| {
            it.state.channels == 0 && it.hears_marks.is_none() && !it.rolls.contains(&true)
        };
        for wire in self.of(node, |caller| subscribers_too || is_normal(caller)) {
            self.close(env, wire);
        }
    }

    /// A master does this when it becomes a replica.
    pub(super) fn turn_away_blocked(&mut self, env: &mut Env, node: usize) {
        for wire in self.of(node, |caller| caller.blocked.is_some()) {
            env.transmit(wire, Direction::ToClient, UNBLOCKED.into());
            self.close(env, wire);
        }
    }

    /// `CLIENT UNBLOCK`. Returns whether the wire had a pop to cancel.
    pub(super) fn cancel_pop(&mut self, env: &mut Env, node: usize, wire: usize) -> bool {
        let is_found = self.of(node, Caller::is_popping).contains(&wire);
        if is_found {
            self[wire].blocked = None;
            env.transmit(wire, Direction::ToClient, CANCELLED.into());
        }
        is_found
    }

    /// Tells the node's own listeners, whatever its role is. Replicas get the mark as `write`.
    pub(super) fn publish_mark(
        &mut self,
        env: &mut Env,
        node: usize,
        write: usize,
        mark: PublishedMark,
    ) {
        self.marks.insert(write, mark);
        self.announce(env, node, &[write]);
    }

    /// The same for an app's message.
    pub(super) fn publish_message(
        &mut self,
        env: &mut Env,
        node: usize,
        write: usize,
        message: (ChannelSet, String),
    ) {
        self.messages.insert(write, message);
        self.announce(env, node, &[write]);
    }

    /// Tells the node's subscribers of the messages and marks among these writes.
    pub(super) fn announce(&self, env: &mut Env, node: usize, writes: &[usize]) {
        for (channel, text) in writes.iter().filter_map(|write| self.messages.get(write)) {
            self.publish(env, node, *channel, text);
        }
        for mark in writes.iter().filter_map(|write| self.marks.get(write)) {
            for wire in self.of(node, |caller| caller.hears_marks == Some(mark.channel)) {
                let kind = self[wire].push_type();
                let text = format!("{:012x}{:012x}", mark.source, mark.number);
                let message = format!("{kind}3\r\n$7\r\nmessage\r\n+marks\r\n$24\r\n{text}\r\n");
                env.transmit(wire, Direction::ToClient, message.into_bytes());
            }
        }
    }

    /// Tells those who track the key, once. Now and then that takes long to arrive, like any packet that is lost.
    pub(super) fn announce_change(&mut self, env: &mut Env, node: usize, key: Key) {
        for wire in self.of(node, |it| it.is_tracking_keys() && it.tracked[key]) {
            self[wire].tracked[key] = false;
            if env.clock.random.u8(..4) == 0 {
                env.stall_wire(wire);
            }
            let push = format!(">2\r\n$10\r\ninvalidate\r\n*1\r\n+k{key}\r\n");
            env.transmit(wire, Direction::ToClient, push.into());
        }
    }

    /// A full copy flushes the node, and Redis tells the connections that track keys.
    pub(super) fn announce_flush(&self, env: &mut Env, node: usize) {
        for wire in self.of(node, |it| {
            it.hears_marks.is_some() && it.state.is_tracking || it.is_tracking_keys()
        }) {
            let push = ">2\r\n$10\r\ninvalidate\r\n_\r\n";
            env.transmit(wire, Direction::ToClient, push.into());
        }
    }
}
