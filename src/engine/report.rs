//! A voter's account of one master, from `SENTINEL MASTER`.

use serde::{Deserialize, Serialize};

use super::hello::{parse_address, parse_epoch};
use super::history::History;
use super::id::{Id, parse_id};
use super::in_sync::InSyncRecord;
use super::limits::PATIENCE;
use super::rival::{Rival, UnheardWrites};
use super::saved::RetiredNode;
use super::sighting::Sighting;
use crate::config::{Address, Durability};
use crate::status::Tuning;

/// The field that a standfast voter adds to Sentinel's record. Its value is a [`VoterState`] as JSON.
pub(super) const VOTER_STATE_FIELD: &str = "standfast-state";

pub(super) const VOTER_STATE_VERSION: u32 = 4;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Report {
    pub address: Address,
    pub run_id: Option<Id>,
    pub config_epoch: u64,
    /// The voters that it has met, itself included.
    pub voters: usize,
    /// Without durability, which is in `voter_state`.
    pub tuning: Tuning,
    pub activity: Activity,
    pub reaches_master: bool,
    /// `None` from a stock Sentinel.
    pub voter_state: Option<VoterState>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Activity {
    Idle,
    Candidate,
    /// Elected, and yet to name a master.
    Leading,
    /// Pointing the other nodes at the master that it named.
    Reconfiguring,
}

/// What a standfast voter tells beyond Sentinel's record.
///
/// A release shares a quorum with the one before it, so each must be able to read the other's. A
/// new field gets a default and raises the version.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct VoterState {
    pub version: u32,
    pub observer: bool,
    /// False for an observer, and for a voter that started without state and is still learning.
    pub voting: bool,
    /// Its config epoch, its vote and its replicas are on disk.
    pub saved: bool,
    /// Every later leader is bound to hear of this config epoch.
    pub committed: bool,
    pub vote_epoch: u64,
    pub min_acks: usize,
    pub history: History,
    /// Each with the run id that it last had, since voters may know a node by different names.
    pub replicas: Vec<(Address, Option<Id>)>,
    /// What it remembers of each node.
    pub nodes: Vec<NodeRecord>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub maintenance: Option<MaintenanceRecord>,
    #[serde(default)]
    pub unheard_writes: UnheardWrites,
    #[serde(default)]
    pub rivals: Vec<Rival>,
    #[serde(default)]
    pub in_sync: Option<InSyncRecord>,
    /// Its durability is not async.
    #[serde(default)]
    pub waits_for_replicas: bool,
    #[serde(default)]
    pub crash_after_ms: Option<u64>,
    /// The nodes that an operator has had it forget.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub retired: Vec<RetiredNode>,
    /// Only with `--members`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub members: Option<ListLengths>,
}

/// Each voter learns of a changed list of members at its own moment.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ListLengths {
    /// The length of its own list.
    pub listed: usize,
    /// Of the shortest list that it or one of its peers was last known to have.
    pub shortest: usize,
}

impl VoterState {
    pub fn durability(&self) -> Durability {
        match (self.min_acks, self.waits_for_replicas) {
            (1.., _) => Durability::Replicated,
            (0, true) => Durability::InSync,
            (0, false) => Durability::Async,
        }
    }
}

/// The latest `standfast pause` or `resume`. It gives no moment, since the voters' clocks differ.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct MaintenanceRecord {
    pub serial: u64,
    pub remaining_ms: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct NodeRecord {
    pub address: Address,
    pub was_master: bool,
    /// See `SavedNode::intact`.
    #[serde(default)]
    pub intact: Option<Id>,
    pub sighting: Option<Sighting>,
    /// Only the voter that has changed the node's role can know it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rewrite_error: Option<String>,
}

