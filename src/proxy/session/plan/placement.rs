//! Chooses where a client's next request must go.

use super::local::{NOT_RELAYED, answer_known, not_for_subscribers};
use super::shared;
use crate::proxy::command::Kind;
use crate::proxy::identity::Protocol;
use crate::proxy::session::answer::LocalAnswer;
use crate::proxy::session::context::Context;
use crate::proxy::session::handshake::{is_handshake, needs_admission};
use crate::proxy::session::overview::Overview;
use crate::proxy::session::request::{Form, Request};

pub(super) enum Placement {
    Shared,
    /// A link that only this client uses.
    Own,
    Handshake,
    /// The link on which many clients listen.
    Feed,
    Local(LocalAnswer),
}

#[inline]
pub(super) fn place(request: &Request, it: &Overview, cx: &Context) -> Placement {
    // The command table or the settings may have changed since the request was put to Redis. If it
    // took a link now, that answer would go to a later request.
    if it.handshake.concerns_next_request() {
        return Placement::Handshake;
    } else if it.listening.concerns_next_request() {
        return Placement::Feed;
    } else if it.listening.is_shared()
        && let Some(placement) = place_for_shared_subscriber(request, it, cx)
    {
        return placement;
    }
    // A client that has no pool yet joins it by asking for a shared link, and is then placed again.
    let allows_transactions = cx.pool.is_none_or(|pool| pool.allows_transactions);
    let stays_own =
        it.keeps_link() || cx.settings.dedicated || it.binding.is_own() && !it.is_idle();
    let is_admitted = it.state.is_admitted();
    if is_admitted
        && !stays_own
        && !it.is_congested(cx)
        && !it.binding.is_apart()
        && shared::next_unit(it.pipeline, allows_transactions).is_some()
    {
        Placement::Shared
    } else if !is_admitted && needs_admission(request, stays_own) {
        Placement::Handshake
    } else if let Some(answer) = answer_known(request, it, cx.settings) {
        Placement::Local(answer)
    } else if stays_own {
        Placement::Own
    } else if is_handshake(request) {
        Placement::Handshake
    } else if cx.settings.shares_subscriptions && matches!(request.kind, Kind::Subscribe(_)) {
        Placement::Feed
    } else {
        Placement::Own
    }
}

/// `None` if the request goes where it would without the subscriptions. No link but the feed knows
/// of those, so the proxy refuses here what Redis refuses a subscriber in RESP2.
fn place_for_shared_subscriber(
    request: &Request,
    it: &Overview,
    cx: &Context,
) -> Option<Placement> {
    let is_restricted = it.state.identity().protocol == Protocol::Resp2;
    let name = || cx.commands.load().name_of(&request.bytes);
    let refuse = |error| Placement::Local(LocalAnswer::Error(error));
    Some(match (request.form, request.kind) {
        (Form::Malformed(_), _) | (_, Kind::Quit | Kind::Reset | Kind::Http) => return None,
        (Form::Piece, _) if is_restricted => Placement::Local(LocalAnswer::Silence),
        // Messages would land in the middle of the bytes that are relayed.
        (_, kind) if !is_restricted && it.pipeline.starts_relay(kind) => refuse(NOT_RELAYED),
        (_, Kind::Subscribe(_) | Kind::Unsubscribe(_)) => Placement::Feed,
        _ if !is_restricted => return None,
        (Form::Whole, Kind::Read) if name().is_some_and(|name| name == "ping") => Placement::Feed,
        _ => refuse(not_for_subscribers(name())),
    })
}
