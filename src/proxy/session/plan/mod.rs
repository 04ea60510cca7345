//! What a session does next: a pure function from its parts to a step.
//!
//! The order of the checks here is the order of a turn. What the client has already sent is settled
//! before anything new goes out, and it changes link or node only with nothing in flight.

mod local;
mod marks;
mod own;
mod placement;
mod shared;
mod step;

pub(super) use self::local::{answer_unsendable, expiry};
pub(super) use self::own::restoration;
use self::placement::{Placement, place};
pub(super) use self::shared::next_on_shared;
pub(super) use self::step::{Outgoing, Step};
use super::action::{Action, Lane};
use super::binding::Restoration;
use super::context::{Alternative, Context, LinkPhase, LinkView, NodeStatus, Tier};
use super::cursors;
use super::listening::Drain;
use super::outcomes::Inquiry;
use super::overview::Overview;
use super::pipeline::Mode;
use crate::metrics::proxy::Closure;

#[inline]
pub(super) fn next(it: &Overview, cx: &Context) -> Step {
    if it.departure.is_closing() {
        return Step::Finish;
    }
    match recover(it, cx).unwrap_or_else(|| send(it, cx)) {
        Step::Rest | Step::Wait if marks::is_batch_complete(it, cx) => {
            Step::Ask(Action::CloseBatch)
        }
        Step::Rest => rest(it, cx),
        step => step,
    }
}

/// A shared link is chosen only for a request that has passed every check. So in that turn, the request
/// goes out without being checked again.
#[inline(always)]
pub(super) fn chosen_lane(it: &Overview, cx: &Context) -> Option<Lane> {
    let lane = it.binding.chosen_lane()?;
    cx.link.as_ref().filter(|link| link.is_connected())?;
    next_on_shared(it, lane, cx)?;
    debug_assert!(matches!(next(it, cx), Step::Share(planned) if planned == lane));
    Some(lane)
}

/// What must be put right before any request is sent.
#[inline]
fn recover(it: &Overview, cx: &Context) -> Option<Step> {
    let (listening, is_idle) = (it.listening, it.is_idle());
    Some(if it.amendment.is_pending() {
        Step::Rest
    } else if it.refusal.is_complete(it.pipeline) {
        Step::SettleRefusal
    } else if is_idle && wants_other_node(it, cx) {
        leave_node(it, cx)
    } else if it.outcomes.is_stranded() {
        match it.outcomes.can_settle_stranded(is_idle) {
            true => Step::SettleStranded,
            false => Step::Rest,
        }
    } else if cx.pool.is_some_and(|pool| pool.is_refused) && !it.binding.is_own() {
        Step::Close(Closure::Credentials)
    } else {
        // A feed is restored beside the client's requests, one of which may block for ever.
        match (listening.shared_feed(), listening.is_shared()) {
            (Some(_), false) if !listening.concerns_next_request() => Step::LeaveFeed,
            (None, true) if cx.node.is_serving() && it.hold.may_restore() => Step::RestoreFeed,
            _ if is_idle && it.binding.restoration() == Some(Restoration::Refused) => {
                Step::PostponeRestoration
            }
            _ => return None,
        }
    })
}

#[inline]
fn wants_other_node(it: &Overview, cx: &Context) -> bool {
    match cx.node.alternative {
        Alternative::None => false,
        Alternative::Better => {
            let has_own_link =
                it.binding.is_own() && cx.link.as_ref().is_some_and(LinkView::is_connected);
            let is_fed = it.listening.is_shared() && !it.listening.awaits_feed();
            !has_own_link && !is_fed
        }
        Alternative::Required => true,
    }
}

/// A subscriber first hears all that is published on a master that has stepped down.
#[cold]
fn leave_node(it: &Overview, cx: &Context) -> Step {
    let has_stepped_down =
        cx.node.status == Some(NodeStatus::Draining) && cx.node.role == Tier::Master;
    match it.listening.drain() {
        _ if !has_stepped_down || !it.has_feed(cx) => Step::Ask(Action::ChooseNode),
        Drain::Done => Step::Ask(Action::ChooseNode),
        Drain::Due if !cx.node.embargo.subscriptions => Step::DrainFeed,
        Drain::Due | Drain::Busy => Step::Rest,
    }
}

