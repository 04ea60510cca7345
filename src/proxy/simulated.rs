//! What the simulator needs to drive the data plane in the driver's place.

pub(crate) use super::backend::{BackendId, ClientId, Connect};
pub(crate) use super::buffer::{Inbox, Outbox};
pub(crate) use super::command::CommandTable;
pub(crate) use super::exchanges::{Dial, ExchangeId};
pub(crate) use super::identity::{Credentials, Identity, Locality};
pub(crate) use super::limits::{CACHE_LEASE, SHUTDOWN_GRACE};
pub(crate) use super::multiplexer::{
    ClientIo, HandshakeOrder, Multiplexer, Next, Parcel, Read, ReplyReader, SocketOf, Task,
    UnreadReplies, Wake,
};
pub(crate) use super::opening::{ConnectError, LoggedIn, Opening, RECONNECT_PAUSE, log_in, verify};
pub(crate) use super::roll_call::Roll;
pub(crate) use super::session::{
    Failure, HandshakeRequest, LinkId, LinkPhase, Login, NodeStatus, Tier,
};
pub(crate) use super::shared::SharedState;
