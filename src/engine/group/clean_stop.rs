//! Tells when a master that is stopping can be replaced at once.
//!
//! A master may be back in a moment with all its data, so it is given up early only if the replicas
//! have all that it was last seen with. Otherwise `crash_after` and `down_after` apply. One that was
//! killed may have had more: what it had yet to send is unknown to anyone. But unless durability is
//! async, no app was told of that, so it is enough that the in-sync replicas answer.

use super::view::View;
use crate::config::Durability;
use crate::engine::context::Context;
use crate::engine::in_sync::{Alone, Standing};
use crate::engine::info::{Info, Pulse};
use crate::engine::node::Node;
use crate::engine::time::Time;

/// The master's last word, and the sign that it is stopping.
pub(super) struct CleanStop<'a> {
    pulse: &'a Pulse,
    /// False if the process still runs, but has said that it is shutting down and takes no writes.
    has_exited: bool,
    seen_at: Time,
}

impl<'a> CleanStop<'a> {
    pub fn of_master(view: &'a View) -> Option<Self> {
        let (master, history) = (view.master(), view.history());
        let (pulse, asked_at) = master.connection.last_pulse()?;
        // A process that exits closes its connections, whether it was killed or has shut down.
        let exited_at = master.health().refused_since();
        let seen_at = exited_at.or(pulse.is_stopping.then_some(asked_at))?;
        let is_ours = asked_at >= view.changed_at() && history.is_on_stream(&pulse.held.id);
        (is_ours && view.settings().failover_on_stop).then_some(Self {
            pulse,
            has_exited: exited_at.is_some(),
            seen_at,
        })
    }

    /// Whether a replica can take over without loss.
    pub fn is_covered(&self, context: &mut Context, view: &View) -> bool {
        self.has_exited && self.is_covered_by_members(context.now, view)
            || self.is_covered_by_offsets(context, view)
    }

    fn is_covered_by_members(&self, now: Time, view: &View) -> bool {
        let is_witness = |node: &Node| {
            node.info_since(self.seen_at).is_some() && node.is_intact() && node.takes_orders(now)
        };
        let standing = |node: &Node| Some(view.in_sync().member(node)?.standing);
        let owes = |node: &&Node| standing(node).is_some_and(|it| it != Standing::Relieved);
        let members = || view.replicas().filter(owes);
        view.settings().durability != Durability::Async
            && view.voters().all_record_in_sync()
            && view.in_sync().alone() == Alone::No
            && members().all(is_witness)
            && members().any(|node| node.saved().priority > 0)
    }

    /// Whether whichever replica is chosen has the master's last known write.
    fn is_covered_by_offsets(&self, context: &mut Context, view: &View) -> bool {
        let mut heirs = Vec::new();
        let since = match self.has_exited {
            true => self.seen_at,
            false => Time::ZERO,
        };
        for node in view.replicas().filter(|node| is_level(view, node)) {
            match node.info_since(since) {
                Some(info) => heirs.push((node, info)),
                None if node.health().is_responsive(context) => return false,
                None => {}
            }
        }
        let furthest = heirs.iter().map(|(_, info)| info.offset()).max();
        let has_all = |info: &Info| self.is_reached_by(info) && Some(info.offset()) == furthest;
        let may_lead = |node: &Node| node.saved().priority > 0 && node.takes_orders(context.now);
        heirs.iter().all(|(_, info)| has_all(info)) && heirs.iter().any(|(node, _)| may_lead(node))
    }

    /// A master that exits may have written more since its last pulse. A replica has read all that
    /// was sent if its link was up at that pulse, and has ended since: the end comes after the data.
    fn is_reached_by(&self, replica: &Info) -> bool {
        let held = &self.pulse.held;
        let has_read_to_the_end = self.pulse.has_replicas && !replica.link_up();
        replica.current.id == held.id
            && replica.offset() >= held.end
            && (self.pulse.is_stopping || has_read_to_the_end)
    }
}

fn is_level(view: &View, node: &Node) -> bool {
    let sighting = node.saved().sighting.as_ref();
    let has_kept_up = sighting.is_some_and(|seen| !seen.is_behind(view.history()));
    has_kept_up && !node.is_down() && !node.observed.has_failed_copy()
}