/// Takes the next request towards the kind of link that it needs.
#[inline]
fn send(it: &Overview, cx: &Context) -> Step {
    let (is_idle, next) = (it.is_idle(), it.pipeline.next_unsent());
    if !is_idle
        && (it.refusal.is_collecting() || own::is_paused(it) || shared::is_amid_transaction(it))
    {
        return Step::Rest;
    } else if next.is_some_and(|next| it.outcomes.needs_verdict(next, cx)) {
        return match it.outcomes.inquiry(cx) {
            _ if !is_idle => Step::Rest,
            Inquiry::Ask => Step::AskForVerdict,
            Inquiry::Wait => Step::Wait,
            Inquiry::GiveUp => Step::GiveUpDoubt,
        };
    }
    let placement = next.map(|request| place(request, it, cx));
    if is_idle && it.binding.link().is_some() && !has_use_for_link(it, placement.as_ref()) {
        return Step::LeaveLink;
    }
    let Some(placement) =
        placement.or_else(|| own::awaits_restoration(it).then_some(Placement::Own))
    else {
        return Step::Rest;
    };
    // Requests stay in order because a client changes link only with none in flight.
    let may_go = match placement {
        Placement::Shared => true,
        Placement::Own => is_idle || it.binding.is_own(),
        Placement::Handshake | Placement::Local(_) => is_idle && !it.is_congested(cx),
        Placement::Feed => is_idle,
    };
    let is_ready = cx.node.is_serving() && !it.listening.awaits_feed() && !it.awaits_replicas(cx);
    let cursor = || cursors::foreign(next?, it.state.transaction(), &cx.node);
    match placement {
        _ if !may_go => Step::Rest,
        Placement::Local(answer) => Step::Answer(answer),
        _ if !is_ready && !is_idle => Step::Rest,
        _ if !is_ready || is_idle && it.has_given_up() || it.hold.is_backing_off() => Step::Wait,
        _ if let Some(tag) = cursor() => match is_idle {
            true => Step::FollowCursor(tag),
            false => Step::Rest,
        },
        Placement::Shared | Placement::Own if let Some(step) = look_up(it, cx) => step,
        Placement::Shared => shared::send(it, cx),
        Placement::Own => own::send(it, cx),
        Placement::Handshake if it.handshake.is_answered() => Step::ConcludeHandshake,
        Placement::Handshake if it.handshake.is_asked() => Step::Wait,
        Placement::Handshake => Step::AskHandshake,
        Placement::Feed if it.listening.concerns_next_request() => Step::Wait,
        Placement::Feed if cx.node.embargo.subscriptions => Step::Rest,
        Placement::Feed if it.overflows(cx) => Step::Overflow,
        Placement::Feed => Step::AskFeed,
    }
}

/// `None` if the next request is not for the near cache.
#[inline]
fn look_up(it: &Overview, cx: &Context) -> Option<Step> {
    cx.settings.own_writes.as_ref()?;
    match it.lookup.is_awaited() {
        true => Some(Step::Rest),
        false => {
            (it.may_look_up(it.pipeline.next_unsent()?, cx)).then_some(Step::Ask(Action::LookUp))
        }
    }
}

#[inline]
fn has_use_for_link(it: &Overview, next: Option<&Placement>) -> bool {
    match next {
        Some(Placement::Own) => it.binding.is_own(),
        Some(Placement::Shared) => !it.binding.is_own(),
        _ => it.binding.is_own() && it.keeps_link(),
    }
}

/// Nothing more can be sent. Only a link of the client's own may still need something.
#[inline]
fn rest(it: &Overview, cx: &Context) -> Step {
    let Some(link) = it.binding.link().filter(|_| it.binding.is_own()) else {
        return Step::Rest;
    };
    // A held node's replies are not read, so a blocked command would outlast its timeout there.
    // Closing its link brings it back, to be answered null.
    let is_unread = cx.node.held_since().is_some() && !it.departure.has_begun();
    let newest = it.pipeline.sent().next_back().filter(|_| is_unread);
    let deadline = newest.and_then(|newest| it.blocking.deadline(newest));
    // Only Redis knows whether a command is really blocked, and it drops a client that is.
    let has_sent_all = it.input.has_client_left() && it.pipeline.is_blocked()
        || it.input.has_ended() && it.pipeline.mode() == Mode::Relayed && it.pipeline.is_empty();
    let is_open = (cx.link.as_ref()).is_some_and(|link| link.phase == LinkPhase::Ready);
    match deadline {
        Some(deadline) if it.timer.now() >= deadline => Step::Ask(Action::Close(link)),
        _ if has_sent_all && is_open => Step::Ask(Action::HalfClose(link)),
        Some(deadline) => Step::RestUntil(deadline),
        None => Step::Rest,
    }
}
