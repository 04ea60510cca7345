//! A Redis node, as far as the engine can tell: roles, replication ids, offsets and restarts.

use std::sync::Arc;

use super::network::Authority;
use super::replication::{Feed, Replication};
use super::{World, node_address};
use crate::config::Address;
use crate::engine::context::Id;
use crate::engine::history::Segment;
use crate::engine::info::{ListedReplica, Process, Upstream};
use crate::engine::{Command, Info, Input, Order, Reply, Time};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::engine) enum Role {
    Master,
    ReplicaOf(usize),
    Parked,
}

/// What a node finds when it starts again.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::engine) enum Disk {
    Empty,
    /// An RDB file that lacks the last so many writes.
    Snapshot {
        behind: usize,
    },
    /// All of the data, and no replication id.
    Aof,
}

pub(in crate::engine) struct Redis {
    pub address: Address,
    pub is_running: bool,
    pub frozen: bool,
    pub priority: u32,
    /// Extra time that the replication stream takes to get here.
    pub lag: Time,
    /// Whether `CONFIG REWRITE` works.
    pub has_config_file: bool,
    /// Its ACL refuses every order.
    pub disobeys: bool,
    pub role: Role,
    pub configured_role: Role,
    pub run_id: Id,
    /// The ids of the writes that it has applied, one unit of offset each.
    pub data: Vec<usize>,
    pub loading_until: Time,
    /// False while nothing links its data to the history that was served.
    pub(super) is_traceable: bool,
    pub(super) life: u32,
    pub(super) current: Segment,
    pub(super) previous: Option<Segment>,
    pub(super) replication: Replication,
    pub(super) paused_until: Time,
    pub(super) clients: Vec<usize>,
    /// Writes that wait for acknowledgements.
    pub(super) waiting: Vec<usize>,
    /// The epoch of the order that made it a master.
    pub(super) promoted_in: u64,
}

impl Redis {
    pub(super) fn new(index: usize) -> Self {
        let role = if index == 0 {
            Role::Master
        } else {
            Role::ReplicaOf(0)
        };
        Self {
            address: node_address(index),
            is_running: false,
            frozen: false,
            priority: 100,
            lag: Time::ZERO,
            has_config_file: true,
            disobeys: false,
            role,
            configured_role: role,
            run_id: "".into(),
            data: Vec::new(),
            loading_until: Time::ZERO,
            is_traceable: true,
            life: 0,
            current: Segment {
                id: "".into(),
                end: 0,
            },
            previous: None,
            replication: Replication::default(),
            paused_until: Time::ZERO,
            clients: Vec::new(),
            waiting: Vec::new(),
            promoted_in: 0,
        }
    }

    pub fn is_master(&self) -> bool {
        self.role == Role::Master
    }

    pub fn is_awake(&self) -> bool {
        self.is_running && !self.frozen
    }

    /// The node from which it is replicating.
    pub fn source(&self) -> Option<usize> {
        match self.role {
            Role::ReplicaOf(source) if self.replication.feed == Feed::Streaming => Some(source),
            _ => None,
        }
    }

    pub(super) fn portrait(&self) -> String {
        let Self {
            address,
            run_id,
            role,
            current,
            previous,
            ..
        } = self;
        let (awake, feed) = (self.is_awake(), self.replication.feed);
        format!("{address} {run_id} awake={awake} {role:?} {feed:?} {current:?} after {previous:?}")
    }
}

impl World {
    pub(super) fn start_node(&mut self, index: usize, disk: Disk) {
        let serial = self.next_serial();
        let run_id = format!("run{:04x}{serial}", self.random.u16(..));
        let node = &mut self.nodes[index];
        (node.is_running, node.life, node.run_id) = (true, node.life + 1, run_id.into());
        (node.paused_until, node.promoted_in) = (Time::ZERO, 0);
        node.replication = Replication::default();
        let fresh = Segment {
            id: format!("stream{serial}").into(),
            end: 0,
        };
        match disk {
            Disk::Empty => {
                node.data.clear();
                (node.current, node.previous) = (fresh, None);
            }
            Disk::Aof => (node.current, node.previous) = (fresh, None),
            Disk::Snapshot { behind } => {
                // A snapshot from before the last branch would carry the older id.
                let branch = node.previous.take().map_or(0, |previous| previous.end);
                let behind = (behind as u64).min(node.current.end - branch);
                node.data.truncate(node.data.len() - behind as usize);
                node.current.end -= behind;
            }
        }
        node.is_traceable &= disk == Disk::Empty
            || disk != Disk::Aof && self.judge.served_streams.contains(&node.current.id);
        let role = node.configured_role;
        node.role = role;
        match role {
            Role::Master if matches!(disk, Disk::Snapshot { .. }) => self.branch(index),
            Role::Master => {}
            _ => self.seek_master(index),
        }
        self.excuse_vanished_writes();
    }

    pub(super) fn kill_node(&mut self, index: usize) {
        self.kill_clients(index, None, true);
        self.drop_replicas(index);
        let node = &mut self.nodes[index];
        (node.is_running, node.frozen) = (false, false);
        node.replication = Replication::default();
        node.waiting.clear();
    }

