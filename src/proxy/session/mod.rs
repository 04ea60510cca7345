//! One client's conversation with Redis, whichever connections carry it.
//!
//! A request passes from `intake` into the `queue`, is sent by `dispatch`, and stays queued until
//! `replies` has answered it into `output`. `state` learns from those replies what the client has
//! set up. `hold` bounds the wait for a connection; `refusal` and `recovery` decide what may be
//! sent again, and `local` answers the rest. All of a client's unanswered requests are on one
//! connection, which keeps them in order.

mod attachment;
mod coverage;
mod dispatch;
mod handshake;
mod hold;
mod intake;
mod local;
mod output;
mod queue;
mod recovery;
mod refusal;
mod replies;
mod state;
mod subscriptions;
mod tally;
mod transaction;

use std::rc::{Rc, Weak};
use std::task::{Context, Poll};

use self::attachment::Attachment;
use self::coverage::Coverage;
use self::dispatch::Progress;
use self::handshake::Errand;
use self::hold::Waiting;
use self::intake::Intake;
use self::output::Output;
use self::queue::Queue;
use self::refusal::Refusal;
use self::replies::Answering;
use self::state::ConnectionState;
use self::tally::Tally;
use super::backend::{Backend, Lane, Role};
use super::client::Client;
use super::limits::{OUTPUT_BYTES_MAX, OUTPUT_BYTES_PAUSE};
use super::upstream::Upstream;
use crate::config::{Connections, Durability, InDoubt};
use crate::metrics::proxy::{Closure, Limit, ProxyMetrics};
use crate::net::Stream;

/// What a client's unread output asks of the link that is about to add to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Pressure {
    None,
    /// There is much, but reading on is the lesser evil.
    Tolerated,
    Pause,
    /// Pause, and close the client if that lasts.
    Overflow,
}

pub(super) struct Session {
    client: Weak<Client>,
    upstream: Rc<Upstream>,
    port: Role,
    backend: Option<Rc<Backend>>,
    /// Caches the backend's lane for the current identity.
    lane: Option<Rc<Lane>>,
    attachment: Attachment,
    errand: Option<Errand>,

    state: ConnectionState,
    coverage: Coverage,

    intake: Intake,
    queue: Queue,
    output: Output,
    progress: Progress,
    answering: Answering,
    refusal: Option<Box<Refusal>>,
    waiting: Waiting,
    tally: Tally,
    /// Nothing more is read or sent. The socket closes once the output is written.
    closing: bool,
}

impl Session {
    pub fn new(client: Weak<Client>, upstream: Rc<Upstream>, port: Role) -> Self {
        upstream.scope.enrol(&client);
        Self {
            client,
            upstream,
            port,
            backend: None,
            lane: None,
            attachment: Attachment::None,
            errand: None,
            state: ConnectionState::default(),
            coverage: Coverage::default(),
            intake: Intake::default(),
            queue: Queue::default(),
            output: Output::default(),
            progress: Progress::default(),
            answering: Answering::default(),
            refusal: None,
            waiting: Waiting::default(),
            tally: Tally::default(),
            closing: false,
        }
    }

    /// Ready when the socket is to be closed.
    pub fn poll(&mut self, stream: &mut Stream, cx: &mut Context<'_>) -> Poll<()> {
        // Reading comes first, so that a held request is not sent for a client that has left.
        let stalled = !self.closing && !self.read(stream, cx);
        if !self.closing {
            self.advance(cx);
        }
        let congested = self.is_congested();
        self.write(stream, cx);
        if congested && !self.is_congested() || stalled && self.has_room() {
            cx.waker().wake_by_ref();
        }
        // A link that paused for this client's sake must now read on: see `pressure`.
        if stalled && self.pressure() == Pressure::Tolerated {
            self.wake_link();
        }
        self.publish_tally();

        if self.closing {
            self.leave_link();
        }
        let done = self.closing || self.intake.ended && self.queue.is_empty() && !self.is_raw();
        if done && self.output.is_flushed() {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    }

    /// Housekeeping, about once a second. Returns whether the task has something to do.
    pub fn sweep(&mut self) -> bool {
        self.intake.trim();
        self.queue.trim();
        self.output.trim();
        // Joining a lane is what gets an idle client closed when its user is deleted.
        if self.state.is_admitted()
            && !self.attachment.is_own()
            && let Some(backend) = self.backend.clone()
        {
            return self.lane(&backend).is_refused();
        }
        false
    }

    pub fn pressure(&self) -> Pressure {
        let unread = self.output.len();
        // A subscriber is closed at its limit instead. Left with Redis, its backlog would cost
        // it the backend connection, and the loss would go unseen.
        if unread < OUTPUT_BYTES_PAUSE || self.state.is_listening() {
            Pressure::None
        } else if self.attachment.is_own() && (self.has_room() || self.is_ahead_of_node()) {
            // Otherwise the client may be stuck writing, and would never come to read.
            Pressure::Pause
        } else if unread < OUTPUT_BYTES_MAX {
            Pressure::Tolerated
        } else {
            Pressure::Overflow
        }
    }

    /// Redis reads on even while its replies are unread, so room will come without them.
    fn is_ahead_of_node(&self) -> bool {
        self.attachment
            .link()
            .is_some_and(|link| link.is_backed_up())
    }

    /// Closes a client that does not read, and frees its output at once.
    pub fn evict(&mut self) {
        self.metrics().reached(Limit::Output);
        self.close(Closure::OutputLimit);
        self.output.discard();
    }

    fn write(&mut self, stream: &mut Stream, cx: &mut Context<'_>) {
        let before = self.output.len();
        self.release_confirmed();
        self.output.poll_write(stream, cx);
        if before >= OUTPUT_BYTES_PAUSE && self.output.len() < before {
            self.wake_link();
        }
    }

    fn wake_link(&self) {
        self.attachment.link().inspect(|link| link.wake());
    }

    fn close(&mut self, reason: Closure) {
        if !std::mem::replace(&mut self.closing, true) {
            self.metrics().closed(reason).inc();
        }
    }

    #[inline]
    fn is_congested(&self) -> bool {
        self.output.len() >= OUTPUT_BYTES_PAUSE
    }

    #[inline]
    fn metrics(&self) -> &ProxyMetrics {
        self.upstream.scope.metrics()
    }

    #[inline]
    fn is_dedicated(&self) -> bool {
        self.upstream.scope.config.borrow().connections == Connections::Dedicated
    }

    #[inline]
    fn is_replicated(&self) -> bool {
        self.upstream.scope.config.borrow().durability == Durability::Replicated
    }

    fn closes_in_doubt(&self) -> bool {
        self.upstream.scope.config.borrow().in_doubt == InDoubt::Close
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.leave_link();
        self.queue = Queue::default();
        self.publish_tally();
        self.upstream.scope.dismiss(&self.client);
    }
}
