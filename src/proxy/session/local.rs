//! The answers that the proxy gives in Redis's place.

use bytes::Bytes;

use super::Session;
use super::dispatch::Upload;
use super::queue::{Form, Request, Verdict};
use super::state::ReplyMode;
use crate::metrics::proxy::{Closure, Limit};
use crate::proxy::command::Kind;
use crate::resp::{Arguments, ProtocolError, codec};

pub(super) const OK: Bytes = Bytes::from_static(b"+OK\r\n");
const QUEUED: Bytes = Bytes::from_static(b"+QUEUED\r\n");
const IN_DOUBT: &str =
    "INDOUBT the connection to Redis was lost; this command may or may not have run";

impl Session {
    pub(super) fn is_answered_locally(&self, request: &Request) -> bool {
        match (request.form, request.kind) {
            (Form::Settled(_) | Form::Malformed(_), _) => true,
            _ if self.is_raw() => false,
            (Form::Piece | Form::LastPiece, _) => matches!(self.progress.upload, Upload::Failed(_)),
            // Unpaired replies could not be withheld.
            (_, kind) if self.turns_raw(kind) => {
                self.progress.in_transaction
                    && (self.is_replicated() || self.state.transaction.is_spoiled())
            }
            (_, Kind::Quit | Kind::Http | Kind::ReplyMode) => true,
            (_, Kind::Exec) => self.progress.in_transaction && self.state.transaction.is_spoiled(),
            (_, Kind::Wait | Kind::WaitAof) => !self.coverage.can_vouch(),
            (_, Kind::Monitor) => self.state.monitoring && !self.progress.in_transaction,
            _ => false,
        }
    }

    /// Answers the next request, for which `is_answered_locally` holds. Nothing may be in flight.
    pub(super) fn answer_locally(&mut self) {
        let Some(request) = self.queue.next_unsent() else {
            return;
        };
        let transaction = &self.state.transaction;
        match (request.form, request.kind) {
            (Form::Malformed(error), _) => self.refuse_malformed(error),
            (Form::Settled(Verdict::Ok), _) => self.answer_next(&OK),
            (Form::Settled(Verdict::Queued), _) => self.answer_next(&QUEUED),
            (Form::Settled(Verdict::InDoubt), _) => self.declare_in_doubt(),
            (Form::Piece, _) | (_, Kind::Monitor) => drop(self.queue.take_next_unsent()),
            (Form::LastPiece, _) => match std::mem::take(&mut self.progress.upload) {
                Upload::Failed(Some(error)) => self.fail_next(&error),
                _ => self.declare_in_doubt(),
            },
            (_, Kind::Quit) => {
                if self.is_heard(Kind::Quit, &OK) {
                    self.output.push(&OK);
                }
                self.closing = true;
            }
            (_, Kind::Http) => self.close(Closure::Protocol),
            (_, Kind::Exec) if transaction.is_aborted() => {
                self.answer_next(&codec::error(
                    "EXECABORT Transaction discarded because of previous errors.",
                ));
            }
            (_, Kind::Exec) => self.answer_next(&self.state.identity.protocol.null()),
            _ if transaction.is_open() => {
                self.fail_next(&codec::error(
                    "ERR standfast cannot keep its guarantees for this command in this transaction",
                ));
            }
            (_, Kind::Wait) => self.answer_next(&Bytes::from_static(b":0\r\n")),
            (_, Kind::WaitAof) => self.answer_next(&Bytes::from_static(b"*2\r\n:0\r\n:0\r\n")),
            _ => self.set_reply_mode(),
        }
    }

    fn refuse_malformed(&mut self, error: ProtocolError) {
        if matches!(
            error,
            ProtocolError::ArgumentLength
                | ProtocolError::InlineLength
                | ProtocolError::UnauthenticatedLength
        ) {
            self.metrics().reached(Limit::RequestSize);
        }
        self.output.push(&codec::error(&format!("ERR {error}")));
        self.close(Closure::Protocol);
    }

    fn declare_in_doubt(&mut self) {
        self.metrics().in_doubt.inc();
        if self.closes_in_doubt() {
            self.close(Closure::InDoubt);
        } else {
            self.fail_next(&codec::error(IN_DOUBT));
        }
    }

    fn set_reply_mode(&mut self) {
        let words = self
            .queue
            .next_unsent()
            .into_iter()
            .flat_map(|request| Arguments::new(&request.bytes).skip(2));
        let words: Vec<_> = words.map(<[u8]>::to_ascii_lowercase).collect();
        let mode = match words.iter().map(Vec::as_slice).collect::<Vec<_>>()[..] {
            [b"on"] => ReplyMode::On,
            [b"skip"] if self.state.reply_mode != ReplyMode::Off => ReplyMode::SkipNext,
            [b"off" | b"skip"] => ReplyMode::Off,
            [_] => return self.answer_next(&codec::error("ERR syntax error")),
            _ => {
                return self.answer_next(&codec::error(
                    "ERR wrong number of arguments for 'client|reply' command",
                ));
            }
        };
        self.state.reply_mode = mode;
        self.answer_next(&OK);
        self.state.reply_mode = mode;
    }

    /// Answers the next request without sending it. Nothing may be in flight.
    pub(super) fn answer_next(&mut self, reply: &Bytes) {
        let Some(request) = self.queue.take_next_unsent() else {
            return;
        };
        // The connection would be left in a transaction that the client believes over.
        if matches!(
            request.kind,
            Kind::Multi | Kind::Exec | Kind::Discard | Kind::Unwatch
        ) {
            self.lose_link();
        }
        if self.is_heard(request.kind, reply) {
            self.output.push(reply);
        }
        self.conclude(&request, reply);
    }

    /// Like `answer_next`, with an error that Redis did not give on this client's connection.
    pub(super) fn fail_next(&mut self, error: &Bytes) {
        if let Some(request) = self.queue.next_unsent() {
            self.state.note_unsent(request.kind);
        }
        self.answer_next(error);
    }
}
