//! Everything that the engine announces, and Sentinel's words for it. Clients and scripts parse
//! these words, so a name or a payload never changes. Only `detail` is free text.

use std::sync::Arc;

use crate::config::Address;
use crate::route::HoldReason;

/// An event in words, before the driver has numbered and dated it.
#[derive(Clone, Debug)]
pub(crate) struct Notice {
    pub name: &'static str,
    pub payload: String,
    pub detail: Option<String>,
    pub master: Option<Arc<str>>,
}

/// The master that an event concerns, by name and by its present address.
#[derive(Clone, Copy)]
pub(super) struct EventMaster<'a> {
    pub name: &'a Arc<str>,
    pub address: &'a Address,
}

/// Sentinel's word for a process that it watches.
#[derive(PartialEq)]
pub(super) enum Instance {
    Master,
    Replica(Address),
    Voter(Option<Arc<str>>, Address),
}

/// An event that concerns no master in particular.
pub(super) enum ProcessEvent {
    NewEpoch(u64),
    TiltEntered,
    TiltExited,
    /// From outside the engine, such as `-script-error`.
    Relayed(&'static str, String),
}

pub(super) enum Event {
    Monitor {
        quorum: usize,
    },
    MonitorEnded,
    Set {
        name: &'static str,
        value: String,
    },
    Reset,
    Paused,
    Resumed,

    ReplicaFound(Instance),
    ReplicaForgotten(Instance),
    Reboot(Instance),
    RoleChange {
        node: Instance,
        is_master: bool,
    },
    VoterFound(Instance),
    VoterMoved {
        id: Arc<str>,
        to: Address,
    },
    VoterReplaced(Instance),
    VoterForgotten(Instance),

    /// With the reason, for a master.
    Sdown(Instance, Option<&'static str>),
    SdownCleared(Instance),
    Odown {
        agreeing: usize,
        quorum: usize,
    },
    OdownCleared,

    TryFailover,
    Vote {
        candidate: Arc<str>,
        epoch: u64,
    },
    Elected,
    Selecting,
    /// With what the choice gives up if a person made it, or with its reason if that is unusual.
    Selected(Instance, Option<String>),
    SendingPromotion(Instance),
    AwaitingPromotion(Instance),
    Promoted(Instance),
    Reconfiguring,
    ReconfigurationSent(Instance),
    /// Without regard for `parallel_syncs`, since `failover_timeout` has passed.
    ReconfigurationSentLate(Instance),
    ReconfigurationInProgress(Instance),
    ReconfigurationDone(Instance),
    FailoverTimedOut,
    FailoverEnded,
    Aborted(Abort),

    ConfigUpdateFrom(Instance),
    SwitchMaster {
        to: Address,
    },
    Reaffirmed {
        epoch: u64,
    },
    ConvertedToReplica(Instance),
    ReplicaRepointed(Instance),
    Hold(HoldReason),
    HoldCleared,
}

/// Why a failover has ended without a new master.
pub(super) enum Abort {
    NoElection,
    TooFewVotes {
        won: usize,
        needed: usize,
    },
    VotersLost,
    OwnLaterElection,
    OtherLaterElection,
    Superseded,
    Reset,
    MonitorEnded,

    /// The selection refused, for this reason.
    NoMaster(String),
    NoFollower,
    UnfitTarget(Address, String),

    TimedOut,
    TargetLags,
    /// A switchover's target failed after the master had stepped down, which has stepped up again.
    RolledBack,
    MasterIsBack,

