//! A client's unanswered requests, in order: first those in flight, then those not yet sent.

use std::collections::VecDeque;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::context::{LinkView, Time};
use super::request::{CacheUse, Form, Purpose, Request};
use crate::metrics::commands::CommandId;
use crate::proxy::command::Kind;
use crate::proxy::receipts::BatchNumber;

/// What an idle client's queue may keep allocated.
const IDLE_CAPACITY: usize = 4;

/// How Redis will treat the next request that is sent. This runs ahead of the confirmed state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Mode {
    #[default]
    Plain,
    /// MULTI has been sent, and EXEC has not.
    Transaction,
    /// Requests and replies no longer pair up, so bytes are passed on as they are. It is for good.
    Relayed,
}

/// A request that is being sent in pieces.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Upload {
    #[default]
    None,
    Sending,
    /// Its remaining pieces are dropped. The last gets this error, or is in doubt.
    Failed(Option<Bytes>),
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Pipeline {
    requests: VecDeque<Request>,
    sent: usize,
    sent_weight: usize,
    unsent_weight: usize,
    /// In flight ahead of `requests`, with no record left but their number.
    forgotten: usize,
    /// The forgotten requests that are marks, by their place among all that were ever forgotten.
    forgotten_marks: VecDeque<usize>,
    forgotten_answered: usize,
    mode: Mode,
    /// Nothing more is sent until all that is in flight has been answered.
    is_paused: bool,
    /// The client has the start of a large reply to the oldest request.
    is_streaming: bool,
    upload: Upload,
}

/// The requests that wait to be sent.
impl Pipeline {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.requests.is_empty() && self.forgotten == 0
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.requests.len() + self.forgotten
    }

    #[inline]
    pub fn unsent(&self) -> impl ExactSizeIterator<Item = &Request> {
        self.requests.range(self.sent..)
    }

    #[inline]
    pub fn unsent_weight(&self) -> usize {
        self.unsent_weight
    }

    #[inline]
    pub fn push(&mut self, request: Request) {
        self.unsent_weight += request.weight();
        self.requests.push_back(request);
    }

    /// Puts a request ahead of all that are not yet sent.
    pub fn push_next(&mut self, request: Request) {
        self.unsent_weight += request.weight();
        self.requests.insert(self.sent, request);
    }

    /// The oldest request that the client itself has made, sent or not.
    #[inline]
    pub fn oldest(&self) -> Option<&Request> {
        self.requests.iter().find(|request| !request.is_hidden())
    }

    #[inline]
    pub fn next_unsent(&self) -> Option<&Request> {
        self.requests.get(self.sent)
    }

    /// Takes out the next request, for which no reply will come from a link.
    pub fn take_next_unsent(&mut self) -> Option<Request> {
        let request = self.requests.remove(self.sent)?;
        self.unsent_weight -= request.weight();
        if request.form == Form::LastPiece {
            self.upload = Upload::None;
        }
        Some(request)
    }

    /// Takes all the unsent requests to `stage`, unless the next is there already. Those behind such a
    /// one may have come since the cache looked.
    pub fn note_cache_use(&mut self, stage: CacheUse) {
        if self
            .next_unsent()
            .is_some_and(|next| next.cache_use < stage)
        {
            (self.requests.range_mut(self.sent..)).for_each(|it| it.cache_use = stage);
        }
    }

    pub fn note_cursor_sought(&mut self) {
        self.requests[self.sent].has_sought_cursor = true;
    }

    /// The run of doubted requests that is next.
    pub fn doubted(&mut self) -> &mut [Request] {
        match self.unsent().take_while(|it| it.is_doubted).count() {
            0 => &mut [],
            count => &mut self.requests.make_contiguous()[self.sent..][..count],
        }
    }

    /// The unsent requests that were in flight when a link to the present node broke.
    pub fn broken_off(&mut self) -> &mut [Request] {
        let unsent = &mut self.requests.make_contiguous()[self.sent..];
        let mut runs = unsent.split_mut(|request| request.broken.is_none());
        runs.find(|run| !run.is_empty()).unwrap_or_default()
    }

    /// Drops the newest request if it is not yet sent and meets `condition`.
    pub fn drop_newest_if(&mut self, condition: impl FnOnce(&Request) -> bool) -> bool {
        let is_unsent = self.requests.len() > self.sent;
        let dropped = self
            .requests
            .pop_back_if(|newest| is_unsent && condition(newest));
        self.unsent_weight -= dropped.as_ref().map_or(0, Request::weight);
        dropped.is_some()
    }

    pub fn time_newest(&mut self) {
        if let Some(newest) = self.requests.back_mut() {
            newest.timed = true;
        }
    }

    /// A first request is framed before any connection has fetched the server's commands. Left
    /// as unlisted, a `CLIENT NO-EVICT` would be answered on a handshake connection and then lost.
    #[inline]
    pub fn reclassify_next(&mut self, classify: impl FnOnce(&[u8]) -> (Kind, CommandId)) {
        if let Some(request) = self.requests.get_mut(self.sent)
            && matches!(
                (request.kind, request.form),
                (Kind::Unknown | Kind::UnknownClient, Form::Whole)
            )
        {
            (request.kind, request.command) = classify(&request.bytes);
        }
    }

    /// Notes when each request began to be held, and returns that time for the first. Those that
    /// were there when the hold began have waited `since` then, and later ones from `now`.
    pub fn mark_held(&mut self, since: Time, now: Time) -> Time {
        let first = self.next_unsent().and_then(|request| request.held_since);
        let stamp = if first.is_some() { now } else { since };
        let newest_first = self.requests.range_mut(self.sent..).rev();
        newest_first
            .take_while(|request| request.held_since.is_none())
            .for_each(|request| request.held_since = Some(stamp));
        first.unwrap_or(stamp)
    }

    #[cold]
    pub fn unmark_held(&mut self) {
        let unsent = self.requests.range_mut(self.sent..);
        unsent.for_each(|request| request.held_since = None);
    }

    pub fn trim(&mut self) {
        if self.requests.is_empty() {
            self.requests.shrink_to(IDLE_CAPACITY);
        }
    }
}

