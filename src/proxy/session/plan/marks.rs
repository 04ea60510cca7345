//! Where the batches on a link of the client's own begin and end.
//!
//! Their marks are hidden requests. None is sent inside a transaction, or behind a command that
//! blocks or that changes what the connection may run.

use super::step::Step;
use crate::proxy::command::Kind;
use crate::proxy::receipts::Batch;
use crate::proxy::session::action::Action;
use crate::proxy::session::context::{Context, LinkPhase, LinkView};
use crate::proxy::session::overview::Overview;
use crate::proxy::session::pipeline::{Mode, Upload};
use crate::proxy::session::request::Request;
use crate::proxy::session::unit::{Marking, Unit};

/// What must happen before `request`, which is the next, is sent.
pub(super) fn before(
    request: &Request,
    it: &Overview,
    link: &LinkView,
    cx: &Context,
) -> Option<Step> {
    let (marking, is_open) = (Marking::of(cx), link.batch.is_open());
    let (needs_marks, can_open) = match it.pipeline.mode() {
        _ if marking == Marking::Nothing && !is_open => return None,
        Mode::Relayed => return None,
        Mode::Transaction if request.kind == Kind::Reset => {
            return is_open.then_some(Step::SetBatch(Batch::None));
        }
        // Only the closing mark is of use once MULTI has been sent.
        Mode::Transaction => (request.kind == Kind::Exec && commits_write(it), false),
        Mode::Plain => match Unit::next_markable(it.pipeline) {
            Some(unit) => (marking.covers(unit), true),
            None => return is_open.then_some(Step::Ask(Action::CloseBatch)),
        },
    };
    (needs_marks && !is_open).then(|| match may_send_marks(it) {
        true => Step::Ask(Action::OpenBatch { can_open }),
        false => Step::SetBatch(Batch::Unmarked),
    })
}

/// Whether the open batch can be closed, now that nothing more is sent in this turn.
#[inline]
pub(super) fn is_batch_complete(it: &Overview, cx: &Context) -> bool {
    let is_open = |link: &LinkView| link.batch.is_open() && link.phase == LinkPhase::Ready;
    it.binding.is_own()
        && cx.link.as_ref().is_some_and(is_open)
        && it.pipeline.mode() == Mode::Plain
        && *it.pipeline.upload() == Upload::None
        && !it.refusal.is_collecting()
}

fn commits_write(it: &Overview) -> bool {
    let mut queued = (it.pipeline.sent().rev()).take_while(|sent| sent.kind != Kind::Multi);
    it.state.transaction().is_write(Kind::Exec) || queued.any(|sent| sent.kind.writes())
}

/// A subscriber may not publish, and `CLIENT CACHING` would apply to the mark.
fn may_send_marks(it: &Overview) -> bool {
    let mut recent = (it.pipeline.sent().rev()).take_while(|sent| !sent.is_mark());
    it.state.is_admitted()
        && !it.is_listening()
        && !it.state.is_caching()
        && !recent.any(|sent| sent.kind.is_subscription() || sent.kind == Kind::Caching)
}
