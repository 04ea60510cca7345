//! Sends a pipeline again when the node refused it for no longer being a usable master.
//!
//! From the first refusal on, replies are collected instead of delivered. If they prove that
//! nothing from there on took effect, all of it is sent again. Otherwise they all go through.

use bytes::Bytes;

use super::Session;
use super::queue::{Form, Purpose, Request};
use crate::proxy::backend::Role;
use crate::proxy::command::Kind;
use crate::proxy::limits::{ATTEMPTS_MAX, WHOLE_REQUEST_BYTES_MAX};
use crate::resp::{codec, view};

const DEMOTED: &[u8] = b"READONLY You can't write against a read only replica";
const DEMOTED_PREFIXES: [&[u8]; 3] = [b"-READONLY ", b"-REDIRECT ", b"-UNBLOCKED force unblock"];
const UNREADY_PREFIXES: [&[u8]; 2] = [b"-LOADING ", b"-MASTERDOWN "];
const EXEC_REFUSED: &[u8] = b"-EXECABORT Transaction discarded because of: ";

/// The replies to the oldest requests in flight, a refusal first.
#[derive(Default)]
pub(super) struct Refusal {
    pub replies: Vec<Bytes>,
    bytes: usize,
    /// The newest request in flight asks the node for its role.
    probed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Evidence {
    NoEffect,
    /// A script can write and then fail with any text. On a replica it cannot have written.
    NoEffectOnReplica,
    Effect,
}

/// Whether `reply` says that the node would not run the command. On the replicas' port, refusing
/// a write is the right answer.
fn is_refusal(kind: Kind, reply: &[u8], role: Role) -> bool {
    let contains = |text: &[u8]| memchr::memmem::find(reply, text).is_some();
    let is_master = role == Role::Master;
    let prefixes = || {
        UNREADY_PREFIXES
            .iter()
            .chain(DEMOTED_PREFIXES.iter().filter(|_| is_master))
    };
    match kind {
        Kind::Exec => {
            reply.starts_with(EXEC_REFUSED) && prefixes().any(|prefix| contains(&prefix[1..]))
        }
        Kind::Wait | Kind::WaitAof if contains(b"cannot be used with replica") => is_master,
        // Redis 6.2 wraps the error that a script's command met.
        _ if kind.is_script() && is_master && contains(DEMOTED) => true,
        _ => prefixes().any(|prefix| reply.starts_with(prefix)),
    }
}

fn evidence(request: &Request, reply: &[u8], role: Role) -> Evidence {
    let refused = view::is_error(reply) && is_refusal(request.kind, reply, role);
    match request.kind {
        _ if request.form == Form::LastPiece => Evidence::Effect,
        kind if kind.is_script() && reply.starts_with(b"-NOSCRIPT") => Evidence::NoEffectOnReplica,
        kind if kind.is_script() && (refused || reply == b"+QUEUED\r\n") => {
            Evidence::NoEffectOnReplica
        }
        _ if refused || reply == b"+QUEUED\r\n" => Evidence::NoEffect,
        Kind::Exec if view::is_error(reply) => Evidence::NoEffect,
        Kind::Exec => Evidence::Effect,
        kind if kind.has_effect() => Evidence::Effect,
        _ => Evidence::NoEffect,
    }
}

fn says_replica(hello: &[u8]) -> bool {
    let mut fields = view::elements(hello).map(view::text);
    fields.any(|field| field == Some(b"role")) && fields.next() == Some(Some(b"replica"))
}

impl Session {
    /// Keeps the reply if it is, or follows, a refusal that may lead to a resend.
    #[inline]
    pub(super) fn intercept_refusal(&mut self, reply: Bytes) -> Option<Bytes> {
        if self.refusal.is_none() && !(reply[0] == b'-' && self.begins_refusal(&reply)) {
            return Some(reply);
        }
        let refusal = self.refusal.get_or_insert_default();
        refusal.bytes += reply.len();
        refusal.replies.push(reply);
        if refusal.bytes > WHOLE_REQUEST_BYTES_MAX {
            self.pass_refusal();
        }
        None
    }

