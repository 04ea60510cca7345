//! What the simulator needs of the engine beyond what the driver does.

use super::Engine;
pub(crate) use super::id::Id;
pub(crate) use super::info::{
    Contents, ListedReplica, MasterLink, Segment, ServerInfo, WriteCount,
};
use super::report::Report;

impl<Ticket> Engine<Ticket> {
    /// What a peer would read from `SENTINEL MASTER` for the first master.
    pub fn report(&self) -> Report {
        self.groups[0].report(&self.context)
    }

    /// Whether it leads a failover of the first master that was forced without a majority.
    pub fn acts_alone(&self) -> bool {
        self.groups[0].acts_alone()
    }
}
