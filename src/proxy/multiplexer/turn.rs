//! What the driver lends to a client's turn, and what it must do after it.

use crate::proxy::backend::BackendId;
use crate::proxy::buffer::{Inbox, Outbox};
use crate::proxy::session::{HandshakeRequest, Time};

/// A client's socket, and the clock. No call waits.
pub(crate) trait ClientIo {
    /// If not, a turn is arranged for when input comes.
    fn may_have_input(&self) -> bool;

    /// Adds what has arrived to `inbox`, and arranges a turn for when there is more. `awaited` is
    /// how much the unfinished request is known to lack.
    fn read(&mut self, inbox: &mut Inbox, awaited: usize) -> Read;

    /// Writes what the socket takes, and arranges a turn for when it takes more. Returns false if
    /// it never will.
    fn write(&mut self, outbox: &mut Outbox) -> bool;

    fn now(&self) -> Time;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Read {
    Bytes,
    Nothing,
    End,
}

/// What the driver must do after a client's turn.
pub(crate) struct Turn {
    pub next: Next,
    pub replies: Replies,
    pub handshake: Option<HandshakeOrder>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Next {
    /// Give it a turn when it is woken, and at the latest at this time.
    Wait(Option<Time>),
    /// Give it a turn after the other clients have had theirs.
    Again,
    /// Remove it, and close its socket.
    Close,
}

/// How the client stands with the replies that Redis would give at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Replies {
    /// It is owed none.
    Complete,
    /// It has had some in this turn, and is owed more.
    Partial,
    Awaited,
}

/// Either replaces the client's handshake that is under way.
pub(crate) enum HandshakeOrder {
    /// Ends in `handle_handshake`.
    Start(BackendId, Box<HandshakeRequest>),
    Cancel,
}
