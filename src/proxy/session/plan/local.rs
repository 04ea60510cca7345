//! Which requests the proxy answers in Redis's place, and how.

use std::fmt::Display;

use bytes::Bytes;

use crate::proxy::command::Kind;
use crate::proxy::session::answer::{LocalAnswer, OK, QUEUED};
use crate::proxy::session::client_state::ReplyMode;
use crate::proxy::session::context::{Context, Failure, Settings};
use crate::proxy::session::overview::Overview;
use crate::proxy::session::pipeline::{Mode, Upload};
use crate::proxy::session::request::{Form, Request, Settlement};
use crate::resp::{Arguments, codec};

const ABORTED: &[u8] = b"-EXECABORT Transaction discarded because of previous errors.\r\n";
pub(super) const NOT_RELAYED: Bytes = Bytes::from_static(
    b"-ERR standfast cannot run this command here for a client with shared subscriptions\r\n",
);
const UNSUPPORTED: Bytes = Bytes::from_static(
    b"-ERR standfast cannot keep its guarantees for this command in this transaction\r\n",
);
const REPLY_ARITY: &[u8] = b"-ERR wrong number of arguments for 'client|reply' command\r\n";

/// `None` if the request is for Redis to answer.
pub(super) fn answer_known(
    request: &Request,
    it: &Overview,
    settings: &Settings,
) -> Option<LocalAnswer> {
    let (state, pipeline) = (it.state, it.pipeline);
    let reply = |text| LocalAnswer::Reply(Bytes::from_static(text));
    let unsupported = || LocalAnswer::Error(UNSUPPORTED);
    let (transaction, is_queued) = (state.transaction(), pipeline.mode() == Mode::Transaction);
    Some(match (request.form, request.kind) {
        (Form::Malformed(error), _) => LocalAnswer::Malformed(error),
        (Form::Settled(Settlement::Ok), _) => LocalAnswer::Reply(OK),
        (Form::Settled(Settlement::Queued), _) => LocalAnswer::Reply(QUEUED),
        (Form::Settled(Settlement::InDoubt), _) => LocalAnswer::InDoubt,
        _ if pipeline.mode() == Mode::Relayed => return None,
        (Form::Piece | Form::LastPiece, _) => match pipeline.upload() {
            Upload::None | Upload::Sending => return None,
            Upload::Failed(_) if request.form == Form::Piece => LocalAnswer::Silence,
            Upload::Failed(Some(error)) => LocalAnswer::Error(error.clone()),
            Upload::Failed(None) => LocalAnswer::InDoubt,
        },
        // Once relayed, EXEC could be neither withheld for the replicas nor kept from committing.
        (_, kind) if pipeline.starts_relay(kind) => {
            (is_queued && (settings.replicated || transaction.is_spoiled())).then(unsupported)?
        }
        (_, Kind::Quit) if state.reply_mode() == ReplyMode::On => LocalAnswer::Farewell(OK),
        (_, Kind::Quit) => LocalAnswer::Farewell(Bytes::new()),
        (_, Kind::Http) => LocalAnswer::HangUp,
        (_, Kind::ReplyMode) => reply_mode(request, state.reply_mode()),
        (_, Kind::Exec) if !is_queued || !transaction.is_spoiled() => return None,
        (_, Kind::Exec) if transaction.is_aborted() => reply(ABORTED),
        (_, Kind::Exec) => LocalAnswer::Reply(state.identity().protocol.null()),
        (_, Kind::Wait | Kind::WaitAof) if it.binding.may_ask_wait() => return None,
        (_, Kind::Wait | Kind::WaitAof) if is_queued => unsupported(),
        (_, Kind::Wait) => reply(b":0\r\n"),
        (_, Kind::WaitAof) => reply(b"*2\r\n:0\r\n:0\r\n"),
        // Redis ignores a second MONITOR, so the next reply would be taken for its answer.
        (_, Kind::Monitor) if state.is_monitoring() && !is_queued => LocalAnswer::Silence,
        _ => return None,
    })
}

/// Fails the next request, such that nothing pipelined behind it runs in the wrong state.
pub(in crate::proxy::session) fn answer_unsendable(
    error: &Bytes,
    it: &Overview,
) -> Option<LocalAnswer> {
    let (request, error) = (it.pipeline.next_unsent()?, error.clone());
    let is_open = it.state.transaction().is_open();
    Some(match (request.form, request.kind) {
        (Form::Piece | Form::LastPiece, _) => LocalAnswer::UploadError(error),
        (Form::Malformed(_), _) => LocalAnswer::Farewell(error),
        // The proxy can keep these promises itself. Were MULTI to fail, the commands behind it
        // could run one by one.
        (_, Kind::Multi | Kind::Unwatch) if !is_open => LocalAnswer::Reply(OK),
        (_, Kind::Discard) if is_open => LocalAnswer::Reply(OK),
        // What follows would run as the wrong user, or in the wrong database.
        (_, kind) if kind.changes_identity() && it.pipeline.len() > 1 => {
            LocalAnswer::FatalError(error)
        }
        _ => LocalAnswer::Error(error),
    })
}

/// Why a request that has been held for `hold_timeout` is not sent.
pub(in crate::proxy::session) fn expiry(lacks_replicas: bool, cx: &Context) -> Failure {
    let reason: &dyn Display = match lacks_replicas {
        true => &"too few replicas follow the master to confirm a write",
        false => &cx.node.hold_reason,
    };
    let error = format!("MASTERDOWN {reason}; the command was not run");
    Failure::Rejected(codec::error(&error))
}

/// Redis's error for a subscriber in RESP2. `command` is `None` if the server does not list it.
pub(super) fn not_for_subscribers(command: Option<String>) -> Bytes {
    codec::error(&format!(
        "ERR Can't execute '{}': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET are \
         allowed in this context",
        command.as_deref().unwrap_or("this")
    ))
}

fn reply_mode(request: &Request, current: ReplyMode) -> LocalAnswer {
    let mut words = Arguments::new(&request.bytes).skip(2);
    let (Some(word), None) = (words.next(), words.next()) else {
        return LocalAnswer::Reply(Bytes::from_static(REPLY_ARITY));
    };
    LocalAnswer::SetReplyMode(match &word.to_ascii_lowercase()[..] {
        b"on" => ReplyMode::On,
        b"skip" if current != ReplyMode::Off => ReplyMode::SkipNext,
        b"off" | b"skip" => ReplyMode::Off,
        _ => return LocalAnswer::Reply(Bytes::from_static(b"-ERR syntax error\r\n")),
    })
}
