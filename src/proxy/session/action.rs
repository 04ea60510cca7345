//! What a session asks its driver to do.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::context::LinkId;
use crate::apps::Query;
use crate::proxy::command::{CursorTag, Noop, Topic};
use crate::proxy::identity::Credentials;
use crate::proxy::receipts::Receipt;
use crate::proxy::scripts::Origin;

pub(crate) enum Action {
    /// Call `handle_timeout` with the present time. An ordinary request never asks for it.
    TellTime,
    /// Call `handle_route`, and then give the client the node that the route names for it.
    ChooseNode,
    /// Like `ChooseNode`, but for the replica that has this tag, if the route has one.
    FollowCursor(CursorTag),
    /// The node refused a request, so verify it again before any connection takes another.
    DistrustNode,
    /// Have the control plane probe the master now.
    ProbeMaster,

    /// Call `handle_link` with a link that acts as the client's identity. It may be connecting.
    Acquire(LinkRequest),
    /// Return a link that has no state beyond the client's identity to the pool.
    Release {
        link: LinkId,
        has_labels: bool,
    },
    /// Close a link. If the session is still bound to it, call `handle_link_lost`.
    Close(LinkId),
    /// Pass the end of the client's input on to Redis.
    HalfClose(LinkId),
    /// From now on, give whatever arrives on the link to `handle_reply_bytes`.
    StopFraming(LinkId),
    /// The client's user, database or protocol may have changed, and with it its pool.
    CheckIdentity,
    /// Tell the client's pool whether the node allows it transactions.
    AllowTransactions(bool),

    /// Have Redis answer this on a connection kept for handshakes, and call `handle_handshake`.
    Handshake(Box<HandshakeRequest>),
    CancelHandshake,

    /// Put this to the feed of the client's login, after `handle_feed` has named that if the
    /// client has none. It ends in `handle_feed_answer` or `handle_feed_lost`.
    AskFeed(Box<FeedQuestion>),
    LeaveFeed(LinkId),
    /// The client has subscribed, so the other proxies must wait for it after a change of master.
    NoteSubscriber {
        hears_keyspace: bool,
    },
    /// The client uses `WATCH`, so its worker needs notice of a switchover.
    NoteWatcher,

    /// Begin a batch on the client's link, with an opening mark unless that would be inside a
    /// transaction. For each mark on a link of its own, call `handle_mark_sent`.
    OpenBatch {
        can_open: bool,
    },
    /// End the batch on the client's own link. A shared link ends its batch when it is written.
    CloseBatch,
    /// Redis has given this reply to a mark from the connection with this name.
    NoteMarkRefused(u64, Bytes),
    /// Call `handle_confirmation` once it is known whether enough replicas have the writes of this
    /// batch or, without a receipt, all that the client's node has answered so far.
    Confirm(Ticket, Option<Receipt>),
    /// Call `handle_verdict` with whether the client's node is certain to lack all these batches.
    Judge(Ticket, Vec<Receipt>),

    /// Put `Overview::reads` to the near cache, and call `handle_cached` with whatever it says.
    LookUp,

    /// Call `handle_apps` with the apps of this master that the query means.
    FindApps(Box<Query>),

    /// Let all workers know of this.
    Tell(SideEffect),
}

/// What one client's command means for all the clients of its master.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum SideEffect {
    /// The next master must be taught this script.
    Script(Bytes, Origin),
    ScriptsFlushed,
    /// The next master must get this `notify-keyspace-events`, set as this client.
    KeyspaceEvents(Bytes),
    /// The node's passwords or rights may have changed, so its earlier answers no longer hold.
    AccessChange,
    /// The server has a command that it did not list, so it must be asked again.
    UnlistedCommand,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LinkRequest {
    Shared(Lane),
    /// For this client alone: an idle one if there is one.
    Pooled,
    /// For this client alone, and never used before. It begins with the no-op, which is sent
    /// under the proxy's own login.
    New(Option<Noop>),
}

/// Scripts have shared connections of their own. Behind a script that never ends, an ordinary
/// request would wait for ever instead of getting BUSY. Reads have their own only while a write is
/// held up, because one connection with large batches costs Redis the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Lane {
    Commands,
    Scripts,
    Reads,
    ReadScripts,
}

impl Lane {
    #[inline]
    pub fn takes_scripts(self) -> bool {
        matches!(self, Self::Scripts | Self::ReadScripts)
    }

    #[inline]
    pub fn takes_writes(self) -> bool {
        matches!(self, Self::Commands | Self::Scripts)
    }
}

/// Commands that are safe to repeat. The reply to the last is the answer.
pub(crate) struct HandshakeRequest {
    pub login: Login,
    pub commands: Vec<Bytes>,
    /// They act on the server, so no earlier answer can stand for them.
    pub has_effect: bool,
    /// They end what the node is doing for the client, so they go even to a node that is held.
    pub is_intervention: bool,
}

/// Commands for the link on which many clients listen. Each has one reply, and the answer is the
/// first error or else the last reply.
pub(crate) struct FeedQuestion {
    pub feed: Option<LinkId>,
    /// Tells the answer from that to a question which the session has given up.
    pub serial: u32,
    pub commands: Vec<Bytes>,
    /// Made at the answer, if the session accepts that.
    pub change: TopicChange,
}

pub(crate) enum TopicChange {
    /// There is one command for each, in this order.
    Join(Vec<Topic>),
    Leave(Vec<Topic>),
}

/// Whom a handshake's commands run as.
pub(crate) enum Login {
    /// The only command presents credentials itself.
    Presented,
    Client(Credentials),
    /// The commands are the proxy's own, and no client sees their replies.
    Proxy,
}

/// What has become of writes whose replies are withheld.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Confirmation {
    Confirmed,
    Unconfirmed,
    /// Their master has been replaced by one that has nothing of this batch.
    Undone(Receipt),
}

/// Names the withheld replies that one confirmation decides, or a question whose answer comes later.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket(pub(super) u64);
