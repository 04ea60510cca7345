//! The form in which clients travel to another process. A change here, or in any part of a session,
//! changes the hand-over's format.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::delivery::ReplyReader;
use super::visit::Visit;
use crate::proxy::backend::{ClientId, SuspendedLink, SuspendedNode};
use crate::proxy::buffer::Unwritten;
use crate::proxy::session::{LinkId, Session, Tier};

/// Clients of one node that go to one worker together. `S` is a session, or a reference to one.
#[derive(Serialize, Deserialize)]
pub(crate) struct Parcel<S = Session> {
    pub(super) node: Option<SuspendedNode>,
    /// The shared feed that all of them listen on.
    pub(super) feed: Option<PackedLink>,
    pub(super) clients: Vec<(SuspendedClient<S>, Option<PackedLink>)>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct SuspendedClient<S> {
    pub port: Tier,
    pub visit: Visit,
    pub session: S,
    pub input: Bytes,
    pub output: Unwritten,
}

pub(super) type PackedLink = (SuspendedLink, UnreadReplies);

/// What the driver has read from a link, and not yet passed on.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct UnreadReplies {
    pub reader: ReplyReader,
    pub bytes: Bytes,
}

/// Whose socket travels with a parcel. Both processes list these in the same order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum SocketOf<Unread = ()> {
    Client(ClientId),
    Link(LinkId, Unread),
}
