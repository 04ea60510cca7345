//! Commands without effect that still take a place in the replication stream.

use std::io::Write;

use bytes::Bytes;

use crate::resp::{codec, view};

const CHANNEL_PREFIX: &str = "__standfast__:";
/// A mark's number, in hexadecimal.
const DIGITS: usize = 16;

/// Since Redis 7.2, WAIT covers only its own connection's writes. After a marker it covers all
/// earlier writes, whichever connection they came on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Marker {
    Replicas,
    /// For WAITAOF, because PUBLISH never reaches the append-only file.
    ReplicasAndDisk,
}

impl Marker {
    pub fn command(self) -> Bytes {
        match self {
            Self::Replicas => codec::command(&["PUBLISH", "__standfast__:barrier", ""]),
            Self::ReplicasAndDisk => codec::command(&["SWAPDB", "0", "0"]),
        }
    }
}

/// Where one worker publishes its closing marks.
pub(crate) struct MarkChannel {
    name: String,
    newest: u64,
    /// Rewritten for each mark, so that none needs an allocation.
    publish: Vec<u8>,
}

impl MarkChannel {
    pub fn new(worker: u64) -> Self {
        let name = format!("{CHANNEL_PREFIX}mark:{worker:016x}");
        Self {
            publish: codec::command(&["PUBLISH", &name, &"0".repeat(DIGITS)]).into(),
            newest: 0,
            name,
        }
    }

    /// Returns the number of a new mark.
    pub fn advance(&mut self) -> u64 {
        self.newest += 1;
        let start = self.publish.len() - DIGITS - 2;
        write!(&mut self.publish[start..], "{:0DIGITS$x}", self.newest).expect("it fits");
        self.newest
    }

    /// For the newest mark.
    pub fn publish_command(&self) -> &[u8] {
        &self.publish
    }

    /// Asks whether `user` may publish a mark.
    pub fn dry_run_command(&self, user: &[u8]) -> Bytes {
        codec::command(&[
            b"ACL",
            &b"DRYRUN"[..],
            user,
            b"PUBLISH",
            self.name.as_bytes(),
            b"",
        ])
    }

    pub fn subscribe_command(&self) -> Bytes {
        codec::command(&["SUBSCRIBE", &self.name])
    }

    /// The number in a message of this channel.
    pub fn mark_in(&self, message: &[u8]) -> Option<u64> {
        let digits = view::elements(message).nth(2).and_then(view::text)?;
        let mark = u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()?;
        (mark <= self.newest).then_some(mark)
    }
}

/// Whether an app's pattern has caught what a proxy published for its own purposes.
#[inline]
pub(crate) fn is_caught_marker(frame: &[u8]) -> bool {
    let is_marker = || {
        let mut words = view::elements(frame).map(view::text);
        words.next() == Some(Some(b"pmessage"))
            && (words.nth(1).flatten()).is_some_and(|it| it.starts_with(CHANNEL_PREFIX.as_bytes()))
    };
    matches!(frame, [b'*' | b'>', b'4', ..]) && is_marker()
}