    MasterSilent,
    MasterAnswersOthers,
    /// This voter was asked to lead, because the master answers it.
    DelegateFailed(Address),
    MasterWentDown,
    MasterRefusesPause(String),
    MasterRefusesHandOver,
}

impl ProcessEvent {
    pub fn into_notice(self) -> Notice {
        let (name, payload) = match self {
            Self::NewEpoch(epoch) => ("+new-epoch", epoch.to_string()),
            Self::TiltEntered => ("+tilt", "#tilt mode entered".to_owned()),
            Self::TiltExited => ("-tilt", "#tilt mode exited".to_owned()),
            Self::Relayed(name, payload) => (name, payload),
        };
        Notice {
            name,
            payload,
            detail: None,
            master: None,
        }
    }
}

impl Event {
    pub fn into_notice(self, subject: EventMaster) -> Notice {
        let (name, payload) = self.name_and_payload(subject);
        let detail = match self {
            Self::Sdown(_, fault) => fault.map(str::to_owned),
            Self::Selected(_, loss) => loss,
            Self::Aborted(abort) => Some(abort.describe()),
            Self::Hold(hold) => Some(hold.to_string()),
            _ => None,
        };
        Notice {
            name,
            payload,
            detail,
            master: Some(Arc::clone(subject.name)),
        }
    }

    fn name_and_payload(&self, subject: EventMaster) -> (&'static str, String) {
        let of = |instance: &Instance| instance.describe(subject);
        let master = of(&Instance::Master);
        match self {
            Self::Monitor { quorum } => ("+monitor", format!("{master} quorum {quorum}")),
            Self::MonitorEnded => ("-monitor", master),
            Self::Set { name, value } => ("+set", format!("{master} {name} {value}")),
            Self::Reset => ("+reset-master", master),
            Self::Paused => ("+pause", master),
            Self::Resumed => ("-pause", master),

            Self::ReplicaFound(node) => ("+slave", of(node)),
            Self::ReplicaForgotten(node) => ("-slave", of(node)),
            Self::Reboot(node) => ("+reboot", of(node)),
            Self::RoleChange { node, is_master } => {
                let is_expected = *is_master == (*node == Instance::Master);
                let name = if is_expected {
                    "+role-change"
                } else {
                    "-role-change"
                };
                let role = if *is_master { "master" } else { "slave" };
                (name, format!("{} new reported role is {role}", of(node)))
            }
            Self::VoterFound(voter) => ("+sentinel", of(voter)),
            Self::VoterMoved { id, to } => (
                "+sentinel-address-switch",
                format!("{master} ip {} port {} for {id}", to.host(), to.port()),
            ),
            Self::VoterReplaced(voter) => ("+sentinel-invalid-addr", of(voter)),
            Self::VoterForgotten(voter) => ("-sentinel", of(voter)),

            Self::Sdown(instance, _) => ("+sdown", of(instance)),
            Self::SdownCleared(instance) => ("-sdown", of(instance)),
            Self::Odown { agreeing, quorum } => {
                ("+odown", format!("{master} #quorum {agreeing}/{quorum}"))
            }
            Self::OdownCleared => ("-odown", master),

            Self::TryFailover => ("+try-failover", master),
            Self::Vote { candidate, epoch } => ("+vote-for-leader", format!("{candidate} {epoch}")),
            Self::Elected => ("+elected-leader", master),
            Self::Selecting => ("+failover-state-select-slave", master),
            Self::Selected(node, _) => ("+selected-slave", of(node)),
            Self::SendingPromotion(node) => ("+failover-state-send-slaveof-noone", of(node)),
            Self::AwaitingPromotion(node) => ("+failover-state-wait-promotion", of(node)),
            Self::Promoted(node) => ("+promoted-slave", of(node)),
            Self::Reconfiguring => ("+failover-state-reconf-slaves", master),
            Self::ReconfigurationSent(node) => ("+slave-reconf-sent", of(node)),
            Self::ReconfigurationSentLate(node) => ("+slave-reconf-sent-be", of(node)),
            Self::ReconfigurationInProgress(node) => ("+slave-reconf-inprog", of(node)),
            Self::ReconfigurationDone(node) => ("+slave-reconf-done", of(node)),
            Self::FailoverTimedOut => ("+failover-end-for-timeout", master),
            Self::FailoverEnded => ("+failover-end", master),
            Self::Aborted(abort) => (abort.name(), master),

            Self::ConfigUpdateFrom(voter) => ("+config-update-from", of(voter)),
            Self::SwitchMaster { to } => {
                let (name, from, to) = (subject.name, spaced(subject.address), spaced(to));
                ("+switch-master", format!("{name} {from} {to}"))
            }
            Self::Reaffirmed { epoch } => ("+config-reaffirmed", format!("{master} epoch {epoch}")),
            Self::ConvertedToReplica(node) => ("+convert-to-slave", of(node)),
            Self::ReplicaRepointed(node) => ("+fix-slave-config", of(node)),
            Self::Hold(_) => ("+hold", master),
            Self::HoldCleared => ("-hold", master),
        }
    }
}

impl Instance {
    fn describe(&self, subject: EventMaster) -> String {
        let master = format!("{} {}", subject.name, spaced(subject.address));
        match self {
            Self::Master => format!("master {master}"),
            Self::Replica(address) => format!("slave {address} {} @ {master}", spaced(address)),
            Self::Voter(id, address) => {
                let id = id.as_deref().unwrap_or("?");
                format!("sentinel {id} {} @ {master}", spaced(address))
            }
        }
    }
}

impl Abort {
    fn name(&self) -> &'static str {
        match self {
            Self::NoElection
            | Self::TooFewVotes { .. }
            | Self::VotersLost
            | Self::OwnLaterElection
            | Self::OtherLaterElection
            | Self::Superseded
            | Self::Reset
            | Self::MonitorEnded => "-failover-abort-not-elected",
            Self::NoMaster(_) | Self::NoFollower | Self::UnfitTarget(..) => {
                "-failover-abort-no-good-slave"
            }
            Self::TimedOut | Self::TargetLags | Self::RolledBack => "-failover-abort-slave-timeout",
            Self::MasterIsBack => "-failover-abort-master-is-back",
            Self::MasterSilent
            | Self::MasterAnswersOthers
            | Self::DelegateFailed(_)
            | Self::MasterWentDown
            | Self::MasterRefusesPause(_)
            | Self::MasterRefusesHandOver => "-failover-abort-master-timeout",
        }
    }

