//! A Redis node, as far as the engine can tell: roles, replication ids, offsets and restarts.

use std::sync::Arc;

use super::disk::{Disk, Image, Persistence, Stop};
use super::network::Authority;
use super::replication::{Feed, Replication};
use super::{World, node_address};
use crate::config::Address;
use crate::engine::simulated::Id;
use crate::engine::simulated::Segment;
use crate::engine::simulated::{Contents, ListedReplica, MasterLink, ServerInfo, WriteCount};
use crate::engine::{Command, Info, Input, Order, Pulse, Reply, Sections, Time};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Role {
    Master,
    ReplicaOf(usize),
    Detached,
}

pub(super) struct Redis {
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
    /// It accepts connections while it loads, and answers nothing.
    pub loads_mutely: bool,
    pub disk: Disk,
    /// `replica-read-only no`.
    pub is_writable: bool,
    /// Its ACL has no `CONFIG SET`.
    pub refuses_settings: bool,
    /// `repl-diskless-load swapdb`: it answers `LOADING` during a full copy, and keeps its keys if
    /// that fails.
    pub swaps_copies_in: bool,
    /// It lists a replica at an address where no node answers.
    pub feeds_a_tool: bool,
    /// The address at which its master lists it.
    pub announced: Address,
    /// A person made it a master.
    pub is_operators_choice: bool,
    pub(super) copies_fail: bool,
    pub(super) is_full: bool,
    pub(super) is_stopping: bool,
    /// A failed copy has flushed its keys, and left its id and offset.
    pub(super) is_rewound: bool,
    /// It has stopped or taken a full copy since the run began.
    pub(super) has_been_broken: bool,
    /// Writes that this data had, and that a disk dropped without a sign, as its policy allows.
    pub(super) unsynced: Vec<usize>,
    pub(super) awake_since: Time,
    /// Like Redis's, it counts replicated writes and those of an AOF that is loaded.
    pub(super) writes: WriteCount,
    pub(super) has_backlog: bool,
    /// The lowest offset from which a replica can resume.
    pub(super) backlog_from: u64,
    pub(super) life: u32,
    pub(super) current: Segment,
    pub(super) previous: Option<Segment>,
    pub(super) replication: Replication,
    pub(super) paused_until: Time,
    pub(super) clients: Vec<usize>,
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
            loads_mutely: false,
            disk: Disk::new(),
            is_writable: false,
            refuses_settings: false,
            swaps_copies_in: false,
            feeds_a_tool: false,
            announced: node_address(index),
            is_operators_choice: false,
            copies_fail: false,
            is_full: false,
            is_stopping: false,
            is_rewound: false,
            has_been_broken: false,
            unsynced: Vec::new(),
            awake_since: Time::ZERO,
            writes: WriteCount::default(),
            has_backlog: false,
            backlog_from: 0,
            life: 0,
            current: Segment {
                id: "".into(),
                end: 0,
            },
            previous: None,
            replication: Replication::default(),
            paused_until: Time::ZERO,
            clients: Vec::new(),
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

    fn is_swapping(&self) -> bool {
        self.swaps_copies_in && self.replication.feed == Feed::FullSync
    }

    /// `SAVE`, or an fsync of the AOF.
    pub fn save(&mut self) {
        self.disk.save(self.memory());
    }

    pub(super) fn memory(&self) -> Image {
        // A replica that has never had a master has no place in a stream to save.
        let has_position = !self.is_rewound && (self.is_master() || self.replication.can_resume);
        Image {
            data: self.data.clone(),
            position: has_position.then(|| self.current.clone()),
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
        let (keys, disk, priority) = (self.data.len(), self.disk.persistence, self.priority);
        format!(
            "{address} {run_id} awake={awake} {role:?} {feed:?} {current:?} after {previous:?}, \
             {keys} keys, {disk:?}, priority {priority}"
        )
    }
}

impl World {
    pub(super) fn start_node(&mut self, index: usize) {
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
        node.role = node.configured_role;
        let position = node.disk.position(node.is_master());
        (node.replication.can_resume, node.has_backlog) = (position.is_some(), position.is_some());
        (node.current, node.previous) = (position.unwrap_or(fresh), None);
        (node.backlog_from, node.writes) = (node.current.end, WriteCount::default());
        if matches!(node.disk.persistence, Persistence::Aof(_)) {
            node.writes.since_last_save = node.data.len() as u64;
        }
        match node.role {
            Role::Master if node.replication.can_resume => self.branch(index),
            Role::Master => {}
            _ => self.seek_master(index),
        }
    }

    pub(super) fn kill_node(&mut self, index: usize, how: Stop) {
        self.kill_clients(index, None, true);
        self.drop_replicas(index);
        self.note_stop(index);
        let node = &mut self.nodes[index];
        let left = node.disk.stop(how, node.memory());
        let shows_its_age = node
            .disk
            .position(node.configured_role == Role::Master)
            .is_some();
        if !shows_its_age && !left.data.is_empty() {
            let dropped = node.data.iter().filter(|write| !left.data.contains(write));
            node.unsynced.extend(dropped);
        }
        node.data = left.data;
        (node.is_running, node.frozen, node.is_rewound) = (false, false, false);
        (node.has_been_broken, node.is_stopping) = (true, false);
        node.replication = Replication::default();
        self.excuse_vanished_writes();
    }

