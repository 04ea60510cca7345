//! The Redis nodes of one group. Exactly one of them is taken for the master at any time.

use std::ops::{Index, IndexMut};
use std::sync::Arc;
use std::time::Duration;

use crate::config::Address;
use crate::engine::context::Context;
use crate::engine::event::{EventMaster, Instance};
use crate::engine::id::Id;
use crate::engine::info::ListedReplica;
use crate::engine::limits::NODES_MAX;
use crate::engine::node::{Node, NodeId};
use crate::engine::saved::{RetiredNode, SavedNode};
use crate::engine::settings::Settings;
use crate::engine::time::Time;

/// Time for an operator to reset the other voters too.
const DISMISSAL: Duration = Duration::from_secs(60);

pub(super) struct Nodes {
    /// What apps and other voters call the master.
    name: Arc<str>,
    /// The master first.
    nodes: Vec<Node>,
    ids_made: u64,
    /// Nodes that an operator has dropped, and until when other voters cannot bring them back.
    dismissed: Vec<(Address, Time)>,
    /// Those that `standfast forget` dropped, the oldest first. Each stays until a node is in use there again.
    retired: Vec<RetiredNode>,
}

impl Nodes {
    pub fn new(
        name: &str,
        master: SavedNode,
        replicas: Vec<SavedNode>,
        retired: Vec<RetiredNode>,
    ) -> Self {
        let mut nodes = Self {
            name: name.into(),
            nodes: Vec::new(),
            ids_made: 0,
            dismissed: Vec::new(),
            retired,
        };
        for saved in std::iter::once(master).chain(replicas) {
            nodes.push(saved);
        }
        nodes
    }

    pub fn name(&self) -> &Arc<str> {
        &self.name
    }

    pub fn master(&self) -> &Node {
        &self.nodes[0]
    }

    pub fn master_mut(&mut self) -> &mut Node {
        &mut self.nodes[0]
    }

    pub fn count_loading(&self) -> usize {
        self.iter().filter(|it| it.observed.is_loading()).count()
    }

    pub fn is_master(&self, id: NodeId) -> bool {
        self.master().id() == id
    }

