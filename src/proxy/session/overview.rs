//! A session's parts, lent to be read, and the questions that take several of them to answer.

use std::ops::RangeInclusive;

use super::amendment::Amendment;
use super::binding::{Binding, Restoration};
use super::blocking::Blocking;
use super::client_state::{ClientState, ReplyMode};
use super::context::{Context, LinkId, LinkPhase, LinkView, Pressure, Tier};
use super::departure::Departure;
use super::handshake::Handshake;
use super::hold::Hold;
use super::input::Input;
use super::listening::Listening;
use super::lookup::{Lookup, Reads};
use super::outcomes::Outcomes;
use super::pipeline::{Mode, Pipeline, Upload};
use super::refusal::Refusal;
use super::request::{CacheUse, Form, Purpose, Request};
use super::timer::Timer;
use super::unit::Unit;
use crate::apps::{ConnectionKind, WaitingFor};
use crate::proxy::command::{Kind, Topic};
use crate::proxy::identity::Labels;
use crate::proxy::limits::{
    ATTEMPTS_MAX, BLOCKED_BYTES_MAX, HELD_BYTES_MAX, OUTPUT_BYTES_MAX, OUTPUT_BYTES_PAUSE,
    QUEUED_BYTES_MAX, UNAUTHENTICATED_BYTES_MAX, UNREAD_BYTES_MAX,
};

pub(crate) struct Overview<'a> {
    pub(super) state: &'a ClientState,
    pub(super) listening: &'a Listening,
    pub(super) input: &'a Input,
    pub(super) pipeline: &'a Pipeline,
    pub(super) binding: &'a Binding,
    pub(super) outcomes: &'a Outcomes,
    pub(super) refusal: &'a Refusal,
    pub(super) blocking: &'a Blocking,
    pub(super) handshake: &'a Handshake,
    pub(super) amendment: &'a Amendment,
    pub(super) lookup: &'a Lookup,
    pub(super) hold: &'a Hold,
    pub(super) departure: &'a Departure,
    pub(super) timer: &'a Timer,
}

/// What the session's own decisions go by.
impl Overview<'_> {
    #[inline]
    pub(super) fn is_idle(&self) -> bool {
        self.pipeline.in_flight() == 0
    }

    /// Whether frames may arrive that answer no request.
    #[inline]
    pub(super) fn is_listening(&self) -> bool {
        self.state.is_monitoring() || self.listening.is_subscribed()
    }

    /// Whether the next frame that answers anything begins the answer to the oldest request.
    #[inline]
    pub(super) fn is_between_answers(&self) -> bool {
        !self.pipeline.is_streaming() && !self.refusal.is_collecting()
    }

    /// Whether the client has state that only a link of its own can carry.
    #[inline]
    pub(super) fn needs_own_link(&self) -> bool {
        self.binding.is_pinned() || self.state.needs_own_connection() || self.listening.is_private()
    }

    /// Whether the client's link must stay its own between requests.
    #[inline]
    pub(super) fn keeps_link(&self) -> bool {
        self.needs_own_link() || self.pipeline.needs_own_connection()
    }

    /// Redirected tracking names another client's connection by an id that dies with it. Both
    /// ends are closed then, or invalidations would stop in silence.
    pub(super) fn survives_link(&self) -> bool {
        !self.state.redirects_tracking() && !self.listening.hears_invalidations()
    }

    /// Whether requests that have been answered could be sent again as they are.
    pub(super) fn may_rewind(&self) -> bool {
        !self.state.transaction().is_under_way()
            && self.state.reply_mode() == ReplyMode::On
            && self.pipeline.mode() != Mode::Relayed
            && *self.pipeline.upload() == Upload::None
    }

    /// A client that gave up waiting may have sent the same write again on another connection, so
    /// its held requests must not run.
    #[inline]
    pub(super) fn has_given_up(&self) -> bool {
        self.hold.is_held()
            && (self.input.has_client_left() || self.outcomes.output().is_discarding())
    }

    /// Whether the next request is a write that could not be confirmed, and so must not run yet.
    #[inline]
    pub(super) fn awaits_replicas(&self, cx: &Context) -> bool {
        let writes = |request: &Request| match request.kind {
            Kind::Multi => Unit::next_shareable(self.pipeline).is_some_and(|unit| unit.writes),
            Kind::Exec => self.state.transaction().is_write(Kind::Exec),
            // Most likely it is mistyped, which Redis should say.
            Kind::Unknown => false,
            kind => kind.writes() && !request.is_stream_read(),
        };
        cx.holds_writes() && self.pipeline.next_unsent().is_some_and(writes)
    }

    /// Whether a request for the client's own link must wait for other clients to change master.
    #[inline]
    pub(super) fn is_under_embargo(&self, request: &Request, cx: &Context) -> bool {
        let (embargo, open) = (cx.node.embargo, self.state.transaction());
        match request.kind {
            Kind::Subscribe(_) => embargo.subscriptions,
            // Only with all replies in is it known whether this begins a transaction, or adds to one.
            Kind::Watch => embargo.watches && !(self.is_idle() && open.is_under_way()),
            Kind::Exec => {
                embargo.writes && open.is_write(Kind::Exec)
                    || embargo.messages && open.log().iter().any(|(it, _)| it.may_publish())
            }
            _ => Unit::of(request).is_under(embargo),
        }
    }

    /// Whether a feed has the client's subscriptions, and can be asked something.
    pub(super) fn has_feed(&self, cx: &Context) -> bool {
        let is_ready = |link: &LinkView| link.phase == LinkPhase::Ready;
        let has_private_feed = self.listening.is_private()
            && self.binding.restoration() == Some(Restoration::Sent)
            && cx.link.as_ref().is_some_and(is_ready)
            && self.pipeline.mode() == Mode::Plain
            && *self.pipeline.upload() == Upload::None;
        has_private_feed || self.listening.is_shared() && !self.listening.awaits_feed()
    }

    /// Whether a subscriber's refused requests can be tried again on the link that has refused them.
    /// Their last attempts are kept for another link.
    pub(super) fn may_retry_in_place(&self) -> bool {
        let may_retry = |it: &Request| it.kind.is_shareable() && it.attempts < ATTEMPTS_MAX / 2;
        self.listening.is_private() && self.may_rewind() && self.pipeline.sent().all(may_retry)
    }

    /// Whether closing the client now could lose an item that it has popped.
    pub(super) fn is_popping(&self) -> bool {
        self.pipeline.is_blocked() && self.pipeline.sent().any(Request::takes_item)
            || self.outcomes.output().withholds_item()
    }
}

