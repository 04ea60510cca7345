//! What a session is told of the world, and the buffers that it is lent.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::config::{Connections, Durability, InDoubt, MasterConfig};
use crate::metrics::proxy::ProxyMetrics;
use crate::proxy::buffer::Outbox;
use crate::proxy::command::CommandTable;
use crate::proxy::counters::Counters;
use crate::proxy::identity::Labels;
use crate::proxy::limits::QUEUED_BYTES_MAX;
use crate::proxy::receipts::Batch;
use crate::proxy::versions::{OwnWrites, Versions};
use crate::route::HoldReason;

/// Counted from any moment that the driver likes.
pub(crate) type Time = Duration;

slotmap::new_key_type! {
    /// A backend connection. The id of a closed one never names another.
    pub(crate) struct LinkId;
}

/// Holds for one call. The driver makes a new one after each action.
pub(crate) struct Context<'a> {
    pub settings: &'a Settings,
    pub commands: &'a ArcSwap<CommandTable>,
    pub metrics: &'a ProxyMetrics,
    pub counters: &'a mut Counters,
    /// Bytes on their way to the client.
    pub output: &'a mut Outbox,
    pub node: NodeView,
    /// The client's pool, once it has joined one. Only `poll_action` needs it.
    pub pool: Option<PoolView>,
    /// The link that the session is bound to. Only `poll_action` needs it.
    pub link: Option<LinkView<'a>>,
    /// Bytes of requests that wait to be sent, over all of this worker's clients.
    pub waiting_bytes: usize,
    /// Bytes of replies that wait to be read, over all of this worker's clients.
    pub unread_bytes: usize,
}

impl<'a> Context<'a> {
    #[inline]
    pub(super) fn connected_link(&mut self) -> &mut LinkView<'a> {
        (self.link.as_mut()).expect("a step sends only where the plan has seen a link")
    }

    /// Whether the reply to a write is withheld until replicas have it. Only replicated durability
    /// also covers what is written to a reader.
    #[inline]
    pub fn writes_wait(&self) -> bool {
        self.node.needs_acks || self.settings.replicated
    }

    /// Whether batches of writes get receipts. With no replica, nobody would hear their marks.
    #[inline]
    pub fn gets_receipts(&self) -> bool {
        self.node.has_replicas && self.settings.gives_receipts
    }

    /// Whether a write must not run yet, since it could not be confirmed.
    #[inline]
    pub fn holds_writes(&self) -> bool {
        self.node.lacks_replicas && self.settings.replicated
    }
}

pub(crate) struct Settings {
    pub dedicated: bool,
    pub shares_subscriptions: bool,
    pub handshake_cache: Duration,
    pub lists_apps: bool,
    pub replicated: bool,
    pub closes_in_doubt: bool,
    pub resends_in_doubt: bool,
    pub gives_receipts: bool,
    pub hold_timeout: Duration,
    /// Present while the near cache is on.
    pub own_writes: Option<OwnWrites>,
    /// Each client is closed as soon as it has nothing under way.
    pub shutting_down: bool,
    /// No client is read, so that what is under way ends and the sessions can be suspended.
    pub pauses_intake: bool,
}

impl Settings {
    pub fn new(config: &MasterConfig, versions: &Arc<Versions>) -> Self {
        Self {
            dedicated: config.connections == Connections::Dedicated,
            shares_subscriptions: config.subscriptions == Connections::Shared,
            handshake_cache: config.handshake_cache,
            lists_apps: config.list_apps,
            replicated: config.durability == Durability::Replicated,
            closes_in_doubt: config.in_doubt == InDoubt::Close,
            resends_in_doubt: config.in_doubt == InDoubt::Resend,
            gives_receipts: config.in_doubt == InDoubt::Resolve,
            hold_timeout: config.hold_timeout,
            own_writes: OwnWrites::new(&config.cache, versions),
            shutting_down: false,
            pauses_intake: false,
        }
    }
}

/// What a node is used as, or what the clients of a port ask for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Tier {
    Master,
    Reader,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum NodeStatus {
    Serving,
    /// It gets no new requests. Unless it has merely stepped down, its replies are not read.
    Held {
        reason: HoldReason,
        since: Time,
    },
    /// Replaced: it gets no new requests, but its replies still count.
    Draining,
    Gone,
}

/// Whether the route has another node for this client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Alternative {
    None,
    /// Worth moving to, unless that costs the client a working connection of its own.
    Better,
    Required,
}

