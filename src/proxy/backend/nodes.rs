//! Follows one master's route, and tells each client which node to use.

use std::collections::HashSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use slotmap::SlotMap;

use super::ids::BackendId;
use super::links::Links;
use crate::config::Address;
use crate::proxy::command::CursorTag;
use crate::proxy::session::{Alternative, Embargo, NodeStatus, NodeView, Tier, Time};
use crate::route::{HoldReason, Node, Route, Target};

/// How long a replaced node that still answers may take to settle what it was sent.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

const FNV_OFFSET: u64 = 0xcbf2_9ce4_8422_2325;
const FNV_PRIME: u64 = 0x0100_0000_01b3;

/// One Redis process in one role, as one worker uses it.
pub(crate) struct Backend {
    node: Node,
    /// A hash of its run id, the same on every proxy.
    process: u64,
    role: Tier,
    status: NodeStatus,
    /// It is held only for want of a successor, so the requests that it has may be answered.
    answers_while_held: bool,
    /// When it is given up, if it is draining.
    drained_at: Option<Time>,
    /// When it replaced another master, until that is `hold_timeout` ago.
    promoted_at: Option<Time>,
    /// The master that took its place, and can confirm the writes that it answered.
    successor: Option<BackendId>,
    /// It has refused a request, and no new connection has verified it since.
    is_distrusted: bool,
    /// The latest attempt to connect failed.
    is_failing: bool,
    /// It is a reader that is used only while all nearer ones fail.
    is_distant: bool,
    /// The replicas whose acknowledgements count for this master. A replaced master has none.
    acknowledgers: Vec<Vec<Address>>,
    acks_needed: usize,
    /// The replicas that might succeed this master, as of the last route that served it.
    replicas: Vec<Address>,
    lacks_replicas: bool,
}

/// The node that some clients use, on their way to another process.
#[derive(Serialize, Deserialize)]
pub(crate) struct SuspendedNode {
    node: Node,
    tier: Tier,
    status: NodeStatus,
}

impl Backend {
    pub fn suspend(&self) -> SuspendedNode {
        SuspendedNode {
            node: self.node.clone(),
            tier: self.role,
            status: self.status,
        }
    }

    pub fn node(&self) -> &Node {
        &self.node
    }

    #[inline]
    pub fn process(&self) -> u64 {
        self.process
    }

    #[inline]
    pub fn replicas(&self) -> &[Address] {
        &self.replicas
    }

    pub fn role(&self) -> Tier {
        self.role
    }

    #[inline]
    pub fn status(&self) -> NodeStatus {
        self.status
    }

    #[inline]
    pub fn is_replaced(&self) -> bool {
        matches!(self.status, NodeStatus::Draining | NodeStatus::Gone)
    }

    /// Whether its links must be neither read nor written for now. A held master may have been
    /// replaced, so a reply from it could acknowledge a write that is lost.
    #[inline]
    pub fn is_muted(&self) -> bool {
        matches!(self.status, NodeStatus::Held { .. }) && !self.answers_while_held
    }

    pub fn successor(&self) -> Option<BackendId> {
        self.successor
    }

    pub fn acknowledgers(&self) -> &[Vec<Address>] {
        &self.acknowledgers
    }

    /// How many acknowledgers must have a write that waits. Only a master that is served can go
    /// on alone: one that is held may have been replaced.
    #[inline]
    pub fn acks_needed(&self) -> usize {
        (self.acks_needed).max(usize::from(self.status != NodeStatus::Serving))
    }

    pub fn is_failing(&self) -> bool {
        self.is_failing
    }

    /// During a hold the route may speak of the next master, so it can only make this one stricter.
    fn follow_replicas(&mut self, route: &Route) {
        if self.status == NodeStatus::Serving {
            self.acknowledgers.clone_from(&route.acknowledgers);
            self.acks_needed = route.acks_needed;
            self.replicas.clone_from(&route.replicas);
        } else {
            (self.acknowledgers).retain(|replica| route.acknowledgers.contains(replica));
            self.acks_needed = self.acks_needed.max(route.acks_needed);
        }
        self.lacks_replicas = route.lacks_replicas;
    }