/// What may be sent next.
impl Pipeline {
    #[inline]
    pub fn mode(&self) -> Mode {
        self.mode
    }

    #[inline]
    pub fn is_paused(&self) -> bool {
        self.is_paused
    }

    /// Whether Redis may be keeping the newest request waiting, as it does a blocking pop.
    pub fn is_blocked(&self) -> bool {
        self.is_paused()
            && self.mode != Mode::Transaction
            && self.sent().any(|request| request.kind.blocks())
    }

    /// Whether the proxy has added every request that there is.
    pub fn has_none_from_client(&self) -> bool {
        self.forgotten == 0 && self.requests.iter().all(Request::is_hidden)
    }

    /// The blocking command in flight, if the client has nothing else in flight.
    pub fn sole_block(&self) -> Option<&Request> {
        let mut own = self.sent().filter(|request| !request.is_hidden());
        let oldest = own
            .next()
            .filter(|_| self.forgotten == 0 && self.is_blocked());
        oldest.filter(|_| own.next().is_none())
    }

    /// Whether the unsent requests wait for a blocking command, which may itself wait for a master.
    pub fn waits_behind_block(&self) -> bool {
        let ahead = self.requests.get(self.sent.saturating_sub(1));
        self.mode == Mode::Plain && ahead.is_some_and(|request| request.kind.blocks())
    }

    /// With everything answered, the mode is what Redis has confirmed, which may not be what was
    /// expected when the requests were sent.
    #[inline]
    pub fn catch_up(&mut self, is_in_transaction: bool) {
        debug_assert_eq!(self.in_flight(), 0);
        self.is_paused = false;
        self.mode = match self.mode {
            Mode::Relayed => Mode::Relayed,
            _ if is_in_transaction => Mode::Transaction,
            _ => Mode::Plain,
        };
    }

    /// Follows a request that was just sent on the client's own connection. It pauses after those
    /// whose outcome decides how the next may be sent, and after blocking ones, because a write
    /// that waits behind a blocked command would be in doubt for as long as that blocks.
    fn advance_mode(&mut self, kind: Kind, is_multi_allowed: bool) {
        debug_assert_ne!(self.mode, Mode::Relayed);
        let is_queued = self.mode == Mode::Transaction;
        self.upload = Upload::None;
        match kind {
            Kind::Multi => self.mode = Mode::Transaction,
            Kind::Exec | Kind::Discard | Kind::Reset => self.mode = Mode::Plain,
            _ => {}
        }
        self.is_paused |= match kind {
            // Were MULTI refused, the commands behind it would run one by one.
            Kind::Multi => !is_multi_allowed,
            Kind::Reset => true,
            _ => {
                !is_queued
                    && (kind.blocks()
                        || kind.is_handshake()
                        || matches!(kind, Kind::Monitor | Kind::Clients))
            }
        };
    }

    /// Whether requests and replies stop pairing up after a request of this kind. Inside a
    /// transaction, some commands make EXEC's reply break the protocol.
    #[inline]
    pub fn starts_relay(&self, kind: Kind) -> bool {
        let breaks_exec =
            kind.is_subscription() || matches!(kind, Kind::ReplyMode | Kind::Auth | Kind::Hello);
        kind == Kind::Raw || self.mode == Mode::Transaction && breaks_exec
    }

    #[inline]
    pub fn upload(&self) -> &Upload {
        &self.upload
    }

    pub fn set_upload(&mut self, upload: Upload) {
        self.upload = upload;
    }

