//! Handshakes without a connection of one's own: the backend's judge asks Redis.

use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};

use bytes::Bytes;

use super::Session;
use super::dispatch::Step;
use super::queue::{Form, Request};
use crate::proxy::backend::{Asker, Backend, Failure};
use crate::proxy::command::Kind;
use crate::proxy::identity::Labels;
use crate::resp::{Arguments, ProtocolError, codec};

/// Redis hangs up on a larger request from a connection that has not authenticated.
const JUDGED_BYTES_MAX: usize = 16 * 1024;
const JUDGED_WORDS_MAX: usize = 10;

/// A question to the judge about the next request, which stays queued until it is answered.
pub(super) struct Errand {
    /// Asks only whether this client needs a password.
    admission: bool,
    answer: Pin<Box<dyn Future<Output = Result<Bytes, Failure>>>>,
}

pub(super) fn fits_judge(request: &Request) -> bool {
    (request.kind.is_handshake() || request.kind == Kind::Rescue)
        && request.form == Form::Whole
        && request.bytes.len() <= JUDGED_BYTES_MAX
        && Arguments::new(&request.bytes).count() <= JUDGED_WORDS_MAX
}

fn presents_credentials(request: &Request) -> bool {
    // Up to AUTH, each of HELLO's options has one value.
    let mut options = Arguments::new(&request.bytes).skip(2).step_by(2);
    request.kind == Kind::Auth
        || request.kind == Kind::Hello && options.any(|option| option.eq_ignore_ascii_case(b"auth"))
}

/// Only these errors depend on who sent the request.
fn is_size_error(form: Form) -> bool {
    matches!(
        form,
        Form::Malformed(ProtocolError::UnauthenticatedCount | ProtocolError::UnauthenticatedLength)
    )
}

impl Session {
    /// A connection opened before a password was set stays authenticated. A client may join one
    /// only after Redis has said that a newcomer needs no password now.
    pub(super) fn needs_admission(&self, request: &Request, has_own_link: bool) -> bool {
        match request.form {
            Form::Whole if has_own_link => request.kind == Kind::ReplyMode,
            Form::Whole => !matches!(
                request.kind,
                Kind::Auth | Kind::Hello | Kind::Reset | Kind::Quit | Kind::Http
            ),
            form => is_size_error(form),
        }
    }

    pub(super) fn consult_judge(&mut self, backend: Rc<Backend>, cx: &mut Context<'_>) -> Step {
        if self.errand.is_none() {
            self.errand = self
                .queue
                .next_unsent()
                .map(|request| self.question(request, backend));
        }
        let Some(errand) = &mut self.errand else {
            return Step::Rest;
        };
        let Poll::Ready(answer) = errand.answer.as_mut().poll(cx) else {
            return Step::Wait;
        };
        let admission = errand.admission;
        self.errand = None;
        self.end_wait();
        match answer {
            Ok(reply) if admission && !reply.starts_with(b"-NOAUTH") => self.admit(),
            Ok(_)
                if self
                    .queue
                    .next_unsent()
                    .is_some_and(|request| is_size_error(request.form)) =>
            {
                self.answer_locally()
            }
            Ok(reply) if admission => self.fail_next(&reply),
            Ok(reply) => self.answer_next(&reply),
            Err(failure) => self.accept_failure(&failure),
        }
        Step::Continue
    }

    fn question(&self, request: &Request, backend: Rc<Backend>) -> Errand {
        let identity = &self.state.identity;
        let admission = !self.state.is_admitted() && self.needs_admission(request, false);
        let mut asker = Asker::Known(identity.credentials.clone());
        let mut commands = Vec::new();
        if admission {
            commands.push(codec::command(&["PING"]));
        } else if presents_credentials(request) {
            // The old password may be gone by now, which is why the client brings a new one.
            asker = Asker::Presenting;
            commands.push(request.bytes.clone());
        } else {
            commands.extend(identity.protocol.hello_command());
            if request.kind == Kind::GetName {
                commands.extend(self.state.labels.commands_from(&Labels::default()));
            }
            commands.push(request.bytes.clone());
        }
        let answer = Box::pin(async move { backend.judge(&asker, &commands).await });
        Errand { admission, answer }
    }

    fn admit(&mut self) {
        self.state.admit();
        self.widen_limits();
    }

    /// A request that was too large for an unproven client is framed again.
    pub(super) fn widen_limits(&mut self) {
        if self
            .queue
            .unsent_mut()
            .next_back()
            .is_some_and(|last| is_size_error(last.form))
        {
            self.queue.drop_newest();
            self.intake.halted = false;
        }
    }
}