    pub(super) fn execute(
        &mut self,
        index: usize,
        connection: usize,
        command: Command,
        authority: Authority,
    ) {
        let node = &mut self.nodes[index];
        let is_loading = self.now < node.loading_until;
        let mut reply = Reply::Done;
        match command {
            Command::Ping | Command::Order(_) if is_loading => {
                reply = Reply::Error("LOADING".into())
            }
            Command::Order(_) if node.disobeys => reply = Reply::Error("NOPERM".into()),
            Command::Order(order) => self.obey(index, connection, order, authority),
            Command::Info { full } => reply = Reply::Info(Box::new(self.info(index, full))),
            Command::SubscribeToHellos => self.connections[connection].is_subscribed = true,
            Command::Hello(hello) | Command::HelloWhileSubscribed(hello) => {
                for client in node.clients.clone() {
                    let listener = &self.connections[client];
                    if listener.is_accepted && listener.is_subscribed && client != connection {
                        self.tell(client, Input::Hello(hello.clone()));
                    }
                }
            }
            Command::RewriteConfig if node.has_config_file => node.configured_role = node.role,
            Command::Unpause => node.paused_until = Time::ZERO,
            _ => {}
        }
        self.tell(connection, Input::Reply(reply));
    }

    fn obey(&mut self, index: usize, connection: usize, order: Order, authority: Authority) {
        self.trace(format_args!(
            "node {index} obeys {order:?} of epoch {}",
            authority.epoch
        ));
        let role = match &order {
            Order::Promote => Some(Role::Master),
            Order::Park | Order::HandOver => Some(Role::Parked),
            Order::Follow { master, .. } => self
                .nodes
                .iter()
                .position(|node| node.address == *master)
                .map(Role::ReplicaOf),
            Order::Fence | Order::Evict | Order::Pause(_) => None,
        };
        if let Some(role) = role {
            self.judge
                .check_role_change(&self.nodes[index], role, authority.epoch);
            self.set_role(index, role);
            let node = &mut self.nodes[index];
            node.replication.ordered_source_life = Some(authority.source_life);
            node.promoted_in = if role == Role::Master {
                node.promoted_in.max(authority.epoch)
            } else {
                0
            };
        }
        match order {
            Order::Pause(length) => self.nodes[index].paused_until = self.now + length,
            Order::HandOver => self.nodes[index].paused_until = Time::ZERO,
            Order::Promote | Order::Park | Order::Fence => {
                self.kill_clients(index, Some(connection), false)
            }
            Order::Follow { evict: true, .. } | Order::Evict => {
                self.kill_clients(index, Some(connection), true)
            }
            Order::Follow { .. } => {}
        }
    }

    /// `REPLICAOF`.
    pub(in crate::engine) fn set_role(&mut self, index: usize, role: Role) {
        let node = &mut self.nodes[index];
        if std::mem::replace(&mut node.role, role) == role {
            return;
        }
        node.waiting.clear();
        node.replication.ordered_source_life = None;
        self.lose_feed(index);
        if role == Role::Master {
            self.nodes[index].replication.down_since = None;
            self.branch(index);
            self.drop_replicas(index);
        } else {
            self.seek_master(index);
        }
    }

    fn branch(&mut self, index: usize) {
        let id = format!("stream{}", self.next_serial()).into();
        let node = &mut self.nodes[index];
        node.previous = Some(node.current.clone());
        node.current.id = id;
    }

    fn kill_clients(&mut self, index: usize, spared: Option<usize>, subscribers_too: bool) {
        for client in self.nodes[index].clients.clone() {
            let connection = &self.connections[client];
            if connection.is_accepted
                && Some(client) != spared
                && (subscribers_too || !connection.is_subscribed)
            {
                self.hang_up(client);
            }
        }
    }

    fn info(&self, index: usize, full: bool) -> Info {
        let node = &self.nodes[index];
        let is_loading = self.now < node.loading_until;
        let link_up = node.source().is_some();
        let listed = self.nodes.iter().filter(|other| {
            other.role == Role::ReplicaOf(index) && other.replication.feed != Feed::None
        });
        Info {
            process: full.then(|| Process {
                run_id: node.run_id.clone(),
                has_keys: !node.data.is_empty() && !is_loading,
                loading: is_loading,
                text: Arc::default(),
            }),
            upstream: (!node.is_master()).then(|| Upstream {
                address: match node.role {
                    Role::ReplicaOf(source) => Some(self.nodes[source].address.clone()),
                    _ => None,
                },
                link_up,
                down_for: node
                    .replication
                    .down_since
                    .filter(|_| !link_up)
                    .map(|since| self.now - since),
                copying: node.replication.feed == Feed::FullSync,
                priority: node.priority,
                announced: true,
                rewound: false,
            }),
            // Redis reads its replication ids from the file only once it has loaded the data.
            current: if is_loading {
                Segment {
                    id: node.run_id.clone(),
                    end: 0,
                }
            } else {
                node.current.clone()
            },
            previous: node.previous.clone().filter(|_| !is_loading),
            replicas: listed
                .map(|replica| ListedReplica {
                    address: replica.address.clone(),
                    online: replica.replication.feed == Feed::Streaming,
                    offset: replica.replication.acknowledged,
                    silent_for: Time::ZERO,
                })
                .collect(),
        }
    }
}