    fn hold(&mut self, reason: HoldReason, answers: bool, now: Time) {
        self.answers_while_held = answers && !self.is_muted();
        self.status = match self.status {
            // A doubt about this node stands while its successor is being confirmed.
            held @ NodeStatus::Held { .. } if reason == HoldReason::Unconfirmed => held,
            NodeStatus::Held { since, .. } => NodeStatus::Held { reason, since },
            _ => NodeStatus::Held { reason, since: now },
        };
    }
}

#[derive(Default)]
pub(crate) struct Nodes {
    /// A replaced node stays here until no client has it.
    table: SlotMap<BackendId, Backend>,
    master: Option<BackendId>,
    /// The view of the master, kept ready because each request needs it several times.
    master_view: Option<NodeView>,
    readers: Vec<BackendId>,
    next_reader: usize,
    /// There has been no master so far, because the proxy cannot log in.
    is_refused: bool,
    embargo: Embargo,
}

impl Nodes {
    #[inline]
    pub fn get(&self, id: BackendId) -> Option<&Backend> {
        self.table.get(id)
    }

    pub fn iter(&self) -> impl Iterator<Item = (BackendId, &Backend)> {
        self.table.iter()
    }

    pub fn master(&self) -> Option<BackendId> {
        self.master
    }

    pub fn is_serving(&self, id: BackendId) -> bool {
        self.get(id)
            .is_some_and(|backend| backend.status == NodeStatus::Serving)
    }

    /// The node for a client of the master's port or of the replicas' port.
    pub fn choose(&mut self, port: Tier) -> Option<BackendId> {
        if port == Tier::Master {
            return self.master;
        }
        self.next_reader = self.next_reader.wrapping_add(1);
        let is_distant = !self.has_near_reader();
        let fit = || {
            self.working_readers()
                .filter(|(_, it)| it.is_distant == is_distant)
        };
        let turn = self.next_reader.checked_rem(fit().count());
        turn.and_then(|turn| fit().nth(turn))
            .map(|(id, _)| id)
            .or(self.master)
    }

    fn working_readers(&self) -> impl Iterator<Item = (BackendId, &Backend)> {
        let readers = self.readers.iter().map(|id| (*id, &self.table[*id]));
        readers.filter(|(_, backend)| !backend.is_failing)
    }

    fn has_near_reader(&self) -> bool {
        self.working_readers()
            .any(|(_, backend)| !backend.is_distant)
    }

    pub fn reader_with(&self, tag: CursorTag) -> Option<BackendId> {
        let mut readers = self.working_readers();
        readers.find_map(|(id, backend)| (CursorTag::of(backend.process) == tag).then_some(id))
    }

    /// What a client of `port` that uses `current` needs to know.
    #[inline(always)]
    pub fn view(&self, current: Option<BackendId>, port: Tier) -> NodeView {
        match self.master_view {
            Some(view) if port == Tier::Master && current == self.master => {
                debug_assert_eq!(view, self.work_out_view(current, port), "it is stale");
                view
            }
            _ => self.work_out_view(current, port),
        }
    }

    fn refresh_master_view(&mut self) {
        self.master_view = Some(self.work_out_view(self.master, Tier::Master));
    }

