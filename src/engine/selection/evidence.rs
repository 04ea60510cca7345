//! What is known of one node when a master is chosen.

use crate::engine::history::Position;
use crate::engine::id::Id;

/// The row of the last master. It comes first in every table.
pub(in crate::engine) const LAST_MASTER: usize = 0;

#[derive(Clone, Debug)]
pub(in crate::engine) struct Evidence {
    pub presence: Presence,
    /// It accepts connections, and answers nothing.
    pub mute: bool,
    pub remains: Remains,
    /// The process that was last seen with the data ended while its host stayed up.
    pub saw_exit: bool,
    pub data: Data,
    pub keys: u64,
    /// Keys that it has expired or evicted since it started. A replica without a link keeps them.
    pub keys_dropped: u64,
    /// How many keys it had when a voter last compared it with the master.
    pub keys_seen: u64,
    /// It was the master, and has not been seen to follow the last one.
    pub deposed: bool,
    /// It lacked writes that the master had had for a while, when the two were last compared.
    pub behind: bool,
    /// It has lost no write that it acknowledged: it has neither started from a snapshot nor begun
    /// a full copy since it last caught up.
    pub unbroken: bool,
    /// A master has listed it and it has answered as a node, so it may have acknowledged writes.
    pub listed: bool,
    /// It has held the master's data at some time.
    pub has_synced: bool,
    pub role: ReportedRole,
    /// Nothing but its data speaks against making it, or keeping it, the master.
    pub promotable: bool,
    pub priority: u32,
    pub run_id: Option<Id>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::engine) enum Presence {
    /// It answers, and takes orders.
    Ready,
    /// It is reading its own disk.
    Loading,
    /// It is of no use now, but does not count as down.
    Silent,
    Down,
    /// Another deployment's process is at its address.
    Stranger,
}

/// What waiting for a node that is not ready could bring back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::engine) enum Remains {
    /// It answers, so its position is known.
    Known,
    /// The process that was last seen there may still run.
    Memory,
    /// That process has ended, or this voter has seen neither it nor the master since it started.
    Disk,
    /// It has ended, and kept no disk.
    Nothing,
}

/// How much of the master's history a node holds, and how we know.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::engine) enum Data {
    /// It was a master or followed one in its present life, and its replication id proves this.
    Live(Position),
    /// It has loaded a snapshot whose replication id proves this. The snapshot may be old.
    Snapshot(Position),
    /// It has restarted from its own AOF, with about as many keys as when it was last seen here.
    Aof(Position),
    /// It was last seen here, and nothing says what it has kept: it is out of reach, has loaded a
    /// snapshot without an id, or has begun or taken a copy of unknown origin.
    Unverified(Position),
    /// It was last seen here, and has much fewer keys now.
    Reduced(Position),
    /// It has keys that nothing links to the history.
    Unknown,
    /// It is empty, has the remains of a failed copy, or is a copy of another node in the table.
    Nothing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::engine) enum ReportedRole {
    Replica,
    Master,
    /// Someone made it a master while the voters could name none.
    PromotedByHand,
}

impl Data {
    pub fn position(self) -> Option<Position> {
        match self {
            Self::Live(position)
            | Self::Snapshot(position)
            | Self::Aof(position)
            | Self::Unverified(position)
            | Self::Reduced(position) => Some(position),
            Self::Unknown | Self::Nothing => None,
        }
    }

    /// The position, if the node's replication id proves it.
    pub fn proven(self) -> Option<Position> {
        match self {
            Self::Live(position) | Self::Snapshot(position) => Some(position),
            _ => None,
        }
    }
}

impl Evidence {
    pub fn is_ready(&self) -> bool {
        self.presence == Presence::Ready
    }

    pub fn is_loading(&self) -> bool {
        self.presence == Presence::Loading
    }

    pub fn is_live(&self) -> bool {
        self.is_ready() && matches!(self.data, Data::Live(_))
    }

    /// Whether the two nodes' own reports show that this one has nothing which `other` lacks.
    pub fn has_no_more_than(&self, other: &Self) -> bool {
        let proven = self.data.proven();
        self.data == Data::Nothing || proven.is_some() && proven <= other.data.proven()
    }

    /// Its keys, without those that it may have added since it was deposed.
    pub fn keys_in_history(&self) -> u64 {
        match self.deposed {
            true => self.keys.min(self.keys_seen),
            false => self.keys,
        }
    }

    /// It has run through the failure, and kept up with the master until then.
    pub fn is_live_and_level(&self) -> bool {
        self.is_live() && !self.behind
    }
}

/// The rows of the last master and of the nodes that may have acknowledged writes.
pub(super) fn listed(table: &[Evidence]) -> impl Iterator<Item = usize> {
    (0..table.len()).filter(|&row| row == LAST_MASTER || table[row].listed)
}

/// Voids the position of each empty node whose emptiness did not come by replication.
///
/// A failed full copy leaves the old id and offset on an empty node, and a promotion hides the
/// other signs of it. But two nodes at one position must have the same keys. And an empty AOF looks
/// like a lost disk, unless every node with keys was left behind before the last key went.
pub(in crate::engine) fn discount_flushed(table: &mut [Evidence]) {
    let with_keys = table.iter().filter(|node| node.keys > 0);
    let with_keys: Vec<_> = with_keys.map(|node| (node.data, node.behind)).collect();
    for node in table.iter_mut().filter(|node| node.keys == 0) {
        let mut others = with_keys.iter();
        let is_void = match node.data {
            Data::Live(at) | Data::Snapshot(at) => {
                others.any(|(data, _)| data.proven() == Some(at))
            }
            Data::Aof(at) => {
                let is_before = |data: &Data| data.position().is_some_and(|other| other < at);
                with_keys.is_empty() || !others.all(|(data, behind)| *behind && is_before(data))
            }
            _ => false,
        };
        if is_void {
            node.data = Data::Nothing;
        }
    }
}
