//! What voters save and tell each other about masters that were served on two sides of a split.

use serde::{Deserialize, Serialize};

use super::id::Id;
use super::info::WriteCount;
use crate::config::Address;

/// Whether a master has taken writes since every voter last confirmed it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum UnheardWrites {
    /// Its process has not been seen, and so has not been served.
    #[default]
    None,
    /// It has taken none, as long as this process still shows this count of writes.
    NoneAt(Id, WriteCount),
    Some,
}

/// A master that one voter gave up for a master from the other side of a fork.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Rival {
    pub address: Address,
    pub writes: UnheardWrites,
    /// The config epoch that displaced it. A later one has taken it into account.
    pub displaced_in: u64,
    /// An operator chose it, and apps were using it. So it is served even if both have writes.
    pub prevails: bool,
}
