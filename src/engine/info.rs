//! A node's account of itself, from `INFO`.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::hello::parse_address;
use super::id::{Id, parse_id};
use super::lag::ACK_PERIOD;
use super::limits::NODES_MAX;
use super::release::Release;
use crate::config::Address;
use crate::resp::InfoFields;

/// A hash goes with its last field, and only the fields are counted: as `expired_subkeys` by Redis,
/// and as `expired_fields` by Valkey.
const KEYS_DROPPED: [&str; 5] = [
    "expired_keys",
    "evicted_keys",
    "rdb_last_load_keys_expired",
    "expired_subkeys",
    "expired_fields",
];

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Info {
    /// Only in a full INFO.
    pub process: Option<ServerInfo>,
    /// `None` for a master.
    pub upstream: Option<MasterLink>,
    /// The stream that it is on, as far as it has applied it.
    pub current: Segment,
    /// The stream that `current` branched from, up to the branch.
    pub previous: Option<Segment>,
    pub replicas: Vec<ListedReplica>,
    /// The lowest offset from which a replica can go on without a full copy.
    pub backlog_from: u64,
    /// Only if the sections on persistence and on the keyspace were asked for.
    pub contents: Option<Contents>,
}

/// A replication stream up to an offset. Offsets run on when one stream branches from another.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Segment {
    pub id: Id,
    pub end: u64,
}

/// What a node holds, over all databases.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Contents {
    pub keys: u64,
    /// Valkey's count of hashes with a field that will expire.
    pub volatile_hashes: u64,
    pub writes: WriteCount,
    pub is_loading: bool,
}

/// Changes with every write, and never goes back to an earlier value while the process runs. An
/// offset would not do, since hellos, pings and expiries move it too. A snapshot changes it as well.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct WriteCount {
    pub saves: u64,
    pub since_last_save: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ServerInfo {
    pub run_id: Id,
    pub release: Option<Release>,
    pub is_clustered: bool,
    pub has_aof: bool,
    pub has_config_file: bool,
    /// At most so many keys has it expired or evicted since it started, also while it loaded.
    pub keys_dropped: u64,
    /// How many keys its last snapshot gave it. Redis tells since 7.0.
    pub keys_loaded: Option<u64>,
    /// How many full copies it has begun for its replicas.
    pub full_copies: u64,
    pub text: Arc<str>,
}

/// A replica's side of replication.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct MasterLink {
    /// `None` while detached.
    pub address: Option<Address>,
    pub link_up: bool,
    /// `None` while the link is up, and if it has never been.
    pub down_for: Option<Duration>,
    /// How much it has received of a full copy that its master has begun.
    pub copied_bytes: Option<u64>,
    pub priority: u32,
    pub announced: bool,
    /// `replica-read-only no`: it answers a write with success, and passes it on to nobody.
    pub writable: bool,
    /// It has given up its place in the stream for a full copy, so its offset tells nothing.
    pub rewound: bool,
}

/// A master's side of replication.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ListedReplica {
    pub address: Address,
    /// False during a full synchronisation.
    pub online: bool,
    pub offset: u64,
    pub silent_for: Duration,
}

/// What a master is asked many times a second, to see it stop and to know its last offset.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Pulse {
    pub held: Segment,
    /// Some replica gets its stream.
    pub has_replicas: bool,
    /// It has paused its writes to shut down. Redis says so since 7.0, until its replicas catch up.
    pub is_stopping: bool,
}

impl Pulse {
    pub fn new(info: Info, is_stopping: bool) -> Self {
        Self {
            has_replicas: info.replicas.iter().any(|replica| replica.online),
            held: info.current,
            is_stopping,
        }
    }

    pub fn parse(server: &[u8], replication: &[u8]) -> Option<Self> {
        let server = String::from_utf8_lossy(server);
        let deadline = InfoFields::new(&server).text("shutdown_in_milliseconds");
        Some(Self::new(Info::parse(replication)?, deadline.is_some()))
    }
}

