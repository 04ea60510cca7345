//! What the engine says to nodes and peers, and what it hears back. The driver turns both into
//! Redis's own commands and replies.

use std::sync::Arc;
use std::time::Duration;

use super::hello::Hello;
use super::id::Id;
use super::info::{Info, Pulse};
use super::report::Report;
use crate::config::Address;
use crate::findings::Complaint;
use crate::status::Vote;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Command {
    Ping,
    Info(Sections),
    Pulse,
    SubscribeToHellos,
    Hello(Hello),
    /// A hello on a subscribed link, where a write pause that holds it delays no PING.
    HelloWhileSubscribed(Hello),
    /// Tells the workers whose apps use `WATCH` that a switchover is coming, and counts those that are
    /// not ready for it. It goes on the subscribed link too.
    GiveNotice,
    KillScript,
    RewriteConfig,
    /// Holds a new master's writes. That harms nothing, so it needs no authority.
    Pause(Duration),
    Unpause,
    /// `CONFIG SET replica-read-only`.
    SetReadOnly(bool),
    Order(Order),
    /// An order outside a transaction, for a node at `maxmemory`, which queues no command in one.
    /// It still leaves in one packet, which Redis runs to its end before it turns to another client.
    PipelinedOrder(Order),
    MyId,
    Report {
        master: Arc<str>,
    },
    IsMasterDown {
        address: Address,
        epoch: u64,
        candidate: Option<Id>,
    },
    /// Asks a voter to lead a switchover, if its master is still `from`.
    Switchover {
        master: Arc<str>,
        from: Address,
        to: Option<Address>,
    },
    SubscribeToSwitches,
}

/// Which parts of `INFO` are asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sections {
    Replication,
    ReplicationAndContents,
    /// The full INFO, which alone has the run id.
    All,
}

/// A command that changes a node, and so needs the authority of a majority.
///
/// Most orders also close the node's other connections, in the same transaction. That voids any
/// order from an earlier leader that is still on its way: Redis has no other fencing token.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Order {
    Promote,
    /// Follow nobody, take no writes and serve no replica, but stay able to resume by PSYNC.
    Detach,
    /// Only close the other connections.
    KillClients,
    /// `evict` closes clients and subscribers, so that they ask again where the master is.
    Follow {
        master: Address,
        evict: bool,
    },
    Evict,
    Pause(Duration),
    /// Detach a paused master. Connections stay open, so that once the pause ends, each held write
    /// is refused with `READONLY` and can be sent again.
    HandOver,
}

#[derive(Clone, Debug)]
pub(crate) enum Reply {
    Done,
    Error(String),
    Info(Box<Info>),
    Pulse(Pulse),
    Id(Id),
    Count(u64),
    Report(Box<Report>),
    Opinion { down: bool, vote: Vote },
}

impl Reply {
    /// The first word of an error, such as `LOADING`.
    pub fn error_code(&self) -> Option<&str> {
        match self {
            Self::Error(message) => message.split(' ').next(),
            _ => None,
        }
    }
}

/// What happens on a link.
#[derive(Debug)]
pub(crate) enum Input {
    /// The TCP connection is made. The kernel accepts it even while the process is busy.
    Accepted,
    /// The far end has answered the handshake. The addresses are the socket's own two.
    Opened {
        local: Address,
        remote: Address,
    },
    Closed(Loss),
    /// The reply to the oldest command that has none yet.
    Reply(Reply),
    /// A message on a node's hello channel.
    Hello(Hello),
    /// A message on a voter's event channels.
    Switch,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Loss {
    /// Nothing listens there.
    Refused,
    /// The far end is alive and will not have us: a wrong password or certificate, or no room.
    Denied(Complaint),
    /// This process has no socket to spare, which says nothing about the far end.
    Local(Complaint),
    /// The far end accepted the connection and closed it before the TLS handshake had ended. Redis
    /// does that at `maxclients`, and so does a port forwarder in front of a dead Redis.
    Dropped,
    Broken,
}

/// What the driver has found out about a node, on a connection of its own.
#[derive(Debug)]
pub(crate) struct Audit {
    /// The commands that its ACL denies.
    pub denied: Vec<&'static str>,
    /// False only if it says that it has no `save` points.
    pub may_save_snapshots: bool,
}
