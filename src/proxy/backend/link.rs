//! A backend connection that carries clients' requests, without its socket.
//!
//! Clients append to its outbox, and the driver writes whatever has gathered at once. A shared
//! link remembers whose batches it carries; an exclusive one has one owner, who gets everything
//! that arrives.

use std::collections::VecDeque;

use bytes::Bytes;
use slotmap::Key;

use super::closing::ClosingMarks;
use super::ids::{BackendId, ClientId, PoolId};
use crate::metrics::proxy::Use;
use crate::proxy::buffer::Outbox;
use crate::proxy::identity::Labels;
use crate::proxy::limits::{QUEUED_BYTES_MAX, SHARED_UNANSWERED_BYTES_MAX};
use crate::proxy::receipts::{Marks, Outcome};
use crate::proxy::session::{LinkPhase, LinkView};
use crate::proxy::shared::SharedState;

/// How many batches an idle link keeps room for.
const IDLE_BATCHES: usize = 64;

const PING: Bytes = Bytes::from_static(b"*1\r\n$4\r\nPING\r\n");
/// After a stall, the answer to the first can overtake replies that were due on other links.
const PROBE_ROUNDS: u8 = 2;

struct Batch {
    /// `None` for a transaction of the link's own. The batches inside it come next.
    client: Option<ClientId>,
    replies_left: usize,
    /// Where in the link's stream what came before it ends.
    start: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Usage {
    /// In a pool, or not yet put to use.
    Idle,
    Shared(PoolId, Sharing),
    Exclusive(ClientId),
    /// Exclusive, and its replies are no longer framed.
    Relayed(ClientId),
    /// Many clients listen on it, and its `Feed` knows who gets what.
    Feed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Sharing {
    Open,
    /// Requests are out and no reply has come for a while, so new batches take another link.
    Stuck,
    /// It closes once its batches are answered.
    Retired,
}

/// Who gets what arrives next.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Recipient {
    Replies {
        client: ClientId,
        count: usize,
    },
    Bytes(ClientId),
    /// The link itself, through `Link::marks`.
    Marks,
}

impl Recipient {
    #[inline]
    pub fn client(self) -> Option<ClientId> {
        match self {
            Self::Replies { client, .. } | Self::Bytes(client) => Some(client),
            Self::Marks => None,
        }
    }
}

pub(crate) struct Link {
    backend: BackendId,
    phase: LinkPhase,
    usage: Usage,
    batches: VecDeque<Batch>,
    outbox: Outbox,
    labels: Labels,
    marks: Marks,
    closing_marks: ClosingMarks,
    /// Where in the stream the newest batch ends.
    claimed: u64,
    connection_id: Option<u64>,
    /// How many more answers it takes to show that the node is running.
    probe_rounds: u8,
}

impl Link {
    pub(super) fn new(backend: BackendId, name: u64) -> Self {
        Self {
            backend,
            phase: LinkPhase::Connecting,
            usage: Usage::Idle,
            batches: VecDeque::new(),
            outbox: Outbox::default(),
            labels: Labels::default(),
            marks: Marks::new(name),
            closing_marks: ClosingMarks::default(),
            claimed: 0,
            connection_id: None,
            probe_rounds: 0,
        }
    }

    #[inline]
    pub fn backend(&self) -> BackendId {
        self.backend
    }

    #[inline]
    pub fn phase(&self) -> LinkPhase {
        self.phase
    }

    pub fn is_connected(&self) -> bool {
        self.phase != LinkPhase::Connecting
    }

    pub fn is_idle(&self) -> bool {
        self.usage == Usage::Idle
    }

    #[inline]
    pub fn is_shared(&self) -> bool {
        matches!(self.usage, Usage::Shared(..))
    }

    #[inline]
    pub fn is_feed(&self) -> bool {
        self.usage == Usage::Feed
    }

    pub fn owner(&self) -> Option<ClientId> {
        match self.usage {
            Usage::Exclusive(owner) | Usage::Relayed(owner) => Some(owner),
            Usage::Idle | Usage::Shared(..) | Usage::Feed => None,
        }
    }

    /// How many batches await replies. An exclusive link has only its marks'.
    #[inline]
    pub fn batches(&self) -> usize {
        self.batches.len()
    }

    pub fn is_shared_only_with(&self, client: ClientId) -> bool {
        self.is_shared()
            && self
                .batches
                .iter()
                .all(|batch| batch.client == Some(client))
    }