impl Info {
    /// `None` unless the text has a replication section.
    pub fn parse(reply: &[u8]) -> Option<Self> {
        let text = String::from_utf8_lossy(reply);
        let fields = InfoFields::new(&text);
        let (upstream, offset) = match fields.text("role")? {
            "master" => (None, fields.number("master_repl_offset")?),
            "slave" => (
                Some(upstream(&fields)?),
                fields.number("slave_repl_offset")?,
            ),
            _ => return None,
        };
        Some(Self {
            process: id(&fields, "run_id").map(|run_id| ServerInfo {
                run_id,
                release: Release::parse(&fields),
                is_clustered: fields.text("cluster_enabled") == Some("1"),
                has_aof: fields.text("aof_enabled") == Some("1"),
                has_config_file: fields.text("config_file") != Some(""),
                keys_dropped: sum(KEYS_DROPPED.map(|name| fields.number(name))),
                keys_loaded: fields.number("rdb_last_load_keys_loaded"),
                full_copies: fields.number("sync_full").unwrap_or(0),
                text: text.as_ref().into(),
            }),
            upstream,
            current: Segment {
                id: id(&fields, "master_replid")?,
                end: offset,
            },
            previous: previous(&fields),
            replicas: (fields.numbered("slave").filter_map(ListedReplica::parse))
                .take(NODES_MAX)
                .collect(),
            backlog_from: (fields.number::<u64>("repl_backlog_first_byte_offset"))
                .map_or(0, |first| first.saturating_sub(1)),
            contents: text.contains("# Keyspace").then(|| contents(&fields)),
        })
    }

    pub fn keys(&self) -> Option<u64> {
        Some(self.contents.as_ref()?.keys)
    }

    pub fn is_master(&self) -> bool {
        self.upstream.is_none()
    }

    pub fn is_detached(&self) -> bool {
        (self.upstream.as_ref()).is_some_and(|upstream| upstream.address.is_none())
    }

    pub fn is_rewound(&self) -> bool {
        (self.upstream.as_ref()).is_some_and(|upstream| upstream.rewound)
    }

    pub fn link_up(&self) -> bool {
        (self.upstream.as_ref()).is_some_and(|upstream| upstream.link_up)
    }

    pub fn is_writable_replica(&self) -> bool {
        (self.upstream.as_ref()).is_some_and(|upstream| upstream.writable)
    }

    pub fn is_copying(&self) -> bool {
        (self.upstream.as_ref()).is_some_and(|upstream| upstream.copied_bytes.is_some())
    }

    /// Whether a replica's link is up, or has been in this process's life.
    pub fn has_been_linked(&self) -> bool {
        (self.upstream.as_ref())
            .is_some_and(|upstream| upstream.link_up || upstream.down_for.is_some())
    }

    /// Whether a replica gets data from a master, or has done so.
    pub fn has_been_fed(&self) -> bool {
        self.has_been_linked() || self.is_copying()
    }

    /// The master that a replica has been told to follow.
    pub fn points_at(&self) -> Option<&Address> {
        self.upstream.as_ref()?.address.as_ref()
    }

    pub fn offset(&self) -> u64 {
        self.current.end
    }

    /// Whether this node could follow `master` without a full copy.
    pub fn can_resume_from(&self, master: &Self) -> bool {
        let mut streams = master.segments();
        !self.is_rewound()
            && self.offset() >= master.backlog_from
            && streams.any(|stream| stream.id == self.current.id && self.offset() <= stream.end)
    }

    /// Newest first.
    pub fn segments(&self) -> impl Iterator<Item = &Segment> {
        std::iter::once(&self.current).chain(&self.previous)
    }
}

impl ListedReplica {
    /// A frozen replica stays listed as online, but no longer acknowledges once a second.
    pub fn is_active(&self) -> bool {
        !self.online || self.silent_for <= ACK_PERIOD
    }

    /// Whether it has surely missed an acknowledgement. The master counts whole seconds.
    pub fn is_silent(&self) -> bool {
        self.silent_for > 2 * ACK_PERIOD
    }

    fn parse(fields: InfoFields) -> Option<Self> {
        Some(Self {
            address: parse_address(fields.text("ip")?, fields.text("port")?)?,
            online: fields.text("state")? == "online",
            offset: fields.number("offset")?,
            silent_for: seconds(&fields, "lag")?,
        })
    }
}

fn contents(fields: &InfoFields) -> Contents {
    let total = |name| sum(fields.numbered("db").map(|database| database.number(name)));
    // Redis 6.2 does not count its saves, and the time of the last one changes as often.
    let saves = (fields.number("rdb_saves")).or(fields.number("rdb_last_save_time"));
    Contents {
        keys: total("keys"),
        volatile_hashes: total("keys_with_volatile_items"),
        writes: WriteCount {
            saves: saves.unwrap_or(0),
            since_last_save: fields.number("rdb_changes_since_last_save").unwrap_or(0),
        },
        is_loading: fields.text("loading") == Some("1"),
    }
}

fn sum(counts: impl IntoIterator<Item = Option<u64>>) -> u64 {
    counts.into_iter().flatten().fold(0, u64::saturating_add)
}

fn seconds(fields: &InfoFields, name: &str) -> Option<Duration> {
    Some(Duration::from_secs(fields.number::<u32>(name)?.into()))
}

fn id(fields: &InfoFields, name: &str) -> Option<Id> {
    parse_id(fields.text(name)?)
}

