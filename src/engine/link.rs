//! One connection that the engine keeps open, and the timers of what it repeats there.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::command::{Command, Loss};
use super::context::{Action, Context, FarEnd, LinkId};
use super::hello::Hello;
use super::limits::HELLO_PERIOD;
use super::time::Time;
use crate::config::Address;

const RETRY_MIN: Duration = Duration::from_millis(10);
/// A wrong password is not mended within milliseconds, and each try fills the far end's log.
const RETRY_DENIED: Duration = Duration::from_secs(1);

/// How a group wants a link kept, and what its hellos say.
#[derive(Clone, Copy)]
pub(super) struct Upkeep<'a> {
    pub group: u32,
    pub master: &'a Arc<str>,
    pub master_address: &'a Address,
    pub config_epoch: u64,
    /// After this long without a reply the connection is replaced.
    pub timeout: Duration,
    /// Attempts are spaced by this fraction of the time that the link has been down...
    pub backoff_divisor: u32,
    /// ...and at most by this.
    pub backoff_max: Duration,
}

#[derive(Default)]
pub(super) struct Link {
    id: Option<LinkId>,
    /// When the far end first answered on the present connection.
    opened_at: Option<Time>,
    /// This end's address on the latest connection.
    local: Option<Address>,
    pending: VecDeque<(Command, Time)>,
    /// Since when the handshake or a reply has been owed.
    waiting_since: Option<Time>,
    lost_at: Option<Time>,
    attempted_at: Option<Time>,
    denied: bool,
}

impl Link {
    pub fn is(&self, id: LinkId) -> bool {
        self.id == Some(id)
    }

    pub fn opened_at(&self) -> Option<Time> {
        self.opened_at
    }

    /// What to say on this link. `None` for an observer, which says no hellos.
    pub fn hello(&self, context: &Context, upkeep: Upkeep) -> Option<Hello> {
        let membership = Some(&context.membership).filter(|it| !it.observer)?;
        Some(Hello {
            address: membership.address(self.local.as_ref())?,
            id: context.id.clone(),
            current_epoch: context.current_epoch,
            master: Arc::clone(upkeep.master),
            master_address: upkeep.master_address.clone(),
            config_epoch: upkeep.config_epoch,
        })
    }

    pub fn is_open(&self) -> bool {
        self.opened_at.is_some()
    }

    pub fn is_connecting(&self) -> bool {
        self.id.is_some() && !self.is_open()
    }

    pub fn pending(&self) -> usize {
        self.pending.len()
    }

    pub fn is_overdue(&self, context: &mut Context, upkeep: Upkeep) -> bool {
        context.lasted(self.waiting_since, upkeep.timeout)
    }

    /// Connects, if there is no connection and it is time to try again.
    pub fn dial(
        &mut self,
        context: &mut Context,
        upkeep: Upkeep,
        address: &Address,
        remote: FarEnd,
    ) {
        if self.id.is_some() || !context.reached(self.retry_at(upkeep)) {
            return;
        }
        let link = context.new_link(upkeep.group);
        self.id = Some(link);
        self.attempted_at = Some(context.now);
        self.waiting_since = Some(context.now);
        self.lost_at.get_or_insert(context.now);
        context.actions.push_back(Action::Connect {
            link,
            master: Arc::clone(upkeep.master),
            address: address.clone(),
            remote,
        });
    }

    fn retry_at(&self, upkeep: Upkeep) -> Time {
        let Some(attempted_at) = self.attempted_at else {
            return Time::ZERO;
        };
        if self.denied {
            return attempted_at + RETRY_DENIED;
        }
        let down_for = attempted_at.saturating_sub(self.lost_at.unwrap_or(attempted_at));
        attempted_at
            + (down_for / upkeep.backoff_divisor)
                .min(upkeep.backoff_max)
                .max(RETRY_MIN)
    }

    /// There is reason to think that the far end is back.
    pub fn retry_soon(&mut self) {
        self.lost_at = None;
    }

    pub fn handle_opened(&mut self, now: Time, local: Address) {
        self.opened_at = Some(now);
        self.local = Some(local);
        self.waiting_since = None;
        self.lost_at = None;
        self.denied = false;
    }

    pub fn handle_closed(&mut self, loss: &Loss) {
        self.id = None;
        self.opened_at = None;
        self.pending.clear();
        self.waiting_since = None;
        self.denied = matches!(loss, Loss::Denied(_) | Loss::Local(_));
    }

    pub fn close(&mut self, context: &mut Context) {
        if let Some(id) = self.id {
            context.actions.push_back(Action::Close(id));
        }
        self.handle_closed(&Loss::Broken);
    }

    /// Does nothing unless the link is open.
    pub fn send(&mut self, context: &mut Context, command: Command) {
        if let Some(id) = self.id.filter(|_| self.is_open()) {
            self.waiting_since.get_or_insert(context.now);
            self.pending.push_back((command.clone(), context.now));
            context.actions.push_back(Action::Send(id, command));
        }
    }

    /// The command that a reply answers, and when it was sent.
    pub fn handle_reply(&mut self, now: Time) -> Option<(Command, Time)> {
        let answered = self.pending.pop_front();
        self.waiting_since = (!self.pending.is_empty()).then_some(now);
        answered
    }

    /// Time in which this process stood still is not held against the far end.
    pub fn excuse(&mut self, stall: Duration) {
        self.waiting_since = self.waiting_since.map(|since| since + stall);
    }
}

/// When the next hello is due on one link.
#[derive(Default)]
pub(super) struct HelloTimer {
    due_at: Time,
}

impl HelloTimer {
    /// Whether to say one now. The next falls on a whole second, when the engine wakes anyway.
    pub fn fire(&mut self, context: &mut Context) -> bool {
        let is_due = context.reached(self.due_at);
        if is_due {
            self.due_at = Time::from_secs(context.now.as_secs()) + HELLO_PERIOD;
        }
        is_due
    }

    pub fn expire(&mut self) {
        self.due_at = Time::ZERO;
    }
}

/// A question that is asked again and again, one at a time.
#[derive(Default)]
pub(super) struct Probe {
    asked_at: Option<Time>,
    due_at: Time,
    in_flight: bool,
}

impl Probe {
    /// Whether to ask now. Due times fall on multiples of `period`, so that an idle engine wakes
    /// once for all its probes.
    pub fn fire(&mut self, context: &mut Context, period: Duration) -> bool {
        if self.in_flight || !context.reached(self.due_at) {
            return false;
        }
        let past_tick = context.now.as_nanos() as u64 % period.as_nanos() as u64;
        self.due_at = context.now + period - Duration::from_nanos(past_tick);
        self.asked_at = Some(context.now);
        self.in_flight = true;
        true
    }

    pub fn handle_answer(&mut self) {
        self.in_flight = false;
    }

    /// Asks as soon as possible, unless the question has been put since `moment`.
    pub fn ask_since(&mut self, moment: Time) {
        if self.asked_at < Some(moment) {
            self.due_at = Time::ZERO;
        }
    }

    /// Asks soon. Outsiders can cause this, so it is limited in rate.
    pub fn nudge(&mut self) {
        let earliest = self.asked_at.unwrap_or_default() + Duration::from_millis(2);
        self.due_at = self.due_at.min(earliest);
    }
}
