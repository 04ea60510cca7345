//! Gives one worker's batches their marks, and answers its sessions' questions about them.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;

use super::barrier::{Barrier, Patience};
use super::complaints::{Complaints, Waits};
use super::context::{Context, NodeRecord};
use super::history::{Continuity, ReplicationId};
use super::judge::{Judge, Verdict};
use super::listeners::{MarkListeners, News};
use super::outcome::{Ruling, Rulings, TICK, Waiter};
use super::permissions::{Permission, Permissions};
use super::replication::is_master;
use crate::config::{Durability, InDoubt, MasterConfig};
use crate::findings::{Finding, writes};
use crate::proxy::backend::{Backend, BackendId, Link, Nodes};
use crate::proxy::exchanges::{ExchangeId, ExchangeOwner, Exchanges};
use crate::proxy::receipts::{HeardMarks, Mark, MarkChannel, Receipt};
use crate::proxy::session::{Confirmation, NodeStatus, Time};
use crate::resp::{InfoFields, view};

/// A short `hold_timeout` is meant for outages, and must not fail writes that wait as usual.
const PATIENCE_MIN: Duration = Duration::from_secs(1);

/// What is known of the master that the route names.
struct Master {
    backend: BackendId,
    /// As of the last route, and at least one: a write that needs none is released by a round,
    /// which checks that the master still has it.
    acks_needed: usize,
    permissions: Permissions,
    judge: Judge,
}

/// After any call, drain the `poll_*` methods.
pub(crate) struct Confirmer {
    patience: Patience,
    gives_receipts: bool,
    /// A client has come for a master that has replicas. Until then nothing is opened.
    is_in_use: bool,
    channel: MarkChannel,
    listeners: MarkListeners,
    /// The batches that may have run without an opening mark, and those before them on their links.
    unopened: HeardMarks,
    master: Option<Master>,
    /// One for each node that has answered a write.
    barriers: BTreeMap<BackendId, Barrier>,
    records: BTreeMap<BackendId, NodeRecord>,
    exchanges: Exchanges,
    complaints: Complaints,
    waits: Waits,
    events: Rulings,
    timeout: Option<Time>,
    /// A write has joined since the last timeout, so the next will probably come soon.
    is_busy: bool,
    /// `handle_timeout` is needed at once, and the driver has not been told.
    is_newly_due: bool,
}

/// The worker and its route.
impl Confirmer {
    /// `seed` must differ from that of every other worker.
    pub fn new(config: &MasterConfig, seed: u64) -> Self {
        let mut confirmer = Self {
            patience: patience(config),
            gives_receipts: false,
            is_in_use: false,
            channel: MarkChannel::new(seed),
            listeners: MarkListeners::default(),
            unopened: HeardMarks::complete_from(0),
            master: None,
            barriers: BTreeMap::new(),
            records: BTreeMap::new(),
            exchanges: Exchanges::new(ExchangeOwner::Confirmer),
            complaints: Complaints::default(),
            waits: Waits::default(),
            events: Rulings::new(),
            timeout: None,
            is_busy: false,
            is_newly_due: false,
        };
        confirmer.configure(config, &Nodes::default());
        confirmer
    }

    pub fn configure(&mut self, config: &MasterConfig, nodes: &Nodes) {
        self.patience = patience(config);
        self.gives_receipts = config.in_doubt == InDoubt::Resolve;
        (self.listeners).set_for_receipts(self.gives_receipts, &mut self.exchanges);
        self.handle_route(nodes);
    }

    /// Call it once `nodes` has followed the route.
    pub fn handle_route(&mut self, nodes: &Nodes) {
        self.barriers.values_mut().for_each(Barrier::handle_route);
        if let Some(mut old) = self.master.take_if(|it| Some(it.backend) != nodes.master()) {
            old.permissions.close(&mut self.exchanges);
            old.judge.close(&mut self.exchanges);
        }
        self.make_due();
        let Some((backend, node)) = nodes.master().and_then(|id| Some((id, nodes.get(id)?))) else {
            return self.listeners.close_all(&mut self.exchanges);
        };
        let master = self.master.get_or_insert_with(|| Master {
            backend,
            acks_needed: 1,
            permissions: Permissions::default(),
            judge: Judge::new(node),
        });
        master.acks_needed = node.acks_needed().max(1);
        if self.is_in_use {
            (self.listeners).follow(node, self.channel.next_number(), &mut self.exchanges);
        }
    }

