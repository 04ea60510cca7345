//! What the control plane shows of itself: a snapshot, and the stream of events.
//!
//! The snapshot is replaced before the events that explain a change are sent, and before a request
//! that caused it is answered. Ages are milliseconds, as of the moment the snapshot was taken.

mod board;
mod concerns;
mod event;
mod fleet;
mod snapshot;
mod tuning;

pub(crate) use board::{Roster, StatusBoard};
pub(crate) use concerns::{concerns, first_problem};
pub(crate) use event::Event;
pub(crate) use fleet::{Condition, Fleet, Presence, ProxyStatus};
pub(crate) use snapshot::{
    CertificateStatus, FailoverStatus, Holding, IntroductionStatus, LinkStatus, MasterStatus,
    NodeRole, NodeStatus, OutageStatus, PeerStatus, SettingsStatus, Status, Vote, unix_ms,
};
pub(crate) use tuning::{Difference, Tuning};
