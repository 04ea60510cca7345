//! Reads a client's requests into its queue, for as long as there is room.

use std::task::{Context, Poll};

use bytes::Bytes;

use super::Session;
use super::queue::{Form, Request};
use crate::metrics::proxy::Limit;
use crate::net::Stream;
use crate::proxy::buffer::Inbox;
use crate::proxy::command::{CommandTable, Kind};
use crate::proxy::limits::{
    HELD_BYTES_MAX, QUEUED_BYTES_MAX, STATEFUL_REQUEST_BYTES_MAX, UNAUTHENTICATED_BYTES_MAX,
    WHOLE_REQUEST_BYTES_MAX,
};
use crate::resp::{ProtocolError, RequestLimits, RequestScanner};

#[derive(Default)]
pub(super) struct Intake {
    inbox: Inbox,
    scanner: RequestScanner,
    /// The kind of the large request whose pieces are being read.
    streaming: Option<Kind>,
    /// The queue ends in a malformed request, so nothing after it can be framed.
    pub halted: bool,
    /// The client has closed its side, or is treated as if it had.
    pub ended: bool,
}

impl Intake {
    pub fn trim(&mut self) {
        self.inbox.trim();
    }
}

impl Session {
    /// Returns false if it stopped for lack of room, in which case the socket will not wake us.
    #[inline]
    pub(super) fn read(&mut self, stream: &mut Stream, cx: &mut Context<'_>) -> bool {
        if self.intake.ended {
            return true;
        }
        self.frame_requests();
        if !self.has_room() {
            return false;
        }
        let Intake { inbox, scanner, .. } = &mut self.intake;
        match inbox.poll_fill(stream, scanner.awaited(), cx) {
            Poll::Ready(true) => {
                self.frame_requests();
                self.sample_latency();
            }
            Poll::Ready(false) => self.intake.ended = true,
            Poll::Pending => {
                self.intake.ended = self.upstream.is_closing() && self.is_between_requests()
            }
        }
        self.intake.ended || self.has_room()
    }

    #[inline]
    pub(super) fn has_room(&self) -> bool {
        let waiting = self.queue.unsent_weight();
        let within_bounds = if self.state.is_admitted() {
            waiting == 0
                || waiting < QUEUED_BYTES_MAX
                    && self.upstream.scope.waiting_bytes.get() < HELD_BYTES_MAX
        } else {
            waiting + self.queue.sent_weight() + self.output.len() < UNAUTHENTICATED_BYTES_MAX
        };
        within_bounds && !self.intake.halted
    }

    fn is_between_requests(&self) -> bool {
        let mid_transaction = self.state.transaction.is_under_way() || self.progress.in_transaction;
        self.intake.inbox.bytes.is_empty() && self.intake.streaming.is_none() && !mid_transaction
    }

    #[inline]
    fn frame_requests(&mut self) {
        if self.intake.inbox.bytes.is_empty() {
            return;
        }
        let commands = self.upstream.scope.common.commands.load();
        let limits = match self.state.is_admitted() {
            true => RequestLimits::Authenticated,
            false => RequestLimits::Unauthenticated,
        };
        while self.has_room() {
            match self.intake.next_request(&commands, limits) {
                Ok(Some(request)) => self.queue.push(request),
                Ok(None) => return,
                Err(error) => {
                    self.intake.halted = true;
                    return self.queue.push(Request::new(
                        Bytes::new(),
                        Kind::Unknown,
                        Form::Malformed(error),
                    ));
                }
            }
        }
        if self.queue.in_flight() == 0 && self.waiting.is_held() {
            self.metrics().reached(Limit::HeldBytes);
        }
    }
}

impl Intake {
    #[inline]
    fn next_request(
        &mut self,
        commands: &CommandTable,
        limits: RequestLimits,
    ) -> Result<Option<Request>, ProtocolError> {
        let Some(bytes) = self.scanner.next(&mut self.inbox.bytes, limits)? else {
            return self.next_piece(commands, limits);
        };
        Ok(Some(match self.streaming.take() {
            Some(kind) => Request::new(bytes, kind, Form::LastPiece),
            None => {
                let kind = commands.classify(&bytes);
                Request::new(bytes, kind, Form::Whole)
            }
        }))
    }

    /// Decides what to do with a request that has not fully arrived.
    #[inline]
    fn next_piece(
        &mut self,
        commands: &CommandTable,
        limits: RequestLimits,
    ) -> Result<Option<Request>, ProtocolError> {
        let input = &mut self.inbox.bytes;
        if limits == RequestLimits::Unauthenticated && input.len() > UNAUTHENTICATED_BYTES_MAX {
            return Err(ProtocolError::UnauthenticatedLength);
        }
        let announced = self.scanner.scanned() + self.scanner.awaited();
        if self.streaming.is_none() && announced > WHOLE_REQUEST_BYTES_MAX {
            let kind = commands.classify(input);
            if kind.is_shareable() || kind == Kind::Unknown {
                self.streaming = Some(kind);
            } else if announced > STATEFUL_REQUEST_BYTES_MAX {
                return Err(ProtocolError::ArgumentLength);
            }
        }
        let kind = self.streaming.filter(|_| self.scanner.scanned() > 0);
        Ok(kind.map(|kind| Request::new(self.scanner.take_scanned(input), kind, Form::Piece)))
    }
}
