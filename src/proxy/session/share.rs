//! Sends ordinary requests and whole transactions on a link that other clients use too.

use super::action::{Action, LinkRequest, Step, Traffic};
use super::binding::Restoration;
use super::context::{Context, LinkView};
use super::cursors::untag;
use super::machine::Session;
use super::pipeline::Pipeline;
use super::placement::next_shared;
use super::request::Request;
use super::unit::{Marking, Unit};
use crate::proxy::limits::SHARED_REQUEST_BYTES_MAX;

impl Session {
    /// Sends the run of shareable units at the front as one batch.
    #[inline]
    pub(super) fn send_shared(&mut self, cx: &mut Context) -> Step {
        let Some(traffic) = self.binding.shared_traffic() else {
            let traffic = choose_traffic(&self.pipeline, cx);
            return Step::Ask(Action::Acquire(LinkRequest::Shared(traffic)));
        };
        let (role, process) = (cx.node.role, cx.node.process);
        let (marking, holds_writes) = (Marking::of(cx), cx.holds_writes());
        let (resends_in_doubt, mut step) = (cx.settings.resends_in_doubt, Step::Rest);
        let allows_transactions = cx.pool.is_some_and(|pool| pool.allows_transactions);
        let Some(link) = cx.link.as_mut().filter(|link| link.is_connected()) else {
            return Step::Wait;
        };
        debug_assert!(link.is_shared && self.state.is_admitted() && !self.keeps_link());
        while let Some(unit) = next_shared(&self.pipeline, allows_transactions)
            && (traffic.takes_scripts() || !unit.has_script)
            && (traffic.takes_writes() || passes_pause(&self.pipeline, unit))
            && self.pipeline.sent_weight() + unit.bytes <= SHARED_REQUEST_BYTES_MAX
            && self.foreign_cursor(role, process).is_none()
            && !(holds_writes && unit.writes)
            && !self.needs_verdict(resends_in_doubt)
        {
            if marking.covers(unit) && !link.batch.is_open() {
                step = Step::Ask(Action::OpenBatch { can_open: true });
                break;
            }
            self.send_unit(unit, process, link);
        }
        if link.sent > 0 {
            self.end_wait();
        }
        step
    }

    /// Whether MULTI's reply has come from a shared link, and EXEC's has not. The transaction looks
    /// open then, but must not be restored. Only for a client with requests in flight.
    #[inline]
    pub(super) fn is_amid_shared_transaction(&self) -> bool {
        self.state.transaction().is_open()
            && matches!(self.binding.restoration(), None | Some(Restoration::Due))
    }

    /// All of a transaction counts as written once any of it is: were MULTI refused, the commands
    /// would run one by one.
    #[inline(always)]
    fn send_unit(&mut self, unit: Unit, process: u64, link: &mut LinkView) {
        let (batch, begun) = (self.outcomes.note_sent(link.batch), link.end() + 1);
        for _ in 0..unit.requests {
            let request = self.pipeline.next_unsent().expect("it is part of the unit");
            let untagged = untag(request.kind, &request.bytes, process);
            let end = link.send(untagged.as_ref().unwrap_or(&request.bytes));
            let end = if unit.is_transaction() { begun } else { end };
            self.pipeline.mark_sent(end, batch);
        }
    }
}

#[inline]
fn choose_traffic(pipeline: &Pipeline, cx: &Context) -> Traffic {
    let has_script = pipeline.unsent().any(|request| request.kind.is_script());
    let is_read_apart = cx.pool.is_some_and(|pool| pool.sets_reads_apart)
        && Unit::next_shareable(pipeline).is_some_and(|unit| passes_pause(pipeline, unit));
    match (is_read_apart, has_script) {
        (false, false) => Traffic::Commands,
        (false, true) => Traffic::Scripts,
        (true, false) => Traffic::Reads,
        (true, true) => Traffic::ReadScripts,
    }
}

/// `unit` is the next that is to be sent.
#[cold]
fn passes_pause(pipeline: &Pipeline, unit: Unit) -> bool {
    let mut requests = pipeline.unsent().take(unit.requests);
    requests.all(Request::passes_pause)
}
