//! One client's conversation with Redis, whichever connections carry it.
//!
//! A [`Session`] is a state machine with no I/O and no clock. Its driver passes in what happened
//! through the `handle_*` methods, and then calls `poll_action` until that returns `None`, carrying
//! out each action before it asks for the next. That is one turn. `poll_timeout` then says when
//! the next turn is due if nothing else happens. Buffers belong to the driver, which lends them
//! through a [`Context`].
//!
//! `docs/session.md` lists the parts, and `transcripts` shows by example what a session does.

#![deny(clippy::disallowed_types)]

// What passes between the driver, the session and its parts.
mod action;
mod answer;
mod context;
mod cursors;
mod request;
mod unit;

// The parts, each of which owns its state.
mod amendment;
mod binding;
mod blocking;
mod client_state;
mod departure;
mod earlier_writes;
mod handshake;
mod hold;
mod input;
mod listening;
mod lookup;
mod outcomes;
mod pipeline;
mod refusal;
mod timer;
mod transaction;

// Decisions that read several parts and change none.
mod aftermath;
mod overview;
mod plan;
mod replies;

// The session, which keeps the order of a turn.
mod machine;

#[cfg(test)]
mod tests;

pub(crate) use action::{
    Action, Confirmation, FeedQuestion, HandshakeRequest, Lane, LinkRequest, Login, SideEffect,
    Ticket, TopicChange,
};
pub(crate) use context::{
    Alternative, Context, Embargo, Failure, LinkId, LinkLoss, LinkPhase, LinkView, NodeStatus,
    NodeView, PoolView, Pressure, Settings, Tier, Time,
};
pub(crate) use departure::Intake;
pub(crate) use lookup::{Cached, Reads};
pub(crate) use machine::Session;