    /// Whether no other client awaits a reply from it, or will.
    #[inline]
    pub fn is_left_to(&self, client: ClientId) -> bool {
        let is_own_or_dropped =
            |batch: &Batch| batch.client.is_some_and(|id| id == client || id.is_null());
        match self.usage {
            Usage::Shared(_, Sharing::Retired) => self.batches.iter().all(is_own_or_dropped),
            _ => !self.is_shared(),
        }
    }

    /// Those that await replies on a shared link, some perhaps more than once.
    pub fn clients(&self) -> Vec<ClientId> {
        let clients = self.batches.iter().filter_map(|batch| batch.client);
        clients.filter(|client| !client.is_null()).collect()
    }

    /// The client's replies are still read, and go to nobody.
    pub fn drop_replies_to(&mut self, client: ClientId) {
        for batch in self
            .batches
            .iter_mut()
            .filter(|it| it.client == Some(client))
        {
            batch.client = Some(ClientId::null());
        }
    }

    #[inline]
    pub fn is_stuck(&self) -> bool {
        matches!(self.usage, Usage::Shared(_, Sharing::Stuck))
    }

    #[inline]
    pub fn set_stuck(&mut self, is_stuck: bool) {
        if let Usage::Shared(_, sharing @ (Sharing::Open | Sharing::Stuck)) = &mut self.usage {
            *sharing = if is_stuck {
                Sharing::Stuck
            } else {
                Sharing::Open
            };
        }
    }

    /// Begins to find out whether the node answers. Call `advance_probe` after each input.
    pub(super) fn start_probe(&mut self) {
        if std::mem::replace(&mut self.probe_rounds, PROBE_ROUNDS) == 0 {
            self.ping();
        }
    }

    /// Returns whether the node has now shown that it is running.
    #[inline]
    pub fn advance_probe(&mut self) -> bool {
        if self.probe_rounds == 0 {
            return false;
        }
        self.probe_rounds -= 1;
        if self.probe_rounds > 0 && self.is_shared() {
            self.ping();
        }
        self.probe_rounds == 0
    }

    /// The reply goes to nobody.
    #[cold]
    fn ping(&mut self) {
        self.marks.end_batch(&mut self.outbox);
        self.outbox.push(&PING);
        self.expect(ClientId::null(), 1);
    }

    pub fn pool(&self) -> Option<PoolId> {
        match self.usage {
            Usage::Shared(pool, _) => Some(pool),
            _ => None,
        }
    }

    /// Whether it is retired and has nothing left to deliver.
    #[inline]
    pub fn is_spent(&self) -> bool {
        matches!(self.usage, Usage::Shared(_, Sharing::Retired)) && self.batches.is_empty()
    }

    #[inline]
    pub fn unwritten(&self) -> usize {
        self.outbox.len()
    }

    #[inline]
    pub fn is_backed_up(&self) -> bool {
        self.unwritten() >= QUEUED_BYTES_MAX
    }

    #[inline]
    pub fn outbox(&mut self) -> &mut Outbox {
        &mut self.outbox
    }