    fn describe(self) -> String {
        match self {
            Self::NoElection => "no election could be held".into(),
            Self::TooFewVotes { won, needed } => {
                format!("it has {won} of the {needed} votes needed")
            }
            Self::VotersLost => "too few voters still answer".into(),
            Self::OwnLaterElection => "a new election begins".into(),
            Self::OtherLaterElection => "another voter stands in a later epoch".into(),
            Self::Superseded => "another leader has named the master".into(),
            Self::Reset => "the master was reset".into(),
            Self::MonitorEnded => "the master is no longer monitored".into(),
            Self::NoMaster(reason) => reason,
            Self::NoFollower => "no suitable replica answers and follows the master".into(),
            Self::UnfitTarget(address, reason) => format!("{address} cannot take over: {reason}"),
            Self::TimedOut => "failover_timeout has passed".into(),
            Self::TargetLags => "the replica did not catch up in time".into(),
            Self::RolledBack | Self::MasterIsBack => "the master stays".into(),
            Self::MasterSilent => "the master does not answer".into(),
            Self::MasterAnswersOthers => {
                "the master does not answer this voter, but answers others".into()
            }
            Self::DelegateFailed(voter) => format!(
                "the master does not answer this voter, and voter {voter} has not moved it: see its log"
            ),
            Self::MasterWentDown => "the master went down".into(),
            Self::MasterRefusesPause(reason) => format!("the master cannot be paused: {reason}"),
            Self::MasterRefusesHandOver => "the master did not step down".into(),
        }
    }
}

fn spaced(address: &Address) -> String {
    format!("{} {}", address.host(), address.port())
}
