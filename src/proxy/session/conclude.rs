//! What a session learns from an answer, whether Redis or the proxy gave it.

use bytes::Bytes;

use super::action::Action;
use super::binding::Restoration;
use super::client_state::Effect;
use super::context::Context;
use super::machine::Session;
use super::request::{Form, Purpose, Request};
use crate::metrics::proxy::{Closure, Limit};
use crate::proxy::command::Kind;
use crate::resp::view;

impl Session {
    pub(super) fn conclude_hidden(
        &mut self,
        purpose: Purpose,
        kind: Kind,
        reply: &[u8],
        cx: &Context,
    ) {
        let is_error = view::is_error(reply);
        match purpose {
            Purpose::Restore if view::is_temporary_error(reply) => {
                self.binding.set_restoration(Restoration::Refused);
            }
            Purpose::Restore if is_error => self.close(Closure::StateLost, cx),
            Purpose::Restore if kind == Kind::Multi => {
                self.binding.set_restoration(Restoration::TransactionDue);
            }
            Purpose::Mark if reply[0] != b':' => {
                let refusal =
                    |source| Action::NoteMarkRefused(source, Bytes::copy_from_slice(reply));
                self.actions.extend(self.outcomes.source().map(refusal));
            }
            Purpose::Marker(marker) => self.binding.note_marker(marker, !is_error),
            Purpose::NewestId(position) if !is_error => {
                let newest = view::elements(reply)
                    .flat_map(view::elements)
                    .next()
                    .and_then(view::text);
                let id = Bytes::copy_from_slice(newest.unwrap_or(b"0-0"));
                self.progress.note_newest_id(position as usize, id);
            }
            _ => {}
        }
    }

    /// Learns from the answer to one of the client's own requests, whoever gave it.
    #[inline]
    pub(super) fn conclude(&mut self, request: &Request, reply: &[u8], cx: &mut Context) {
        debug_assert!(
            !self.handshake.concerns_next_request(),
            "its handshake's answer would go to a later request"
        );
        let bytes = (request.form != Form::LastPiece).then_some(&request.bytes);
        let feed_login = self
            .attachment
            .feed()
            .map(|_| self.state.identity().clone());
        self.state
            .observe(request.kind, bytes, reply, &mut |effect| match effect {
                Effect::Pin => self.binding.pin(),
                Effect::UnlistedCommand => {
                    self.binding.pin();
                    self.actions.push_back(Action::ForgetCommands);
                }
                Effect::Login => self.binding.note_login(),
                Effect::Script(body, origin) => {
                    self.actions.push_back(Action::RememberScript(body, origin))
                }
                Effect::KeyspaceEvents(classes) => self
                    .actions
                    .push_back(Action::RememberKeyspaceEvents(classes)),
                Effect::AccessChange => self.actions.push_back(Action::NoteAccessChange),
                Effect::ScriptsFlushed => self.actions.push_back(Action::ForgetScripts),
                Effect::TransactionTooLarge => cx.metrics.reached(Limit::Transaction),
            });
        // At once, or a message could follow in the wrong protocol, or after a RESET.
        if feed_login.is_some_and(|login| !login.hears_like(self.state.identity())) {
            self.leave_feed();
        }
        cx.counters
            .note_answer(request.kind, request.timed, cx.metrics);
        if view::is_error(reply) {
            cx.metrics.errors(request.kind.class()).inc();
        }
        match (request.kind, reply[0]) {
            (Kind::Exec, b'*') if self.binding.is_own() => {
                self.actions.push_back(Action::AllowTransactions(true))
            }
            (Kind::Multi, b'-') => self.actions.push_back(Action::AllowTransactions(false)),
            _ => {}
        }
        match request.kind {
            Kind::Wait | Kind::WaitAof if matches!(reply[0], b':' | b'*') => {
                self.binding.note_wait()
            }
            Kind::Blocking => {
                self.hold.end_block();
                self.progress.forget_newest_ids();
            }
            Kind::Auth | Kind::Hello | Kind::Select | Kind::Reset | Kind::Exec => {
                self.actions.push_back(Action::CheckIdentity);
                if self.state.is_admitted() {
                    self.admit();
                }
            }
            _ => {}
        }
    }

    /// Redis has let the client in. A request that was too large before that is framed again.
    pub(super) fn admit(&mut self) {
        self.state.admit();
        if self
            .pipeline
            .drop_newest_if(Request::is_too_large_before_login)
        {
            self.input.resume();
        }
    }
}
