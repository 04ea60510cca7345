//! What a voter saves, and tells the others, of the in-sync set.
//!
//! Each voter keeps a record of its own, which says two things:
//!
//! - **What it grants.** A proxy counts a replica's acknowledgement, or waits for none, only while
//!   half of the voters grant that.
//! - **What it vouches for.** Every write that was acknowledged on its grant is on enough of its
//!   members, unless the master has been alone.
//!
//! A leader satisfies the records of a majority. That majority has a voter in common with the half
//! that granted any write, so the voters never have to agree on one set.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::id::Id;
use crate::config::Address;

/// How long a proxy may act on a grant, from when it asked for the report. Two polls fit in it.
pub(super) const GRANT_LEASE: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct InSyncRecord {
    /// The master is one of them.
    pub members: Vec<Member>,
    pub alone: Alone,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Member {
    pub address: Address,
    /// The process that was there when it joined.
    pub run_id: Option<Id>,
    pub standing: Standing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Standing {
    /// Its acknowledgements may be counted.
    Counted,
    /// Its acknowledgements do not count, but it may hold a write that the other replicas lack.
    Uncounted,
    /// It has stopped or lost its data, and the others have since been seen with all that it had.
    Relieved,
}

/// Whether the master may acknowledge writes that no replica has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Alone {
    #[default]
    No,
    Granted,
    /// The grant has ended, but some of its writes may still be on the master only.
    Withdrawn,
}