/// What has to wait around a change of master, so that no client notices it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Embargo {
    /// Somebody may still publish on the old master. Subscribers stay there, and new ones wait.
    pub subscriptions: bool,
    /// Subscribers have yet to arrive, so nothing that can publish is sent.
    pub messages: bool,
    /// Some of those want keyspace events, so no write is sent either.
    pub writes: bool,
    /// A switchover is coming, so no transaction begins with `WATCH`.
    pub watches: bool,
}

/// The node that the client is using.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct NodeView {
    /// `None` while the client has no node.
    pub status: Option<NodeStatus>,
    pub role: Tier,
    /// Tells Redis processes apart, in whichever role they are used.
    pub process: u64,
    pub alternative: Alternative,
    /// It replaced another master less than `hold_timeout` ago.
    pub is_new_master: bool,
    /// The latest attempt to connect to it failed.
    pub is_failing: bool,
    pub has_replicas: bool,
    /// The route asks for replicas to acknowledge its writes.
    pub needs_acks: bool,
    /// Too few replicas follow it to confirm a write.
    pub lacks_replicas: bool,
    /// There is evidence, other than this client's replies, that it no longer takes writes.
    pub is_demoted: bool,
    pub embargo: Embargo,
    /// What to tell a client whose request expires.
    pub hold_reason: HoldReason,
}

impl NodeView {
    #[inline]
    pub fn is_serving(&self) -> bool {
        matches!(self.status, Some(NodeStatus::Serving))
    }

    pub fn held_since(&self) -> Option<Time> {
        match self.status {
            Some(NodeStatus::Held { since, .. }) => Some(since),
            _ => None,
        }
    }
}

/// What the node has shown of the client's identity.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct PoolView {
    /// It no longer accepts the stored password or database, so the pool's clients must go.
    pub is_refused: bool,
    /// It has run a transaction. Until then, MULTI may be forbidden, or EXEC may have another name
    /// and leave a shared connection inside the transaction.
    pub allows_transactions: bool,
    /// One of its shared links is stuck at a write, so reads keep away from writes.
    pub sets_reads_apart: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum LinkPhase {
    Connecting,
    Ready,
    /// Its client has finished sending, which Redis learns once the outbox is written.
    HalfClosed,
}

pub(crate) struct LinkView<'a> {
    pub phase: LinkPhase,
    pub is_shared: bool,
    /// The id by which Redis knows it.
    pub connection_id: Option<u64>,
    /// The labels that the link's previous client left on it.
    pub labels: &'a Labels,
    pub outbox: &'a mut Outbox,
    pub batch: &'a mut Batch,
    /// How many requests the session has added. The driver routes as many replies back.
    pub sent: usize,
}

impl LinkView<'_> {
    #[inline]
    pub(super) fn is_connected(&self) -> bool {
        self.phase != LinkPhase::Connecting
    }

    #[inline]
    pub(super) fn is_backed_up(&self) -> bool {
        self.outbox.len() >= QUEUED_BYTES_MAX
    }

    /// Returns where in the link's stream the request ends.
    #[inline]
    pub(super) fn send(&mut self, request: &Bytes) -> u64 {
        debug_assert!(self.is_connected(), "the node has not been verified");
        self.outbox.push(request);
        self.sent += 1;
        self.outbox.end()
    }

    /// Where in the link's stream the newest request ends.
    pub(super) fn end(&self) -> u64 {
        self.outbox.end()
    }
}

/// Why a connection is no more.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Failure {
    Lost,
    /// The node refused the client's stored credentials or database.
    Credentials,
    /// The node cannot take a connection now. The error says why.
    Rejected(Bytes),
    /// The node takes no connection from where the client is. The error says why.
    Denied(Bytes),
}

#[derive(Clone, Debug)]
pub(crate) struct LinkLoss {
    pub link: LinkId,
    pub failure: Failure,
    /// How much of its stream was given to the socket. A request that ends later did not run.
    pub written: u64,
    /// It was shared, and its replies were overdue.
    pub was_stuck: bool,
    pub phase: LinkPhase,
}

/// What a client's unread output asks of the link that is about to add to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pressure {
    None,
    /// There is much, but to stop reading would delay other clients or deadlock this one.
    Tolerated,
    /// Leave further replies with Redis.
    Pause,
    /// Pause, and close the client if that lasts.
    Overflow,
}
