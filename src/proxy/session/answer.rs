//! An answer that the proxy gives in Redis's place.

use bytes::Bytes;

use super::client_state::ReplyMode;
use crate::resp::ProtocolError;

pub(super) const OK: Bytes = Bytes::from_static(b"+OK\r\n");
pub(super) const QUEUED: Bytes = Bytes::from_static(b"+QUEUED\r\n");
pub(super) const IN_DOUBT: Bytes = Bytes::from_static(
    b"-INDOUBT the connection to Redis was lost; this command may or may not have run\r\n",
);

/// It answers the next request, and is given only while nothing is in flight.
pub(super) enum LocalAnswer {
    /// What Redis would have said.
    Reply(Bytes),
    /// An error that Redis knows nothing of, so that an open transaction must not commit.
    Error(Bytes),
    /// An error after which the client is closed, because its later requests depend on this one.
    FatalError(Bytes),
    /// An error for a request that is still arriving. It is given after the last piece.
    UploadError(Bytes),
    InDoubt,
    /// The request gets no reply.
    Silence,
    SetReplyMode(ReplyMode),
    /// The client gets these bytes and is closed, as it would be by Redis.
    Farewell(Bytes),
    /// The client speaks HTTP, and is closed without a word.
    HangUp,
    Malformed(ProtocolError),
}
