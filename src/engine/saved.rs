//! What a voter must remember across a restart: the contents of the state file.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::history::History;
use super::id::Id;
use super::in_sync::InSyncRecord;
use super::introduction::GlobalSetting;
use super::overrides::Override;
use super::request::Setting;
use super::rival::{Rival, UnheardWrites};
use super::sighting::Sighting;
use crate::config::Address;
use crate::status::Vote;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SavedState {
    pub id: Id,
    pub current_epoch: u64,
    pub masters: BTreeMap<String, SavedMaster>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub overrides: Vec<Override<GlobalSetting>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SavedMaster {
    #[serde(flatten)]
    pub hard_state: HardState,
    pub master: SavedNode,
    pub replicas: Vec<SavedNode>,
    pub peers: Vec<(Id, Address)>,
    /// The quorum given to `SENTINEL MONITOR`, for a master that the config file does not have.
    pub monitored: Option<usize>,
    pub overrides: Vec<Override<Setting>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub maintenance: Option<SavedMaintenance>,
    #[serde(default)]
    pub unheard_writes: UnheardWrites,
    #[serde(default)]
    pub rivals: Vec<Rival>,
    /// `None` in a file of format 1 or 2.
    #[serde(default)]
    pub in_sync: Option<InSyncRecord>,
    /// The nodes that `standfast forget` has dropped.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub retired: Vec<RetiredNode>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct RetiredNode {
    pub address: Address,
    /// The last process of ours there. A later one is a new node, which nobody has retired.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub member: Option<Id>,
}

/// The latest `standfast pause` or `resume`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SavedMaintenance {
    pub serial: u64,
    /// 0 once it has ended, so that a clock which is set back cannot revive it.
    pub until_unix_ms: u64,
}

/// What a voter has accepted and promised about one master.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct HardState {
    pub config_epoch: u64,
    /// So many voters have this config epoch that every later leader will hear of it.
    pub committed: bool,
    /// The master is no longer a guess from the configured nodes.
    pub settled: bool,
    /// It knows of every vote that an earlier voter in its place may have cast.
    pub voting: bool,
    pub vote: Vote,
    pub history: History,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SavedNode {
    pub address: Address,
    /// A master has listed it, or it has been the master. Other nodes are merely configured.
    pub listed: bool,
    pub was_master: bool,
    /// The last process here that was seen to belong to this deployment.
    pub member: Option<Id>,
    /// The last process here that was seen to catch up with the master. For as long as that one
    /// runs, it has every write that this node ever acknowledged.
    pub intact: Option<Id>,
    /// Kept because a node that acts as master does not report it.
    pub priority: u32,
    /// `None` until it has been seen with the master's data, and in a file of format 1.
    #[serde(default)]
    pub sighting: Option<Sighting>,
    /// The address by which it last followed the master. The voters may know that node by another.
    #[serde(default)]
    pub followed: Option<Address>,
}

impl SavedState {
    pub fn new(id: Id) -> Self {
        Self {
            id,
            current_epoch: 0,
            masters: BTreeMap::new(),
            overrides: Vec::new(),
        }
    }
}

impl SavedMaster {
    pub fn new(master: Address) -> Self {
        Self {
            hard_state: HardState::default(),
            master: SavedNode::new(master, false),
            replicas: Vec::new(),
            peers: Vec::new(),
            monitored: None,
            overrides: Vec::new(),
            maintenance: None,
            unheard_writes: UnheardWrites::None,
            rivals: Vec::new(),
            in_sync: None,
            retired: Vec::new(),
        }
    }

    pub fn nodes(&self) -> impl Iterator<Item = &SavedNode> {
        std::iter::once(&self.master).chain(&self.replicas)
    }
}

impl SavedNode {
    pub fn new(address: Address, listed: bool) -> Self {
        Self {
            address,
            listed,
            was_master: false,
            member: None,
            intact: None,
            priority: 100,
            sighting: None,
            followed: None,
        }
    }
}