impl Report {
    /// `named` is the reply to `SENTINEL GET-MASTER-ADDR-BY-NAME`, asked right after `record`.
    pub fn parse(record: &[&str], named: &[&str]) -> Option<Self> {
        let field = |name: &str| {
            let pair = record.chunks_exact(2).find(|pair| pair[0] == name);
            pair.map(|pair| pair[1])
        };
        let number = |name| field(name)?.parse::<u32>().ok();
        let flags = field("flags")?;
        let flagged = |flag| flags.split(',').any(|set| set == flag);
        let activity = match field("failover-state") {
            _ if !flagged("failover_in_progress") => Activity::Idle,
            Some("wait_start") => Activity::Candidate,
            Some("reconf_slaves" | "update_config") => Activity::Reconfiguring,
            _ => Activity::Leading,
        };
        let voter_state: Option<VoterState> = field(VOTER_STATE_FIELD)
            .map(serde_json::from_str)
            .transpose()
            .ok()?;
        // Until its failover ends, a stock leader pairs the new epoch with the old master.
        let (address, run_id) = if voter_state.is_none() && activity == Activity::Reconfiguring {
            (parse_address(named.first()?, named.get(1)?)?, None)
        } else {
            (
                parse_address(field("ip")?, field("port")?)?,
                parse_id(field("runid")?),
            )
        };
        let awaited = u128::from(number("last-ping-sent").unwrap_or(u32::MAX));
        Some(Self {
            address,
            run_id,
            config_epoch: parse_epoch(field("config-epoch")?)?,
            voters: number("num-other-sentinels")? as usize + 1,
            tuning: Tuning {
                quorum: number("quorum")? as usize,
                down_after_ms: number("down-after-milliseconds").map(u64::from),
                crash_after_ms: voter_state.as_ref().and_then(|it| it.crash_after_ms),
                failover_timeout_ms: number("failover-timeout").map(u64::from),
                ..Tuning::default()
            },
            activity,
            reaches_master: !flagged("s_down")
                && !flagged("disconnected")
                && awaited < PATIENCE.as_millis(),
            voter_state,
        })
    }

    pub fn is_voting(&self) -> bool {
        self.voter_state.as_ref().is_none_or(|state| state.voting)
    }

    /// Whether its config epoch can no longer be lost. A stock Sentinel does not tell, and serves it.
    pub fn is_committed(&self) -> bool {
        (self.voter_state.as_ref()).is_none_or(|state| state.committed)
    }

    pub fn in_sync(&self) -> Option<&InSyncRecord> {
        self.voter_state.as_ref()?.in_sync.as_ref()
    }

    /// The last epoch in which it voted, as far as it tells.
    pub fn vote_epoch(&self) -> u64 {
        self.voter_state.as_ref().map_or(0, |it| it.vote_epoch)
    }

    /// It will remember this report, and has helped no leader after `epoch`.
    pub fn is_bound_to(&self, epoch: u64) -> bool {
        match &self.voter_state {
            Some(state) => state.voting && state.saved && state.vote_epoch <= epoch,
            None => self.activity != Activity::Leading,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stock(extra: &str) -> Option<Report> {
        let record = format!(
            "{extra} ip 10.0.0.1 port 6379 runid r1 flags master last-ping-sent 0 \
             config-epoch 4 num-other-sentinels 2 quorum 2"
        );
        let record: Vec<_> = record.split_whitespace().collect();
        Report::parse(&record, &["10.0.0.2", "6379"])
    }

    #[test]
    fn a_stock_leader_is_taken_at_its_new_master() {
        assert_eq!(stock("").unwrap().address.host(), "10.0.0.1");
        let leader =
            stock("flags master,failover_in_progress failover-state reconf_slaves").unwrap();
        assert_eq!((leader.address.host(), &leader.run_id), ("10.0.0.2", &None));
    }

    #[test]
    fn the_state_of_the_last_or_the_next_release_is_read() {
        let first = r#""observer":false,"voting":true,"saved":true,"committed":true,"vote_epoch":4,
            "min_acks":0,"history":{"run_id":"r1","restarts":0,"segments":[],"branches":[]},
            "replicas":[["10.0.0.2:6379","r2"]],"nodes":[]"#
            .replace([' ', '\n'], "");
        for (added, version) in [
            (r#","version":3"#, 3),
            (r#","version":9,"unheard_of":[1]"#, 9),
        ] {
            let report = stock(&format!("standfast-state {{{first}{added}}}")).unwrap();
            let state = report.voter_state.unwrap();
            assert_eq!((state.version, state.vote_epoch), (version, 4));
        }
    }

    #[test]
    fn a_voter_whose_state_is_unreadable_is_not_taken_for_stock() {
        assert_eq!(stock("standfast-state {}"), None);
    }
}
