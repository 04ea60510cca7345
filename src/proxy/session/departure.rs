//! How a client is closed: at once, or after a grace at a shutdown or on an operator's word.
//!
//! Closing the link of a blocked pop can lose an item, because Redis may serve the pop and then
//! drop the reply with the connection. That is so even if only the sending side is closed. So the
//! pop is ended with `CLIENT UNBLOCK`, and its link is read until either the item or the
//! cancellation has come.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::action::{Action, Login};
use super::client_state::ClientState;
use super::context::{LinkView, Time};
use super::handshake::Handshake;
use super::pipeline::{Mode, Pipeline};
use super::request::{Form, Request};
use super::timer::Timer;
use crate::metrics::proxy::{Closure, ProxyMetrics};
use crate::proxy::limits::{KILL_GRACE, SHUTDOWN_GRACE};
use crate::resp::view;

/// `CLIENT UNBLOCK` misses a pop that is still on its way, or that a pause of writes holds back.
const UNBLOCK_PAUSE: Duration = Duration::from_millis(100);

const CANCELLED: &[u8] = b"-UNBLOCKED client unblocked via CLIENT UNBLOCK";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Cause {
    /// The client's requests are finished first.
    Shutdown,
    /// Only the outcome of its pop is awaited.
    Kill,
}

/// Who asks Redis to cancel the pop. Each takes over when Redis refuses the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Asker {
    Proxy,
    Client,
    Nobody,
}

/// What the session must do next.
pub(super) enum Move {
    Close,
    Unblock(Action),
    /// The pop cannot be cancelled. Treat the client as having closed its side.
    HangUp,
}

/// What one read from the client's socket has shown.
#[derive(Clone, Copy)]
pub(crate) struct Intake {
    pub has_brought_bytes: bool,
    /// A request has begun to arrive, and is not whole.
    pub is_amid_request: bool,
}

/// The parts of the session that a departure goes by.
pub(super) struct ClientView<'a> {
    pub pipeline: &'a Pipeline,
    pub state: &'a ClientState,
    pub link: Option<&'a LinkView<'a>>,
    /// The client has closed its side, or a reply is partly in. Either ends a block by itself.
    pub is_block_ending: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Departure {
    /// Nothing more is read or sent. The socket closes once the output is written.
    is_closing: bool,
    /// Why the client has been given a grace, if it has.
    cause: Option<Cause>,
    /// When the grace ends. It begins when the time is first known.
    deadline: Option<Time>,
    is_overdue: bool,
    /// `None` until a pop is to be cancelled.
    asker: Option<Asker>,
    ask_again_at: Time,
}

impl Departure {
    #[inline]
    pub fn is_closing(&self) -> bool {
        self.is_closing
    }

    /// Whether the client has been given a grace.
    #[inline]
    pub fn has_begun(&self) -> bool {
        self.cause.is_some()
    }

    #[inline]
    pub fn is_shutdown(&self) -> bool {
        self.cause == Some(Cause::Shutdown)
    }

    pub fn close(&mut self, reason: Closure, metrics: &ProxyMetrics) {
        if !std::mem::replace(&mut self.is_closing, true) {
            metrics.closed(reason).inc();
        }
    }

    /// For an end that the client asked for or would also meet on Redis, which no metric counts.
    pub fn close_quietly(&mut self) {
        self.is_closing = true;
    }

    /// The socket is being closed, so no grace is left.
    pub fn end(&mut self) {
        (self.is_closing, self.cause) = (true, None);
    }

    pub fn begin_shutdown(&mut self) {
        self.cause.get_or_insert(Cause::Shutdown);
    }

    /// Returns whether the client is closed at once. One that is popping gets a grace, once.
    pub fn kill(&mut self, is_popping: bool, metrics: &ProxyMetrics) -> bool {
        if self.cause == Some(Cause::Kill) {
            return false;
        }
        let has_grace = is_popping && !self.is_closing;
        self.close(Closure::Killed, metrics);
        if has_grace {
            *self = Self::default();
            self.cause = Some(Cause::Kill);
        }
        !has_grace
    }

    /// Whether the client is to be read no more. A transaction gets the grace to finish. So does a
    /// request that has partly arrived, counted from its latest bytes.
    pub fn ends_input(
        &mut self,
        intake: Intake,
        is_in_transaction: bool,
        timer: &mut Timer,
    ) -> bool {
        if intake.has_brought_bytes && intake.is_amid_request {
            self.deadline = None;
        }
        self.advance(timer);
        let is_midway = intake.is_amid_request || is_in_transaction;
        self.has_begun() && !intake.has_brought_bytes && (!is_midway || self.is_overdue)
    }

    /// Whether the socket is to be closed even though the client has not read all of its output.
    pub fn abandons_output(&self, is_listening: bool) -> bool {
        self.is_overdue && (self.cause == Some(Cause::Kill) || is_listening)
    }

    /// Whether Redis says with this reply that the pop has taken nothing.
    pub fn is_cancellation(&self, reply: &[u8]) -> bool {
        self.asker.is_some() && reply.starts_with(CANCELLED)
    }

