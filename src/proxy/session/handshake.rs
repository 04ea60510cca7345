//! Handshake commands of a client that has no link of its own. Redis answers them on a connection
//! kept for that, while the request stays at the front of the pipeline.

use bytes::Bytes;

use super::action::{Action, HandshakeRequest, Login};
use super::answer::LocalAnswer;
use super::client_state::ClientState;
use super::context::Failure;
use super::request::{Form, Request};
use crate::proxy::command::Kind;
use crate::proxy::identity::Labels;
use crate::resp::{Arguments, codec, view};

/// Redis hangs up on a larger request from a connection that has not authenticated.
const REQUEST_BYTES_MAX: usize = 16 * 1024;
const REQUEST_WORDS_MAX: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Question {
    /// Whether a newcomer needs a password.
    Admission,
    /// The client's request itself.
    Request,
    /// To unblock a connection that has carried the client's requests.
    Intervention,
}

/// What the answer to a question comes to.
pub(super) enum Conclusion {
    Nothing,
    Admitted,
    Answer(LocalAnswer),
    Failed(Failure),
}

#[derive(Default)]
pub(super) struct Handshake {
    question: Option<Question>,
    answer: Option<Result<Bytes, Failure>>,
}

impl Handshake {
    pub fn is_asked(&self) -> bool {
        self.question.is_some()
    }

    pub fn is_answered(&self) -> bool {
        self.answer.is_some()
    }

    /// Whether the next request has been put to a handshake connection, or waits for its admission.
    #[inline]
    pub fn concerns_next_request(&self) -> bool {
        matches!(self.question, Some(Question::Admission | Question::Request))
    }

    pub fn ask(&mut self, request: &Request, state: &ClientState) -> Action {
        let identity = state.identity();
        let login = Login::Client(identity.credentials.clone());
        if !state.is_admitted() && needs_admission(request, false) {
            return self.put(
                Question::Admission,
                login,
                vec![codec::command(&["PING"])],
                false,
            );
        }
        let (login, mut commands) = match presents_credentials(request) {
            // The old password may be gone by now, which is why the client brings a new one.
            true => (Login::Presented, Vec::new()),
            false => (login, Vec::from_iter(identity.protocol.hello_command())),
        };
        if request.kind == Kind::GetName {
            commands.extend(state.labels().commands_from(&Labels::default()));
        }
        commands.push(request.bytes.clone());
        self.put(
            Question::Request,
            login,
            commands,
            request.kind == Kind::Rescue,
        )
    }

    /// Without `ERROR`, Redis 7 crashes if a pause of writes is what holds the connection.
    pub fn ask_to_unblock(&mut self, connection: u64, login: Login) -> Action {
        let unblock = codec::command(&["CLIENT", "UNBLOCK", &connection.to_string(), "ERROR"]);
        self.put(Question::Intervention, login, vec![unblock], true)
    }

    pub fn note_answer(&mut self, answer: Result<Bytes, Failure>) {
        debug_assert!(
            self.is_asked() && !self.is_answered(),
            "nothing awaits this answer"
        );
        self.answer = Some(answer).filter(|_| self.is_asked());
    }

    /// Ends the question, if it has been answered.
    pub fn take_answer(&mut self) -> Option<Result<Bytes, Failure>> {
        self.answer.take().inspect(|_| self.question = None)
    }

    /// Like `take_answer`, for a question that was about `request`.
    pub fn conclude(&mut self, request: &Request) -> Conclusion {
        match (self.question, self.take_answer(), request.form) {
            (None | Some(Question::Intervention), ..) | (_, None, _) => Conclusion::Nothing,
            (_, Some(Err(failure)), _) => Conclusion::Failed(failure),
            (Some(Question::Admission), Some(Ok(reply)), _) if !reply.starts_with(b"-NOAUTH") => {
                Conclusion::Admitted
            }
            (_, _, Form::Malformed(error)) => Conclusion::Answer(LocalAnswer::Malformed(error)),
            (Some(Question::Admission), Some(Ok(it)), _) => {
                Conclusion::Answer(LocalAnswer::Error(it))
            }
            (Some(Question::Request), Some(Ok(it)), _) => {
                Conclusion::Answer(LocalAnswer::Reply(it))
            }
        }
    }

    pub fn cancel(&mut self) -> Option<Action> {
        let Self { question, answer } = std::mem::take(self);
        (question.is_some() && answer.is_none()).then_some(Action::CancelHandshake)
    }

    fn put(
        &mut self,
        question: Question,
        login: Login,
        commands: Vec<Bytes>,
        has_effect: bool,
    ) -> Action {
        debug_assert!(!self.is_asked());
        self.question = Some(question);
        Action::Handshake(Box::new(HandshakeRequest {
            login,
            commands,
            has_effect,
            is_intervention: question == Question::Intervention,
        }))
    }
}

/// Whether a handshake connection can answer this request.
pub(super) fn is_handshake(request: &Request) -> bool {
    (request.kind.is_handshake() || request.kind == Kind::Rescue)
        && request.form == Form::Whole
        && request.bytes.len() <= REQUEST_BYTES_MAX
        && Arguments::new(&request.bytes).count() <= REQUEST_WORDS_MAX
}

/// Whether Redis must first say that a newcomer needs no password. A shared connection that was
/// opened before a password was set stays authenticated, and would let any newcomer in.
pub(super) fn needs_admission(request: &Request, has_own_link: bool) -> bool {
    match request.form {
        // On its own link Redis checks the client itself, except for what the proxy answers.
        Form::Whole if has_own_link => request.kind == Kind::ReplyMode,
        Form::Whole => !matches!(
            request.kind,
            Kind::Auth | Kind::Hello | Kind::Reset | Kind::Quit | Kind::Http
        ),
        _ => request.is_too_large_before_login(),
    }
}

fn presents_credentials(request: &Request) -> bool {
    // Up to AUTH, each of HELLO's options has one value.
    let mut options = Arguments::new(&request.bytes).skip(2).step_by(2);
    request.kind == Kind::Auth
        || request.kind == Kind::Hello && options.any(|option| view::is_keyword(option, "auth"))
}
