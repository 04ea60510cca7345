//! One client's requests since its last turn, kept only while someone runs `standfast top`.

use std::num::NonZeroU32;
use std::time::Duration;

use bytes::Bytes;

use super::command::Kind;
use crate::metrics::commands::CommandId;

/// So much of a request that streams through is kept, for the sake of its keys.
const HEAD_BYTES_MAX: usize = 1024;

/// A time in microseconds. It wraps after 71 minutes, so that it takes little room in a request.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ReadAt(NonZeroU32);

impl ReadAt {
    pub fn new(now: Duration) -> Self {
        Self(NonZeroU32::MIN | now.as_micros() as u32)
    }

    pub fn micros_until(self, later: Self) -> u32 {
        later.0.get().wrapping_sub(self.0.get())
    }
}

/// A request that has had its answer.
#[derive(Clone, Copy)]
pub(crate) struct Answered<'a> {
    /// Only its last piece, unless it `is_whole`.
    pub request: &'a Bytes,
    pub is_whole: bool,
    pub kind: Kind,
    pub command: CommandId,
    /// It is the one whose latency is being sampled.
    pub is_timed: bool,
    pub read_at: Option<ReadAt>,
    pub reply_bytes: usize,
}

pub(crate) struct Traced {
    /// At least its beginning.
    pub request: Bytes,
    pub kind: Kind,
    pub command: CommandId,
    pub read_at: Option<ReadAt>,
    /// Of the request and the reply together.
    pub bytes: usize,
}

pub(crate) struct Trace {
    now: ReadAt,
    answered: Vec<Traced>,
    /// The beginning of the request that is streaming through, and the length of its pieces so far.
    upload: Option<(Bytes, usize)>,
    streamed_reply_bytes: usize,
}

impl Trace {
    pub fn new(now: ReadAt) -> Self {
        Self {
            now,
            answered: Vec::new(),
            upload: None,
            streamed_reply_bytes: 0,
        }
    }

    pub fn begin_turn(&mut self, now: ReadAt) {
        self.now = now;
    }

    #[inline]
    pub fn note_read(&mut self, bytes: &[u8], is_piece: bool) -> ReadAt {
        if is_piece {
            let head = || {
                (
                    Bytes::copy_from_slice(&bytes[..bytes.len().min(HEAD_BYTES_MAX)]),
                    0,
                )
            };
            self.upload.get_or_insert_with(head).1 += bytes.len();
        }
        self.now
    }

    pub fn note_streamed_reply(&mut self, length: usize) {
        self.streamed_reply_bytes += length;
    }

    #[inline]
    pub fn note_answer(&mut self, it: Answered) {
        // The middle of a value could look like a request, and must not be shown as its keys.
        let (request, earlier_bytes) = match it.is_whole {
            true => (it.request.clone(), 0),
            false => self.upload.take().unwrap_or_default(),
        };
        let streamed = earlier_bytes + std::mem::take(&mut self.streamed_reply_bytes);
        self.answered.push(Traced {
            request,
            kind: it.kind,
            command: it.command,
            read_at: it.read_at,
            bytes: it.request.len() + it.reply_bytes + streamed,
        });
    }

    #[inline]
    pub fn take(&mut self, mut each: impl FnMut(&Traced, ReadAt)) {
        self.answered.iter().for_each(|it| each(it, self.now));
        self.answered.clear();
    }
}
