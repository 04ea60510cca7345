//! What the rest of the proxy must learn of each answer, before the client does.

use super::context::Context;
use super::request::Request;
use super::transaction::Transaction;
use crate::proxy::command::Kind;
use crate::proxy::versions::OwnWrites;

/// `open` is the client's transaction as it was before this answer.
#[inline(always)]
pub(super) fn note_answer(
    request: &Request,
    reply_bytes: usize,
    open: &Transaction,
    cx: &mut Context,
) {
    cx.counters
        .note_answer(request.answered(reply_bytes), cx.metrics);
    if let Some(own_writes) = &cx.settings.own_writes
        && request.kind != Kind::Read
    {
        note_writes(request, open, own_writes, cx);
    }
}

/// A part of a large reply has passed, ahead of its `note_answer`.
pub(super) fn note_streamed(reply_bytes: usize, cx: &mut Context) {
    if let Some(trace) = &mut cx.counters.trace {
        trace.note_streamed_reply(reply_bytes);
    }
}

/// Replies have passed whose requests the session no longer reads, so any key may have changed.
pub(super) fn note_relayed(cx: &Context) {
    if let Some(own_writes) = &cx.settings.own_writes {
        own_writes.note_relayed();
    }
}

#[inline(never)]
fn note_writes(request: &Request, open: &Transaction, own_writes: &OwnWrites, cx: &Context) {
    let commands = cx.commands.load();
    match (open.has_effect(), open.log()) {
        (None, _) => own_writes.note(request.kind, request.whole(), &commands),
        (Some(true), []) if request.kind == Kind::Exec && !open.is_aborted() => {
            own_writes.note(Kind::Write, None, &commands);
        }
        (Some(true), log) if request.kind == Kind::Exec => {
            (log.iter()).for_each(|(kind, queued)| own_writes.note(*kind, Some(queued), &commands));
        }
        (Some(_), _) => {}
    }
}
