//! Takes one worker's withheld replies, and says of each whether enough replicas have its write.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;

use super::barrier::Barrier;
use super::batches::Batches;
use super::exchanges::{Dial, ExchangeId, Exchanges};
use super::history::Continuity;
use super::listeners::{Listeners, News};
use super::outcome::{Event, Events, Waiter};
use super::permissions::Permissions;
use super::round::{Context, Record};
use crate::config::{Durability, MasterConfig};
use crate::proxy::backend::{Backend, BackendId, Nodes};
use crate::proxy::command::MarkChannel;
use crate::proxy::session::{Role, Status, Time};

/// How one node's writes are confirmed.
struct Watch {
    barrier: Barrier,
    listeners: Listeners,
    permissions: Permissions,
    batches: Batches,
    acks_needed: usize,
}

/// After any call, drain the `poll_*` methods.
pub(crate) struct Confirmer {
    /// How long a write may wait.
    patience: Duration,
    channel: MarkChannel,
    /// One for each node that has answered a write.
    watches: BTreeMap<BackendId, Watch>,
    records: BTreeMap<BackendId, Record>,
    exchanges: Exchanges,
    events: Events,
    timeout: Option<Time>,
    /// `handle_timeout` is needed at once, and the driver has not been told.
    is_newly_due: bool,
}

impl Confirmer {
    /// `seed` must differ from that of every other worker.
    pub fn new(config: &MasterConfig, seed: u64) -> Self {
        Self {
            patience: patience(config),
            channel: MarkChannel::new(seed),
            watches: BTreeMap::new(),
            records: BTreeMap::new(),
            exchanges: Exchanges::default(),
            events: Events::new(),
            timeout: None,
            is_newly_due: false,
        }
    }

    pub fn configure(&mut self, config: &MasterConfig) {
        self.patience = patience(config);
    }

    /// `report` is the `INFO replication` of a new connection, from before its first request. A
    /// promotion closes all connections, so this keeps up with the history even if no round runs.
    pub fn handle_node_verified(&mut self, backend: BackendId, report: &[u8]) {
        let record = (self.records.entry(backend)).or_insert_with(|| Record::new(report));
        if record.follow(report) == Continuity::Lost {
            self.events.extend(
                self.watches
                    .contains_key(&backend)
                    .then_some(Event::HistoryLost(backend)),
            );
        }
    }

    /// A number and a command with which `user` can close a batch of writes, if that would be heard.
    #[inline]
    pub fn next_mark(
        &mut self,
        backend: BackendId,
        user: &[u8],
        nodes: &Nodes,
    ) -> Option<(u64, &[u8])> {
        let (watch, node) = (self.watches.get_mut(&backend)?, nodes.get(backend)?);
        let master = &node.node().address;
        if node.status() != Status::Serving
            || watch.listeners.count_listening() < node.acks_needed().max(1)
            || !(watch.permissions).allow(user, master, &self.channel, &mut self.exchanges)
        {
            // The driver starts a new connection at the next timeout.
            if self.exchanges.has_dial() {
                self.make_due();
            }
            return None;
        }
        let (mark, needs_tick) = (self.channel.advance(), watch.batches.is_empty());
        watch.batches.add(mark);
        if needs_tick {
            self.make_due();
        }
        Some((mark, self.channel.publish_command()))
    }

    /// `backend` has answered the waiter's writes, which `mark` follows on their connection.
    pub fn join(&mut self, backend: BackendId, waiter: Waiter, mark: Option<u64>, nodes: &Nodes) {
        let Some(node) = nodes.get(backend) else {
            return self.events.push_back(Event::Unconfirmed(waiter));
        };
        let watch = self.watches.entry(backend).or_insert_with(|| Watch {
            barrier: Barrier::default(),
            listeners: listen(node, &mut self.exchanges),
            permissions: Permissions::default(),
            batches: Batches::default(),
            acks_needed: node.acks_needed(),
        });
        match mark.and_then(|mark| Some((mark, watch.batches.count_holders(mark)?))) {
            Some((_, holders)) if holders >= node.acks_needed().max(1) => {
                self.events.push_back(Event::Confirmed(waiter));
            }
            Some((mark, _)) => watch.batches.join(mark, waiter),
            None if watch.barrier.join([waiter]) => self.make_due(),
            None => {}
        }
    }

    /// `input` begins with the error.
    pub fn handle_mark_refused(&mut self, backend: BackendId, user: &[u8], input: &[u8]) {
        let Some(watch) = self.watches.get_mut(&backend) else {
            return;
        };
        if input.starts_with(b"-NOPERM") || input.starts_with(b"-ERR") {
            watch.permissions.refuse(user);
            self.events.push_back(Event::MarksForbidden);
        }
        watch.barrier.join(watch.batches.give_up());
        self.make_due();
    }