    /// `report` is the `INFO replication` of a new connection, from before its first request. A
    /// promotion closes all connections, so this keeps up with the history even if no round runs.
    pub fn handle_node_verified(&mut self, backend: BackendId, report: &[u8]) {
        let record = self.records.entry(backend).or_insert_with(|| NodeRecord {
            history: ReplicationId::of(report),
            as_replica: Bytes::copy_from_slice(report),
        });
        let continuity = record.history.follow(&InfoFields::of_reply(report));
        if continuity == Continuity::Lost && (self.is_in_use || !self.barriers.is_empty()) {
            self.events.push_back(Ruling::HistoryLost(backend));
        }
    }

    pub fn handle_timeout(&mut self, now: Time, nodes: &Nodes) {
        self.waits.tell_time(now);
        let mut cx = Context {
            now,
            nodes,
            records: &mut self.records,
            channel: &mut self.channel,
            listeners: &mut self.listeners,
            exchanges: &mut self.exchanges,
            complaints: &mut self.complaints,
            events: &mut self.events,
        };
        let (mut is_awaited, mut due) = (std::mem::take(&mut self.is_busy), None);
        if let Some(master) = &mut self.master
            && let Some(node) = nodes.get(master.backend)
        {
            (master.judge).advance(node, &self.unopened, self.patience.at_most, &mut cx);
            is_awaited |= master.judge.has_questions();
            master.take_over(&mut self.barriers, &self.unopened, cx.events);
        }
        self.barriers.retain(|backend, barrier| {
            let next = barrier.advance(*backend, self.patience, &mut cx);
            due = [due, next].into_iter().flatten().min();
            is_awaited |= !barrier.is_idle();
            let is_gone = (nodes.get(*backend)).is_none_or(|it| it.status() == NodeStatus::Gone);
            if is_gone && barrier.is_idle() {
                barrier.close(cx.exchanges);
            }
            !(is_gone && barrier.is_idle())
        });
        let tick = is_awaited.then_some(now + TICK);
        self.timeout = [due, tick].into_iter().flatten().min();
    }

    /// Housekeeping, about once a second.
    pub fn sweep(&mut self, nodes: &Nodes) {
        self.records.retain(|id, _| nodes.get(*id).is_some());
        self.complaints.sweep();
        self.waits.sweep();
        if let Some(master) = &mut self.master
            && nodes.is_serving(master.backend)
            && self.is_in_use
        {
            master.permissions.sweep();
            self.listeners.sweep(&mut self.exchanges);
            self.make_due();
        }
    }

    /// What an operator should mend.
    pub fn findings(&self) -> Vec<Finding> {
        let slow = self.waits.long_wait().map(writes::distant_replicas);
        self.complaints.findings().chain(slow).collect()
    }
}

/// Batches and their writes.
impl Confirmer {
    /// `user` may write to this node. Prepares for that, so that its first write has marks.
    pub fn expect_writes(&mut self, backend: BackendId, user: &[u8], nodes: &Nodes) {
        if let Some(node) = nodes.get(backend) {
            self.permission(backend, node, user);
        }
    }

    /// Begins a batch of `user` on the link, if its marks would be heard. Also returns whether an
    /// opening mark is to be sent, which takes that the batch `can_open`.
    #[inline]
    pub fn open_batch(
        &mut self,
        link: &Link,
        user: &[u8],
        can_open: bool,
        nodes: &Nodes,
    ) -> Option<(Receipt, bool)> {
        let node = nodes.get(link.backend())?;
        let permission = self.permission(link.backend(), node, user);
        if permission == Permission::Refused {
            self.complaints.note_user(user);
        }
        let is_heard = match self.gives_receipts {
            true => self.listeners.is_any_listening(),
            false => self.listeners.count_listening() >= node.acks_needed().max(1),
        };
        if !is_heard || !matches!(permission, Permission::Granted | Permission::Presumed) {
            return None;
        }
        let batch = self.channel.new_batch();
        let receipt = Receipt {
            batch,
            source: link.source().unwrap_or(batch.get()),
            process: node.process(),
            connection: link.connection_id(),
        };
        let (opens, any_mark) = (
            can_open && self.gives_receipts,
            Mark {
                number: 0,
                ..receipt.opening()
            },
        );
        let is_accepted = || {
            permission == Permission::Granted || self.listeners.heard().any(|it| it.has(any_mark))
        };
        if !(opens && is_accepted()) {
            self.unopened.note(receipt.opening());
        }
        Some((receipt, opens))
    }

