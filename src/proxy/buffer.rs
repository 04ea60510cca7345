//! Socket buffers that grow with a burst, are reused while it lasts and shrink after it.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWrite};

use crate::net::Stream;

const READ_BYTES_MIN: usize = 512;
const READ_BYTES_MAX: usize = 256 * 1024;
/// Smaller frames are cheaper to copy than to pass to the kernel one by one.
const COPY_BYTES_MAX: usize = 16 * 1024;
const CHUNK_BYTES: usize = 64 * 1024;
const SLICES_MAX: usize = 64;

/// Bytes read and not yet taken as frames.
pub(super) struct Inbox {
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
    /// Reads one turn's worth, and returns false at the end of the stream. The task is woken
    /// when there is more. `awaited` is how much the unfinished frame is known to lack.
    #[inline]
    pub fn poll_fill(
        &mut self,
        stream: &mut Stream,
        awaited: usize,
        cx: &mut Context<'_>,
    ) -> Poll<bool> {
        self.make_room(awaited);
        if !matches!(ready!(self.poll_read(stream, cx)), Ok(1..)) {
            return Poll::Ready(false);
        }
        self.used = true;
        if self.bytes.len() >= self.read_size {
            self.read_size = (self.bytes.len() * 2).min(READ_BYTES_MAX);
        }
        // After a short read, the second one only registers the task: it makes no system call.
        if self.spare() == 0 || self.poll_read(stream, cx).is_ready() {
            cx.waker().wake_by_ref();
        }
        Poll::Ready(true)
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

    #[inline]
    fn make_room(&mut self, awaited: usize) {
        let wanted = self.read_size.max(awaited.min(READ_BYTES_MAX));
        // Frames taken earlier may still point into the buffer, and then it cannot be rewound.
        if !self.bytes.try_reclaim(wanted) && self.spare() < wanted / 2 {
            self.bytes.reserve(wanted);
        }
    }

    fn spare(&self) -> usize {
        self.bytes.capacity() - self.bytes.len()
    }

    #[inline]
    fn poll_read(&mut self, stream: &mut Stream, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        pin!(stream.read_buf(&mut self.bytes)).poll(cx)
    }
}

/// Bytes waiting to be written.
#[derive(Default)]
pub(super) struct Outbox {
    chunks: VecDeque<Bytes>,
    /// Small frames, gathered behind the chunks.
    tail: BytesMut,
    len: usize,
    unflushed: bool,
    /// Whether the buffers have outgrown what an idle connection may keep.
    grown: bool,
}

impl Outbox {
    pub fn len(&self) -> usize {
        self.len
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

    /// Writes until everything is out or the socket is full.
    #[inline]
    pub fn poll_drain(
        &mut self,
        stream: &mut Stream,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<()>> {
        let mut stream = Pin::new(stream);
        while self.len > 0 {
            let written = if self.chunks.is_empty() {
                ready!(stream.as_mut().poll_write(cx, &self.tail))?
            } else {
                ready!(self.poll_write_chunks(stream.as_mut(), cx))?
            };
            if written == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            self.consume(written);
            self.unflushed = true;
        }
        if self.unflushed {
            ready!(stream.poll_flush(cx))?;
            self.unflushed = false;
        }
        Poll::Ready(Ok(()))
    }

    pub fn trim(&mut self) {
        if self.grown && self.is_flushed() {
            *self = Self::default();
        }
    }

    fn share(&mut self, frame: Bytes) {
        self.len += frame.len();
        self.grown = true;
        self.cut_tail();
        self.chunks.push_back(frame);
    }

    #[inline]
    fn copy(&mut self, frame: &[u8]) {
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

    fn poll_write_chunks(
        &self,
        stream: Pin<&mut Stream>,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<usize>> {
        let parts = self
            .chunks
            .iter()
            .map(|chunk| &chunk[..])
            .chain([&self.tail[..]]);
        let mut slices = [IoSlice::new(&[]); SLICES_MAX];
        for (slice, part) in slices.iter_mut().zip(parts) {
            *slice = IoSlice::new(part);
        }
        stream.poll_write_vectored(cx, &slices[..SLICES_MAX.min(self.chunks.len() + 1)])
    }

    #[inline]
    fn consume(&mut self, mut count: usize) {
        self.len -= count;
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
}
