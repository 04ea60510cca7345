//! What an operator is told of a session.

use super::context::Context;
use super::machine::Session;
use crate::apps::{ConnectionKind, WaitingFor};

impl Session {
    pub fn requests_received(&self) -> u64 {
        self.input.received()
    }

    pub fn last_command(&self, cx: &Context) -> Option<String> {
        cx.commands.load().name_of(self.input.newest())
    }

    pub fn connection(&self) -> ConnectionKind {
        let listens = self.state.is_monitoring() || self.state.subscriptions().are_own();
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
            (self.output.is_withholding(), WaitingFor::Replicas),
            (self.pipeline.is_blocked(), WaitingFor::BlockingCommand),
            (
                self.pipeline.in_flight() > 0 || self.unamended.is_some(),
                WaitingFor::Reply,
            ),
            (self.has_requests(), WaitingFor::Connection),
            (self.state.transaction().is_under_way(), WaitingFor::Exec),
            (self.state.is_listening(), WaitingFor::Messages),
        ];
        waits
            .into_iter()
            .find_map(|(applies, wait)| applies.then_some(wait))
    }
}