/// When to read from the client, and from its link.
impl Overview<'_> {
    #[inline]
    pub fn has_input_ended(&self) -> bool {
        self.input.has_ended()
    }

    /// How many more bytes the unfinished request has announced.
    #[inline]
    pub fn awaited_bytes(&self) -> usize {
        self.input.awaited()
    }

    /// Whether the client may be read.
    #[inline(always)]
    pub fn has_room(&self, cx: &Context) -> bool {
        let waiting = self.pipeline.unsent_weight();
        let is_within_bounds = if self.state.is_admitted() {
            // Only by reading on can the proxy see that a blocked client has left.
            let has_own_room = || {
                waiting < QUEUED_BYTES_MAX
                    || waiting < BLOCKED_BYTES_MAX && self.pipeline.waits_behind_block()
            };
            waiting == 0 || has_own_room() && cx.waiting_bytes < HELD_BYTES_MAX
        } else {
            waiting + self.pipeline.sent_weight() + self.unread(cx) < UNAUTHENTICATED_BYTES_MAX
        };
        is_within_bounds && !self.input.is_halted()
    }

    /// Bytes of replies that the client has not taken.
    #[inline]
    pub fn unread(&self, cx: &Context) -> usize {
        cx.output.len() + self.outcomes.output().withheld_weight()
    }

    #[inline]
    pub fn is_congested(&self, cx: &Context) -> bool {
        self.unread(cx) >= OUTPUT_BYTES_PAUSE
    }

    /// A subscriber is closed at its limit instead of pausing its link. If its backlog were left with
    /// Redis, Redis would close that link, and the client would miss messages without knowing.
    #[inline]
    pub(super) fn overflows(&self, cx: &Context) -> bool {
        self.unread(cx) > OUTPUT_BYTES_MAX
    }

    /// `is_link_backed_up` says that the link has many requests that Redis has not yet read,
    /// and `is_alone` that no other client needs a reply from it.
    #[inline]
    pub fn pressure(&self, is_link_backed_up: bool, is_alone: bool, cx: &Context) -> Pressure {
        if !self.is_congested(cx) || self.is_listening() {
            return Pressure::None;
        }
        // A client that writes a whole pipeline before it reads must be able to finish writing.
        // It can if there is room, or if room will come because Redis is still reading.
        if is_alone && (self.has_room(cx) || self.binding.is_own() && is_link_backed_up) {
            // An upgrade cannot pass on a shared link, or a reply that is withheld.
            let can_travel = self.binding.is_own() && self.outcomes.is_settled();
            let is_awaited = cx.settings.pauses_intake && !can_travel;
            match is_awaited && self.unread(cx) < OUTPUT_BYTES_MAX {
                true => Pressure::None,
                false => Pressure::Pause,
            }
        } else if self.unread(cx) < OUTPUT_BYTES_MAX
            || !is_alone && cx.unread_bytes < UNREAD_BYTES_MAX
        {
            Pressure::Tolerated
        } else {
            Pressure::Overflow
        }
    }

    /// Whether the client reads so slowly that its shared link should become its own, which can
    /// be paused. If the link carries no other client's requests, call `handle_link_adopted`.
    #[inline]
    pub fn wants_to_adopt_link(&self, cx: &Context) -> bool {
        self.is_congested(cx) && self.binding.shared_lane().is_some() && !self.is_idle()
    }
}

