//! Keeps a change of master from losing messages, and a planned one from breaking watches.
//!
//! Redis gives a message only to those who are subscribed at that moment. So subscribers must stay on
//! the old master until nobody publishes there, and nobody may publish on the new one until they have
//! arrived. That concerns every proxy, also observers that no voter knows. They all meet on the new
//! master: each worker has put itself on some *rolls* there while the node was still a replica, and
//! strikes itself off as its clients move. Every worker counts who is left.

#![deny(clippy::disallowed_types)]

mod call;
mod notice;
mod presence;
mod rolls;
mod tally;

pub(crate) use call::RollCall;
pub(crate) use rolls::{Roll, Rolls};
