//! Tells whether a pipeline may be sent again after the node refused it for not being a usable master.
//!
//! From the first refusal on, replies are collected instead of delivered. If they prove that
//! nothing from there on took effect, all of it is sent again. Otherwise they all go through.

use bytes::Bytes;

use super::context::{NodeView, Tier};
use super::pipeline::{Mode, Pipeline};
use super::request::{Form, Purpose, Request};
use super::transaction::Transaction;
use crate::proxy::command::Kind;
use crate::proxy::limits::{ATTEMPTS_MAX, WHOLE_REQUEST_BYTES_MAX};
use crate::resp::{codec, view};

const DEMOTED: &[u8] = b"READONLY You can't write against a read only replica";
const DEMOTED_PREFIXES: [&[u8]; 3] = [b"-READONLY ", b"-REDIRECT ", b"-UNBLOCKED force unblock"];
const UNREADY_PREFIXES: [&[u8]; 2] = [b"-LOADING ", b"-MASTERDOWN "];
const EXEC_REFUSED: &[u8] = b"-EXECABORT Transaction discarded because of: ";

const NO_REPLICAS: &[u8] = b"NOREPLICAS Not enough good replicas to write";

/// What decides which of a node's errors are refusals.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Duty {
    Master,
    /// Its replicas may not have attached yet.
    NewMaster,
    /// Refusing a write is the right answer here.
    Reader,
}

impl Duty {
    fn of(node: &NodeView) -> Self {
        match node.role {
            Tier::Master if node.is_new_master => Self::NewMaster,
            Tier::Master => Self::Master,
            Tier::Reader => Self::Reader,
        }
    }
}

/// What to do about a pipeline that has been refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Remedy {
    /// A script's error proves nothing unless the node is a replica, so find that out first.
    AskRole,
    /// Nothing ran, and the node is a new master that its replicas have yet to join.
    BackOff,
    /// Nothing ran.
    Resend,
    Deliver,
}

/// The most that a request can have done.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Impact {
    None,
    /// A script can write and then fail with any text. On a replica it cannot have written.
    NoneOnReplica,
    Possible,
}

/// The replies to the oldest requests in flight, a refusal first.
#[derive(Default)]
pub(super) struct Refusal {
    replies: Vec<Bytes>,
    bytes: usize,
    /// The newest request in flight is a HELLO that asks the node for its role.
    is_role_asked: bool,
}

impl Refusal {
    #[inline]
    pub fn is_collecting(&self) -> bool {
        !self.replies.is_empty()
    }

    /// Whether every request in flight has its reply here.
    #[inline]
    pub fn is_complete(&self, pipeline: &Pipeline) -> bool {
        self.is_collecting() && self.replies.len() == pipeline.in_flight()
    }

    /// Returns false if the replies are too large to keep.
    pub fn collect(&mut self, reply: Bytes) -> bool {
        self.bytes += reply.len();
        self.replies.push(reply);
        self.bytes <= WHOLE_REQUEST_BYTES_MAX
    }

    pub fn take_replies(&mut self) -> Vec<Bytes> {
        std::mem::take(self).replies
    }

    /// For a refusal that is complete.
    pub fn remedy(&self, pipeline: &Pipeline, node: &NodeView, has_link: bool) -> Remedy {
        // Redis would queue the question, and the client's EXEC would get one reply too many.
        let can_ask = has_link && pipeline.mode() != Mode::Transaction;
        match (self.impact(pipeline, node), self.is_from_replica()) {
            (Impact::NoneOnReplica, None) if can_ask => Remedy::AskRole,
            (Impact::Possible, _) | (Impact::NoneOnReplica, None | Some(false)) => Remedy::Deliver,
            _ if self.is_for_lack_of_replicas() => Remedy::BackOff,
            _ => Remedy::Resend,
        }
    }

    /// HELLO needs no permission, and is answered while the node loads.
    pub fn ask_role(&mut self) -> Request {
        self.is_role_asked = true;
        Request::hidden(codec::command(&["HELLO"]), Kind::Read, Purpose::BestEffort)
    }

    /// The link is lost after `written` bytes. Whether the node was refusing the pipeline, and
    /// neither the requests that it answered nor those behind them can have had an effect.
    pub fn is_harmless(&self, pipeline: &Pipeline, written: u64, node: &NodeView) -> bool {
        let mut unanswered = pipeline.sent().skip(self.replies.len());
        self.is_collecting()
            && self.impact(pipeline, node) == Impact::None
            && !unanswered.any(|request| request.end <= written && request.may_commit())
    }

    fn impact(&self, pipeline: &Pipeline, node: &NodeView) -> Impact {
        let is_master = self.is_for_lack_of_replicas();
        let each = (pipeline.sent().zip(&self.replies)).map(|(request, reply)| match &reply[..] {
            // The node's role can prove nothing here. EXEC's reply says whether it ran.
            b"+QUEUED\r\n" if is_master && request.form != Form::LastPiece => Impact::None,
            _ => impact(request, reply, Duty::of(node)),
        });
        match each.max().unwrap_or(Impact::None) {
            Impact::NoneOnReplica if node.is_demoted => Impact::None,
            impact => impact,
        }
    }

