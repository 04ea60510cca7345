//! What the proxy knows of Redis's commands.

mod blocking;
pub(crate) mod clients;
mod cost;
mod cursor;
mod kind;
mod marker;
mod modules;
mod pops;
mod table;
mod topic;

pub(crate) use blocking::BlockingCall;
pub(crate) use cursor::CursorTag;
pub(crate) use kind::{Channels, Kind};
pub(crate) use marker::{CHANNEL_PREFIX, Marker, is_caught_marker};
pub(crate) use pops::is_pop;
pub(crate) use table::CommandTable;
pub(crate) use topic::{Topic, heading};
