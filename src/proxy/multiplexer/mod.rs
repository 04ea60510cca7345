//! One worker's whole data plane for one master, without its sockets and timers.
//!
//! The [`Multiplexer`] owns the tables of clients, links, pools and nodes. It runs each client's
//! session, carries out the actions that stay within those tables, and hands each reply to the
//! client that it is for. What needs I/O comes out as a [`Wake`] or a [`Task`]. The driver
//! and the simulator both run this same code.

#![deny(clippy::disallowed_types)]

mod assignment;
mod bypass;
mod client;
mod delivery;
mod fanout;
mod handshakes;
mod notices;
mod parcel;
mod resources;
mod search;
mod suspension;
mod tables;
mod turn;
mod visit;

pub(crate) use delivery::{Broken, ReplyReader};
pub(crate) use parcel::{Parcel, SocketOf, UnreadReplies};
pub(crate) use resources::Task;
pub(crate) use suspension::Obstacle;
pub(crate) use tables::{Multiplexer, Wake};
pub(crate) use turn::{ClientIo, HandshakeOrder, Next, Read, Replies};
pub(crate) use visit::{Arrival, Listing};
