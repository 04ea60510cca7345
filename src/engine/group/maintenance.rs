//! An operator's pause of automatic failovers and repairs.
//!
//! Each pause and each resumption has a serial number, and the highest wins. Voters pass it on in
//! their reports, so one that missed the command learns of it before it could act.

use std::time::Duration;

use crate::config::DURATION_MAX;
use crate::engine::context::Context;
use crate::engine::report::MaintenanceRecord;
use crate::engine::saved::SavedMaintenance;
use crate::engine::time::{Time, milliseconds};

#[derive(Default)]
pub(super) struct Maintenance {
    /// 0 if there has never been a pause.
    serial: u64,
    until: Option<Time>,
    /// The end is from the state file, and so only as right as the time of day has been.
    is_recalled: bool,
}

impl Maintenance {
    pub fn new(context: &Context, saved: Option<SavedMaintenance>) -> Self {
        saved.map_or_else(Self::default, |saved| {
            let until = Duration::from_millis(saved.until_unix_ms).checked_sub(context.started_at);
            Self {
                serial: saved.serial,
                until: until.map(|until| until.min(context.now + DURATION_MAX)),
                is_recalled: true,
            }
        })
    }

    pub fn saved(&self, context: &Context) -> Option<SavedMaintenance> {
        (self.serial > 0).then(|| SavedMaintenance {
            serial: self.serial,
            until_unix_ms: (self.until).map_or(0, |until| milliseconds(context.started_at + until)),
        })
    }

    pub fn record(&self, now: Time) -> Option<MaintenanceRecord> {
        (self.serial > 0).then(|| MaintenanceRecord {
            serial: self.serial,
            remaining_ms: self.remaining(now).map_or(0, milliseconds),
        })
    }

    pub fn is_on(&self) -> bool {
        self.until.is_some()
    }

    pub fn remaining(&self, now: Time) -> Option<Duration> {
        self.until.map(|until| until.saturating_sub(now))
    }

    /// The serial is the time of day, so that this command also outranks one that we have missed.
    pub fn command(&mut self, context: &Context, length: Duration) {
        let time_of_day = milliseconds(context.started_at + context.now);
        let serial = time_of_day.max(self.serial.saturating_add(1));
        self.set(context.now, serial, context.now + length.min(DURATION_MAX));
    }

    /// Takes in another voter's record, which was asked for at `asked_at`.
    pub fn merge(&mut self, now: Time, theirs: MaintenanceRecord, asked_at: Time) {
        if theirs.serial > self.serial || theirs.serial == self.serial && self.is_recalled {
            let remaining = Duration::from_millis(theirs.remaining_ms).min(DURATION_MAX);
            self.set(now, theirs.serial, asked_at + remaining);
        }
    }

    /// A recalled end stays open to correction, since a peer may yet show that the pause goes on.
    pub fn expire(&mut self, context: &mut Context) {
        self.until.take_if(|until| context.reached(*until));
    }

    fn set(&mut self, now: Time, serial: u64, until: Time) {
        (self.serial, self.is_recalled) = (serial, false);
        self.until = Some(until).filter(|until| *until > now);
    }
}
