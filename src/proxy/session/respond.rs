//! Answers the next request in Redis's place, without sending it.

use bytes::Bytes;

use super::context::Context;
use super::local::{LocalAnswer, OK};
use super::machine::Session;
use super::pipeline::Upload;
use super::request::Form;
use crate::metrics::proxy::{Closure, Limit};
use crate::proxy::command::Kind;
use crate::resp::{ProtocolError, codec};

const IN_DOUBT: Bytes = Bytes::from_static(
    b"-INDOUBT the connection to Redis was lost; this command may or may not have run\r\n",
);

impl Session {
    pub(super) fn answer_locally(&mut self, answer: LocalAnswer, cx: &mut Context) {
        if self
            .pipeline
            .next_unsent()
            .is_some_and(|request| request.form == Form::LastPiece)
        {
            self.pipeline.set_upload(Upload::None);
        }
        match answer {
            LocalAnswer::Reply(reply) => self.answer_next(&reply, cx),
            LocalAnswer::Error(error) => self.fail_next(&error, cx),
            LocalAnswer::InDoubt => {
                cx.metrics.in_doubt.inc();
                match cx.settings.closes_in_doubt {
                    true => self.close(Closure::InDoubt, cx),
                    false => self.fail_next(&IN_DOUBT, cx),
                }
            }
            LocalAnswer::Silence => drop(self.pipeline.take_next_unsent()),
            LocalAnswer::SetReplyMode(mode) => {
                // The new mode decides whether this OK is heard, but a SKIP is not used up by it.
                self.state.set_reply_mode(mode);
                self.answer_next(&OK, cx);
                self.state.set_reply_mode(mode);
            }
            LocalAnswer::Quit => {
                if self.state.filter_reply(Kind::Quit, &OK) {
                    self.output.push(&OK, cx.output);
                }
                self.close_quietly();
            }
            LocalAnswer::HangUp => self.close(Closure::Protocol, cx),
            LocalAnswer::Malformed(error) => {
                use ProtocolError::{ArgumentLength, InlineLength, UnauthenticatedLength};
                if matches!(error, ArgumentLength | InlineLength | UnauthenticatedLength) {
                    cx.metrics.reached(Limit::RequestSize);
                }
                self.output
                    .push(&codec::error(&format!("ERR {error}")), cx.output);
                self.close(Closure::Protocol, cx);
            }
        }
    }

    pub(super) fn answer_next(&mut self, reply: &Bytes, cx: &mut Context) {
        debug_assert_eq!(
            self.pipeline.in_flight(),
            0,
            "it would overtake their replies"
        );
        let Some(request) = self.pipeline.take_next_unsent() else {
            return;
        };
        // The connection has not seen this command, so its transaction or watch would differ from
        // what the client now believes.
        if matches!(
            request.kind,
            Kind::Multi | Kind::Exec | Kind::Discard | Kind::Unwatch
        ) {
            self.lose_link(cx);
        }
        self.output.forget_requests();
        if self.state.filter_reply(request.kind, reply) {
            self.output.push(reply, cx.output);
        }
        self.conclude(&request, reply, cx);
    }

    /// Like `answer_next`, with an error that Redis did not give on this client's connection.
    pub(super) fn fail_next(&mut self, error: &Bytes, cx: &mut Context) {
        if let Some(request) = self.pipeline.next_unsent() {
            self.state.note_unsent(request.kind);
        }
        self.answer_next(error, cx);
    }
}
