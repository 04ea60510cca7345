//! One worker's tables of a master's nodes, of the links to them, and of the pools and feeds
//! that those links belong to. Entries refer to each other by id, and nothing here does I/O.

#![deny(clippy::disallowed_types)]

mod feed;
mod feeds;
mod ids;
mod link;
mod links;
mod nodes;
mod pool;

pub(crate) use feeds::Feeds;
pub(crate) use ids::{BackendId, ClientId, PoolId};
pub(crate) use link::{Link, Recipient, SuspendedLink};
pub(crate) use links::{Connect, LinkEvent, LinkUsers, Links};
pub(crate) use nodes::{Backend, Nodes, SuspendedNode};
pub(crate) use pool::Pools;