/// What the client needs of its link and its pool.
impl Overview<'_> {
    pub fn is_pinned(&self) -> bool {
        self.binding.is_pinned()
    }

    pub fn has_own_link(&self) -> bool {
        self.binding.is_own()
    }

    pub fn shared_feed(&self) -> Option<LinkId> {
        self.listening.shared_feed()
    }

    pub fn topics(&self) -> Vec<Topic> {
        self.listening.topics().collect()
    }

    /// Whether Redis has let the client in, and no connection is its own. Redis would not close
    /// such a client if its user were deleted, so the driver has to watch its identity for it.
    pub fn relies_on_pool(&self) -> bool {
        self.state.is_admitted() && !self.binding.is_own()
    }

    /// Whether the next request is one that does not block.
    pub fn awaits_prompt_answer(&self) -> bool {
        (self.pipeline.next_unsent()).is_some_and(|request| !request.kind.blocks())
    }

    /// Whether all that is in flight on its shared link could be taken back and run elsewhere.
    pub fn has_only_reads_in_flight(&self) -> bool {
        let is_read = |it: &Request| it.passes_pause() && !it.kind.has_effect() && !it.is_hidden();
        self.is_between_answers()
            && !self.state.transaction().is_open()
            && self.pipeline.sent().all(is_read)
    }

    /// Whether a pause of writes would hold up the request whose reply is next.
    pub fn awaits_write(&self) -> bool {
        let mut due = self.pipeline.sent().skip_while(|it| it.kind == Kind::Multi);
        // Redis may hold a transaction's write when it is queued, or only at EXEC.
        self.state.transaction().has_effect() == Some(true)
            || due.next().is_some_and(|it| !it.passes_pause())
    }
}

/// What the near cache is asked.
impl<'a> Overview<'a> {
    /// Whether the next request is a read that the cache should see first. Nothing of the client's may be
    /// under way, and its connection may have no state that a read would touch.
    pub(super) fn may_look_up(&self, next: &Request, cx: &Context) -> bool {
        (next.kind, next.form) == (Kind::Read, Form::Whole)
            && next.cache_use != CacheUse::Declined
            && !next.is_doubted
            && self.is_idle()
            && self.outcomes.is_settled()
            && self.state.is_plain()
            && !self.state.needs_own_connection()
            && !self.pipeline.needs_own_connection()
            && !self.listening.is_subscribed()
            && !self.is_congested(cx)
            && cx.node.role == Tier::Master
            && !cx.node.is_demoted
    }

    pub fn reads(&self) -> Reads<'a, impl ExactSizeIterator<Item = Option<&'a [u8]>> + use<'a>> {
        let mut unsent = self.pipeline.unsent();
        let first = unsent.next().expect("it has asked about a request");
        Reads {
            identity: self.state.identity(),
            ticket: self.lookup.ticket(),
            first: &first.bytes,
            is_repeated: first.cache_use == CacheUse::Seen,
            later: unsent.map(|it| it.whole().filter(|_| it.kind == Kind::Read)),
        }
    }
}

