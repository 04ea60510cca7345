//! What one process knows at one moment.

use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use super::fleet::Fleet;
use super::tuning::Tuning;
use crate::config::{Address, Durability};
use crate::findings::Finding;
use crate::findings::nodes::LAG_MAX;

/// The time of day, as the status and the events give it.
pub(crate) fn unix_ms(time: SystemTime) -> u64 {
    let since_epoch = time.duration_since(UNIX_EPOCH).unwrap_or_default();
    since_epoch.as_millis().try_into().unwrap_or(u64::MAX)
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Status {
    /// Forty characters: hex digits, unless a `sentinel.conf` gave others.
    pub id: String,
    /// An observer follows the voters and has no vote.
    pub observer: bool,
    pub current_epoch: u64,
    /// When the snapshot was taken.
    pub unix_ms: u64,
    /// How often this process stood still for long enough to distrust what it knew.
    pub stalls: u64,
    pub masters: Vec<MasterStatus>,
    #[serde(skip)]
    pub introduction: IntroductionStatus,
}

/// What `SENTINEL CONFIG GET` shows. Empty, or 0, where nothing is set.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct IntroductionStatus {
    pub host: String,
    pub port: u16,
    pub username: String,
}

impl Status {
    /// How long ago the snapshot was taken. Every age in it has grown by as much.
    pub fn age_ms(&self) -> u64 {
        unix_ms(SystemTime::now()).saturating_sub(self.unix_ms)
    }

