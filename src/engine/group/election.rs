//! When this voter becomes a candidate.

use std::time::Duration;

use super::choice::Survey;
use super::dispute;
use super::failover::Trigger;
use super::quorum::Quorum;
use super::view::View;
use crate::engine::context::Context;
use crate::engine::event::Abort;
use crate::engine::limits::PATIENCE;
use crate::engine::time::Time;

/// Voters become candidates in turn, two round trips apart, so that the first has usually asked the
/// second for its vote before the second's turn comes. The gap doubles with each lost election.
const TURN_MIN: Duration = Duration::from_millis(4);
const DOUBLINGS_MAX: u32 = 6;

/// The timing of this voter's candidacies. It starts afresh with each config epoch.
#[derive(Default)]
pub(super) struct Election {
    turn_at: Option<Time>,
    losses: u32,
    not_before: Time,
    /// When a failover last found no node to promote.
    refused_at: Option<Time>,
    /// Since when only a new config epoch could get things moving.
    stuck_since: Option<Time>,
}

/// Whether this voter is able to be a candidate, and would disturb no other.
pub(super) fn is_free_to_campaign(context: &mut Context, view: &View) -> bool {
    view.is_voting()
        && context.disk_error.is_none()
        && context
            .tilt_until
            .is_none_or(|until| context.reached(until))
        && !view.voters().is_anyone_busy()
}

/// Whether an election would end with a master, by the latest probes.
pub(super) fn could_name_master(context: &Context, view: &View) -> bool {
    Survey::recent(context, view).choose().is_ok()
}

impl Election {
    /// Why an election is needed now, if it is.
    pub fn review_trigger(
        &mut self,
        context: &mut Context,
        view: &View,
        is_repair_blocked: bool,
    ) -> Option<Trigger> {
        // A restart that we saw happen needs no second opinion. Nor can it wait for one, since
        // the replicas are about to copy the new process. A pause leaves them at that risk for long.
        let lately = context.ago(view.settings().down_after + view.settings().freshness());
        let saw_restart = view.is_restarted()
            && (view.config().master_seen_at >= Some(lately) || view.maintenance().is_on());
        if view.odown_since().is_some() || saw_restart {
            return self.is_worthwhile(context, view).then_some(Trigger::Down);
        }
        if dispute::is_open(view) && !view.is_master_unreachable(context) {
            return Some(Trigger::Unresolved);
        }
        let (is_stuck, trigger) = if view.is_restarted() {
            // Stock Sentinels never call a restarted master down, so no quorum may come.
            let is_stuck =
                !others_reach_named_process(context, view) && self.is_worthwhile(context, view);
            (is_stuck, Trigger::Down)
        } else {
            let quorum = Quorum::of(view);
            // After an election that named no master, the voters grant no change to the in-sync
            // set. That is cleared now, since no majority may be left when a grant is needed.
            let is_waiting = is_repair_blocked || !view.config().committed || view.acks().is_some();
            let is_needed =
                is_waiting && quorum.is_unresolved(context) || quorum.is_contested(context);
            let is_stuck =
                is_needed && view.config().settled && !view.is_master_unreachable(context);
            (is_stuck, Trigger::Unresolved)
        };
        self.stuck_since = is_stuck.then(|| self.stuck_since.unwrap_or(context.now));
        context
            .lasted(self.stuck_since, PATIENCE)
            .then_some(trigger)
    }

    /// Takes a place in the queue of candidates, or keeps it. Returns whether our turn has come.
    pub fn await_turn(&mut self, context: &mut Context, view: &View) -> bool {
        let turn_at = self
            .turn_at
            .unwrap_or_else(|| context.now + self.draw_delay(context, view));
        self.turn_at = Some(turn_at);
        context.reached(turn_at.max(self.not_before))
    }

    pub fn leave_queue(&mut self) {
        self.turn_at = None;
    }

    pub fn wait_until(&mut self, moment: Time) {
        self.not_before = self.not_before.max(moment);
    }

    pub fn handle_abort(&mut self, now: Time, abort: &Abort) {
        match abort {
            Abort::TooFewVotes { .. } => self.losses += 1,
            Abort::NoMaster(_) => self.refused_at = Some(now),
            _ => {}
        }
    }

    /// A node has restarted, or has loaded its data and so takes orders again. It must be detached before it
    /// copies another or is copied, so an election is worth holding even if it can name no master.
    pub fn handle_node_start(&mut self) {
        self.refused_at = None;
    }

    /// Elections that can only end in the same refusal would use up epochs and close connections.
    fn is_worthwhile(&self, context: &mut Context, view: &View) -> bool {
        self.refused_at.is_none()
            || context.lasted(self.refused_at, view.settings().failover_timeout)
            || could_name_master(context, view)
    }

    /// Turns go by id, and rotate with the epoch so that a voter that cannot succeed does not
    /// always go first. The jitter parts voters that disagree on who is alive.
    fn draw_delay(&self, context: &mut Context, view: &View) -> Duration {
        let (mut rivals, mut ahead, mut round_trips) = (0, 0, Duration::ZERO);
        for peer in view.voters().iter() {
            if peer.is_usable(context) && !peer.is_stock() {
                rivals += 1;
                round_trips += peer.round_trip();
                ahead += u64::from(peer.id() < Some(&context.id));
            }
        }
        let place = (ahead + context.current_epoch) % (rivals + 1);
        let usual = (2 * round_trips / rivals.max(1) as u32).max(TURN_MIN);
        let turn = (usual * (1 << self.losses.min(DOUBLINGS_MAX))).min(PATIENCE);
        turn.mul_f64(place as f64 + context.random.f64() / 2.0)
    }
}

/// Whether other voters still reach the old process. Then the master has not restarted, and its
/// host name leads only this voter to another.
fn others_reach_named_process(context: &Context, view: &View) -> bool {
    let mut reports = view.voters().reports_since(view.fresh_since(context.now));
    reports.any(|report| view.is_master_reached_by(report))
}
