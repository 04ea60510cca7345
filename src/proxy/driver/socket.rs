//! Moves bytes between a table's socket and its buffers.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::agenda::Agenda;
use crate::net::Stream;
use crate::proxy::buffer::{Inbox, Outbox};
use crate::proxy::multiplexer::{Read, SocketOf};
use crate::proxy::session::Time;

const SLICES_MAX: usize = 64;

/// One socket's turn. The socket gets another whenever it can be read or written again.
pub(super) struct Io<'a> {
    of: SocketOf,
    pub stream: &'a mut Stream,
    agenda: &'a mut Agenda,
    /// Where a read lands first. Safe code can read only into memory that is initialised.
    landing: &'a mut [u8],
}

impl<'a> Io<'a> {
    #[inline]
    pub fn new(
        of: SocketOf,
        stream: &'a mut Stream,
        agenda: &'a mut Agenda,
        landing: &'a mut [u8],
    ) -> Self {
        Self {
            of,
            stream,
            agenda,
            landing,
        }
    }

    /// Reads one turn's worth. `awaited` is how much the unfinished frame is known to lack.
    #[inline(always)]
    pub fn fill(&mut self, inbox: &mut Inbox, awaited: usize) -> Read {
        if !self.stream.may_have_input() {
            return Read::Nothing;
        }
        let wanted = inbox.read_size(awaited).min(self.landing.len());
        let mut landed = ReadBuf::new(&mut self.landing[..wanted]);
        let has_more = loop {
            let room = landed.remaining();
            match Pin::new(&mut *self.stream).poll_read(&mut no_task(), &mut landed) {
                Poll::Pending => break false,
                Poll::Ready(Ok(())) if landed.remaining() < room => {}
                Poll::Ready(_) if room == wanted => return Read::End,
                // The end is found again in the next turn.
                Poll::Ready(_) => break true,
            }
            if landed.remaining() == 0 || !self.stream.may_have_input() {
                break landed.remaining() == 0;
            }
        };
        if landed.filled().is_empty() {
            return Read::Nothing;
        }
        inbox.append(landed.filled(), awaited);
        if has_more {
            self.postpone();
        }
        Read::Bytes
    }

    /// Writes until everything is out or the socket is full.
    #[inline(always)]
    pub fn drain(&mut self, outbox: &mut Outbox) -> Poll<io::Result<()>> {
        let (mut stream, cx) = (Pin::new(&mut *self.stream), &mut no_task());
        while let writable @ 1.. = outbox.writable() {
            let written = match outbox.contiguous() {
                Some(bytes) => ready!(stream.as_mut().poll_write(cx, &bytes[..writable]))?,
                None => ready!(write_pieces(outbox, stream.as_mut()))?,
            };
            if written == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            outbox.consume(written);
        }
        if !outbox.is_flushed() {
            ready!(stream.poll_flush(cx))?;
            outbox.note_flushed();
        }
        Poll::Ready(Ok(()))
    }

    /// Asks for another turn, after the other sockets have had theirs.
    #[inline]
    pub fn postpone(&mut self) {
        self.agenda.postpone(self.of);
    }

    /// Whether `deadline` has passed. If not, the socket has a turn when it does.
    #[inline]
    pub fn has_passed(&mut self, deadline: Time) -> bool {
        self.agenda.has_passed(deadline, self.of)
    }
}

/// Closes the sending side. Returns false if that has to wait for room.
pub(super) fn shut_down(stream: &mut Stream) -> bool {
    Pin::new(stream).poll_shutdown(&mut no_task()).is_ready()
}

#[inline]
fn no_task() -> Context<'static> {
    Context::from_waker(Waker::noop())
}

#[inline(never)]
fn write_pieces(outbox: &Outbox, stream: Pin<&mut Stream>) -> Poll<io::Result<usize>> {
    let mut slices = [IoSlice::new(&[]); SLICES_MAX];
    let (mut count, mut left) = (0, outbox.writable());
    for (slice, piece) in slices.iter_mut().zip(outbox.pieces()) {
        let piece = &piece[..piece.len().min(left)];
        *slice = IoSlice::new(piece);
        left -= piece.len();
        count += 1;
    }
    stream.poll_write_vectored(&mut no_task(), &slices[..count])
}
