//! Sends ordinary requests and whole transactions on a link that other clients use too.

use super::action::{Action, LinkRequest, Step, Traffic};
use super::binding::Restoration;
use super::context::{Context, LinkView};
use super::cursors::untag;
use super::doubts::Marking;
use super::machine::Session;
use super::pipeline::Pipeline;
use super::placement::next_shared;
use super::request::Request;
use super::unit::Unit;
use crate::proxy::command::Kind;
use crate::proxy::limits::SHARED_REQUEST_BYTES_MAX;

impl Session {
    /// Sends the run of shareable units at the front as one batch.
    #[inline]
    pub(super) fn send_shared(&mut self, cx: &mut Context) -> Step {
        let Some(traffic) = self.binding.shared_traffic() else {
            let traffic = choose_traffic(&self.pipeline, cx);
            return Step::Ask(Action::Acquire(LinkRequest::Shared(traffic)));
        };
        // A mark is a write.
        let mx = self.mark_context(cx).filter(|_| traffic.takes_writes());
        let (role, process) = (cx.node.role, cx.node.process);
        let (writes_wait, holds_writes) = (cx.writes_wait(), cx.holds_writes());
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
        {
            match self.mark_next(unit, mx, link) {
                Some(Step::Wait) => return Step::Wait,
                Some(_) => break,
                None if unit.is_transaction() => self.send_transaction(unit, process, link),
                None => {
                    let end = self.transmit_next(process, link);
                    self.pipeline.mark_sent(end);
                }
            }
            link.has_write |= writes_wait && unit.writes;
        }
        if link.sent > 0 {
            self.end_wait();
        }
        Step::Rest
    }

    /// Whether MULTI's reply has come from a shared link, and EXEC's has not. The transaction looks
    /// open then, but must not be restored. Only for a client with requests in flight.
    #[inline]
    pub(super) fn is_amid_shared_transaction(&self) -> bool {
        self.state.transaction().is_open()
            && matches!(self.binding.restoration(), None | Some(Restoration::Due))
    }

    /// All of it counts as written once any of it is: were MULTI refused, the commands would run
    /// one by one.
    fn send_transaction(&mut self, unit: Unit, process: u64, link: &mut LinkView) {
        let (is_merged, end) = (self.marking != Marking::None, link.end() + 1);
        for _ in 0..unit.requests {
            let kind = self.pipeline.next_unsent().map(|request| request.kind);
            // A marked batch is a transaction already, so only the commands join it.
            if !(is_merged && matches!(kind, Some(Kind::Multi | Kind::Exec))) {
                self.transmit_next(process, link);
            }
            self.pipeline.mark_sent(end);
        }
    }

    #[inline(always)]
    fn transmit_next(&self, process: u64, link: &mut LinkView) -> u64 {
        let request = self.pipeline.next_unsent().expect("it is part of the unit");
        let untagged = untag(request.kind, &request.bytes, process);
        self.transmit(untagged.as_ref().unwrap_or(&request.bytes), link)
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
