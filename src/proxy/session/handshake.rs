//! Handshake commands of a client that has no link of its own. Redis answers them on a connection
//! kept for that, while the request stays at the front of the pipeline.

use bytes::Bytes;

use super::action::{HandshakeRequest, Login};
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
pub(super) enum Question {
    /// Whether a newcomer needs a password.
    Admission,
    /// The client's request itself.
    Request,
    /// To unblock a connection that has carried the client's requests.
    Intervention,
}

#[derive(Default)]
pub(super) enum Handshake {
    #[default]
    None,
    Asked(Question),
    Answered(Question, Result<Bytes, Failure>),
}

impl Handshake {
    pub fn ask(&mut self, request: &Request, state: &ClientState) -> HandshakeRequest {
        debug_assert!(matches!(self, Self::None));
        let identity = state.identity();
        let mut login = Login::Client(identity.credentials.clone());
        let mut commands = Vec::new();
        if !state.is_admitted() && needs_admission(request, false) {
            *self = Self::Asked(Question::Admission);
            commands.push(codec::command(&["PING"]));
            return HandshakeRequest {
                login,
                commands,
                has_effect: false,
                is_intervention: false,
            };
        }
        *self = Self::Asked(Question::Request);
        if presents_credentials(request) {
            // The old password may be gone by now, which is why the client brings a new one.
            login = Login::Presented;
        } else {
            commands.extend(identity.protocol.hello_command());
        }
        if request.kind == Kind::GetName {
            commands.extend(state.labels().commands_from(&Labels::default()));
        }
        commands.push(request.bytes.clone());
        HandshakeRequest {
            login,
            commands,
            has_effect: request.kind == Kind::Rescue,
            is_intervention: false,
        }
    }

    /// Without `ERROR`, Redis 7 crashes if a pause of writes is what holds the connection.
    pub fn ask_to_unblock(&mut self, connection: u64, login: Login) -> HandshakeRequest {
        let id = connection.to_string();
        debug_assert!(matches!(self, Self::None));
        *self = Self::Asked(Question::Intervention);
        HandshakeRequest {
            login,
            commands: vec![codec::command(&["CLIENT", "UNBLOCK", &id, "ERROR"])],
            has_effect: true,
            is_intervention: true,
        }
    }

    /// Whether the next request has been put to a handshake connection, or waits for its admission.
    #[inline]
    pub fn concerns_next_request(&self) -> bool {
        match self {
            Self::None => false,
            Self::Asked(question) | Self::Answered(question, _) => {
                !matches!(question, Question::Intervention)
            }
        }
    }

    pub fn note_answer(&mut self, answer: Result<Bytes, Failure>) {
        debug_assert!(
            matches!(self, Self::Asked(_)),
            "a cancelled handshake was answered"
        );
        if let Self::Asked(question) = *self {
            *self = Self::Answered(question, answer);
        }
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
