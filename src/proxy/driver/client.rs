//! A client's turn: lends its socket to the multiplexer.

use std::task::Poll;

use super::socket::Io;
use super::timer;
use crate::proxy::backend::ClientId;
use crate::proxy::buffer::{Inbox, Outbox};
use crate::proxy::multiplexer::{ClientIo, HandshakeOrder, Multiplexer, Next, Read, Replies};
use crate::proxy::session::Time;

/// What a client's turn leaves to be done.
pub(super) enum Sequel {
    Handshake(HandshakeOrder),
    Close,
}

/// `has_left` becomes true once the client has closed its side, and all its input has been read.
#[inline]
pub(super) fn turn(
    id: ClientId,
    multiplexer: &mut Multiplexer,
    io: Io,
    has_left: &mut bool,
    note_replies: impl FnOnce(Replies),
) -> Option<Sequel> {
    let mut socket = Lent { io, has_left };
    let turn = multiplexer.turn(id, &mut socket);
    note_replies(turn.replies);
    let is_due = match turn.next {
        Next::Close => return Some(Sequel::Close),
        Next::Again => true,
        Next::Wait(timeout) => timeout.is_some_and(|timeout| socket.io.has_passed(timeout)),
    };
    if is_due {
        socket.io.postpone();
    }
    turn.handshake.map(Sequel::Handshake)
}

struct Lent<'a, 'b> {
    io: Io<'a>,
    has_left: &'b mut bool,
}

impl ClientIo for Lent<'_, '_> {
    #[inline]
    fn may_have_input(&self) -> bool {
        self.io.stream.may_have_input()
    }

    #[inline]
    fn read(&mut self, inbox: &mut Inbox, awaited: usize) -> Read {
        let read = self.io.fill(inbox, awaited);
        *self.has_left = read == Read::End;
        read
    }

    #[inline]
    fn write(&mut self, outbox: &mut Outbox) -> bool {
        !matches!(self.io.drain(outbox), Poll::Ready(Err(_)))
    }

    fn now(&self) -> Time {
        timer::now()
    }
}
