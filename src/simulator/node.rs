//! One Redis: its role, its data, its place in a replication stream, and what a restart leaves of them.

use std::fmt::{self, Display};
use std::sync::Arc;

use super::clock::Clock;
use super::disk::{Disk, Exit, Image, Persistence};
use super::layout::node_address;
use crate::config::Address;
use crate::engine::simulated::{
    Contents, Id, ListedReplica, MasterLink, Segment, ServerInfo, WriteCount,
};
use crate::engine::{Info, Sections, Time};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum RedisRole {
    #[default]
    Master,
    ReplicaOf(usize),
    /// A replica of an address where nothing listens.
    Detached,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum SyncState {
    #[default]
    None,
    FullCopy,
    Streaming,
}

/// A replica's link to its master.
#[derive(Default)]
pub struct Uplink {
    pub state: SyncState,
    /// Changes whenever the link does, which voids what was on its way.
    pub session: u64,
    pub heard_at: Time,
    pub down_since: Option<Time>,
    /// The offset that the master has heard of.
    pub acknowledged: u64,
    /// Which life of the master a voter meant when it told this node whom to follow.
    pub ordered_source_life: Option<u32>,
}

/// The public fields are what a test or a fault sets, and what the checks read.
#[derive(Default)]
pub struct Redis {
    pub priority: u32,
    /// Whether `CONFIG REWRITE` works.
    pub has_config_file: bool,
    /// The role with which it starts.
    pub configured_role: RedisRole,
    pub disk: Disk,
    /// Its ACL refuses every order.
    pub disobeys: bool,
    /// Its ACL has no `CONFIG SET`.
    pub refuses_settings: bool,
    /// `replica-read-only no`.
    pub is_writable: bool,
    /// `repl-diskless-load swapdb`: it answers `LOADING` during a full copy, and keeps its keys if
    /// that fails.
    pub swaps_copies_in: bool,
    /// It accepts connections while it loads, and answers nothing.
    pub loads_mutely: bool,
    /// It lists a replica at an address where no node answers.
    pub feeds_a_tool: bool,
    /// The address at which its master lists it, if that is not its own.
    pub announced: Option<Address>,

    pub frozen: bool,
    /// Extra time that the replication stream takes to get here.
    pub lag: Time,
    pub copies_fail: bool,
    /// It is at `maxmemory`.
    pub is_full: bool,
    /// It has paused its writes to shut down.
    pub is_stopping: bool,
    pub loading_until: Time,
    pub paused_until: Time,
    pub uplink: Uplink,
    /// How many marks this process has refused.
    pub marks_refused: usize,

    /// A person or a stock Sentinel made it a master, so the engine is not to blame for the choice.
    pub is_chosen_by_others: bool,
    /// The epoch of the engine's order that made it a master.
    pub promoted_in: u64,
    pub awake_since: Time,

    index: usize,
    role: RedisRole,
    is_running: bool,
    /// How often it has started.
    life: u32,
    run_id: Id,
    data: Vec<usize>,
    unsynced: Vec<usize>,
    has_been_broken: bool,
    /// Like Redis's, it counts replicated writes and those of an AOF that is loaded.
    writes: WriteCount,
    stream_id: Id,
    offset: u64,
    previous: Option<Segment>,
    /// It has a place in some master's stream to ask for.
    can_resume: bool,
    /// A failed copy has flushed its keys, and left its id and offset.
    is_rewound: bool,
    has_backlog: bool,
    /// The lowest offset from which a replica can resume.
    backlog_from: u64,
}

impl Redis {
    pub fn new(index: usize) -> Self {
        let role = [RedisRole::Master, RedisRole::ReplicaOf(0)][index.min(1)];
        Self {
            index,
            role,
            configured_role: role,
            priority: 100,
            has_config_file: true,
            ..Self::default()
        }
    }

    pub fn role(&self) -> RedisRole {
        self.role
    }

    pub fn is_master(&self) -> bool {
        self.role == RedisRole::Master
    }

    pub fn is_running(&self) -> bool {
        self.is_running
    }

    pub fn is_awake(&self) -> bool {
        self.is_running && !self.frozen
    }

    pub fn life(&self) -> u32 {
        self.life
    }

    pub fn run_id(&self) -> &Id {
        &self.run_id
    }

    /// The ids of the writes that it has applied, one unit of offset each.
    pub fn data(&self) -> &[usize] {
        &self.data
    }

    /// Writes that this data once had, and that a disk dropped without a sign, as its policy allows.
    pub fn unsynced(&self) -> &[usize] {
        &self.unsynced
    }

    /// Whether it has stopped or taken a full copy since the run began.
    pub fn has_been_broken(&self) -> bool {
        self.has_been_broken
    }

    pub fn offset(&self) -> u64 {
        self.offset
    }

    pub fn position(&self) -> Segment {
        Segment {
            id: self.stream_id.clone(),
            end: self.offset,
        }
    }

    /// The node from which it is replicating.
    pub fn source(&self) -> Option<usize> {
        match self.role {
            RedisRole::ReplicaOf(source) if self.uplink.state == SyncState::Streaming => {
                Some(source)
            }
            _ => None,
        }
    }

    /// Whether it is linked to `source`, if only for a full copy.
    pub fn is_linked_to(&self, source: usize) -> bool {
        self.role == RedisRole::ReplicaOf(source) && self.uplink.state != SyncState::None
    }

    /// Whether it says that it is loading, when a voter asks.
    pub fn says_loading(&self, now: Time) -> bool {
        now < self.loading_until || self.swaps_copies_in && self.uplink.state == SyncState::FullCopy
    }

    pub fn start(&mut self, clock: &mut Clock) {
        let serial = clock.next_serial();
        self.run_id = format!("run{:04x}{serial}", clock.random.u16(..)).into();
        (self.is_running, self.life, self.role) = (true, self.life + 1, self.configured_role);
        (self.paused_until, self.promoted_in, self.marks_refused) = (Time::ZERO, 0, 0);
        (self.uplink, self.previous, self.writes) = Default::default();
        let position = self.disk.position(self.is_master());
        (self.can_resume, self.has_backlog) = (position.is_some(), position.is_some());
        let fresh = || (format!("stream{serial}").into(), 0);
        (self.stream_id, self.offset) = position.map_or_else(fresh, |it| (it.id, it.end));
        self.backlog_from = self.offset;
        if matches!(self.disk.persistence, Persistence::Aof(_)) {
            self.writes.since_last_save = self.data.len() as u64;
        }
        if self.is_master() && self.can_resume {
            self.branch(clock);
        }
    }

    pub fn stop(&mut self, how: Exit) {
        let left = self.disk.stop(how, self.memory());
        let position = self
            .disk
            .position(self.configured_role == RedisRole::Master);
        if position.is_none() && !left.data.is_empty() {
            let dropped = self.data.iter().filter(|write| !left.data.contains(write));
            self.unsynced.extend(dropped);
        }
        (self.data, self.uplink) = (left.data, Uplink::default());
        (self.is_running, self.frozen, self.is_rewound) = (false, false, false);
        (self.has_been_broken, self.is_stopping, self.can_resume) = (true, false, false);
    }

    /// `SAVE`, or an fsync of the AOF.
    pub fn save(&mut self) {
        self.disk.save(self.memory());
    }

    /// `CONFIG REWRITE`.
    pub fn rewrite_config(&mut self) {
        if self.has_config_file {
            self.configured_role = self.role;
        }
    }

    pub fn change_role(&mut self, clock: &mut Clock, role: RedisRole) {
        self.can_resume |= self.is_master();
        self.is_chosen_by_others &= role == RedisRole::Master || !self.is_master();
        if role == RedisRole::Master && std::mem::take(&mut self.is_rewound) {
            self.backlog_from = self.offset;
            self.save();
        }
        (self.role, self.uplink.ordered_source_life) = (role, None);
        self.lose_link(clock);
        if self.is_master() {
            self.uplink.down_since = None;
            self.branch(clock);
        }
    }

    pub fn lose_link(&mut self, clock: &mut Clock) {
        let link = &mut self.uplink;
        if link.state == SyncState::Streaming {
            link.down_since = Some(clock.now());
        }
        (link.state, link.session, link.acknowledged) = (SyncState::None, clock.next_serial(), 0);
    }

    /// Adds writes to its data and to its stream.
    pub fn apply(&mut self, writes: &[usize]) {
        self.data.extend(writes);
        self.offset += writes.len() as u64;
        self.writes.since_last_save += writes.len() as u64;
    }

    /// The part of its stream between two offsets.
    pub fn writes_between(&self, from: u64, to: u64) -> Vec<usize> {
        let position = |offset: u64| self.data.len() - (self.offset - offset) as usize;
        self.data[position(from.min(to))..position(to)].to_vec()
    }

    /// Whether `PSYNC` to `master` would spare it a full copy.
    pub fn can_resume_from(&self, master: &Self) -> bool {
        let mut streams = std::iter::once(master.position()).chain(master.previous.clone());
        let is_in_backlog = self.offset >= master.backlog_from
            && streams.any(|stream| stream.id == self.stream_id && self.offset <= stream.end);
        is_in_backlog && !self.is_rewound && !self.copies_fail
    }

    /// Begins to follow the stream `id`. Returns whether that is another than its own.
    pub fn resume(&mut self, now: Time, id: Id) -> bool {
        (self.uplink.state, self.uplink.heard_at) = (SyncState::Streaming, now);
        (self.can_resume, self.has_backlog) = (true, true);
        let is_new = self.stream_id != id;
        if is_new {
            (self.previous, self.stream_id) = (Some(self.position()), id);
        }
        is_new
    }

    /// Redis takes a new replication id when it makes a backlog for its first replica.
    pub fn make_backlog(&mut self, clock: &mut Clock) {
        if !std::mem::replace(&mut self.has_backlog, true) {
            self.branch(clock);
            self.previous = None;
        }
    }

    /// Replaces all that it has by a full copy of `master`.
    pub fn copy(&mut self, master: &Self) {
        self.has_been_broken |= self.can_resume;
        (self.data, self.unsynced) = (master.data.clone(), master.unsynced.clone());
        (self.stream_id, self.offset) = (master.stream_id.clone(), master.offset);
        (self.previous, self.backlog_from) = (None, master.offset);
        (self.can_resume, self.is_rewound) = (true, false);
        self.save();
    }

    /// Flushes its keys for a full copy that then does not come.
    pub fn fail_copy(&mut self) {
        self.has_been_broken |= self.can_resume;
        self.disk.suspend(self.memory());
        self.data.clear();
        self.is_rewound = true;
    }

    /// `INFO`. Its replicas are among `nodes`.
    pub fn info(&self, now: Time, nodes: &[Self], sections: Sections) -> Info {
        let (is_loading, link_up) = (now < self.loading_until, self.source().is_some());
        let listed = |address, online, offset| ListedReplica {
            address,
            online,
            offset,
            silent_for: Time::ZERO,
        };
        let replicas = nodes
            .iter()
            .filter(|it| it.is_linked_to(self.index))
            .map(|it| {
                let address = (it.announced.clone()).unwrap_or_else(|| node_address(it.index));
                listed(address, it.source().is_some(), it.uplink.acknowledged)
            });
        let tool = (self.feeds_a_tool && (self.is_master() || link_up))
            .then(|| listed(Address::new("10.0.9.9", 10007), true, self.offset));
        Info {
            process: (sections == Sections::All).then(|| ServerInfo {
                run_id: self.run_id.clone(),
                release: None,
                is_clustered: false,
                has_aof: matches!(self.disk.persistence, Persistence::Aof(_)) && !is_loading,
                has_config_file: self.has_config_file,
                keys_dropped: 0,
                keys_loaded: None,
                full_copies: 0,
                text: Arc::default(),
            }),
            upstream: (!self.is_master()).then(|| MasterLink {
                address: match self.role {
                    RedisRole::ReplicaOf(source) => Some(node_address(source)),
                    _ => None,
                },
                link_up,
                down_for: (self.uplink.down_since.filter(|_| !link_up)).map(|since| now - since),
                copied_bytes: (self.uplink.state == SyncState::FullCopy).then_some(0),
                priority: self.priority,
                announced: true,
                writable: self.is_writable,
                rewound: self.is_rewound,
            }),
            // Redis reads its replication ids from the file only once it has loaded the data.
            current: match is_loading {
                true => Segment {
                    id: self.run_id.clone(),
                    end: 0,
                },
                false => self.position(),
            },
            previous: self.previous.clone().filter(|_| !is_loading),
            backlog_from: self.backlog_from,
            contents: (sections != Sections::Replication).then(|| Contents {
                keys: self.data.len() as u64 * u64::from(!is_loading),
                volatile_hashes: 0,
                writes: self.writes,
                is_loading: self.says_loading(now),
            }),
            replicas: replicas.chain(tool).collect(),
        }
    }

    /// The text of `INFO replication`, as far as the data plane reads it.
    pub fn replication_text(&self, nodes: &[Self]) -> String {
        let role = if self.is_master() { "master" } else { "slave" };
        let (id, offset) = (&self.stream_id, self.offset);
        let mut text =
            format!("role:{role}\r\nmaster_replid:{id}\r\nmaster_repl_offset:{offset}\r\n");
        text += "repl_backlog_active:1\r\n";
        if let Some(Segment { id, end }) = &self.previous {
            text += &format!("master_replid2:{id}\r\nsecond_repl_offset:{}\r\n", end + 1);
        }
        let replicas = nodes.iter().filter(|it| it.source() == Some(self.index));
        for (number, replica) in replicas.enumerate() {
            let (address, offset) = (node_address(replica.index), replica.uplink.acknowledged);
            let (ip, port) = (address.host(), address.port());
            text += &format!("slave{number}:ip={ip},port={port},state=online,offset={offset}\r\n");
        }
        text
    }

    /// Begins a stream of its own, which continues the one that it was on.
    fn branch(&mut self, clock: &mut Clock) {
        self.previous = Some(self.position());
        self.stream_id = format!("stream{}", clock.next_serial()).into();
    }

    fn memory(&self) -> Image {
        // A replica that has never had a master has no place in a stream to save.
        let has_position = !self.is_rewound && (self.is_master() || self.can_resume);
        Image {
            data: self.data.clone(),
            position: has_position.then(|| self.position()),
        }
    }
}

impl Display for Redis {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (index, run_id, role, awake) = (self.index, &self.run_id, self.role, self.is_awake());
        let (link, position, previous) = (self.uplink.state, self.position(), &self.previous);
        let (keys, disk, priority) = (self.data.len(), self.disk.persistence, self.priority);
        write!(
            out,
            "node {index} {run_id} awake={awake} {role:?} {link:?} {position:?} after {previous:?}, \
             {keys} keys, {disk:?}, priority {priority}"
        )
    }
}
