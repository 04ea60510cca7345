//! Cuts what a client sends into requests, and a request that is too large to keep into pieces.

use bytes::{Bytes, BytesMut};
use serde::{Deserialize, Serialize};

use super::request::{Form, Request};
use crate::metrics::commands::CommandId;
use crate::proxy::command::{CommandTable, Kind};
use crate::proxy::limits::{
    STATEFUL_REQUEST_BYTES_MAX, UNAUTHENTICATED_BYTES_MAX, WHOLE_REQUEST_BYTES_MAX,
};
use crate::resp::{ProtocolError, RequestLimits, RequestScanner};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
enum InputPhase {
    #[default]
    Open,
    /// The newest request is malformed, so nothing after it can be framed.
    Halted,
    /// The client has closed its side, or is treated as if it had.
    Ended,
    /// The proxy is shutting down and reads no more. The client still awaits its replies.
    Stopped,
}

/// Enough for a command's name and its subcommand.
const BEGINNING_BYTES: usize = 48;

/// A copy, since a part of the request would keep its whole buffer alive. A short request is
/// followed by the remains of an earlier one.
struct Beginning([u8; BEGINNING_BYTES]);

impl Default for Beginning {
    fn default() -> Self {
        Self([0; BEGINNING_BYTES])
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Input {
    scanner: RequestScanner,
    /// The kind of the large request whose pieces are being read.
    streaming: Option<Kind>,
    #[serde(skip)]
    streaming_command: CommandId,
    phase: InputPhase,
    received: u64,
    #[serde(skip)]
    newest: Beginning,
}

impl Input {
    #[inline]
    pub fn is_halted(&self) -> bool {
        self.phase == InputPhase::Halted
    }

    #[inline]
    pub fn has_ended(&self) -> bool {
        matches!(self.phase, InputPhase::Ended | InputPhase::Stopped)
    }

    #[inline]
    pub fn has_client_left(&self) -> bool {
        self.phase == InputPhase::Ended
    }

    pub fn is_streaming(&self) -> bool {
        self.streaming.is_some()
    }

    #[inline]
    pub fn awaited(&self) -> usize {
        self.scanner.awaited()
    }

    pub fn received(&self) -> u64 {
        self.received
    }

    pub fn newest(&self) -> &[u8] {
        &self.newest.0
    }

    #[inline]
    pub fn note(&mut self, request: &Request) {
        self.received += u64::from(request.form != Form::Piece);
        if request.form == Form::Whole {
            let length = request.bytes.len().min(BEGINNING_BYTES);
            self.newest.0[..length].copy_from_slice(&request.bytes[..length]);
        }
    }

    pub fn end(&mut self) {
        self.phase = InputPhase::Ended;
    }

    pub fn stop(&mut self) {
        self.phase = InputPhase::Stopped;
    }

    /// The malformed request is to be framed again, under wider limits.
    pub fn resume(&mut self) {
        if self.is_halted() {
            self.phase = InputPhase::Open;
        }
    }

    /// Takes the next request or piece from `input`. Bad input becomes a request too, so that its
    /// error is delivered after the replies to the requests before it.
    #[inline]
    pub fn next(
        &mut self,
        input: &mut BytesMut,
        commands: &CommandTable,
        limits: RequestLimits,
    ) -> Option<Request> {
        self.next_request(input, commands, limits)
            .unwrap_or_else(|error| {
                self.phase = InputPhase::Halted;
                Some(Request::new(
                    Bytes::new(),
                    Kind::Unknown,
                    Form::Malformed(error),
                ))
            })
    }

    #[inline]
    fn next_request(
        &mut self,
        input: &mut BytesMut,
        commands: &CommandTable,
        limits: RequestLimits,
    ) -> Result<Option<Request>, ProtocolError> {
        let Some(bytes) = self.scanner.next(input, limits)? else {
            return self.next_piece(input, commands, limits);
        };
        Ok(Some(match self.streaming.take() {
            Some(kind) => {
                Request::classified(bytes, (kind, self.streaming_command), Form::LastPiece)
            }
            None => {
                let class = commands.classify(&bytes);
                Request::classified(bytes, class, Form::Whole)
            }
        }))
    }

    /// Decides what to do with a request that has not fully arrived.
    #[inline]
    fn next_piece(
        &mut self,
        input: &mut BytesMut,
        commands: &CommandTable,
        limits: RequestLimits,
    ) -> Result<Option<Request>, ProtocolError> {
        if limits == RequestLimits::Unauthenticated && input.len() > UNAUTHENTICATED_BYTES_MAX {
            return Err(ProtocolError::UnauthenticatedLength);
        }
        let announced = self.scanner.scanned() + self.scanner.awaited();
        if self.streaming.is_none() && announced > WHOLE_REQUEST_BYTES_MAX {
            let (kind, command) = commands.classify(input);
            if kind.is_shareable() || kind == Kind::Unknown {
                (self.streaming, self.streaming_command) = (Some(kind), command);
            } else if announced > STATEFUL_REQUEST_BYTES_MAX {
                return Err(ProtocolError::ArgumentLength);
            }
        }
        let kind = self.streaming.filter(|_| self.scanner.scanned() > 0);
        Ok(kind.map(|kind| Request::new(self.scanner.take_scanned(input), kind, Form::Piece)))
    }
}
