//! What the proxy knows of Redis's commands.

mod blocking;
pub(crate) mod clients;
mod cost;
mod cursor;
mod keys;
mod kind;
mod modules;
mod names;
mod noop;
mod pops;
mod pure_reads;
mod table;
mod topic;

pub(crate) use blocking::BlockingCall;
pub(crate) use cursor::CursorTag;
pub(crate) use kind::{Channels, Kind};
pub(crate) use noop::{CHANNEL_PREFIX, Noop, is_caught_mark};
pub(crate) use pops::is_pop;
pub(crate) use pure_reads::PureRead;
pub(crate) use table::CommandTable;
pub(crate) use topic::{Topic, heading};