    #[inline]
    pub fn publish_command(&mut self, mark: Mark) -> &[u8] {
        self.channel.publish_command(mark)
    }

    /// A mark of `user` on the connection `source` has had this reply instead of running.
    #[cold]
    pub fn handle_mark_refused(
        &mut self,
        backend: BackendId,
        source: u64,
        user: &[u8],
        reply: &[u8],
    ) {
        let number = self.channel.next_number() - 1;
        self.unopened.note(Mark { source, number });
        if let Some(master) = self.master.as_mut().filter(|it| it.backend == backend) {
            master.judge.renew_fingerprint();
            if reply.starts_with(b"-NOPERM") || reply.starts_with(b"-ERR") {
                master.permissions.refuse(user);
                self.complaints.note_user(user);
            }
        }
        self.barriers.values_mut().for_each(Barrier::handle_route);
        self.make_due();
    }

    /// `backend` has answered the waiter's writes. Returns true if they are confirmed already, and
    /// otherwise ends in `Ruling::Decided`.
    #[inline]
    pub fn confirm(
        &mut self,
        backend: BackendId,
        waiter: Waiter,
        receipt: Option<Receipt>,
    ) -> bool {
        let master = self.master.as_ref().filter(|it| it.backend == backend);
        let (mut is_confirmed, mut awaits_mark) = (false, false);
        if let (Some(master), Some(receipt)) = (master, receipt) {
            is_confirmed = self.listeners.count_holders(receipt.closing()) >= master.acks_needed;
            awaits_mark = self.listeners.count_listening() >= master.acks_needed;
        }
        let is_timed = master.is_some() && self.waits.note_start(waiter);
        if is_confirmed {
            self.waits.note_end(waiter);
        } else {
            (self.barriers.entry(backend).or_default()).join(waiter, receipt, awaits_mark);
        }
        self.is_busy = true;
        if is_timed || !(is_confirmed || awaits_mark) || self.timeout.is_none() {
            self.make_due();
        }
        is_confirmed
    }

    /// Asks whether the master lacks all these attempts. It ends in `Ruling::Judged`, unless that
    /// master is replaced first.
    pub fn judge(&mut self, backend: BackendId, waiter: Waiter, attempts: Vec<Receipt>) {
        match self.master.as_mut().filter(|it| it.backend == backend) {
            Some(master) => master.judge.ask(waiter, attempts),
            None => self.events.push_back(Ruling::Judged(waiter, false)),
        }
        self.make_due();
    }

    #[inline]
    fn permission(&mut self, backend: BackendId, node: &Backend, user: &[u8]) -> Permission {
        let takes_marks = node.status() == NodeStatus::Serving
            && (node.acks_needed() > 0 || self.gives_receipts && !node.replicas().is_empty());
        let Some(master) = (self.master.as_mut()).filter(|it| takes_marks && it.backend == backend)
        else {
            return Permission::Unknown;
        };
        if !std::mem::replace(&mut self.is_in_use, true) {
            (self.listeners).follow(node, self.channel.next_number(), &mut self.exchanges);
        }
        let address = &node.node().address;
        let permission = (master.permissions).of(user, address, &self.channel, &mut self.exchanges);
        self.start_dials();
        permission
    }
}

/// The proxy's own connections, and the driver.
impl Confirmer {
    #[inline]
    pub fn handle_reply(&mut self, id: ExchangeId, reply: Bytes) {
        let (exchanges, complaints) = (&mut self.exchanges, &mut self.complaints);
        if let Some(index) = self.listeners.find(id) {
            match (self.listeners).handle_reply(index, &reply, &self.channel, exchanges, complaints)
            {
                Some(News::Mark(mark)) if mark.is_closing() => self.note_heard(mark),
                Some(News::Report) => self.take_testimony(&reply),
                Some(News::Mark(_)) | None => {}
            }
        } else if let Some(master) = &mut self.master
            && master.permissions.is_asking_on(id)
        {
            (master.permissions).handle_reply(&reply, exchanges, complaints);
        } else {
            exchanges.note_reply(id, reply);
            self.make_due();
        }
    }

