//! A roll is a channel. Redis counts the workers that subscribe to it.

use std::collections::BTreeSet;

use crate::route::NOTICE_CHANNEL;

/// What a worker has that is not yet on the node whose roll this is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Roll {
    /// Clients that may still publish or subscribe on another node.
    Clients,
    Subscribers,
    /// Subscribers of keyspace events, which any write can cause.
    Keyspace,
    /// Subscribers that are on their way, which shows that their worker is alive.
    Moving,
    /// Clients that may be between `WATCH` and `EXEC`. This roll is kept on the master.
    Watchers,
}

pub(crate) type Rolls = BTreeSet<Roll>;

impl Roll {
    pub const ALL: [Self; 5] = [
        Self::Clients,
        Self::Subscribers,
        Self::Keyspace,
        Self::Moving,
        Self::Watchers,
    ];

    pub fn channel(self) -> &'static str {
        match self {
            Self::Clients => "__standfast__:clients",
            Self::Subscribers => "__standfast__:subscribers",
            Self::Keyspace => "__standfast__:keyspace",
            Self::Moving => "__standfast__:moving",
            Self::Watchers => NOTICE_CHANNEL,
        }
    }
}
