//! A backend connection that carries clients' requests, without its socket.
//!
//! Clients append to its outbox, and the driver writes whatever has gathered at once. A shared
//! link remembers whose requests it carries; an exclusive one has one owner, who gets everything
//! that arrives.

use std::collections::VecDeque;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use slotmap::Key;

use super::ids::{BackendId, ClientId, PoolId};
use crate::metrics::proxy::Use;
use crate::proxy::buffer::{Outbox, Unwritten};
use crate::proxy::identity::Labels;
use crate::proxy::limits::{QUEUED_BYTES_MAX, SHARED_UNANSWERED_BYTES_MAX};
use crate::proxy::receipts::{Batch, Mark, Receipt};
use crate::proxy::session::{LinkPhase, LinkView};

/// How many claims an idle link keeps room for.
const IDLE_CLAIMS: usize = 64;

const PING: Bytes = Bytes::from_static(b"*1\r\n$4\r\nPING\r\n");
/// A probe takes two PINGs. After a stall, the reply to the first can overtake replies that were due
/// on other links.
const PROBE_ROUNDS: u8 = 2;

/// The replies that one client is owed for requests that it sent together.
struct Claim {
    /// Null if they go to nobody.
    client: ClientId,
    is_mark: bool,
    replies_left: usize,
    /// Where in the link's stream the claim's requests begin.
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
    /// The near cache fetches on it, and is told of changes.
    Tracker,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Sharing {
    Open,
    /// Requests are out and no reply has come for a while, so new requests take another link.
    Stuck,
    /// It closes once its requests are answered.
    Retired,
}

/// Who gets what arrives next.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Recipient {
    Replies { client: ClientId, count: usize },
    Bytes(ClientId),
}

impl Recipient {
    #[inline]
    pub fn client(self) -> ClientId {
        let (Self::Replies { client, .. } | Self::Bytes(client)) = self;
        client
    }
}

pub(crate) struct Link {
    backend: BackendId,
    phase: LinkPhase,
    usage: Usage,
    claims: VecDeque<Claim>,
    outbox: Outbox,
    labels: Labels,
    /// What has gathered since the last closing mark.
    batch: Batch,
    /// The number that names this connection in its marks, once it has had a batch.
    source: Option<u64>,
    /// How many of the claims are for marks.
    marks_due: usize,
    /// Where in the stream the newest claim ends.
    claimed: u64,
    connection_id: Option<u64>,
    /// How many more answers it takes to show that the node is running.
    probe_rounds: u8,
    /// An earlier process carries its bytes, and can end only once it is closed.
    is_borrowed: bool,
    /// The clients that have a timed request in the outbox.
    timed: Vec<ClientId>,
}

/// A connected link that serves one client or one feed, on its way to another process.
#[derive(Serialize, Deserialize)]
pub(crate) struct SuspendedLink {
    phase: LinkPhase,
    is_framed: bool,
    outbox: Unwritten,
    labels: Labels,
    connection_id: Option<u64>,
}

impl Link {
    pub(super) fn new(backend: BackendId) -> Self {
        Self {
            backend,
            phase: LinkPhase::Connecting,
            usage: Usage::Idle,
            claims: VecDeque::new(),
            outbox: Outbox::default(),
            labels: Labels::default(),
            batch: Batch::None,
            source: None,
            marks_due: 0,
            claimed: 0,
            connection_id: None,
            probe_rounds: 0,
            is_borrowed: false,
            timed: Vec::new(),
        }
    }

    pub fn suspend(&self) -> SuspendedLink {
        SuspendedLink {
            phase: self.phase,
            is_framed: !matches!(self.usage, Usage::Relayed(_)),
            outbox: (&self.outbox).into(),
            labels: self.labels.clone(),
            connection_id: self.connection_id,
        }
    }

