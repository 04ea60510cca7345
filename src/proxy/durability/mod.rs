//! Finds out whether enough replicas hold a write, so that its reply may be delivered.
//!
//! There are two proofs. The quick one is a *closing mark*: a numbered `PUBLISH` behind a batch of
//! writes, which listeners hear on the replicas. A write that has none, or whose mark is not heard,
//! joins a *round*, in which the master is asked what its replicas have acknowledged.

#![deny(clippy::disallowed_types)]

mod barrier;
mod batches;
mod confirmation;
mod confirmer;
mod exchanges;
mod history;
mod listeners;
mod outcome;
mod permissions;
mod replication;
mod round;

pub(crate) use confirmer::Confirmer;
pub(crate) use exchanges::{Dial, ExchangeId};
pub(crate) use outcome::{Event, Waiter};
