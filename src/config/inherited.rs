//! The state in a `sentinel.conf`.

use std::collections::BTreeMap;

use super::address::Address;

/// What a stock Sentinel knew when it stopped.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Inherited {
    pub id: Option<String>,
    pub current_epoch: u64,
    pub masters: BTreeMap<String, InheritedMaster>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct InheritedMaster {
    pub address: Address,
    pub config_epoch: u64,
    /// The last epoch in which it voted. Sentinel does not save for whom.
    pub leader_epoch: u64,
    pub replicas: Vec<Address>,
    /// Each other voter's id and address.
    pub peers: Vec<(String, Address)>,
}
