//! A request, as a session keeps it until it is answered.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::context::Time;
use crate::metrics::commands::CommandId;
use crate::proxy::command::{Kind, Noop, is_pop};
use crate::proxy::receipts::BatchNumber;
use crate::proxy::trace::{Answered, ReadAt};
use crate::resp::{Arguments, ProtocolError};

/// The reply to a request that may have reached Redis, and so must not be sent again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Settlement {
    Ok,
    Queued,
    InDoubt,
}

/// Why the proxy added a request of its own, whose reply the client never sees.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Purpose {
    /// Brings back state, without which none of the client's requests may run.
    Restore,
    /// Queues a command of the open transaction again. If that is refused, Redis itself aborts it.
    Requeue,
    BestEffort,
    /// Looks up what the `$` at this position of the following XREAD stands for.
    NewestId(u32),
    /// Makes the WAIT that follows speak for earlier writes.
    Noop(Noop),
    /// Opens or closes a batch.
    Mark,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Form {
    Whole,
    /// Part of a request that streams through. It gets no reply.
    Piece,
    LastPiece,
    Hidden(Purpose),
    /// Not to be sent.
    Settled(Settlement),
    /// Stands for input that could not be read, and ends the conversation.
    Malformed(ProtocolError),
}

/// How a link broke with a request unanswered, while the node still seemed well.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Break {
    Abrupt,
    AfterSilence,
}

/// How a request stands with the near cache. It only moves on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum CacheUse {
    #[default]
    Unseen,
    /// The cache has begun to fetch what it lacks for it.
    Seen,
    Declined,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Request {
    pub bytes: Bytes,
    pub kind: Kind,
    #[serde(skip)]
    pub command: CommandId,
    #[serde(skip)]
    pub cache_use: CacheUse,
    /// Known only while someone runs `standfast top`.
    #[serde(skip)]
    pub read_at: Option<ReadAt>,
    pub form: Form,
    pub attempts: u8,
    /// How many masters have fallen silent or died with it unanswered.
    pub stalls: u8,
    /// It counts against the request if the node turns out to have died.
    pub broken: Option<Break>,
    /// Its latency is being sampled.
    #[serde(skip)]
    pub timed: bool,
    /// It may have run on a link that was lost, so it must not be said to have failed.
    pub is_doubted: bool,
    /// The marked batch that it was last sent in.
    #[serde(skip)]
    pub batch: Option<BatchNumber>,
    /// The driver has been asked for the replica that its cursor is from.
    pub has_sought_cursor: bool,
    /// Where it ends in its link's stream.
    pub end: u64,
    pub held_since: Option<Time>,
}

impl Request {
    #[inline]
    pub fn new(bytes: Bytes, kind: Kind, form: Form) -> Self {
        Self {
            bytes,
            kind,
            command: CommandId::default(),
            cache_use: CacheUse::Unseen,
            read_at: None,
            form,
            attempts: 0,
            stalls: 0,
            broken: None,
            timed: false,
            is_doubted: false,
            batch: None,
            has_sought_cursor: false,
            end: 0,
            held_since: None,
        }
    }

    #[inline]
    pub fn classified(bytes: Bytes, (kind, command): (Kind, CommandId), form: Form) -> Self {
        Self {
            command,
            ..Self::new(bytes, kind, form)
        }
    }

    /// `None` if it has streamed through, or was never a request.
    #[inline]
    pub fn whole(&self) -> Option<&[u8]> {
        (self.form == Form::Whole).then_some(&self.bytes)
    }

    #[inline]
    pub fn answered(&self, reply_bytes: usize) -> Answered<'_> {
        Answered {
            request: &self.bytes,
            is_whole: self.form == Form::Whole,
            kind: self.kind,
            command: self.command,
            is_timed: self.timed,
            read_at: self.read_at,
            reply_bytes,
        }
    }

    #[cfg(test)]
    pub fn of(line: &str, kind: Kind) -> Self {
        let bytes = crate::resp::codec::command(&Vec::from_iter(line.split(' ')));
        Self::new(bytes, kind, Form::Whole)
    }

    pub fn hidden(bytes: Bytes, kind: Kind, purpose: Purpose) -> Self {
        Self::new(bytes, kind, Form::Hidden(purpose))
    }

    /// Stands for a mark that is in flight. One is never sent twice, so its bytes are not kept.
    pub fn mark() -> Self {
        Self::hidden(Bytes::new(), Kind::Read, Purpose::Mark)
    }

    /// A request whose reply only shows that all before it has arrived.
    pub fn ping() -> Self {
        Self::hidden(
            Bytes::from_static(b"*1\r\n$4\r\nPING\r\n"),
            Kind::Read,
            Purpose::BestEffort,
        )
    }

    pub fn is_mark(&self) -> bool {
        self.form == Form::Hidden(Purpose::Mark)
    }

    pub fn is_hidden(&self) -> bool {
        matches!(self.form, Form::Hidden(_))
    }

    /// Whether running it may change data, by itself or by committing a transaction.
    pub fn may_commit(&self) -> bool {
        self.kind.has_effect() || self.kind == Kind::Exec
    }

    /// Whether it is a blocking command whose reply may be the only copy of what it has taken.
    pub fn takes_item(&self) -> bool {
        matches!(self.kind, Kind::Blocking | Kind::OpaqueBlocking) && !self.is_stream_read()
    }

    /// Whether it is known to be a pop, blocking or not. A module's blocking command may be any write.
    pub fn brings_item(&self) -> bool {
        match self.kind {
            Kind::Blocking => !self.is_stream_read(),
            kind => kind == Kind::Write && is_pop(&self.bytes),
        }
    }

    /// Whether it is the one blocking command that changes nothing.
    pub fn is_stream_read(&self) -> bool {
        self.kind == Kind::Blocking && self.is_named("xread")
    }

    /// For a request that may write, whether `reply` can mean that it has.
    pub fn is_acknowledged_by(&self, reply: &[u8]) -> bool {
        match reply {
            // Only a script can write and then fail.
            [b'-', ..] => self.kind.is_script() && !reply.starts_with(b"-NOSCRIPT "),
            b"_\r\n" | b"*-1\r\n" | b"$-1\r\n" if self.kind == Kind::Exec || self.brings_item() => {
                false
            }
            _ => !self.is_stream_read(),
        }
    }

    /// Whether Redis runs it during `CLIENT PAUSE WRITE`. A transaction goes by its commands.
    /// `PFCOUNT` is flagged as a read, but may replicate the count that it caches.
    pub fn passes_pause(&self) -> bool {
        use Kind::{Exec, ModuleRead, Multi, Read, ReadScript, Scan};
        matches!(
            self.kind,
            Read | Scan | ModuleRead | ReadScript | Multi | Exec
        ) && !self.is_named("pfcount")
    }

    fn is_named(&self, name: &str) -> bool {
        let first = Arguments::new(&self.bytes).next();
        first.is_some_and(|word| word.eq_ignore_ascii_case(name.as_bytes()))
    }

    /// Whether it was refused only for being larger than a client may send before it has logged in.
    pub fn is_too_large_before_login(&self) -> bool {
        use ProtocolError::{UnauthenticatedCount, UnauthenticatedLength};
        matches!(
            self.form,
            Form::Malformed(UnauthenticatedCount | UnauthenticatedLength)
        )
    }

    /// Counts the bookkeeping too, which outweighs a tiny request.
    #[inline]
    pub fn weight(&self) -> usize {
        self.bytes.len() + size_of::<Self>()
    }
}
