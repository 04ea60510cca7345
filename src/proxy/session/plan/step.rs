//! The steps of a turn.

use crate::metrics::proxy::Closure;
use crate::proxy::command::{CursorTag, Noop};
use crate::proxy::receipts::Batch;
use crate::proxy::session::action::{Action, Lane, LinkRequest};
use crate::proxy::session::answer::LocalAnswer;
use crate::proxy::session::context::Time;

pub(in crate::proxy::session) enum Step {
    /// Nothing can be done until a reply, more input or room in the output.
    Rest,
    /// The same, but only until this time.
    RestUntil(Time),
    /// The client lacks a node, a link or an answer, so its next request is held and may expire.
    Wait,
    /// The driver must do this first.
    Ask(Action),

    /// Answer the next request without sending it.
    Answer(LocalAnswer),
    AskHandshake,
    ConcludeHandshake,
    AskFeed,
    Acquire(LinkRequest),
    /// Send the run of units that this shared link can take.
    Share(Lane),
    /// Send this on the client's own link.
    Send(Outgoing),
    /// Make the next request a part of this batch, without a mark.
    SetBatch(Batch),
    /// Drop the records of requests in flight, to make room for more.
    ForgetSent,
    FollowCursor(CursorTag),

    RestoreFeed,
    /// Ask something whose reply comes behind all the messages that the feed still has to bring.
    DrainFeed,
    LeaveFeed,
    /// Give back a link that is no longer needed.
    LeaveLink,
    /// Close the link, so that the next one starts afresh.
    DropLink,
    /// The link has only part of the client's state. Close it, and try another after a pause.
    PostponeRestoration,

    SettleRefusal,
    SettleStranded,
    AskForVerdict,
    GiveUpDoubt,

    Close(Closure),
    /// Close a subscriber that has fallen too far behind.
    Overflow,
    /// Give up all that a closing client has.
    Finish,
}

#[derive(Clone, Copy)]
pub(in crate::proxy::session) enum Outgoing {
    /// What the link lacks of the client's state.
    Restoration,
    /// What makes the WAIT that is next speak for writes that went over other links.
    Noop(Noop),
    Request,
    /// The next request, with what is left of its timeout.
    BlockingRequest,
    /// The next request or piece, for which no reply is expected.
    Unpaired,
}

impl Step {
    #[inline]
    pub fn needs_time(&self) -> bool {
        matches!(self, Self::Wait | Self::Send(Outgoing::BlockingRequest))
    }
}