    /// Call before the outbox is written. Redis closes a connection that has too much unanswered,
    /// so on a shared one the rest waits here. `next_mark` gives a closing mark's number and command.
    #[inline]
    pub fn prepare_write<'a>(&mut self, next_mark: impl FnOnce(PoolId) -> Option<(u64, &'a [u8])>) {
        self.marks.end_batch(&mut self.outbox);
        if let Some(batch) = self.closing_marks.end_batch(self.claimed)
            && let Some((mark, command)) = self.pool().and_then(next_mark)
        {
            self.closing_marks.add(mark, batch);
            self.outbox.copy(command);
            self.expect(ClientId::null(), 1);
        }
        let oldest = self.batches.front().filter(|_| self.is_shared());
        self.outbox
            .set_stop(oldest.map(|batch| batch.start + SHARED_UNANSWERED_BYTES_MAX as u64));
    }

    /// A reply to what was just sent will wait for replicas.
    #[inline]
    pub fn note_write(&mut self) {
        self.closing_marks.note_write();
    }

    /// The closing mark behind the requests whose replies come next.
    #[inline]
    pub fn closing_mark(&self) -> Option<u64> {
        self.closing_marks.covering(self.batches.front()?.start)
    }

    pub fn awaits_closing_mark(&self) -> bool {
        !self.closing_marks.are_answered()
    }

    /// Whether the reply that comes next is to a closing mark.
    #[inline]
    pub fn is_at_closing_mark(&self) -> bool {
        (self.batches.front()).is_some_and(|batch| self.closing_marks.is_at(batch.start))
    }

    pub fn marks(&mut self) -> &mut Marks {
        &mut self.marks
    }

    /// Takes in what its marks have read, and returns the clients that must learn of it. A push is
    /// for the link's owner, to which another client has redirected its tracking.
    pub fn conclude_marks(&mut self, outcome: Outcome, shared: &SharedState) -> Vec<ClientId> {
        if let Outcome::Push(_) = outcome {
            return Vec::from_iter(self.owner());
        }
        self.batches.pop_front();
        if let Some(error) = self.marks.take_refusal() {
            shared.note_mark_refused(&error);
        }
        match outcome {
            Outcome::Aborted { requests } => self.cancel(requests),
            _ => Vec::new(),
        }
    }

    /// Withdraws the claims to the next `replies`, which will not come. Returns whose they were.
    fn cancel(&mut self, mut replies: usize) -> Vec<ClientId> {
        let mut clients = Vec::from_iter(self.owner());
        while replies > 0
            && let Some(batch) = self.batches.pop_front_if(|batch| batch.client.is_some())
        {
            replies -= batch.replies_left;
            clients.extend(batch.client);
        }
        clients
    }

    /// What a session needs to send on it. Follow it with `expect`.
    #[inline]
    pub fn view(&mut self) -> LinkView<'_> {
        LinkView {
            phase: self.phase,
            is_shared: self.is_shared(),
            connection_id: self.connection_id,
            labels: &self.labels,
            outbox: &mut self.outbox,
            marks: &mut self.marks,
            sent: 0,
            has_write: false,
        }
    }

    /// On a shared link, claims the replies to the requests just sent. Returns whether anything was.
    #[inline]
    pub fn expect(&mut self, client: ClientId, replies: usize) -> bool {
        let begun = self.marks.take_begun();
        if replies == 0 && begun == 0 {
            return false;
        }
        debug_assert!(
            self.is_shared() || self.owner() == Some(client),
            "the link is another's"
        );
        let start = std::mem::replace(&mut self.claimed, self.outbox.end());
        for _ in 0..begun {
            self.batches.push_back(Batch {
                client: None,
                replies_left: 0,
                start,
            });
        }
        if self.is_shared() && replies > 0 {
            self.batches.push_back(Batch {
                client: Some(client),
                replies_left: replies,
                start,
            });
        }
        true
    }

    /// `None` if nothing should arrive.
    #[inline]
    pub fn recipient(&self) -> Option<Recipient> {
        if let Some(batch) = self.batches.front() {
            let count = batch.replies_left;
            let replies = |client| Recipient::Replies { client, count };
            return Some(batch.client.map_or(Recipient::Marks, replies));
        }
        match self.usage {
            Usage::Idle | Usage::Shared(..) | Usage::Feed => None,
            Usage::Exclusive(client) => Some(Recipient::Replies {
                client,
                count: usize::MAX,
            }),
            Usage::Relayed(client) => Some(Recipient::Bytes(client)),
        }
    }

    /// The recipient has had `count` replies. Returns whether the next is for someone else.
    #[inline]
    pub fn note_delivered(&mut self, count: usize) -> bool {
        let is_answered = |batch: &mut Batch| {
            batch.replies_left -= count;
            batch.replies_left == 0
        };
        let answered = self.batches.pop_front_if(is_answered);
        answered
            .map(|batch| self.closing_marks.note_answered(batch.start))
            .is_some()
    }

    /// The id by which Redis knows it, once it has carried a blocking pop.
    pub fn connection_id(&self) -> Option<u64> {
        self.connection_id
    }

    pub fn set_connection_id(&mut self, id: u64) {
        self.connection_id = Some(id);
    }

    pub fn set_labels(&mut self, labels: &Labels) {
        self.labels.clone_from(labels);
    }

    pub(super) fn usage(&self) -> Usage {
        self.usage
    }

    pub(super) fn set_usage(&mut self, usage: Usage) {
        if let Usage::Exclusive(owner) = usage {
            debug_assert!(self.batches.iter().all(|batch| batch.client == Some(owner)));
            self.batches.clear();
        }
        debug_assert!(
            usage != Usage::Idle || self.batches.is_empty(),
            "replies are still due"
        );
        self.usage = usage;
    }

    pub(super) fn set_phase(&mut self, phase: LinkPhase) {
        self.phase = phase;
    }

    /// The gauge that counts it, once it is connected.
    pub(super) fn counted_as(&self) -> Option<Use> {
        self.is_connected().then_some(match self.usage {
            Usage::Idle => Use::Idle,
            Usage::Shared(..) | Usage::Feed => Use::Shared,
            Usage::Exclusive(_) | Usage::Relayed(_) => Use::Exclusive,
        })
    }

    pub(super) fn trim(&mut self) {
        self.outbox.trim();
        self.marks.sweep();
        self.batches.shrink_to(IDLE_BATCHES);
    }
}
