//! Tells what the bytes are that arrive on a client's link.

use super::answer::{OK, QUEUED};
use super::client_state::ReplyMode;
use super::context::Context;
use super::overview::Overview;
use super::pipeline::Pipeline;
use super::refusal;
use super::request::{Form, Request};
use crate::proxy::command::Kind;
use crate::resp::{MalformedReply, ReplyScanner};

#[derive(Clone, Copy)]
pub(super) enum Frame {
    /// The reply to the oldest request in flight.
    Reply,
    /// The end of that reply, whose start the client already has.
    Remainder,
    /// A reply that says that the node is unfit, or one that follows such a reply.
    Refusal,
    /// Redis's word that a departing client's pop has taken nothing.
    Cancellation,
    /// A message, an invalidation or a line of MONITOR.
    Unsolicited,
}

#[inline]
pub(super) fn classify(frame: &[u8], it: &Overview, cx: &Context) -> Frame {
    let (oldest, protocol) = (it.pipeline.oldest_sent(), it.state.identity().protocol);
    match frame {
        _ if it.pipeline.is_streaming() => Frame::Remainder,
        _ if it.is_idle() => Frame::Unsolicited,
        [b'>' | b'*', ..] if it.listening.is_message(frame, oldest, protocol) => Frame::Unsolicited,
        [b'+', b'0'..=b'9', ..] if it.state.is_monitoring() => Frame::Unsolicited,
        [b'-', ..] if it.departure.is_cancellation(frame) => Frame::Cancellation,
        _ if it.refusal.is_collecting() => Frame::Refusal,
        [b'-', ..] if refusal::begins(frame, it.pipeline, it.state.transaction(), &cx.node) => {
            Frame::Refusal
        }
        _ => Frame::Reply,
    }
}

/// Whether a large reply that begins with `start` may be passed on before it is whole. It may not
/// if the session has to read, withhold or drop it.
pub(super) fn may_stream(start: &[u8], it: &Overview, cx: &Context) -> bool {
    let (open, writes_wait) = (it.state.transaction(), cx.writes_wait());
    let is_opaque = match it.pipeline.oldest_sent() {
        None => it.pipeline.has_forgotten() && !writes_wait,
        Some(request) if request.is_hidden() || request.kind.is_subscription() => false,
        Some(request) if matches!(request.kind, Kind::Scan | Kind::Clients) => false,
        Some(request) if writes_wait && open.is_write(request.kind) => request.is_stream_read(),
        Some(request) => request.kind != Kind::Exec || !open.changes_state(),
    };
    is_opaque
        && !matches!(start[0], b'>' | b'-')
        && !it.is_listening()
        && !it.outcomes.output().is_withholding()
        && it.state.reply_mode() == ReplyMode::On
}

/// Whether a successful read or write would change nothing in the session, so that its reply can
/// go straight out. This is the fast path.
#[inline(always)]
pub(super) fn may_pass_plainly(it: &Overview) -> bool {
    !it.departure.is_closing()
        && it.is_between_answers()
        && it.state.is_plain()
        && !it.listening.is_subscribed()
        && !it.outcomes.output().is_withholding()
}

/// If `input` begins with all of the successful answer to a plain request, or to a transaction of
/// such on a shared link, returns the number of its replies and their length.
#[inline(always)]
pub(super) fn measure_plain(
    input: &[u8],
    scanner: &mut ReplyScanner,
    it: &Overview,
    writes_wait: bool,
) -> Result<Option<(usize, usize)>, MalformedReply> {
    let ([b'$' | b'+' | b':' | b'*' | b'_' | b'%', ..], Some(request)) =
        (input, it.pipeline.oldest_sent())
    else {
        return Ok(None);
    };
    if is_plain(request, writes_wait) {
        Ok(scanner.scan(input)?.map(|length| (1, length)))
    } else if request.kind == Kind::Multi && it.binding.shared_lane().is_some() {
        measure_transaction(input, it.pipeline, writes_wait)
    } else {
        Ok(None)
    }
}

#[inline]
fn measure_transaction(
    input: &[u8],
    pipeline: &Pipeline,
    writes_wait: bool,
) -> Result<Option<(usize, usize)>, MalformedReply> {
    let Some(mut rest) = input.strip_prefix(&OK[..]) else {
        return Ok(None);
    };
    for (position, request) in pipeline.sent().enumerate().skip(1) {
        if request.kind == Kind::Exec && rest.starts_with(b"*") {
            // The link's own scanner would be left in the middle of a reply that is not next.
            let results = ReplyScanner::default().scan(rest)?;
            return Ok(results.map(|length| (position + 1, input.len() - rest.len() + length)));
        }
        match rest.strip_prefix(&QUEUED[..]) {
            Some(later) if is_plain(request, writes_wait) => rest = later,
            _ => break,
        }
    }
    Ok(None)
}

#[inline]
fn is_plain(request: &Request, writes_wait: bool) -> bool {
    match (request.kind, request.form) {
        (Kind::Read | Kind::ModuleRead, Form::Whole) => true,
        (Kind::Write, Form::Whole) => !writes_wait,
        _ => false,
    }
}
