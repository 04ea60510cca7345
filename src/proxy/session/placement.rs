//! Chooses where a client's next request must go.

use super::binding::Binding;
use super::client_state::ClientState;
use super::context::Context;
use super::handshake::{is_handshake, needs_admission};
use super::local::{LocalAnswer, NOT_RELAYED, local_answer, not_for_subscribers};
use super::pipeline::Pipeline;
use super::request::{Form, Request};
use super::unit::Unit;
use crate::proxy::command::Kind;
use crate::proxy::identity::Protocol;
use crate::proxy::limits::SHARED_PIPELINE_MAX;

pub(super) enum Placement {
    Shared,
    /// A link that only this client uses.
    Own,
    Handshake,
    /// The link on which many clients listen.
    Feed,
    Local(LocalAnswer),
}

/// `is_congested` says that the client has much output unread.
#[inline]
pub(super) fn place(
    request: &Request,
    state: &ClientState,
    pipeline: &Pipeline,
    binding: &Binding,
    cx: &Context,
    is_congested: bool,
) -> Placement {
    if state.subscriptions().are_shared()
        && let Some(placement) = place_for_shared_subscriber(request, state, pipeline, cx)
    {
        return placement;
    }
    let settings = cx.settings;
    // A client that has no pool yet joins it by asking for a shared link, and is then placed again.
    let allows_transactions = cx.pool.is_none_or(|pool| pool.allows_transactions);
    let stays_own = keeps_link(state, pipeline, binding)
        || settings.dedicated
        || binding.is_own() && pipeline.in_flight() > 0;
    let is_admitted = state.is_admitted();
    if is_admitted
        && !stays_own
        && !is_congested
        && !binding.is_apart()
        && next_shared(pipeline, allows_transactions).is_some()
    {
        Placement::Shared
    } else if !is_admitted && needs_admission(request, stays_own) {
        Placement::Handshake
    } else if let Some(answer) = local_answer(request, state, pipeline, binding, settings) {
        Placement::Local(answer)
    } else if !stays_own && is_handshake(request) {
        Placement::Handshake
    } else if !stays_own
        && settings.shares_subscriptions
        && matches!(request.kind, Kind::Subscribe(_))
    {
        Placement::Feed
    } else {
        Placement::Own
    }
}

/// `None` if the request goes where it would without the subscriptions. No link but the feed knows
/// of those, so the proxy refuses here what Redis refuses a subscriber in RESP2.
fn place_for_shared_subscriber(
    request: &Request,
    state: &ClientState,
    pipeline: &Pipeline,
    cx: &Context,
) -> Option<Placement> {
    let is_restricted = state.identity().protocol == Protocol::Resp2;
    let name = || cx.commands.load().name_of(&request.bytes);
    let refuse = |error| Placement::Local(LocalAnswer::Error(error));
    Some(match (request.form, request.kind) {
        (Form::Malformed(_), _) | (_, Kind::Quit | Kind::Reset | Kind::Http) => return None,
        (Form::Piece, _) if is_restricted => Placement::Local(LocalAnswer::Silence),
        // Messages would land in the middle of the bytes that are relayed.
        (_, kind) if !is_restricted && pipeline.starts_relay(kind) => refuse(NOT_RELAYED),
        (_, Kind::Subscribe(_) | Kind::Unsubscribe(_)) => Placement::Feed,
        _ if !is_restricted => return None,
        (Form::Whole, Kind::Read) if name().is_some_and(|name| name == "ping") => Placement::Feed,
        _ => refuse(not_for_subscribers(name())),
    })
}

/// Whether the client's link must stay its own between requests.
#[inline]
pub(super) fn keeps_link(state: &ClientState, pipeline: &Pipeline, binding: &Binding) -> bool {
    binding.is_pinned() || state.needs_own_connection() || pipeline.needs_own_connection()
}

/// What may go onto a shared link next.
#[inline]
pub(super) fn next_shared(pipeline: &Pipeline, allows_transactions: bool) -> Option<Unit> {
    if pipeline.len() > SHARED_PIPELINE_MAX {
        return None;
    }
    Unit::next_shareable(pipeline).filter(|unit| allows_transactions || !unit.is_transaction())
}
