//! One client's requests since its last turn, kept only while someone runs `standfast top`.

use std::collections::VecDeque;
use std::num::NonZeroU32;
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;

use super::command::Kind;
use crate::metrics::commands::CommandId;

/// So much of a request that streams through is kept, for the sake of its keys.
const HEAD_BYTES_MAX: usize = 1024;
/// Under heavy traffic, one small request in so many is a sample. They are drawn at random, so that they follow no pattern of the app's.
const RARITY: u32 = 128;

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
    /// For how many requests it stands. Zero if it is no sample, but may be an outlier.
    pub weight: u32,
}

pub(crate) struct Trace {
    now: ReadAt,
    /// Whether every request is a sample.
    is_exact: bool,
    random: Rng,
    answered: Vec<Traced>,
    /// The beginning of each request that streams through, and the length of its pieces so far.
    /// Only a true beginning is kept: the middle of a value could look like a request, and be shown as its keys.
    uploads: VecDeque<(Bytes, usize)>,
    streamed_reply_bytes: usize,
}

impl Trace {
    pub fn new(now: ReadAt, random: Rng) -> Self {
        Self {
            now,
            is_exact: false,
            random,
            answered: Vec::new(),
            uploads: VecDeque::new(),
            streamed_reply_bytes: 0,
        }
    }

    #[inline]
    pub fn begin_turn(&mut self, now: ReadAt, is_exact: bool) {
        (self.now, self.is_exact) = (now, is_exact);
    }

    #[inline]
    pub fn is_exact(&self) -> bool {
        self.is_exact
    }

    #[inline]
    pub fn now(&self) -> ReadAt {
        self.now
    }

    #[cold]
    pub fn note_piece(&mut self, piece: &[u8], is_first: bool) {
        if is_first {
            let head = Bytes::copy_from_slice(&piece[..piece.len().min(HEAD_BYTES_MAX)]);
            self.uploads.push_back((head, 0));
        }
        if let Some((_, length)) = self.uploads.back_mut() {
            *length += piece.len();
        }
    }

    pub fn note_streamed_reply(&mut self, length: usize) {
        self.streamed_reply_bytes += length;
    }

    #[inline(always)]
    pub fn note_answer(&mut self, it: Answered) {
        let streamed = std::mem::take(&mut self.streamed_reply_bytes);
        let bytes = it.request.len() + it.reply_bytes + streamed;
        let rarity = match self.is_exact || !it.is_whole {
            true => 1,
            false => rarity_of(bytes),
        };
        let weight = rarity * u32::from(self.random.u32(..) & (rarity - 1) == 0);
        // An earlier request has waited at least as long.
        let is_outdone = |last: &Traced| last.command == it.command && last.bytes >= bytes;
        if weight == 0 && self.answered.last().is_some_and(is_outdone) {
            return;
        }
        let (request, uploaded) = match it.is_whole {
            true => (it.request.clone(), 0),
            false => self.uploads.pop_front().unwrap_or_default(),
        };
        self.answered.push(Traced {
            request,
            kind: it.kind,
            command: it.command,
            read_at: it.read_at,
            bytes: bytes + uploaded,
            weight,
        });
    }

    #[inline]
    pub fn take(&mut self, mut each: impl FnMut(&Traced, ReadAt)) {
        if !self.answered.is_empty() {
            self.answered.iter().for_each(|it| each(it, self.now));
            self.answered.clear();
        }
    }
}

/// A power of two. Larger requests are drawn more often, since a few of them can be most of the bytes.
#[inline(always)]
fn rarity_of(bytes: usize) -> u32 {
    match bytes / 1024 {
        ..2 => RARITY,
        kibibytes => RARITY >> kibibytes.ilog2().min(RARITY.ilog2()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_larger_request_is_drawn_more_often() {
        let sizes = [0, 2047, 2048, 64 << 10, 128 << 10, usize::MAX];
        assert_eq!(sizes.map(rarity_of), [128, 128, 64, 2, 1, 1]);
    }

    #[test]
    fn only_the_true_beginning_of_an_upload_is_kept() {
        let mut trace = Trace::new(ReadAt::new(Duration::ZERO), Rng::with_seed(0));
        let mut beginnings = Vec::new();
        let mut answer = |trace: &mut Trace| {
            trace.note_answer(Answered {
                request: &Bytes::from_static(b"end"),
                is_whole: false,
                kind: Kind::Write,
                command: CommandId::default(),
                is_timed: false,
                read_at: None,
                reply_bytes: 0,
            });
            trace.take(|it, _| beginnings.push(it.request.clone()));
        };
        trace.note_piece(b"middle of a secret", false);
        answer(&mut trace);
        trace.note_piece(b"first", true);
        trace.note_piece(b"second", true);
        (0..2).for_each(|_| answer(&mut trace));
        assert_eq!(beginnings, ["", "first", "second"]);
    }
}