    /// Call it once `nodes` has followed the route.
    pub fn handle_route(&mut self, nodes: &Nodes) {
        for (backend, watch) in &mut self.watches {
            watch.barrier.handle_route();
            let needed = nodes.get(*backend).map_or(1, Backend::acks_needed);
            if std::mem::replace(&mut watch.acks_needed, needed) != needed {
                watch.barrier.join(watch.batches.give_up());
            }
            if let Some(node) = nodes.get(*backend)
                && !watch.listeners.are_for(node.acknowledgers())
            {
                watch.barrier.join(watch.batches.give_up());
                watch.listeners.close_all(&mut self.exchanges);
                watch.listeners = listen(node, &mut self.exchanges);
            }
        }
        self.make_due();
    }

    pub fn handle_reply(&mut self, id: ExchangeId, reply: Bytes) {
        let (exchanges, events) = (&mut self.exchanges, &mut self.events);
        for watch in self.watches.values_mut() {
            if let Some(listener) = watch.listeners.find(id) {
                match (watch.listeners).handle_reply(listener, &reply, &self.channel, exchanges) {
                    Some(News::Mark(mark)) => {
                        let confirm = |waiter| events.push_back(Event::Confirmed(waiter));
                        (watch.batches).note_heard(mark, listener, watch.acks_needed, confirm);
                    }
                    Some(News::Refusal) => events.push_back(Event::MarksForbidden),
                    None => {}
                }
                return;
            } else if watch.permissions.is_asking_on(id) {
                let is_refusal = watch.permissions.handle_reply(&reply, exchanges);
                return events.extend(is_refusal.then_some(Event::MarksForbidden));
            }
        }
        exchanges.note_reply(id, reply);
        self.make_due();
    }

    pub fn handle_loss(&mut self, id: ExchangeId) {
        for watch in self.watches.values_mut() {
            if let Some(listener) = watch.listeners.find(id) {
                return watch.listeners.handle_loss(listener, &mut self.exchanges);
            } else if watch.permissions.is_asking_on(id) {
                return watch.permissions.close(&mut self.exchanges);
            }
        }
        self.exchanges.note_loss(id);
        self.make_due();
    }

    pub fn handle_timeout(&mut self, now: Time, nodes: &Nodes) {
        let mut cx = Context {
            now,
            nodes,
            records: &mut self.records,
            exchanges: &mut self.exchanges,
            events: &mut self.events,
        };
        self.timeout = None;
        self.watches.retain(|backend, watch| {
            watch.barrier.join(watch.batches.handle_timeout(now));
            let round = watch.barrier.advance(*backend, self.patience, &mut cx);
            let next = [round, watch.batches.timeout()].into_iter().flatten().min();
            self.timeout = [self.timeout, next].into_iter().flatten().min();
            let is_needed = next.is_some()
                || (nodes.get(*backend)).is_some_and(|it| it.status() != Status::Gone);
            if !is_needed {
                watch.barrier.close(cx.exchanges);
                watch.permissions.close(cx.exchanges);
                watch.listeners.close_all(cx.exchanges);
            }
            is_needed
        });
    }

    /// Housekeeping, about once a second.
    pub fn sweep(&mut self, nodes: &Nodes) {
        self.records.retain(|id, _| nodes.get(*id).is_some());
        for (backend, watch) in &mut self.watches {
            if nodes.is_serving(*backend) {
                watch.listeners.sweep(&mut self.exchanges);
                watch.permissions.sweep();
            }
        }
    }

    pub fn take_commands(&mut self, id: ExchangeId) -> Vec<Bytes> {
        self.exchanges.take_commands(id)
    }

    pub fn is_open(&self, id: ExchangeId) -> bool {
        self.exchanges.is_open(id)
    }

    pub fn poll_timeout(&self) -> Option<Time> {
        self.timeout
    }

    /// Whether `poll_timeout` has become earlier, other than by `handle_timeout`.
    #[inline]
    pub fn poll_due(&mut self) -> bool {
        std::mem::take(&mut self.is_newly_due)
    }

    #[inline]
    pub fn poll_event(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    #[inline]
    pub fn poll_dial(&mut self) -> Option<Dial> {
        self.exchanges.poll_dial()
    }

    /// An exchange that has commands to send, or was closed.
    #[inline]
    pub fn poll_wake(&mut self) -> Option<ExchangeId> {
        self.exchanges.poll_wake()
    }

    fn make_due(&mut self) {
        self.is_newly_due |= self.timeout.replace(Time::ZERO) != Some(Time::ZERO);
    }
}

fn patience(config: &MasterConfig) -> Duration {
    match config.durability {
        Durability::Replicated => config.ack_timeout,
        _ => config.hold_timeout,
    }
}

fn listen(node: &Backend, exchanges: &mut Exchanges) -> Listeners {
    debug_assert!(node.role() == Role::Master || node.acknowledgers().is_empty());
    Listeners::open(&node.node().run_id, node.acknowledgers(), exchanges)
}