    /// The link is gone. If it had part of a request, the rest cannot follow on another.
    pub fn break_upload(&mut self) {
        if self.upload == Upload::Sending {
            self.upload = Upload::Failed(None);
        }
    }

    /// Whether the conversation cannot continue on another connection just now.
    #[inline]
    pub fn needs_own_connection(&self) -> bool {
        self.mode == Mode::Relayed || matches!(self.upload, Upload::Sending)
    }
}

/// Sending on a link of the client's own.
impl Pipeline {
    /// Sends the next request, or `rewritten` in its place.
    pub fn send_paired(
        &mut self,
        rewritten: Option<Bytes>,
        batch: Option<BatchNumber>,
        is_multi_allowed: bool,
        link: &mut LinkView,
    ) {
        let Request { bytes, kind, .. } = &self.requests[self.sent];
        let (kind, end) = (*kind, link.send(rewritten.as_ref().unwrap_or(bytes)));
        self.mark_sent(end, batch);
        self.advance_mode(kind, is_multi_allowed);
    }

    /// Sends the next request or piece, and expects no reply. Returns whether a relay begins with it.
    pub fn send_unpaired(&mut self, link: &mut LinkView) -> bool {
        debug_assert_eq!(self.in_flight(), 0, "their replies would go unseen");
        let request = self.take_next_unsent().expect("there is a request to send");
        link.send(&request.bytes);
        let starts_relay = self.mode != Mode::Relayed && request.form != Form::Piece;
        if starts_relay {
            self.mode = Mode::Relayed;
        } else if self.mode != Mode::Relayed {
            self.upload = Upload::Sending;
        }
        starts_relay
    }

    /// Sends requests of the proxy's own, ahead of the client's that wait. Where their outcome
    /// decides whether those may run, it pauses for the replies.
    pub fn send_hidden(
        &mut self,
        requests: impl IntoIterator<Item = Request>,
        link: &mut LinkView,
    ) {
        for request in requests {
            use Purpose::{Noop, Requeue, Restore};
            debug_assert!(request.is_hidden());
            self.is_paused |= matches!(request.form, Form::Hidden(Restore | Requeue | Noop(_)));
            let end = link.send(&request.bytes);
            self.push_next(request);
            self.mark_sent(end, None);
        }
    }

    pub fn note_mark_sent(&mut self, end: u64) {
        self.push_next(Request::mark());
        self.mark_sent(end, None);
    }
}

/// The requests in flight.
impl Pipeline {
    #[inline]
    pub fn in_flight(&self) -> usize {
        self.sent + self.forgotten
    }

    #[inline]
    pub fn sent_weight(&self) -> usize {
        self.sent_weight
    }

    /// The next request has been given to a link, in whose stream it ends at `end`.
    #[inline]
    pub fn mark_sent(&mut self, end: u64, batch: Option<BatchNumber>) {
        let request = &mut self.requests[self.sent];
        debug_assert!(
            !matches!(
                request.form,
                Form::Settled(_) | Form::Malformed(_) | Form::Piece
            ),
            "{:?} must not be sent as a request",
            request.form
        );
        (request.end, request.batch) = (end, batch);
        self.unsent_weight -= request.weight();
        self.sent_weight += request.weight();
        self.sent += 1;
    }

    pub fn sent(&self) -> impl DoubleEndedIterator<Item = &Request> {
        self.requests.range(..self.sent)
    }

    /// The request that the next reply answers, unless it was forgotten.
    #[inline]
    pub fn oldest_sent(&self) -> Option<&Request> {
        self.requests
            .front()
            .filter(|_| self.sent > 0 && self.forgotten == 0)
    }

    #[inline]
    pub fn take_oldest_sent(&mut self) -> Option<Request> {
        if self.forgotten > 0 {
            return Some(self.take_forgotten());
        }
        self.sent = self.sent.checked_sub(1)?;
        let request = self.requests.pop_front()?;
        self.sent_weight -= request.weight();
        Some(request)
    }

    #[inline]
    pub fn is_streaming(&self) -> bool {
        self.is_streaming
    }

    pub fn start_streaming(&mut self) {
        self.is_streaming = true;
    }

    /// Returns the request whose reply has streamed.
    pub fn end_streaming(&mut self) -> Option<Request> {
        self.is_streaming = false;
        self.take_oldest_sent()
    }

    /// Unless it is a mark, it comes back as an anonymous write.
    #[cold]
    fn take_forgotten(&mut self) -> Request {
        let place = self.forgotten_answered;
        (self.forgotten, self.forgotten_answered) = (self.forgotten - 1, place + 1);
        match self.forgotten_marks.pop_front_if(|mark| *mark == place) {
            Some(_) => Request::mark(),
            None => Request::new(Bytes::new(), Kind::Write, Form::LastPiece),
        }
    }