    /// Returns whether the grace is over.
    pub fn advance(&mut self, timer: &mut Timer) -> bool {
        let grace = match self.cause {
            None => return false,
            Some(Cause::Shutdown) => SHUTDOWN_GRACE,
            Some(Cause::Kill) => KILL_GRACE,
        };
        self.is_overdue = timer.has_passed(*self.deadline.get_or_insert(timer.now() + grace));
        self.is_overdue
    }

    /// `None` if the session goes on as usual.
    pub fn plan(
        &mut self,
        client: &ClientView,
        handshake: &mut Handshake,
        timer: &mut Timer,
    ) -> Option<Move> {
        let is_killed = self.cause.filter(|_| !self.is_closing)? == Cause::Kill;
        let pipeline = client.pipeline;
        // Nothing may follow a pop that was to be cancelled, since a late UNBLOCK could hit it.
        let awaits_only_pop = is_killed || self.asker.is_some();
        if awaits_only_pop && !pipeline.is_blocked() || is_killed && self.is_overdue {
            return Some(Move::Close);
        } else if client.is_block_ending {
            return None;
        }
        let Some(sent) = pipeline.sole_block() else {
            let is_dropped = |next: &Request| next.takes_item() || self.is_overdue;
            return unsent_block(client)
                .is_some_and(is_dropped)
                .then_some(Move::Close);
        };
        let link = client.link?;
        if !sent.takes_item() {
            self.is_overdue.then_some(Move::Close)
        } else if sent.end > link.outbox.written() {
            Some(Move::Close)
        } else if pipeline.in_flight() > 1 {
            // It may not have reached the pop yet.
            None
        } else {
            self.cancel(link.connection_id, client.state, handshake, timer)
        }
    }

    fn cancel(
        &mut self,
        connection: Option<u64>,
        state: &ClientState,
        handshake: &mut Handshake,
        timer: &mut Timer,
    ) -> Option<Move> {
        let asker = self.asker.get_or_insert(Asker::Proxy);
        match handshake.take_answer() {
            None if handshake.is_asked() => return None,
            None => {}
            Some(Ok(reply)) if !view::is_error(&reply) || view::is_temporary_error(&reply) => {
                self.ask_again_at = timer.now() + UNBLOCK_PAUSE;
            }
            Some(_) if *asker == Asker::Proxy => *asker = Asker::Client,
            Some(_) => *asker = Asker::Nobody,
        }
        let (connection, login) = match (connection, *asker) {
            (Some(id), Asker::Proxy) => (id, Login::Proxy),
            (Some(id), Asker::Client) => (id, Login::Client(state.identity().credentials.clone())),
            // A pop on a busy queue is served within the grace. One on a quiet queue is unlikely to be
            // served just as it is closed.
            _ => {
                return (self.is_overdue || self.cause == Some(Cause::Kill))
                    .then_some(Move::HangUp);
            }
        };
        timer
            .has_passed(self.ask_again_at)
            .then(|| Move::Unblock(handshake.ask_to_unblock(connection, login)))
    }
}

/// The blocking command that would be sent next, if nothing is in flight.
fn unsent_block<'a>(client: &ClientView<'a>) -> Option<&'a Request> {
    let pipeline = client.pipeline;
    let would_block = pipeline.in_flight() == 0
        && pipeline.mode() != Mode::Relayed
        && !client.state.transaction().is_open();
    let next = pipeline.next_unsent();
    next.filter(|next| would_block && next.form == Form::Whole && next.kind.blocks())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ends_input(
        departure: &mut Departure,
        now: Time,
        (has_brought_bytes, is_amid_request): (bool, bool),
        is_in_transaction: bool,
    ) -> bool {
        let mut timer = Timer::default();
        timer.set(now);
        departure.begin_shutdown();
        let intake = Intake {
            has_brought_bytes,
            is_amid_request,
        };
        departure.ends_input(intake, is_in_transaction, &mut timer)
    }

    const QUIET: (bool, bool) = (false, false);
    const REQUEST: (bool, bool) = (true, false);
    const PART: (bool, bool) = (true, true);
    const STALLED_PART: (bool, bool) = (false, true);

    #[test]
    fn a_transaction_gets_one_grace_however_busy_it_is() {
        let departure = &mut Departure::default();
        assert!(!ends_input(departure, Time::ZERO, QUIET, true));
        assert!(!ends_input(departure, SHUTDOWN_GRACE / 2, REQUEST, true));
        assert!(!ends_input(departure, SHUTDOWN_GRACE / 2, QUIET, true));
        assert!(ends_input(departure, SHUTDOWN_GRACE, QUIET, true));
    }

    #[test]
    fn a_request_is_read_for_as_long_as_it_keeps_coming() {
        let departure = &mut Departure::default();
        for now in [0, 1, 2].map(|graces| SHUTDOWN_GRACE * graces) {
            assert!(!ends_input(departure, now, PART, false));
            assert!(!ends_input(departure, now, STALLED_PART, false));
        }
        let late = SHUTDOWN_GRACE * 3;
        assert!(ends_input(departure, late, STALLED_PART, false));
    }
}