    fn begins_refusal(&self, reply: &[u8]) -> bool {
        let (Some(request), Some(backend)) = (self.queue.oldest_sent(), &self.backend) else {
            return false;
        };
        // Confirmations cannot be counted without applying them.
        let pairs_up = || {
            self.queue
                .sent()
                .all(|request| request.is_hidden() || !request.kind.is_subscription())
        };
        is_refusal(request.kind, reply, backend.role)
            && request.attempts < ATTEMPTS_MAX
            && self.state.transaction.is_movable()
            && pairs_up()
    }

    /// Delivers what was collected, as if it were any other error.
    pub(super) fn pass_refusal(&mut self) {
        for reply in self
            .refusal
            .take()
            .into_iter()
            .flat_map(|refusal| refusal.replies)
        {
            self.answer_oldest(&reply);
        }
    }

    /// The least that the collected replies allow us to assume.
    pub(super) fn refusal_evidence(&self) -> Evidence {
        let role = self
            .backend
            .as_ref()
            .map_or(Role::Master, |backend| backend.role);
        let replies = self.refusal.iter().flat_map(|refusal| &refusal.replies);
        let each = self
            .queue
            .sent()
            .zip(replies)
            .map(|(request, reply)| evidence(request, reply, role));
        match each.max().unwrap_or(Evidence::NoEffect) {
            Evidence::NoEffectOnReplica
                if self
                    .backend
                    .as_ref()
                    .is_some_and(|backend| backend.is_deposed()) =>
            {
                Evidence::NoEffect
            }
            evidence => evidence,
        }
    }

    /// Decides, once every request in flight has its reply.
    #[inline]
    pub(super) fn settle_refusal(&mut self) {
        let Some(refusal) = self
            .refusal
            .as_ref()
            .filter(|refusal| refusal.replies.len() == self.queue.in_flight())
        else {
            return;
        };
        let resend = match (self.refusal_evidence(), self.attachment.link().cloned()) {
            (Evidence::NoEffect, _) => true,
            (Evidence::NoEffectOnReplica, _) if refusal.probed => refusal
                .replies
                .last()
                .is_some_and(|hello| says_replica(hello)),
            // With our replies in, a shared link may have become another client's own.
            (Evidence::NoEffectOnReplica, Some(link))
                if link.is_ready() && (link.is_shared() || self.attachment.is_own()) =>
            {
                // HELLO needs no permission, and is answered while loading.
                let probe = Request::new(
                    codec::command(&["HELLO"]),
                    Kind::Read,
                    Form::Hidden(Purpose::BestEffort),
                );
                self.refusal
                    .iter_mut()
                    .for_each(|refusal| refusal.probed = true);
                return self.send_hidden(&link, probe);
            }
            _ => false,
        };
        if !resend {
            self.upstream.scope.hint();
            return self.pass_refusal();
        }
        self.refusal = None;
        self.backend.iter().for_each(|backend| backend.distrust());
        let requests = self.queue.recall();
        self.resume(requests);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_servers_own_refusal_proves_that_nothing_ran() {
        let readonly = "-READONLY You can't write against a read only replica.\r\n";
        for (kind, reply, expected) in [
            (Kind::Write, readonly, Evidence::NoEffect),
            (Kind::Write, "+OK\r\n", Evidence::Effect),
            (Kind::Write, "-ERR something else\r\n", Evidence::Effect),
            (Kind::Publish, ":0\r\n", Evidence::Effect),
            (Kind::Read, "$-1\r\n", Evidence::NoEffect),
            (Kind::Eval, readonly, Evidence::NoEffectOnReplica),
            (
                Kind::Eval,
                "-LOADING so says the script\r\n",
                Evidence::NoEffectOnReplica,
            ),
            (Kind::Eval, ":1\r\n", Evidence::Effect),
            (
                Kind::Exec,
                "-EXECABORT Transaction discarded because of previous errors.\r\n",
                Evidence::NoEffect,
            ),
            (Kind::Exec, "*1\r\n:1\r\n", Evidence::Effect),
            (
                Kind::Blocking,
                "-UNBLOCKED client unblocked via CLIENT UNBLOCK\r\n",
                Evidence::Effect,
            ),
        ] {
            let request = Request::new(Bytes::new(), kind, Form::Whole);
            assert_eq!(
                evidence(&request, reply.as_bytes(), Role::Master),
                expected,
                "{kind:?} {reply}"
            );
        }
    }
}
