//! Says where the batches on a link of the client's own begin and end.
//!
//! Their marks are hidden requests. None is sent inside a transaction, or behind a command that
//! blocks or that changes what the connection may run.

use super::action::Action;
use super::context::{Context, LinkPhase, LinkView};
use super::machine::Session;
use super::pipeline::{Mode, Upload};
use super::request::Request;
use super::unit::{Marking, Unit};
use crate::proxy::command::Kind;
use crate::proxy::receipts::Batch;

impl Session {
    /// The driver has added a mark to the client's own link, in whose stream it ends at `end`.
    pub fn handle_mark_sent(&mut self, end: u64) {
        self.pipeline.push_next(Request::mark());
        self.pipeline.mark_sent(end, None);
    }

    /// What must happen before the next request is sent.
    pub(super) fn plan_marks(&self, marking: Marking, link: &mut LinkView) -> Option<Action> {
        let request = self.pipeline.next_unsent()?;
        if marking == Marking::Nothing && !link.batch.is_open() {
            return None;
        }
        let (needs_marks, can_open) = match self.pipeline.mode() {
            Mode::Relayed => return None,
            Mode::Transaction if request.kind == Kind::Reset => {
                *link.batch = Batch::None;
                return None;
            }
            // Only the closing mark is of use once MULTI has been sent.
            Mode::Transaction => (request.kind == Kind::Exec && self.commits_write(), false),
            Mode::Plain => match Unit::next_markable(&self.pipeline) {
                Some(unit) => (marking.covers(unit), true),
                None => return close_batch(link),
            },
        };
        if !needs_marks || link.batch.is_open() {
            None
        } else if self.may_send_marks() {
            Some(Action::OpenBatch { can_open })
        } else {
            *link.batch = Batch::Unmarked;
            None
        }
    }

    /// Nothing more is sent in this turn.
    #[inline]
    pub(super) fn end_own_batch(&self, cx: &mut Context) -> Option<Action> {
        let link = cx.link.as_mut().filter(|_| self.binding.is_own())?;
        let may_close = link.batch.is_open()
            && link.phase == LinkPhase::Ready
            && self.pipeline.mode() == Mode::Plain
            && *self.pipeline.upload() == Upload::None
            && self.progress.refusal().is_none();
        may_close.then(|| close_batch(link)).flatten()
    }

    fn commits_write(&self) -> bool {
        let sent = self.pipeline.sent().rev();
        let mut queued = sent.take_while(|request| request.kind != Kind::Multi);
        self.state.transaction().is_write(Kind::Exec) || queued.any(|it| it.kind.writes())
    }

    /// A subscriber may not publish, and `CLIENT CACHING` would apply to the mark.
    fn may_send_marks(&self) -> bool {
        let sent = self.pipeline.sent().rev();
        let mut recent = sent.take_while(|request| !request.is_mark());
        self.state.takes_marks()
            && !recent.any(|it| it.kind.is_subscription() || it.kind == Kind::Caching)
    }
}

fn close_batch(link: &mut LinkView) -> Option<Action> {
    if link.batch.receipt().is_none() {
        *link.batch = Batch::None;
    }
    link.batch.is_open().then_some(Action::CloseBatch)
}
