//! Marks, and what follows from hearing them.
//!
//! A *mark* is a numbered `PUBLISH`, which Redis replicates in order with the writes around it. One
//! opens each batch of writes on a link, and one closes it. A node that has the closing mark has the
//! whole batch, and one that lacks the opening mark has none of it. `docs/safety.md` has the
//! argument.

#![deny(clippy::disallowed_types)]

mod channel;
mod heard;
mod receipt;

pub(crate) use channel::MarkChannel;
pub(crate) use heard::HeardMarks;
pub(crate) use receipt::{Batch, BatchNumber, Mark, Receipt};
