//! Commands without effect that still take a place in the replication stream.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::resp::{codec, view};

pub(crate) const CHANNEL_PREFIX: &str = "__standfast__:";

/// Since Redis 7.2, WAIT covers only its own connection's writes. After a no-op, it covers all
/// earlier writes, whichever connection they came on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Noop {
    Replicas,
    /// For WAITAOF, because PUBLISH never reaches the append-only file.
    ReplicasAndDisk,
}

impl Noop {
    pub fn command(self) -> Bytes {
        match self {
            Self::Replicas => codec::command(&["PUBLISH", "__standfast__:barrier", ""]),
            Self::ReplicasAndDisk => codec::command(&["SWAPDB", "0", "0"]),
        }
    }
}

/// Whether an app's pattern has caught what a proxy published for its own purposes.
#[inline]
pub(crate) fn is_caught_mark(frame: &[u8]) -> bool {
    let is_own = || {
        let mut words = view::elements(frame).map(view::text);
        words.next() == Some(Some(b"pmessage"))
            && (words.nth(1).flatten()).is_some_and(|it| it.starts_with(CHANNEL_PREFIX.as_bytes()))
    };
    matches!(frame, [b'*' | b'>', b'4', ..]) && is_own()
}