    /// Makes room by dropping the records of ordinary requests, which then cannot be resent.
    pub fn forget_sent(&mut self) {
        while self.can_forget()
            && let Some(request) = self.requests.pop_front()
        {
            self.sent -= 1;
            self.sent_weight -= request.weight();
            if request.is_mark() {
                (self.forgotten_marks).push_back(self.forgotten_answered + self.forgotten);
            }
            self.forgotten += 1;
        }
    }

    pub fn can_forget(&self) -> bool {
        (self.sent().next())
            .is_some_and(|it| it.kind.is_shareable() && !it.is_hidden() || it.is_mark())
    }

    pub fn has_forgotten(&self) -> bool {
        self.forgotten > 0
    }

    /// Takes back all requests in flight. `requeue` returns those that remain.
    pub fn recall(&mut self) -> Vec<Request> {
        debug_assert!(!self.has_forgotten() && !self.is_streaming);
        self.sent_weight = 0;
        self.requests
            .drain(..std::mem::take(&mut self.sent))
            .collect()
    }

    /// Hidden requests are left out, since they were made for the link that they were on.
    pub fn requeue(&mut self, requests: Vec<Request>) {
        debug_assert_eq!(self.in_flight(), 0, "they would be sent out of order");
        let own = requests.into_iter().filter(|request| !request.is_hidden());
        own.rev().for_each(|request| self.push_next(request));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn send(pipeline: &mut Pipeline, line: &str, kind: Kind) {
        pipeline.push(Request::of(line, kind));
        pipeline.mark_sent(0, None);
        pipeline.advance_mode(kind, true);
    }

    #[test]
    fn recalled_requests_go_back_ahead_of_newer_ones() {
        let mut pipeline = Pipeline::default();
        send(&mut pipeline, "GET a", Kind::Read);
        send(&mut pipeline, "GET b", Kind::Read);
        pipeline.push(Request::of("GET c", Kind::Read));
        let weight = pipeline.sent_weight() + pipeline.unsent_weight();
        let recalled = pipeline.recall();
        pipeline.requeue(recalled);
        let order: Vec<_> = pipeline
            .unsent()
            .map(|request| request.bytes.clone())
            .collect();
        assert_eq!(
            order,
            ["GET a", "GET b", "GET c"].map(|it| Request::of(it, Kind::Read).bytes)
        );
        assert_eq!(
            (pipeline.sent_weight(), pipeline.unsent_weight()),
            (0, weight)
        );
    }

    #[test]
    fn the_reply_to_a_forgotten_mark_is_still_hidden() {
        let mut pipeline = Pipeline::default();
        for _ in 0..2 {
            send(&mut pipeline, "INCR a", Kind::Write);
            pipeline.note_mark_sent(0);
            send(&mut pipeline, "INCR a", Kind::Write);
            pipeline.forget_sent();
            assert_eq!(pipeline.sent_weight(), 0);
            let answered = std::iter::from_fn(|| pipeline.take_oldest_sent());
            let are_marks: Vec<_> = answered.map(|request| request.is_mark()).collect();
            assert_eq!(are_marks, [false, true, false]);
        }
    }

    #[test]
    fn a_pop_blocks_only_outside_a_transaction() {
        let mut pipeline = Pipeline::default();
        send(&mut pipeline, "MULTI", Kind::Multi);
        send(&mut pipeline, "BLPOP k 0", Kind::Blocking);
        assert!(!pipeline.is_paused() && pipeline.starts_relay(Kind::Auth));
        send(&mut pipeline, "EXEC", Kind::Exec);
        assert!(!pipeline.is_paused() && !pipeline.starts_relay(Kind::Auth));
        send(&mut pipeline, "BLPOP k 0", Kind::Blocking);
        assert!(pipeline.is_blocked());
    }

    #[test]
    fn nothing_follows_a_multi_that_the_node_may_refuse() {
        let mut pipeline = Pipeline::default();
        pipeline.advance_mode(Kind::Multi, false);
        assert!(pipeline.is_paused());
        pipeline.catch_up(false);
        assert_eq!(
            (pipeline.mode(), pipeline.is_paused()),
            (Mode::Plain, false)
        );
    }

    #[test]
    fn a_request_that_joins_a_hold_gets_its_own_full_time() {
        let (mut pipeline, at) = (Pipeline::default(), Time::from_secs);
        pipeline.push(Request::of("GET a", Kind::Read));
        assert_eq!(pipeline.mark_held(at(1), at(2)), at(1));
        pipeline.push(Request::of("GET b", Kind::Read));
        assert_eq!(pipeline.mark_held(at(1), at(5)), at(1));
        pipeline.take_next_unsent();
        assert_eq!(pipeline.mark_held(at(1), at(9)), at(5));
    }
}
