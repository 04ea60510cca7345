//! Whether a node or a peer answers, as this process alone sees it.

use std::time::Duration;

use super::command::Loss;
use super::context::Context;
use super::limits::PATIENCE;
use super::time::Time;
use crate::findings::Complaint;

/// What a probe was answered.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Word {
    #[default]
    Valid,
    /// Such as `BUSY`: it is there, but of no use.
    Error,
    /// `MISCONF`: it cannot write to its disk.
    DiskError,
}

#[derive(Default)]
pub(super) struct Liveness {
    /// Since when a valid reply has been owed.
    owed_since: Option<Time>,
    refused_since: Option<Time>,
    replied_at: Option<Time>,
    valid_at: Option<Time>,
    last_word: Word,
    /// It is alive and we cannot use it, for a reason that an operator must mend.
    complaint: Option<Complaint>,
    /// It is stopping or has exited, and is not waited for.
    given_up: bool,
    /// Sentinel's SDOWN.
    down_since: Option<Time>,
    /// When it began to drop new connections, unless that has been explained since.
    dropped_at: Option<Time>,
}

impl Liveness {
    pub fn owed_since(&self) -> Option<Time> {
        self.owed_since
    }

    pub fn replied_at(&self) -> Option<Time> {
        self.replied_at
    }

    pub fn valid_at(&self) -> Option<Time> {
        self.valid_at
    }

    pub fn down_since(&self) -> Option<Time> {
        self.down_since
    }

    pub fn dropped_at(&self) -> Option<Time> {
        self.dropped_at
    }

    pub fn refused_since(&self) -> Option<Time> {
        self.refused_since
    }

    pub fn is_given_up(&self) -> bool {
        self.given_up
    }

    pub fn set_given_up(&mut self, given_up: bool) {
        self.given_up = given_up;
    }

    pub fn complaint(&self) -> Option<&Complaint> {
        self.complaint.as_ref()
    }

    pub fn is_down(&self) -> bool {
        self.down_since.is_some()
    }

    pub fn is_erring(&self) -> bool {
        self.last_word != Word::Valid
    }

    pub fn has_failing_disk(&self) -> bool {
        self.last_word == Word::DiskError
    }

    pub fn complain(&mut self, reason: String) {
        self.complaint = Some(reason.into());
    }

    pub fn withdraw_complaint(&mut self) {
        self.complaint = None;
    }

    pub fn expect_reply(&mut self, now: Time) {
        self.owed_since.get_or_insert(now);
    }

    pub fn handle_opened(&mut self) {
        self.refused_since = None;
    }

    pub fn handle_reply(&mut self, now: Time, word: Word) {
        (self.replied_at, self.last_word) = (Some(now), word);
        if word == Word::Valid {
            self.valid_at = Some(now);
            self.owed_since = None;
            self.dropped_at = None;
        }
    }

    pub fn handle_loss(&mut self, now: Time, loss: &Loss) {
        self.last_word = Word::Valid;
        self.dropped_at = (*loss == Loss::Dropped).then(|| self.dropped_at.unwrap_or(now));
        match loss {
            Loss::Denied(reason) | Loss::Local(reason) => {
                self.complaint = Some(reason.clone());
                self.owed_since = None;
                self.refused_since = None;
            }
            Loss::Refused => {
                self.complaint = None;
                self.refused_since.get_or_insert(now);
                self.expect_reply(now);
            }
            Loss::Dropped | Loss::Broken => self.expect_reply(now),
        }
    }

    /// It is down once it has been silent for `down_after`, or has refused connections for
    /// `crash_after`. Returns whether it is, if that has changed.
    pub fn detect(
        &mut self,
        context: &mut Context,
        down_after: Duration,
        crash_after: Duration,
    ) -> Option<bool> {
        // Accepting a connection again is not yet an answer.
        let is_still_down = self.owed_since.is_some() && self.owed_since < self.down_since;
        let is_down = is_still_down
            || self.given_up
            || context.lasted(self.owed_since, down_after)
            || context.lasted(self.refused_since, crash_after);
        (is_down != self.is_down()).then(|| {
            self.down_since = is_down.then_some(context.now);
            is_down
        })
    }

    pub fn is_refusing(&self) -> bool {
        self.refused_since.is_some()
    }

    /// Whether an answer is likely to come soon enough to wait for.
    pub fn is_responsive(&self, context: &mut Context) -> bool {
        !self.is_refusing()
            && self.complaint.is_none()
            && !context.lasted(self.owed_since, PATIENCE)
    }

    /// Time in which this process stood still is not held against the far end.
    pub fn excuse(&mut self, stall: Duration) {
        if self.down_since.is_none() {
            self.owed_since = self.owed_since.map(|since| since + stall);
            self.refused_since = self.refused_since.map(|since| since + stall);
        }
    }
}