    fn work_out_view(&self, current: Option<BackendId>, port: Tier) -> NodeView {
        let backend = current.map(|id| &self.table[id]);
        let has_reader = || port == Tier::Reader && self.working_readers().next().is_some();
        let alternative = match backend {
            None if self.master.is_some() || has_reader() => Alternative::Required,
            Some(backend) if backend.is_replaced() => Alternative::Required,
            Some(backend) if backend.role == Tier::Reader && backend.is_failing => {
                Alternative::Better
            }
            Some(backend) if backend.is_distant && self.has_near_reader() => Alternative::Better,
            Some(backend) if backend.role == Tier::Master && has_reader() => Alternative::Better,
            _ => Alternative::None,
        };
        NodeView {
            status: backend.map(Backend::status),
            role: backend.map_or(Tier::Master, Backend::role),
            process: backend.map_or(0, |backend| backend.process),
            alternative,
            is_new_master: backend.is_some_and(|backend| backend.promoted_at.is_some()),
            is_failing: backend.is_some_and(Backend::is_failing),
            has_replicas: backend.is_some_and(|backend| !backend.replicas.is_empty()),
            needs_acks: backend.is_some_and(|backend| backend.acks_needed > 0),
            lacks_replicas: backend.is_some_and(|backend| backend.lacks_replicas),
            is_demoted: backend.is_some_and(|backend| {
                backend.is_distrusted || backend.status == NodeStatus::Draining
            }),
            embargo: match backend.map(Backend::role) {
                Some(Tier::Master) => self.embargo,
                _ => Embargo::default(),
            },
            hold_reason: match self.master.map(|id| self.table[id].status) {
                Some(NodeStatus::Held { reason, .. }) => reason,
                Some(_) => HoldReason::Unreachable,
                None if self.is_refused => HoldReason::Refused,
                None => HoldReason::Unconfirmed,
            },
        }
    }

    /// Returns whether that is a change.
    pub fn set_embargo(&mut self, embargo: Embargo) -> bool {
        let has_changed = std::mem::replace(&mut self.embargo, embargo) != embargo;
        self.refresh_master_view();
        has_changed
    }

    pub fn set_distrusted(&mut self, id: BackendId, is_distrusted: bool) {
        if let Some(backend) = self.table.get_mut(id) {
            backend.is_distrusted = is_distrusted;
        }
        self.refresh_master_view();
    }

    /// Returns whether the node has changed between failing and working.
    pub fn set_failing(&mut self, id: BackendId, is_failing: bool) -> bool {
        let backend = self.table.get_mut(id);
        let has_changed = backend.is_some_and(|backend| {
            std::mem::replace(&mut backend.is_failing, is_failing) != is_failing
        });
        self.refresh_master_view();
        has_changed
    }

    /// Takes in a node from another process, until the next route says what has become of it.
    pub fn resume(&mut self, SuspendedNode { node, tier, status }: SuspendedNode) -> BackendId {
        let mut in_use = self.master.iter().chain(&self.readers).copied();
        if let Some(known) =
            in_use.find(|id| (&self.table[*id].node, self.table[*id].role) == (&node, tier))
        {
            return known;
        }
        let id = self.add(&node, tier);
        self.table[id].status = status;
        match tier {
            Tier::Reader => self.readers.push(id),
            Tier::Master if self.master.is_none() => self.master = Some(id),
            // Two workers stopped on either side of a change of master.
            Tier::Master => self.table[id].status = NodeStatus::Gone,
        }
        self.refresh_master_view();
        id
    }

    /// Returns whether anything changed that a client may be waiting for.
    pub fn follow(&mut self, route: &Route, now: Time, links: &mut Links) -> bool {
        let master = |nodes: &Self| {
            (nodes.master).map(|id| (id, nodes.table[id].status, nodes.table[id].lacks_replicas))
        };
        let readers = |nodes: &Self| {
            let with_distance = |id: &BackendId| (*id, nodes.table[*id].is_distant);
            nodes.readers.iter().map(with_distance).collect::<Vec<_>>()
        };
        let before = (master(self), readers(self));
        self.follow_master(route, now, links);
        if let Some(master) = self.master {
            self.table[master].follow_replicas(route);
        }
        self.follow_readers(&route.readers, now, links);
        for id in &self.readers {
            let reader = &mut self.table[*id];
            reader.is_distant = route.distant_readers.contains(&reader.node.address);
        }
        self.refresh_master_view();
        before != (master(self), readers(self))
    }

    fn follow_master(&mut self, route: &Route, now: Time, links: &mut Links) {
        match (&route.target, self.master) {
            (Target::Hold(reason), None) => self.is_refused = *reason == HoldReason::Refused,
            (Target::Hold(reason), Some(id)) => {
                self.table[id].hold(*reason, route.previous_answers, now);
            }
            (Target::Serve(node), Some(id)) if self.table[id].node == *node => {
                if std::mem::replace(&mut self.table[id].status, NodeStatus::Serving)
                    != NodeStatus::Serving
                {
                    links.wake_all(id);
                }
            }
            (Target::Serve(node), previous) => {
                let id = self.add(node, Tier::Master);
                self.master = Some(id);
                self.table[id].promoted_at = previous.and(Some(now));
                if let Some(previous) = previous {
                    self.table[previous].successor = self.master;
                    self.replace(previous, route.previous_answers, now, links);
                }
            }
        }
    }