/// What the other proxies must wait for around a change of master.
impl Overview<'_> {
    pub fn is_subscriber(&self) -> bool {
        self.listening.is_subscribed() && !self.departure.is_closing()
    }

    pub fn is_watching(&self) -> bool {
        self.state.transaction().is_watching()
            || self.pipeline.sent().any(|it| it.kind == Kind::Watch)
    }

    pub fn hears_keyspace(&self) -> bool {
        self.listening.hears_keyspace()
    }

    /// Whether the client's node has yet to confirm its subscriptions.
    pub fn is_resubscribing(&self) -> bool {
        let is_restored = self.binding.restoration() == Some(Restoration::Sent)
            && !(self.pipeline.sent()).any(|it| it.form == Form::Hidden(Purpose::Restore));
        self.listening.awaits_feed() || self.listening.is_private() && !is_restored
    }

    /// Whether a request that is under way may yet publish or subscribe.
    pub fn has_pubsub_in_flight(&self) -> bool {
        let is_pubsub = |it: &Request| {
            it.kind.may_publish() || matches!(it.kind, Kind::Subscribe(_) | Kind::Exec)
        };
        self.pipeline.sent().any(is_pubsub)
            || self.pipeline.has_forgotten()
            || self.listening.concerns_next_request()
    }
}

/// When to close the client.
impl Overview<'_> {
    /// Whether the socket is to be closed once the output that the driver has is written.
    #[inline]
    pub fn is_finished(&self) -> bool {
        // A shutdown does not wait for what the proxy does on behalf of requests that will not come.
        let is_answered = || {
            self.pipeline.is_empty()
                || self.departure.has_begun() && self.pipeline.has_none_from_client()
        };
        let is_served =
            self.input.has_ended() && is_answered() && self.pipeline.mode() != Mode::Relayed;
        (self.departure.is_closing() || is_served) && !self.outcomes.output().is_withholding()
    }

    /// Whether the client is to be closed as soon as it has nothing under way.
    #[inline]
    pub fn is_being_dismissed(&self) -> bool {
        self.departure.is_shutdown()
    }

    /// Whether a finished client is closed even with output that it has not read.
    pub fn abandons_output(&self) -> bool {
        self.departure.abandons_output(self.is_listening())
    }

    /// Whether the client is being closed, and only the outcome of its pop is still to come.
    pub fn awaits_last_pop(&self) -> bool {
        self.departure.has_begun() && self.pipeline.sole_block().is_some_and(Request::takes_item)
    }
}

/// What operators and metrics are told.
impl Overview<'_> {
    pub fn labels(&self) -> &Labels {
        self.state.labels()
    }

    #[inline]
    pub fn has_requests(&self) -> bool {
        !self.pipeline.is_empty()
    }

    #[inline]
    pub fn unsent_bytes(&self) -> usize {
        self.pipeline.unsent_weight()
    }

    /// Whether the client waits for a reply that Redis would give at once.
    #[inline]
    pub fn is_owed_prompt_reply(&self) -> bool {
        let is_prompt = || self.pipeline.oldest().is_some_and(|it| !it.kind.blocks());
        self.outcomes.output().is_withholding()
            || self.has_requests() && is_prompt() && self.state.reply_mode() == ReplyMode::On
    }

    /// The numbers of the oldest and the newest ticket that a reply waits for.
    pub fn awaited_tickets(&self) -> Option<RangeInclusive<u64>> {
        self.outcomes.output().awaited_tickets()
    }

    /// How many requests wait for a master.
    #[inline]
    pub fn held_requests(&self) -> usize {
        match self.hold.is_held() {
            true => self.pipeline.unsent().len(),
            false => 0,
        }
    }

    pub fn requests_received(&self) -> u64 {
        self.input.received()
    }

    pub fn last_command(&self, cx: &Context) -> Option<String> {
        cx.commands.load().name_of(self.input.newest())
    }

    pub fn connection(&self) -> ConnectionKind {
        let listens = self.state.is_monitoring() || self.listening.is_private();
        if self.is_pinned() || listens || self.state.is_tracking() {
            ConnectionKind::Pinned
        } else if self.binding.is_own() {
            ConnectionKind::Leased
        } else {
            ConnectionKind::Shared
        }
    }

    pub fn waiting_for(&self, cx: &Context) -> Option<WaitingFor> {
        let is_held = self.hold.is_held() || cx.node.held_since().is_some();
        let waits = [
            (is_held && self.has_requests(), WaitingFor::Master),
            (!cx.output.is_flushed(), WaitingFor::SlowReader),
            (
                self.outcomes.output().is_withholding(),
                WaitingFor::Replicas,
            ),
            (self.pipeline.is_blocked(), WaitingFor::BlockingCommand),
            (
                !self.is_idle() || self.amendment.is_pending() || self.lookup.is_awaited(),
                WaitingFor::Reply,
            ),
            (self.has_requests(), WaitingFor::Connection),
            (self.state.transaction().is_under_way(), WaitingFor::Exec),
            (self.is_listening(), WaitingFor::Messages),
        ];
        (waits.into_iter()).find_map(|(applies, wait)| applies.then_some(wait))
    }
}