    pub fn handle_loss(&mut self, id: ExchangeId) {
        if let Some(index) = self.listeners.find(id) {
            self.listeners.handle_loss(index, &mut self.exchanges);
        } else if let Some(master) = &mut self.master
            && master.permissions.is_asking_on(id)
        {
            master.permissions.close(&mut self.exchanges);
        } else {
            self.exchanges.note_loss(id);
        }
        self.make_due();
    }

    #[inline]
    pub fn exchanges(&mut self) -> &mut Exchanges {
        &mut self.exchanges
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
    pub fn has_event(&self) -> bool {
        !self.events.is_empty()
    }

    #[inline]
    pub fn poll_event(&mut self) -> Option<Ruling> {
        let event = self.events.pop_front()?;
        match (&event, &mut self.master) {
            (Ruling::Decided(waiter, _), _) if self.waits.note_end(*waiter) => self.make_due(),
            (Ruling::HistoryLost(backend), Some(master)) if master.backend == *backend => {
                self.listeners.leave_master(&mut self.exchanges);
                master.judge.set_testimony(HeardMarks::incomplete());
            }
            _ => {}
        }
        Some(event)
    }

    #[inline]
    fn note_heard(&mut self, mark: Mark) {
        let Some(master) = &self.master else {
            return;
        };
        if let Some(barrier) = self.barriers.get_mut(&master.backend) {
            let is_held = |mark| self.listeners.count_holders(mark) >= master.acks_needed;
            barrier.note_heard(mark, is_held, &mut self.events);
        }
        if master.judge.has_questions() || self.barriers.values().any(|it| it.awaits(mark)) {
            self.make_due();
        }
    }

    /// Once the node is a master, it gets no more marks from its predecessor. One that is not yet
    /// is asked again at the next timeout.
    #[cold]
    fn take_testimony(&mut self, report: &[u8]) {
        let Some(master) = self
            .master
            .as_mut()
            .filter(|it| it.judge.awaits_testimony())
        else {
            return;
        };
        let backend = master.backend;
        if is_master(&InfoFields::of_reply(report)) {
            (master.judge).set_testimony(self.listeners.leave_master(&mut self.exchanges));
            self.handle_node_verified(backend, report);
            self.make_due();
        } else if view::is_error(report) && !view::is_temporary_error(report) {
            self.listeners.leave_master(&mut self.exchanges);
            self.make_due();
        }
    }

    /// The driver starts new connections at a timeout.
    #[inline]
    fn start_dials(&mut self) {
        if self.exchanges.has_dial() {
            self.make_due();
        }
    }

    fn make_due(&mut self) {
        self.is_newly_due |= self.timeout.replace(Time::ZERO) != Some(Time::ZERO);
    }
}

impl Master {
    /// Settles by their receipts the replies that earlier masters have left waiting. Those that this
    /// master has wait on, for its own replicas.
    fn take_over(
        &self,
        barriers: &mut BTreeMap<BackendId, Barrier>,
        unopened: &HeardMarks,
        events: &mut Rulings,
    ) {
        let mut inherited = Vec::new();
        for (_, barrier) in barriers.iter_mut().filter(|(id, _)| **id != self.backend) {
            let verdict = |receipt: Option<Receipt>| self.judge.verdict(&receipt?, unopened);
            let settled = barrier.take_if(|entry| {
                (entry.receipt).take_if(|it| verdict(Some(*it)) == Some(Verdict::Unknown));
                verdict(entry.receipt).is_some()
            });
            for entry in settled {
                match entry
                    .receipt
                    .filter(|it| verdict(Some(*it)) == Some(Verdict::Absent))
                {
                    Some(it) => {
                        events.push_back(Ruling::Decided(entry.waiter, Confirmation::Undone(it)))
                    }
                    None => inherited.push(entry),
                }
            }
        }
        for entry in inherited {
            events.push_back(Ruling::Inherited);
            barriers.entry(self.backend).or_default().inherit(entry);
        }
    }
}

fn patience(config: &MasterConfig) -> Patience {
    let with_master = (config.durability == Durability::Replicated).then_some(config.ack_timeout);
    Patience {
        at_most: config.hold_timeout.max(with_master.unwrap_or(PATIENCE_MIN)),
        with_master,
    }
}
