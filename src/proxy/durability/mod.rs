//! Finds out where a write is: whether enough replicas hold it, so that its reply may be
//! delivered, and whether the master lacks it, so that it may be sent again.
//!
//! Both go by the marks around each batch of writes, which *listeners* hear on the replicas. A write
//! that has no closing mark, or whose mark is not heard, is confirmed by a *round* on a connection of
//! the proxy's own.

#![deny(clippy::disallowed_types)]

mod barrier;
mod complaints;
mod confirmer;
mod context;
mod flush;
mod history;
mod judge;
mod listeners;
mod outcome;
mod permissions;
mod proof;
mod replication;
mod round;
#[cfg(test)]
mod tests;

pub(crate) use confirmer::Confirmer;
pub(crate) use outcome::{Ruling, Waiter};
