//! Socket buffers that grow with a burst, are reused while it lasts and shrink after it.

use std::collections::VecDeque;

use bytes::{Buf, Bytes, BytesMut};
use serde::{Deserialize, Serialize};

const READ_BYTES_MIN: usize = 512;
pub(crate) const READ_BYTES_MAX: usize = 256 * 1024;
/// Smaller frames are cheaper to copy than to pass to the kernel one by one.
const COPY_BYTES_MAX: usize = 16 * 1024;
const CHUNK_BYTES: usize = 64 * 1024;

/// Bytes read and not yet taken as frames.
pub(crate) struct Inbox {
    pub bytes: BytesMut,
    read_size: usize,
    used: bool,
}

impl Default for Inbox {
    fn default() -> Self {
        Self {
            bytes: BytesMut::new(),
            read_size: READ_BYTES_MIN,
            used: false,
        }
    }
}

impl Inbox {
    /// How much to read next. `awaited` is how much the unfinished frame is known to lack.
    #[inline]
    pub fn read_size(&self, awaited: usize) -> usize {
        self.read_size.max(awaited.min(READ_BYTES_MAX))
    }

    /// Takes what was read. A read that was as large as allowed makes the next one larger.
    #[inline]
    pub fn append(&mut self, bytes: &[u8], awaited: usize) {
        // Frames taken earlier may still point into the buffer, and then it cannot be rewound.
        if !self.bytes.try_reclaim(bytes.len()) {
            self.bytes.reserve(self.read_size(awaited));
        }
        self.bytes.extend_from_slice(bytes);
        self.used = true;
        if self.bytes.len() >= self.read_size {
            self.read_size = (self.bytes.len() * 2).min(READ_BYTES_MAX);
        }
    }

    /// Gives the memory back if nothing was read since the last call.
    pub fn trim(&mut self) {
        if !std::mem::take(&mut self.used)
            && self.read_size > READ_BYTES_MIN
            && self.bytes.is_empty()
        {
            *self = Self::default();
        }
    }
}

impl From<Bytes> for Inbox {
    fn from(bytes: Bytes) -> Self {
        Self {
            bytes: bytes.into(),
            ..Self::default()
        }
    }
}

/// The contents of an `Outbox`, on their way to another process.
#[derive(Serialize, Deserialize)]
pub(crate) struct Unwritten {
    /// Where in the stream they begin.
    position: u64,
    bytes: Bytes,
}

impl From<&Outbox> for Unwritten {
    fn from(outbox: &Outbox) -> Self {
        let bytes = Vec::from_iter(outbox.pieces()).concat().into();
        Self {
            position: outbox.written,
            bytes,
        }
    }
}

impl From<Unwritten> for Outbox {
    fn from(unwritten: Unwritten) -> Self {
        let mut outbox = Self {
            written: unwritten.position,
            ..Self::default()
        };
        outbox.push(&unwritten.bytes);
        outbox
    }
}

/// Bytes waiting to be written.
#[derive(Default)]
pub(crate) struct Outbox {
    chunks: VecDeque<Bytes>,
    /// Small frames, gathered behind the chunks.
    tail: BytesMut,
    len: usize,
    /// Bytes that have ever left for the socket.
    written: u64,
    /// Where in the stream writing must stop for now.
    stop: Option<u64>,
    unflushed: bool,
    /// Whether the buffers have outgrown what an idle connection may keep.
    grown: bool,
}

impl Outbox {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn written(&self) -> u64 {
        self.written
    }

    #[inline]
    pub fn set_stop(&mut self, stop: Option<u64>) {
        self.stop = stop;
    }

    /// How much of what waits may be written now.
    #[inline]
    pub fn writable(&self) -> usize {
        let stop = self.stop.map_or(self.end(), |stop| stop.min(self.end()));
        stop.saturating_sub(self.written) as usize
    }

    /// Where in the stream the newest frame ends.
    #[inline]
    pub fn end(&self) -> u64 {
        self.written + self.len as u64
    }

    pub fn is_flushed(&self) -> bool {
        self.len == 0 && !self.unflushed
    }

    #[inline]
    pub fn push(&mut self, frame: &Bytes) {
        if frame.len() > COPY_BYTES_MAX {
            self.share(frame.clone());
        } else {
            self.copy(frame);
        }
    }

    /// Like `push`, for the front of `input`. A copy spares the reference counting.
    #[inline]
    pub fn take_from(&mut self, input: &mut BytesMut, length: usize) {
        if length > COPY_BYTES_MAX {
            self.share(input.split_to(length).freeze());
        } else {
            self.copy(&input[..length]);
            input.advance(length);
        }
    }

    /// The bytes that wait, if they are in one piece.
    #[inline]
    pub fn contiguous(&self) -> Option<&[u8]> {
        self.chunks.is_empty().then_some(&self.tail)
    }

    /// The bytes that wait, in order.
    pub fn pieces(&self) -> impl Iterator<Item = &[u8]> {
        let chunks = self.chunks.iter().map(|chunk| &chunk[..]);
        chunks.chain([&self.tail[..]])
    }

    /// The socket has taken `count` bytes, which TLS may keep until `note_flushed`.
    #[inline]
    pub fn consume(&mut self, mut count: usize) {
        self.len -= count;
        self.written += count as u64;
        self.unflushed = true;
        while let Some(chunk) = self.chunks.front_mut() {
            if count < chunk.len() {
                return chunk.advance(count);
            }
            count -= chunk.len();
            self.chunks.pop_front();
        }
        if count == self.tail.len() {
            self.tail.clear();
        } else {
            self.tail.advance(count);
        }
    }

    #[inline]
    pub fn note_flushed(&mut self) {
        self.unflushed = false;
    }

    /// Drops what waits, and frees the memory.
    pub fn clear(&mut self) {
        *self = Self {
            written: self.written,
            ..Self::default()
        };
    }

    pub fn trim(&mut self) {
        if self.grown && self.is_flushed() {
            self.clear();
        }
    }

    fn share(&mut self, frame: Bytes) {
        self.len += frame.len();
        self.grown = true;
        self.cut_tail();
        self.chunks.push_back(frame);
    }

    #[inline]
    pub fn copy(&mut self, frame: &[u8]) {
        self.len += frame.len();
        self.grown |= self.len > READ_BYTES_MIN;
        if self.tail.len() >= CHUNK_BYTES {
            self.cut_tail();
        }
        self.tail.extend_from_slice(frame);
    }

    fn cut_tail(&mut self) {
        if !self.tail.is_empty() {
            self.chunks.push_back(self.tail.split().freeze());
        }
    }
}
