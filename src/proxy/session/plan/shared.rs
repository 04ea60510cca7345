//! What goes onto a link that other clients use too: ordinary requests and whole transactions.

use super::step::Step;
use crate::proxy::limits::{SHARED_PIPELINE_MAX, SHARED_REQUEST_BYTES_MAX};
use crate::proxy::session::action::{Action, Lane, LinkRequest};
use crate::proxy::session::binding::Restoration;
use crate::proxy::session::context::Context;
use crate::proxy::session::cursors;
use crate::proxy::session::overview::Overview;
use crate::proxy::session::pipeline::Pipeline;
use crate::proxy::session::request::Request;
use crate::proxy::session::unit::Unit;

#[inline(always)]
pub(super) fn send(it: &Overview, cx: &Context) -> Step {
    let Some(lane) = it.binding.shared_lane() else {
        let lane = choose_lane(it.pipeline, cx);
        return Step::Ask(Action::Acquire(LinkRequest::Shared(lane)));
    };
    match cx.link.as_ref().filter(|link| link.is_connected()) {
        Some(link) => {
            debug_assert!(link.is_shared && it.state.is_admitted() && !it.keeps_link());
            Step::Share(lane)
        }
        None => Step::Wait,
    }
}

/// The next unit, if it can follow those in flight on a shared link that is in `lane`.
#[inline(always)]
pub(in crate::proxy::session) fn next_on_shared(
    it: &Overview,
    lane: Lane,
    cx: &Context,
) -> Option<Unit> {
    let unit = next_unit(
        it.pipeline,
        cx.pool.is_some_and(|pool| pool.allows_transactions),
    )?;
    let next = it.pipeline.next_unsent()?;
    let fits = (lane.takes_scripts() || !unit.has_script)
        && (lane.takes_writes() || passes_pause(it.pipeline, unit))
        && it.pipeline.sent_weight() + unit.bytes <= SHARED_REQUEST_BYTES_MAX;
    let must_wait = unit.writes && cx.holds_writes()
        || unit.is_under(cx.node.embargo)
        || it.outcomes.needs_verdict(next, cx)
        || cursors::foreign(next, it.state.transaction(), &cx.node).is_some();
    (fits && !must_wait).then_some(unit)
}

/// The next unit, if it may go onto some shared link.
#[inline]
pub(super) fn next_unit(pipeline: &Pipeline, allows_transactions: bool) -> Option<Unit> {
    if pipeline.len() > SHARED_PIPELINE_MAX {
        return None;
    }
    Unit::next_shareable(pipeline).filter(|unit| allows_transactions || !unit.is_transaction())
}

/// Whether MULTI's reply has come from a shared link, and EXEC's has not. The transaction looks
/// open then, but must not be restored. Only for a client with requests in flight.
#[inline]
pub(super) fn is_amid_transaction(it: &Overview) -> bool {
    it.state.transaction().is_open()
        && matches!(it.binding.restoration(), None | Some(Restoration::Due))
}

#[inline]
fn choose_lane(pipeline: &Pipeline, cx: &Context) -> Lane {
    let has_script = pipeline.unsent().any(|request| request.kind.is_script());
    let is_read_apart = cx.pool.is_some_and(|pool| pool.sets_reads_apart)
        && Unit::next_shareable(pipeline).is_some_and(|unit| passes_pause(pipeline, unit));
    match (is_read_apart, has_script) {
        (false, false) => Lane::Commands,
        (false, true) => Lane::Scripts,
        (true, false) => Lane::Reads,
        (true, true) => Lane::ReadScripts,
    }
}

/// Whether Redis would run the next unit during a pause of writes.
#[cold]
fn passes_pause(pipeline: &Pipeline, unit: Unit) -> bool {
    (pipeline.unsent().take(unit.requests)).all(Request::passes_pause)
}