    /// The master first.
    pub fn iter(&self) -> std::slice::Iter<'_, Node> {
        self.nodes.iter()
    }

    pub fn iter_mut(&mut self) -> std::slice::IterMut<'_, Node> {
        self.nodes.iter_mut()
    }

    /// Every other node, whatever role it claims.
    pub fn replicas(&self) -> std::slice::Iter<'_, Node> {
        self.nodes[1..].iter()
    }

    /// For a loop that changes the nodes.
    pub fn ids(&self) -> Vec<NodeId> {
        self.iter().map(Node::id).collect()
    }

    pub fn replica_ids(&self) -> Vec<NodeId> {
        self.replicas().map(Node::id).collect()
    }

    pub fn is_full(&self) -> bool {
        self.nodes.len() >= NODES_MAX
    }

    pub fn at(&self, address: &Address) -> Option<&Node> {
        self.iter().find(|node| node.is_at(address))
    }

    /// The node that another voter means, which may know it by another address.
    pub fn meant_by(&self, address: &Address, run_id: Option<&Id>) -> Option<&Node> {
        self.at(address)
            .or_else(|| self.iter().find(|node| node.is_meant_by(address, run_id)))
    }

    pub fn running(&self, run_id: &Id) -> Option<&Node> {
        self.iter().find(|node| node.run_id() == Some(run_id))
    }

    /// What the master last said of this replica. It goes on listing a dead connection of the same
    /// one until `repl-timeout`.
    pub fn listing(&self, node: &Node) -> Option<&ListedReplica> {
        let listed = self.master().info()?.replicas.iter();
        let own = listed.filter(|listed| node.is_at(&listed.address));
        own.max_by_key(|listed| (listed.is_active(), listed.online))
    }

    pub fn lag_bytes(&self, node: &Node) -> Option<u64> {
        let written = self.master().info()?.offset();
        Some(written.saturating_sub(self.listing(node)?.offset))
    }

    /// Whether the master sends it its stream, and has lately had an acknowledgement.
    pub fn is_streaming_to(&self, node: &Node) -> bool {
        (self.listing(node)).is_some_and(|listed| listed.online && listed.is_active())
    }

    pub fn is_copying_master(&self, node: &Node) -> bool {
        self.listing(node).is_some_and(|listed| !listed.online)
    }

    pub fn is_dismissed(&self, now: Time, address: &Address) -> bool {
        let mut dismissed = self.dismissed.iter();
        dismissed.any(|(gone, until)| gone == address && now < *until)
    }

    pub fn is_retired(&self, address: &Address) -> bool {
        self.retired.iter().any(|it| it.address == *address)
    }

    pub fn retired(&self) -> &[RetiredNode] {
        &self.retired
    }

    pub fn subject(&self) -> EventMaster<'_> {
        EventMaster {
            name: &self.name,
            address: self.master().address(),
        }
    }

    pub fn instance(&self, id: NodeId) -> Instance {
        match self.is_master(id) {
            true => Instance::Master,
            false => Instance::Replica(self[id].address().clone()),
        }
    }

    /// Finds or adds the node at `address`, unless there is no room for it.
    pub fn add(
        &mut self,
        context: &mut Context,
        settings: &Settings,
        address: &Address,
    ) -> Option<NodeId> {
        if let Some(known) = self.at(address) {
            return Some(known.id());
        }
        // Where addresses change with every restart, dead ones would fill the list in time. With
        // replicated durability, only an operator may give up the writes that one of them may hold.
        if self.is_full() && settings.min_acks == 0 {
            let dead = self.replicas().filter(|node| node.is_down());
            if let Some(longest) = dead.min_by_key(|node| node.health().down_since()) {
                self.remove(context, longest.id());
            }
        }
        (!self.is_full()).then(|| self.push(SavedNode::new(address.clone(), false)))
    }

    /// One process may be met under a name and under an IP address. Returns whether this one was.
    pub fn merge_twins(&mut self, context: &mut Context, id: NodeId) -> bool {
        let node = &self[id];
        let is_twin = |other: &&Node| other.id() != id && other.run_id() == node.run_id();
        let Some(twin) = self.iter().find(is_twin) else {
            return false;
        };
        // A name outlives an IP address.
        let merit = |node: &Node| {
            (
                self.is_master(node.id()),
                node.connection.link().is_open(),
                node.address().ip().is_none(),
                node.saved().listed,
            )
        };
        let (kept, dropped) = match merit(node) > merit(twin) {
            true => (id, twin.id()),
            false => (twin.id(), id),
        };
        let dropped = self.remove(context, dropped);
        self[kept].absorb(context.now, dropped);
        true
    }

    /// Forgets these replicas for `SENTINEL RESET`.
    pub fn dismiss(&mut self, context: &mut Context, replicas: &[NodeId]) {
        self.dismissed.retain(|(_, until)| *until > context.now);
        for &id in replicas {
            let address = self.remove(context, id).address().clone();
            self.dismissed.push((address, context.now + DISMISSAL));
        }
    }

    pub fn retire(&mut self, context: &mut Context, replica: NodeId) {
        // The master may list it by another address than ours.
        for address in Vec::from_iter(self[replica].addresses().cloned()) {
            self.reinstate(&address);
            let member = self[replica].saved().member.clone();
            self.retired.push(RetiredNode { address, member });
        }
        self.dismiss(context, &[replica]);
        self.retired
            .drain(..self.retired.len().saturating_sub(NODES_MAX));
    }

    pub fn reinstate(&mut self, address: &Address) {
        self.retired.retain(|it| it.address != *address);
    }

    /// Takes another node for the master, and forgets how each stood towards the last.
    pub fn set_master(&mut self, id: NodeId) {
        let position = self.position(id);
        self.nodes.swap(0, position);
        self.master_mut().set_foreign(false);
        for node in &mut self.nodes {
            node.following.handle_new_master();
        }
    }

    fn push(&mut self, saved: SavedNode) -> NodeId {
        self.ids_made += 1;
        let id = NodeId(self.ids_made);
        self.nodes.push(Node::new(id, saved));
        id
    }

    fn remove(&mut self, context: &mut Context, id: NodeId) -> Node {
        debug_assert!(!self.is_master(id), "the master is never forgotten");
        let mut node = self.nodes.remove(self.position(id));
        node.close(context);
        node
    }

    fn position(&self, id: NodeId) -> usize {
        let position = self.iter().position(|node| node.id() == id);
        position.expect("an id is not used after its node has been forgotten")
    }
}

impl Index<NodeId> for Nodes {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[self.position(id)]
    }
}

impl IndexMut<NodeId> for Nodes {
    fn index_mut(&mut self, id: NodeId) -> &mut Node {
        let position = self.position(id);
        &mut self.nodes[position]
    }
}
