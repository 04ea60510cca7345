//! Who waits for a confirmation, and what comes of it.

use std::collections::VecDeque;

use bytes::Bytes;

use crate::proxy::backend::{BackendId, ClientId};
use crate::proxy::session::Ticket;

/// One client's withheld replies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Waiter {
    pub client: ClientId,
    pub ticket: Ticket,
}

/// They must be carried out in order.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Event {
    Confirmed(Waiter),
    Unconfirmed(Waiter),
    /// The node is a master again, and may have been overwritten by another in between.
    HistoryLost(BackendId),
    /// The proxy's own user may not run a round, so nothing can be confirmed by one.
    RoundRefused(Bytes),
    /// A user lacks a right that closing marks need, so writes wait longer than they have to.
    MarksForbidden,
}

pub(super) type Events = VecDeque<Event>;
