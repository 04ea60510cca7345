//! Who waits for an answer, and what comes of it.

use std::collections::VecDeque;
use std::time::Duration;

use crate::proxy::backend::{BackendId, ClientId};
use crate::proxy::session::{Confirmation, Ticket};

/// How often those who wait are looked at, so that no write has to read the clock.
pub(super) const TICK: Duration = Duration::from_millis(50);

/// One client's withheld replies, or its question about writes that got no reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Waiter {
    pub client: ClientId,
    pub ticket: Ticket,
}

/// What the confirmer has found out. Rulings must be carried out in order.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Ruling {
    Decided(Waiter, Confirmation),
    /// A new master has the writes of a withheld reply, which now waits for that master's replicas.
    Inherited,
    /// The flag says whether the master is certain to lack every attempt that was asked about.
    Judged(Waiter, bool),
    /// The node is a master again, and may have been overwritten by another in between.
    HistoryLost(BackendId),
}

pub(super) type Rulings = VecDeque<Ruling>;
