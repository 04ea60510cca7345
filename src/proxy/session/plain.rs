//! The fast path: passes on a run of replies from which there is nothing to learn, in one piece.

use bytes::BytesMut;

use super::context::Context;
use super::local::{OK, QUEUED};
use super::machine::Session;
use super::request::{Form, Request};
use crate::proxy::command::Kind;
use crate::resp::{MalformedReply, ReplyScanner};

impl Session {
    /// Takes the successful replies to plain reads and writes, and to whole transactions of them,
    /// from the front of `input`. Returns how many there were, which is at most `wanted`.
    #[inline]
    pub fn handle_plain_replies(
        &mut self,
        input: &mut BytesMut,
        scanner: &mut ReplyScanner,
        wanted: usize,
        cx: &mut Context,
    ) -> Result<usize, MalformedReply> {
        let is_busy = self.is_closing() || !self.progress.is_between_answers();
        if is_busy || !self.state.is_plain() || self.output.is_withholding() {
            return Ok(0);
        }
        let (mut count, mut end, writes_wait) = (0, 0, cx.writes_wait());
        while count < wanted
            && let rest @ [b'$' | b'+' | b':' | b'*' | b'_' | b'%', ..] = &input[end..]
            && let Some(request) = self.pipeline.oldest_sent()
        {
            let measured = match request.kind {
                _ if is_plain(request, writes_wait) => {
                    scanner.scan(rest)?.map(|length| (1, length))
                }
                Kind::Multi => self.measure_transaction(rest, writes_wait)?,
                _ => None,
            };
            let Some((replies, length)) = measured else {
                break;
            };
            // An earlier call may have left the scanner inside the reply to MULTI.
            *scanner = ReplyScanner::default();
            (0..replies).for_each(|_| self.note_plain_answer(cx));
            (count, end) = (count + replies, end + length);
        }
        self.output.take_from(input, end, cx.output);
        Ok(count)
    }

    /// The number and length of the replies to the oldest transaction, if they are all there and
    /// it has committed. One on the client's own link takes the slow path, since that link has
    /// state to keep in step.
    #[inline]
    fn measure_transaction(
        &self,
        input: &[u8],
        writes_wait: bool,
    ) -> Result<Option<(usize, usize)>, MalformedReply> {
        let is_shared = self.binding.shared_traffic().is_some();
        let Some(mut rest) = input.strip_prefix(&OK[..]).filter(|_| is_shared) else {
            return Ok(None);
        };
        for (position, request) in self.pipeline.sent().enumerate().skip(1) {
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
    fn note_plain_answer(&mut self, cx: &mut Context) {
        if let Some(Request { kind, timed, .. }) = self.pipeline.take_oldest_sent() {
            if kind == Kind::Write {
                self.binding.note_write();
            }
            cx.counters.note_answer(kind, timed, cx.metrics);
        }
    }
}

#[inline]
fn is_plain(request: &Request, writes_wait: bool) -> bool {
    match (request.kind, request.form) {
        (Kind::Read | Kind::ModuleRead, Form::Whole) => true,
        (Kind::Write, Form::Whole) => !writes_wait,
        _ => false,
    }
}