fn upstream(fields: &InfoFields) -> Option<MasterLink> {
    Some(MasterLink {
        address: parse_address(fields.text("master_host")?, fields.text("master_port")?),
        link_up: fields.text("master_link_status")? == "up",
        down_for: seconds(fields, "master_link_down_since_seconds"),
        copied_bytes: (fields.text("master_sync_in_progress") == Some("1"))
            .then(|| fields.number("master_sync_read_bytes").unwrap_or(0)),
        priority: fields.number("slave_priority")?,
        announced: fields.text("replica_announced") != Some("0"),
        writable: fields.text("slave_read_only") == Some("0"),
        rewound: fields.number::<u64>("slave_repl_offset") < fields.number("master_repl_offset"),
    })
}

/// Redis gives the first offset of the new stream, or -1 if there was no earlier one.
fn previous(fields: &InfoFields) -> Option<Segment> {
    Some(Segment {
        id: id(fields, "master_replid2")?,
        end: fields.number::<u64>("second_repl_offset")?.checked_sub(1)?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const MASTER: &str = "# Server\r\nrun_id:r1\r\n# Replication\r\nrole:master\r\n\
        slave0:ip=::1,port=7001,state=online,offset=90,lag=1\r\n\
        slave1:ip=10.0.0.3,port=0,state=wait_bgsave,offset=0,lag=0\r\n\
        master_replid:new\r\nmaster_replid2:old\r\nmaster_repl_offset:100\r\n\
        second_repl_offset:41\r\n# Keyspace\r\ndb3:keys=1,expires=0\r\ndb4:keys=20\r\n";

    const PARKED: &str = "role:slave\r\nmaster_host:127.0.0.1\r\nmaster_port:0\r\n\
        master_link_status:down\r\nslave_repl_offset:70\r\nmaster_link_down_since_seconds:-1\r\n\
        slave_priority:0\r\nmaster_replid:old\r\nmaster_replid2:0000\r\nsecond_repl_offset:-1\r\n";

    #[test]
    fn a_master_lists_the_replicas_that_can_be_reached() {
        let info = Info::parse(MASTER.as_bytes()).unwrap();
        assert_eq!((info.is_master(), info.keys()), (true, Some(21)));
        let ends: Vec<_> = info.segments().map(|part| (&*part.id, part.end)).collect();
        assert_eq!(ends, [("new", 100), ("old", 40)]);
        let listed: Vec<_> = info
            .replicas
            .iter()
            .map(|r| r.address.to_string())
            .collect();
        assert_eq!(listed, ["[::1]:7001"]);
    }

    #[test]
    fn every_way_of_dropping_keys_on_purpose_is_counted() {
        let counts = "expired_keys:1\r\nevicted_keys:20\r\nrdb_last_load_keys_expired:300\r\n\
            expired_subkeys:4000\r\nexpired_fields:50000\r\n";
        let info = Info::parse(format!("{counts}{MASTER}").as_bytes()).unwrap();
        assert_eq!(info.process.unwrap().keys_dropped, 54321);
    }

    #[test]
    fn a_step_of_the_nodes_wall_clock_changes_nothing() {
        let read = |uptime: u64| {
            let text = format!("uptime_in_seconds:{uptime}\r\n{MASTER}");
            let mut info = Info::parse(text.as_bytes()).unwrap();
            info.process.as_mut().unwrap().text = Arc::default();
            info
        };
        assert_eq!(read(1), read(1_000_000));
    }

    #[test]
    fn a_replica_of_port_zero_is_parked() {
        let info = Info::parse(PARKED.as_bytes()).unwrap();
        assert!(info.is_detached() && !info.link_up());
        assert_eq!(
            (info.offset(), info.previous, info.process),
            (70, None, None)
        );
    }

    #[test]
    fn a_replica_that_awaits_a_full_copy_is_known_to_understate_its_offset() {
        let is_rewound = |applied| {
            let text = format!("{PARKED}master_repl_offset:{applied}\r\n");
            Info::parse(text.as_bytes()).unwrap().is_rewound()
        };
        assert_eq!([is_rewound(70), is_rewound(9000)], [false, true]);
    }

    #[test]
    fn a_replica_has_been_fed_from_the_start_of_its_first_copy() {
        let has_been_fed = |text: &str| Info::parse(text.as_bytes()).unwrap().has_been_fed();
        assert!(!has_been_fed(PARKED));
        assert!(has_been_fed(&format!(
            "{PARKED}master_sync_in_progress:1\r\n"
        )));
        assert!(has_been_fed(&PARKED.replace("seconds:-1", "seconds:0")));
    }

    #[test]
    fn text_without_replication_is_refused() {
        assert_eq!(Info::parse(b"# Server\r\nrun_id:r1\r\n\xff"), None);
    }
}