    pub fn master(&self, name: &str) -> Option<&MasterStatus> {
        self.masters.iter().find(|master| master.name == name)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct MasterStatus {
    pub name: String,
    /// The node that the highest known config epoch names.
    pub node: NodeStatus,
    pub config_epoch: u64,
    /// Why clients' requests are waiting, if they are.
    pub hold: Option<String>,
    pub odown_ms: Option<u64>,
    /// The failover that this voter is running, if any.
    pub failover: Option<FailoverStatus>,
    /// This voter's latest vote.
    pub vote: Vote,
    /// All known voters, dead ones and this one included.
    pub voters: usize,
    /// The voters that answer and can vote.
    pub voters_usable: usize,
    /// The quorum or a majority of `voters`, whichever is more.
    pub votes_needed: usize,
    pub replicas: Vec<NodeStatus>,
    /// How many in-sync replicas must have a write now, before this proxy acknowledges it.
    pub acks_needed: usize,
    pub peers: Vec<PeerStatus>,
    /// This proxy and, on a voter, those that are connected to it.
    pub fleet: Fleet,
    pub settings: SettingsStatus,
    pub findings: Vec<Finding>,
    /// How much longer automatic failovers and repairs are paused.
    pub paused_ms: Option<u64>,
    pub certificates: Vec<CertificateStatus>,
    /// Present while this proxy has no master to serve, or the master is down.
    pub outage: Option<OutageStatus>,
    /// Fields that end the `SENTINEL MASTER` record. Other standfast voters rely on them.
    #[serde(skip)]
    pub extra_fields: Vec<(&'static str, String)>,
}

impl MasterStatus {
    /// The master first.
    pub fn nodes(&self) -> impl Iterator<Item = &NodeStatus> {
        std::iter::once(&self.node).chain(&self.replicas)
    }

    pub fn problems(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(|finding| finding.is_problem())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct CertificateStatus {
    /// Its file, or the node that has shown it.
    pub subject: String,
    pub expires_unix_ms: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct OutageStatus {
    /// The cause may lie with this proxy alone, while the others have a master.
    pub is_local: bool,
    pub reason: String,
    /// How to end it without loss. Empty while it is expected to end by itself.
    pub remedy: String,
    pub nodes: Vec<Holding>,
    /// Once the voters are stuck, the command that makes the best-placed node the master.
    pub way_out: Option<String>,
}

impl OutageStatus {
    /// What to read before `way_out`.
    pub const WARNING: &str = "As a last resort, go on now, and lose what only other nodes hold";

    pub fn headline(&self) -> String {
        match self.is_local {
            true => format!("This proxy cannot serve: {}", self.reason),
            false => format!("There is no master: {}", self.reason),
        }
    }
}

/// What is known of a node's data, in words.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Holding {
    pub node: Address,
    pub holds: String,
}

/// The settings in force, `SENTINEL SET` included.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SettingsStatus {
    pub quorum: usize,
    pub down_after_ms: u64,
    pub crash_after_ms: u64,
    pub failover_timeout_ms: u64,
    pub parallel_syncs: usize,
    pub fence: bool,
    pub durability: Durability,
    /// With fewer replicas in sync, writes are refused. 0 unless durability is replicated.
    pub min_acks: usize,
}

impl SettingsStatus {
    pub fn tuning(&self) -> Tuning {
        Tuning {
            quorum: self.quorum,
            down_after_ms: Some(self.down_after_ms),
            crash_after_ms: Some(self.crash_after_ms),
            failover_timeout_ms: Some(self.failover_timeout_ms),
            durability: Some(self.durability),
            min_acks: Some(self.min_acks).filter(|_| self.durability == Durability::Replicated),
        }
    }
}

/// The health of the link to a node or a peer.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct LinkStatus {
    pub connected: bool,
    pub pending_commands: usize,
    /// Age of the oldest unanswered probe; 0 if there is none.
    pub last_ping_sent_ms: u64,
    pub last_ok_ping_reply_ms: u64,
    pub last_ping_reply_ms: u64,
    pub sdown_ms: Option<u64>,
}

impl LinkStatus {
    pub fn is_up(&self) -> bool {
        self.connected && self.sdown_ms.is_none()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum NodeRole {
    Master,
    Replica,
}

/// A Redis node, as its latest INFO described it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct NodeStatus {
    pub address: Address,
    /// Empty until the node has answered INFO.
    pub run_id: String,
    pub link: LinkStatus,
    pub info_refresh_ms: Option<u64>,
    pub role_reported: NodeRole,
    pub role_reported_ms: u64,
    /// The master that a replica says it has.
    pub follows: Option<Address>,
    pub master_link_up: bool,
    pub master_link_down_ms: u64,
    pub priority: u32,
    pub offset: u64,
    /// How far a replica's acknowledgements trail the master, by the master's own account.
    pub lag_bytes: Option<u64>,
    /// For how long the oldest write that it lacks has been on the master, by the master's account.
    pub lag_ms: Option<u64>,
    /// The shortest round trip among the latest probes.
    pub round_trip_us: Option<u64>,
    /// This proxy counts its acknowledgements.
    pub in_sync: bool,
    /// It answers `MISCONF`.
    pub disk_fails: bool,
    /// False with `replica-announced no`: `SENTINEL REPLICAS` leaves such a replica out.
    pub announced: bool,
    /// Why this replica could not be promoted now.
    pub ineligible: Option<String>,
    /// Its part in this voter's failover, as Sentinel's flag: `promoted` or `reconf_*`.
    pub failover_flag: Option<String>,
    /// How many keys it has in all databases. An observer counts them only when it connects.
    pub keys: u64,
    /// The likely cause, if it has been told to follow the master and cannot.
    pub sync_fault: Option<String>,
    /// It has keys from before an empty node became the master, and is left alone.
    pub holds_only_copy: bool,
    /// The text of the latest INFO, for `SENTINEL INFO-CACHE`.
    #[serde(skip)]
    pub info: Option<Arc<str>>,
}

impl NodeStatus {
    pub fn lags(&self) -> bool {
        self.lag_ms
            .is_some_and(|lag| u128::from(lag) >= LAG_MAX.as_millis())
    }
}

/// Another voter.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct PeerStatus {
    pub id: String,
    pub address: Address,
    pub link: LinkStatus,
    pub last_hello_ms: u64,
    /// It has lately said that the master is down.
    pub master_down: bool,
    /// It has lately named the same master and config epoch as this process.
    pub confirms: bool,
    /// Whether it is standfast or a stock Sentinel, once it has answered.
    pub standfast: Option<bool>,
    pub tuning: Option<Tuning>,
    pub vote: Vote,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Vote {
    /// `None` before the first vote, and where only the epoch was kept.
    pub leader: Option<String>,
    pub epoch: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct FailoverStatus {
    /// Sentinel's `failover-state`, such as `wait_promotion`.
    pub state: String,
    pub epoch: u64,
    /// An operator asked for it.
    pub forced: bool,
    /// The master is alive and hands over without loss.
    pub switchover: bool,
    pub target: Option<Address>,
    pub elapsed_ms: u64,
}