    fn follow_readers(&mut self, nodes: &[Node], now: Time, links: &mut Links) {
        let is_dropped = |id: &mut BackendId| !nodes.contains(&self.table[*id].node);
        let dropped: Vec<_> = self.readers.extract_if(.., is_dropped).collect();
        for id in dropped {
            // A promoted replica confirms, as the master, the writes that it took as a reader.
            let is_same_process =
                |master: &BackendId| self.table[*master].node == self.table[id].node;
            self.table[id].successor = self.master.filter(is_same_process);
            self.replace(id, true, now, links);
        }
        for node in nodes {
            if self.readers.iter().all(|id| self.table[*id].node != *node) {
                let id = self.add(node, Tier::Reader);
                self.readers.push(id);
            }
        }
    }

    fn add(&mut self, node: &Node, role: Tier) -> BackendId {
        self.table.insert(Backend {
            node: node.clone(),
            process: node.run_id.bytes().fold(FNV_OFFSET, |hash, byte| {
                (hash ^ u64::from(byte)).wrapping_mul(FNV_PRIME)
            }),
            role,
            status: NodeStatus::Serving,
            answers_while_held: false,
            drained_at: None,
            promoted_at: None,
            successor: None,
            is_distrusted: false,
            is_failing: false,
            is_distant: false,
            acknowledgers: Vec::new(),
            acks_needed: 0,
            replicas: Vec::new(),
            lacks_replicas: false,
        })
    }

    /// Ends a node's service. One that was in doubt is not drained: a write that it accepted
    /// meanwhile is lost with it, so its replies must not reach any client.
    fn replace(&mut self, id: BackendId, answers: bool, now: Time, links: &mut Links) {
        let backend = &mut self.table[id];
        backend.acknowledgers.clear();
        let is_doubted = matches!(backend.status, NodeStatus::Held { reason, .. } if reason != HoldReason::Unconfirmed);
        if answers && !is_doubted {
            backend.status = NodeStatus::Draining;
            backend.drained_at = Some(now + DRAIN_TIMEOUT);
            links.wake_all(id);
        } else {
            backend.status = NodeStatus::Gone;
            links.close_all(id);
        }
    }

    /// When the next draining node is given up.
    pub fn timeout(&self) -> Option<Time> {
        self.table
            .values()
            .filter_map(|backend| backend.drained_at)
            .min()
    }

    pub fn handle_timeout(&mut self, now: Time, links: &mut Links) {
        for (id, backend) in &mut self.table {
            if backend
                .drained_at
                .take_if(|deadline| now >= *deadline)
                .is_some()
            {
                backend.status = NodeStatus::Gone;
                links.close_all(id);
            }
        }
    }

    /// Gives up every node, because the master is no longer served.
    pub fn abandon(&mut self, links: &mut Links) {
        for (id, backend) in &mut self.table {
            (backend.status, backend.drained_at) = (NodeStatus::Gone, None);
            links.close_all(id);
        }
        (self.master, self.readers) = (None, Vec::new());
        self.refresh_master_view();
    }

    /// Ends the wait of requests in flight on a node that has been held for `hold_timeout`, and
    /// forgets the nodes that are gone. `in_use` has the nodes that some client still uses.
    pub fn sweep(
        &mut self,
        in_use: &HashSet<BackendId>,
        hold_timeout: Duration,
        now: Time,
        links: &mut Links,
    ) {
        self.table.retain(|id, backend| {
            if matches!(backend.status, NodeStatus::Held { since, .. } if now >= since + hold_timeout) {
                links.close_all(id);
            }
            backend.promoted_at.take_if(|at| now >= *at + hold_timeout);
            backend.status != NodeStatus::Gone || in_use.contains(&id)
        });
        self.refresh_master_view();
    }
}