    fn is_for_lack_of_replicas(&self) -> bool {
        let first = self.replies.first();
        first.is_some_and(|reply| memchr::memmem::find(reply, NO_REPLICAS).is_some())
    }

    /// `None` if the node was not asked.
    fn is_from_replica(&self) -> Option<bool> {
        let hello = self.replies.last().filter(|_| self.is_role_asked)?;
        let mut fields = view::elements(hello).map(view::text);
        Some(fields.any(|field| field == Some(b"role")) && fields.next() == Some(Some(b"replica")))
    }
}

/// Whether the error says that the node is unfit, and the pipeline could be sent elsewhere.
pub(super) fn begins(
    error: &[u8],
    pipeline: &Pipeline,
    open: &Transaction,
    node: &NodeView,
) -> bool {
    // How many replies a subscription command gets is known only by applying them.
    let has_one_reply = |it: &Request| it.is_hidden() || !it.kind.is_subscription();
    let is_refused =
        |it: &Request| is_refusal(it.kind, error, Duty::of(node)) && it.attempts < ATTEMPTS_MAX;
    pipeline.oldest_sent().is_some_and(is_refused)
        && open.is_movable()
        && pipeline.sent().all(has_one_reply)
}

/// Whether `reply` says that the node would not run the command.
fn is_refusal(kind: Kind, reply: &[u8], duty: Duty) -> bool {
    let contains = |text: &[u8]| memchr::memmem::find(reply, text).is_some();
    let is_master = duty != Duty::Reader;
    let prefixes = || {
        UNREADY_PREFIXES
            .iter()
            .chain(DEMOTED_PREFIXES.iter().filter(|_| is_master))
    };
    match kind {
        _ if duty == Duty::NewMaster && lacks_replicas(kind, reply) => true,
        // Valkey drops the transaction, and says so without EXECABORT.
        Kind::Exec if reply.starts_with(b"-REDIRECT ") => is_master,
        Kind::Exec => {
            reply.starts_with(EXEC_REFUSED) && prefixes().any(|prefix| contains(&prefix[1..]))
        }
        Kind::Wait | Kind::WaitAof if contains(b"cannot be used with replica") => is_master,
        // Redis 6.2 wraps the error that a script's command met.
        _ if kind.is_script() && is_master && contains(DEMOTED) => true,
        _ => prefixes().any(|prefix| reply.starts_with(prefix)),
    }
}

/// Whether the error is that of `min-replicas-to-write`, which EXEC and scripts may wrap.
fn lacks_replicas(kind: Kind, error: &[u8]) -> bool {
    let position = memchr::memmem::find(error, NO_REPLICAS);
    position.is_some_and(|position| position == 1 || kind == Kind::Exec || kind.is_script())
}

fn impact(request: &Request, reply: &[u8], duty: Duty) -> Impact {
    let refused = view::is_error(reply) && is_refusal(request.kind, reply, duty);
    match request.kind {
        _ if request.form == Form::LastPiece => Impact::Possible,
        // Redis refuses a script's first write, so it has made none.
        kind if refused && lacks_replicas(kind, reply) => Impact::None,
        kind if kind.is_script() && reply.starts_with(b"-NOSCRIPT") => Impact::NoneOnReplica,
        kind if kind.is_script() && (refused || reply == b"+QUEUED\r\n") => Impact::NoneOnReplica,
        _ if refused || reply == b"+QUEUED\r\n" => Impact::None,
        Kind::Exec if view::is_error(reply) => Impact::None,
        Kind::Exec => Impact::Possible,
        kind if kind.has_effect() => Impact::Possible,
        _ => Impact::None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_servers_own_refusal_proves_that_nothing_ran() {
        let readonly = "-READONLY You can't write against a read only replica.\r\n";
        for (kind, reply, expected) in [
            (Kind::Write, readonly, Impact::None),
            (Kind::Write, "+OK\r\n", Impact::Possible),
            (Kind::Write, "-ERR something else\r\n", Impact::Possible),
            (Kind::Publish, ":0\r\n", Impact::Possible),
            (Kind::Read, "$-1\r\n", Impact::None),
            (Kind::Eval, readonly, Impact::NoneOnReplica),
            (
                Kind::Eval,
                "-LOADING so says the script\r\n",
                Impact::NoneOnReplica,
            ),
            (Kind::Eval, ":1\r\n", Impact::Possible),
            (
                Kind::Exec,
                "-EXECABORT Transaction discarded because of previous errors.\r\n",
                Impact::None,
            ),
            (Kind::Exec, "*1\r\n:1\r\n", Impact::Possible),
            (
                Kind::Blocking,
                "-UNBLOCKED client unblocked via CLIENT UNBLOCK\r\n",
                Impact::Possible,
            ),
        ] {
            let request = Request::new(Bytes::new(), kind, Form::Whole);
            assert_eq!(
                impact(&request, reply.as_bytes(), Duty::Master),
                expected,
                "{kind:?} {reply}"
            );
        }
    }
}