    pub(super) fn execute(
        &mut self,
        index: usize,
        connection: usize,
        command: Command,
        authority: Authority,
    ) {
        let node = &mut self.nodes[index];
        let is_loading = self.now < node.loading_until || node.is_swapping();
        let mut reply = Reply::Done;
        match command {
            Command::Ping | Command::Order(_) | Command::PipelinedOrder(_) if is_loading => {
                reply = Reply::Error("LOADING".into())
            }
            Command::Order(_) | Command::PipelinedOrder(_) if node.disobeys => {
                reply = Reply::Error("NOPERM".into());
            }
            Command::Order(_) | Command::SubscribeToHellos if node.is_full && node.is_master() => {
                reply = Reply::Error("OOM command not allowed".into());
            }
            Command::Order(order) | Command::PipelinedOrder(order) => {
                self.obey(index, connection, order, authority);
            }
            Command::SetReadOnly(_) if node.refuses_settings => {
                reply = Reply::Error("NOPERM".into());
            }
            Command::SetReadOnly(on) => node.is_writable = !on,
            Command::Info(sections) => reply = Reply::Info(Box::new(self.info(index, sections))),
            Command::Pulse => {
                let is_stopping = node.is_stopping;
                let info = self.info(index, Sections::Replication);
                reply = Reply::Pulse(Pulse::new(info, is_stopping));
            }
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
            Command::Pause(length) if !node.is_stopping => node.paused_until = self.now + length,
            Command::Unpause if !node.is_stopping => node.paused_until = Time::ZERO,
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
            Order::Detach | Order::HandOver => Some(Role::Detached),
            Order::Follow { master, .. } => self
                .nodes
                .iter()
                .position(|node| node.address == *master)
                .map(Role::ReplicaOf),
            Order::KillClients | Order::Evict | Order::Pause(_) => None,
        };
        if let Some(role) = role {
            self.invariants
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
            Order::Promote | Order::Detach | Order::KillClients => {
                self.kill_clients(index, Some(connection), false)
            }
            Order::Follow { evict: true, .. } | Order::Evict => {
                self.kill_clients(index, Some(connection), true)
            }
            Order::Follow { .. } | Order::HandOver => {}
        }
    }

    /// `REPLICAOF`.
    pub(super) fn set_role(&mut self, index: usize, role: Role) {
        let node = &mut self.nodes[index];
        if node.role == role {
            return;
        }
        node.replication.can_resume |= node.is_master();
        node.is_operators_choice &= role == Role::Master || node.role != Role::Master;
        if role == Role::Master && std::mem::take(&mut node.is_rewound) {
            node.backlog_from = node.current.end;
            node.save();
        }
        node.role = role;
        node.replication.ordered_source_life = None;
        self.lose_feed(index);
        if role == Role::Master {
            self.nodes[index].replication.down_since = None;
            self.branch(index);
            self.drop_replicas(index);
        } else {
            self.unblock_app_connections(index);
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
        self.kill_app_connections(index, subscribers_too);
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

    fn info(&self, index: usize, sections: Sections) -> Info {
        let node = &self.nodes[index];
        let is_loading = self.now < node.loading_until;
        let link_up = node.source().is_some();
        let listed = self.nodes.iter().filter(|other| {
            other.role == Role::ReplicaOf(index) && other.replication.feed != Feed::None
        });
        Info {
            process: (sections == Sections::All).then(|| ServerInfo {
                run_id: node.run_id.clone(),
                has_aof: matches!(node.disk.persistence, Persistence::Aof(_)) && !is_loading,
                has_config_file: node.has_config_file,
                keys_dropped: 0,
                keys_loaded: None,
                full_copies: 0,
                text: Arc::default(),
            }),
            upstream: (!node.is_master()).then(|| MasterLink {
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
                copied_bytes: (node.replication.feed == Feed::FullSync).then_some(0),
                priority: node.priority,
                announced: true,
                writable: node.is_writable,
                rewound: node.is_rewound,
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
            backlog_from: node.backlog_from,
            contents: (sections != Sections::Replication).then(|| Contents {
                keys: if is_loading {
                    0
                } else {
                    node.data.len() as u64
                },
                volatile_hashes: 0,
                writes: node.writes,
                is_loading: is_loading || node.is_swapping(),
            }),
            replicas: listed
                .map(|replica| ListedReplica {
                    address: replica.announced.clone(),
                    online: replica.replication.feed == Feed::Streaming,
                    offset: replica.replication.acknowledged,
                    silent_for: Time::ZERO,
                })
                .chain(
                    (node.feeds_a_tool && (node.is_master() || link_up)).then(|| ListedReplica {
                        address: Address::new("10.0.9.9", 10007),
                        online: true,
                        offset: node.current.end,
                        silent_for: Time::ZERO,
                    }),
                )
                .collect(),
        }
    }
}
