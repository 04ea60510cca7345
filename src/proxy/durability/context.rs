//! What the parts of the confirmer are lent while they advance.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::complaints::Complaints;
use super::history::ReplicationId;
use super::listeners::MarkListeners;
use super::outcome::Rulings;
use crate::proxy::backend::{BackendId, Nodes};
use crate::proxy::exchanges::Exchanges;
use crate::proxy::receipts::{Mark, MarkChannel};
use crate::proxy::session::Time;

/// What a node has said of its replication, from before any client's request on.
#[derive(Default)]
pub(super) struct NodeRecord {
    pub history: ReplicationId,
    /// For a reader, its latest report as a replica.
    pub as_replica: Bytes,
}

pub(super) struct Context<'a> {
    pub now: Time,
    pub nodes: &'a Nodes,
    pub records: &'a mut BTreeMap<BackendId, NodeRecord>,
    pub channel: &'a mut MarkChannel,
    pub listeners: &'a mut MarkListeners,
    pub exchanges: &'a mut Exchanges,
    pub complaints: &'a mut Complaints,
    pub events: &'a mut Rulings,
}

impl Context<'_> {
    pub fn publish_command(&mut self, mark: Mark) -> Bytes {
        Bytes::copy_from_slice(self.channel.publish_command(mark))
    }
}