    /// Without an `owner` it is a feed.
    pub(super) fn resume(link: SuspendedLink, backend: BackendId, owner: Option<ClientId>) -> Self {
        Self {
            phase: link.phase,
            usage: match owner {
                None => Usage::Feed,
                Some(owner) if link.is_framed => Usage::Exclusive(owner),
                Some(owner) => Usage::Relayed(owner),
            },
            outbox: link.outbox.into(),
            labels: link.labels,
            connection_id: link.connection_id,
            ..Self::new(backend)
        }
    }

    /// Whether it must be closed, and not reused, once its present clients are done with it.
    pub fn is_borrowed(&self) -> bool {
        self.is_borrowed
    }

    pub fn set_borrowed(&mut self) {
        self.is_borrowed = true;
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

    #[inline]
    pub fn is_tracker(&self) -> bool {
        self.usage == Usage::Tracker
    }

    pub fn owner(&self) -> Option<ClientId> {
        match self.usage {
            Usage::Exclusive(owner) | Usage::Relayed(owner) => Some(owner),
            Usage::Idle | Usage::Shared(..) | Usage::Feed | Usage::Tracker => None,
        }
    }

    /// How many claims await replies. An exclusive link has none.
    #[inline]
    pub fn claims(&self) -> usize {
        self.claims.len()
    }

    /// How many claims await replies to clients' requests, and not to marks.
    #[inline]
    pub fn clients_claims(&self) -> usize {
        self.claims.len() - self.marks_due
    }

    pub fn is_shared_only_with(&self, client: ClientId) -> bool {
        self.is_shared() && self.claims.iter().all(|claim| claim.client == client)
    }

    /// Whether no other client awaits a reply from it, or will.
    #[inline]
    pub fn is_left_to(&self, client: ClientId) -> bool {
        let is_own_or_dropped = |claim: &Claim| claim.client == client || claim.client.is_null();
        match self.usage {
            Usage::Shared(_, Sharing::Retired) => self.claims.iter().all(is_own_or_dropped),
            _ => !self.is_shared(),
        }
    }

    /// The clients that await replies on a shared link. One may be listed more than once.
    pub fn clients(&self) -> Vec<ClientId> {
        let clients = self.claims.iter().map(|claim| claim.client);
        clients.filter(|client| !client.is_null()).collect()
    }

    /// The client's replies are still read, and go to nobody.
    pub fn drop_replies_to(&mut self, client: ClientId) {
        for claim in self.claims.iter_mut().filter(|it| it.client == client) {
            claim.client = ClientId::null();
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

    /// Sends a PING whose reply goes to nobody.
    #[cold]
    fn ping(&mut self) {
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
        matches!(self.usage, Usage::Shared(_, Sharing::Retired)) && self.claims.is_empty()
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
    /// so on a shared one the rest waits here.
    #[inline]
    pub fn prepare_write(&mut self) {
        let oldest = self.claims.front().filter(|_| self.is_shared());
        self.outbox
            .set_stop(oldest.map(|claim| claim.start + SHARED_UNANSWERED_BYTES_MAX as u64));
    }

    #[inline]
    pub fn source(&self) -> Option<u64> {
        self.source
    }

    pub(super) fn has_labels(&self) -> bool {
        self.labels != Labels::default()
    }

    pub fn time_next_write(&mut self, client: ClientId) {
        self.timed.push(client);
    }

    #[inline]
    pub fn take_timed(&mut self) -> impl Iterator<Item = ClientId> {
        self.timed.drain(..)
    }

    /// Without a receipt, the batch gets no marks.
    #[inline]
    pub fn open_batch(&mut self, receipt: Option<Receipt>) {
        self.batch = receipt.map_or(Batch::Unmarked, Batch::Marked);
        self.source = self.source.or(receipt.map(|it| it.source));
    }

    /// Returns the closing mark to send, if the batch has one.
    #[inline]
    pub fn close_batch(&mut self) -> Option<Mark> {
        let receipt = self.batch.receipt();
        self.batch = Batch::None;
        receipt.map(|receipt| receipt.closing())
    }

    /// On a shared link, the reply goes to nobody. On another, the owner must expect it.
    #[inline]
    pub fn send_mark(&mut self, command: &[u8]) {
        self.outbox.copy(command);
        if self.is_shared() {
            self.marks_due += 1;
            self.claim(ClientId::null(), 1, true);
        }
    }

    pub fn awaits_mark(&self) -> bool {
        self.marks_due > 0
    }

    /// Whether the reply that comes next is to a mark.
    #[inline]
    pub fn is_at_mark(&self) -> bool {
        self.claims.front().is_some_and(|claim| claim.is_mark)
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
            batch: &mut self.batch,
            sent: 0,
        }
    }

    /// On a shared link, claims the replies to the requests just sent. Returns whether anything was.
    #[inline]
    pub fn expect(&mut self, client: ClientId, replies: usize) -> bool {
        if replies == 0 {
            return false;
        }
        debug_assert!(
            self.is_shared() || self.owner() == Some(client),
            "the link is another's"
        );
        if self.is_shared() {
            self.claim(client, replies, false);
        }
        true
    }

    #[inline]
    fn claim(&mut self, client: ClientId, replies: usize, is_mark: bool) {
        self.claims.push_back(Claim {
            client,
            is_mark,
            replies_left: replies,
            start: std::mem::replace(&mut self.claimed, self.outbox.end()),
        });
    }

    /// `None` if nothing should arrive.
    #[inline]
    pub fn recipient(&self) -> Option<Recipient> {
        if let Some(claim) = self.claims.front() {
            let (client, count) = (claim.client, claim.replies_left);
            return Some(Recipient::Replies { client, count });
        }
        match self.usage {
            Usage::Idle | Usage::Shared(..) | Usage::Feed | Usage::Tracker => None,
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
        let is_answered = |claim: &mut Claim| {
            claim.replies_left -= count;
            claim.replies_left == 0
        };
        let answered = self.claims.pop_front_if(is_answered);
        self.marks_due -= usize::from(answered.as_ref().is_some_and(|it| it.is_mark));
        answered.is_some()
    }

    /// The id by which Redis knows it.
    #[inline]
    pub fn connection_id(&self) -> Option<u64> {
        self.connection_id
    }

    pub fn set_labels(&mut self, labels: &Labels) {
        self.labels.clone_from(labels);
    }

    pub(super) fn usage(&self) -> Usage {
        self.usage
    }

    pub(super) fn set_usage(&mut self, usage: Usage) {
        if let Usage::Exclusive(owner) = usage {
            debug_assert!(self.claims.iter().all(|claim| claim.client == owner));
            self.claims.clear();
        }
        debug_assert!(
            usage != Usage::Idle || self.claims.is_empty(),
            "replies are still due"
        );
        if !matches!(usage, Usage::Shared(_, Sharing::Retired)) {
            (self.batch, self.claimed) = (Batch::None, self.outbox.end());
        }
        self.usage = usage;
    }

    pub(super) fn set_connected(&mut self, connection_id: Option<u64>) {
        (self.phase, self.connection_id) = (LinkPhase::Ready, connection_id);
    }

    pub(super) fn set_phase(&mut self, phase: LinkPhase) {
        self.phase = phase;
    }

    /// The gauge that counts it, once it is connected.
    pub(super) fn counted_as(&self) -> Option<Use> {
        self.is_connected().then_some(match self.usage {
            Usage::Idle => Use::Idle,
            Usage::Shared(..) | Usage::Feed | Usage::Tracker => Use::Shared,
            Usage::Exclusive(_) | Usage::Relayed(_) => Use::Exclusive,
        })
    }

    pub(super) fn trim(&mut self) {
        self.outbox.trim();
        self.claims.shrink_to(IDLE_CLAIMS);
    }
}
