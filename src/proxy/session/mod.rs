//! One client's conversation with Redis, whichever connections carry it.
//!
//! A [`Session`] is a state machine with no I/O and no clock. Its driver passes in what happened
//! through the `handle_*` methods, and then calls `poll_action` until that returns `None`, carrying
//! out each action before it asks for the next. That is one turn. `poll_timeout` then says when
//! the next turn is due if nothing else happens. Buffers belong to the driver, which lends them
//! through a [`Context`].
//!
//! `docs/session.md` has the states, and the invariants with the rules that keep them.

#![deny(clippy::disallowed_types)]

// What passes between a session and its driver.
mod action;
mod context;
mod request;

// The parts, each of which owns its state.
mod attachment;
mod binding;
mod client_state;
mod departure;
mod earlier_writes;
mod handshake;
mod hold;
mod input;
mod outcomes;
mod output;
mod pipeline;
mod progress;
mod subscriptions;
mod transaction;

// Decisions that change nothing.
mod local;
mod placement;
mod refusal;
mod resend;
mod unit;

// The session, which joins them. Each of these calls only those listed before it:
// `machine`, `describe`, `cursors`, `mark`, `resolve`, `conclude`, `respond`, `amendment`,
// `receive`, `plain`, `recover`, `listen`, `share`, `send`, `turn`.
mod amendment;
mod conclude;
mod cursors;
mod describe;
mod listen;
mod machine;
mod mark;
mod plain;
mod receive;
mod recover;
mod resolve;
mod respond;
mod send;
mod share;
mod turn;

pub(crate) use action::{
    Action, Confirmation, FeedQuestion, HandshakeRequest, LinkRequest, Login, Ticket, TopicChange,
    Traffic,
};
pub(crate) use context::{
    Alternative, Context, Failure, LinkId, LinkLoss, LinkPhase, LinkView, NodeView, PoolView,
    Pressure, Role, Settings, Status, Time,
};
pub(crate) use departure::Intake;
pub(crate) use machine::Session;
