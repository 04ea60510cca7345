//! Which node should take over.

use std::cmp::Reverse;

use super::{Group, MASTER};
use crate::config::Address;
use crate::engine::context::{Context, Time};
use crate::engine::info::Info;

/// Indices into `nodes`.
pub(super) struct Plan {
    pub target: usize,
    /// A node that may not be promoted, and has data that the target must copy first.
    pub donor: Option<usize>,
}

/// A node that answers, and how much of the master's history it holds.
#[derive(Clone, Copy)]
struct Holder<'a> {
    index: usize,
    info: &'a Info,
    reach: Option<u64>,
}

impl Group {
    /// Why a node could not be promoted, by the last that we heard of it.
    pub(super) fn ineligibility(&self, now: Time, index: usize) -> Option<String> {
        let node = &self.nodes[index];
        let fresh = now.saturating_sub(self.settings.freshness());
        let reason = match node.info_since(fresh).filter(|_| !node.is_down()) {
            None => "it does not answer",
            Some(_) if node.foreign => "it belongs to another deployment",
            Some(_) if node.loading_since.is_some() => "it is loading its data",
            Some(_) if node.saved.priority == 0 && index != MASTER => "its priority is 0",
            Some(info) if self.standing.history.reach(info).is_none() => {
                "it has never synced with this master"
            }
            Some(info) if self.is_outdated(now, info) => {
                "its link to the master has been down for too long"
            }
            Some(_) => {
                return node
                    .would_refuse(now)
                    .map(|reason| format!("it refuses role changes: {reason}"));
            }
        };
        Some(reason.to_owned())
    }

    /// Sentinel's rule, except for a replica that is known to have missed nothing.
    fn is_outdated(&self, now: Time, info: &Info) -> bool {
        let history = &self.standing.history;
        let limit =
            self.settings.down_after * 10 + now.saturating_sub(self.sdown_since.unwrap_or(now));
        let down_for = info
            .upstream
            .as_ref()
            .and_then(|upstream| upstream.down_for);
        self.settings.min_acks == 0
            && down_for > Some(limit)
            && history.reach(info) < Some(history.offset())
    }

    /// The strictest setting among the living voters: any may have acknowledged writes under it.
    pub(super) fn min_acks(&self) -> Option<usize> {
        let pledges = self
            .peers
            .iter()
            .filter(|peer| peer.health.down_since.is_none())
            .filter_map(|peer| peer.report.as_ref()?.pledge.as_ref());
        let settings = pledges
            .map(|pledge| pledge.min_acks)
            .chain([self.settings.min_acks]);
        settings.filter(|&min_acks| min_acks > 0).min()
    }

    /// The node's INFO, if it has answered since `moment` and can be given orders.
    pub(super) fn usable_info(&self, now: Time, index: usize, moment: Time) -> Option<&Info> {
        let node = &self.nodes[index];
        let usable =
            !node.foreign && node.loading_since.is_none() && node.would_refuse(now).is_none();
        node.info_since(moment).filter(|_| usable)
    }

    pub(super) fn has_prospect(&self, context: &Context) -> bool {
        self.plan(context.now, context.ago(self.settings.freshness()), None)
            .is_ok()
    }

    /// Chooses among the nodes that have answered since `since`, or says why none will do.
    pub(super) fn plan(
        &self,
        now: Time,
        since: Time,
        wanted: Option<&Address>,
    ) -> Result<Plan, String> {
        let holders: Vec<_> = (0..self.nodes.len())
            .filter_map(|index| {
                let info = self.usable_info(now, index, since)?;
                let reach = self.standing.history.reach(info);
                Some(Holder { index, info, reach })
            })
            .collect();
        let plan = self
            .choose(now, &holders, wanted)
            .ok_or_else(|| self.explain_refusals(now))?;
        let keeps_master = plan.target == MASTER || plan.donor == Some(MASTER);
        if keeps_master {
            self.check_nobody_is_overlooked(&holders)?;
        }
        if let Some(min_acks) = self.min_acks() {
            self.check_overlap(&holders, min_acks, keeps_master)?;
        }
        Ok(plan)
    }

    /// The best replica, the master itself where it has the most, or either with a donor.
    fn choose(&self, now: Time, holders: &[Holder], wanted: Option<&Address>) -> Option<Plan> {
        let master = holders
            .first()
            .filter(|holder| holder.index == MASTER && !self.master().is_down());
        let is_fit_source = |holder: &&Holder| {
            !self.is_outdated(now, holder.info)
                && (self.min_acks().is_some() || !self.nodes[holder.index].is_down())
        };
        let top = holders
            .iter()
            .filter(is_fit_source)
            .max_by_key(|holder| (holder.reach, Reverse(holder.index)))?;
        let plan = |target: usize, donor| Some(Plan { target, donor });
        if self.is_restarted() && master.is_some_and(|master| master.reach >= top.reach) {
            return plan(MASTER, None);
        }
        // Priority may cost writes only where the master has taken them with it.
        let lossless = self.min_acks().is_some() || master.is_some() && !self.is_restarted();
        let eligible = holders.iter().filter(|holder| {
            let is_wanted = wanted.is_none_or(|address| self.nodes[holder.index].is_at(address));
            holder.index != MASTER && is_wanted && self.ineligibility(now, holder.index).is_none()
        });
        let rank = |holder: &&Holder| {
            let complete = holder.reach == top.reach;
            (
                complete && lossless,
                complete && holder.info.is_master(),
                self.rank(holder.index, holder.info),
            )
        };
        match (eligible.max_by_key(rank), master) {
            (Some(best), _) if !lossless || best.reach >= top.reach => plan(best.index, None),
            (_, Some(master)) if master.reach >= top.reach => plan(MASTER, None),
            (Some(best), _) | (None, Some(best)) => plan(best.index, Some(top.index)),
            (None, None) => None,
        }
    }

    /// Lowest priority, then highest offset, then smallest run id.
    pub(super) fn rank(&self, index: usize, info: &Info) -> impl Ord + use<> {
        let node = &self.nodes[index];
        let run_id = node.run_id.as_deref().map(str::to_ascii_lowercase);
        (
            Reverse(node.saved.priority),
            self.standing.history.reach(info),
            info.offset(),
            Reverse(run_id),
        )
    }

    /// Keeping a restarted master wipes every replica that is ahead, so a slow one is waited for.
    fn check_nobody_is_overlooked(&self, holders: &[Holder]) -> Result<(), String> {
        let is_awaited = |&index: &usize| {
            let node = &self.nodes[index];
            node.is_counted()
                && !node.is_down()
                && holders.iter().all(|holder| holder.index != index)
        };
        match self
            .replica_indices()
            .find(is_awaited)
            .filter(|_| self.is_restarted())
        {
            Some(index) => Err(format!(
                "{} may have data that the master lacks",
                self.nodes[index].address()
            )),
            None => Ok(()),
        }
    }

    /// An acknowledged write is on `min_acks + 1` nodes. With all but `min_acks` nodes in hand,
    /// one of them has it, and the others are too few to acknowledge another.
    fn check_overlap(
        &self,
        holders: &[Holder],
        min_acks: usize,
        keeps_master: bool,
    ) -> Result<(), String> {
        let listed = || {
            (0..self.nodes.len())
                .filter(|&index: &usize| index == MASTER || self.nodes[index].saved.listed)
        };
        let holder = |index: usize| holders.iter().find(|holder| holder.index == index);
        // Once promoted again, the master would be served by proxies that know nothing of this.
        let is_intact = |&index: &usize| {
            let node = &self.nodes[index];
            let unbroken = node.saved.intact == node.run_id && !(index == MASTER && keeps_master);
            // A replica on a stream that was never the master's has copied a restarted master.
            let is_placed = |holder: &Holder| {
                holder.reach.is_some()
                    && !holder.info.is_rewound()
                    && (holder.info.is_master()
                        || self.standing.history.includes(&holder.info.current.id))
            };
            unbroken && holder(index).is_some_and(is_placed)
        };
        let (total, intact) = (listed().count(), listed().filter(is_intact).count());
        let needed = total.saturating_sub(min_acks);
        if intact >= needed
            || listed()
                .all(|index| self.nodes[index].is_surely_foreign() || holder(index).is_some())
        {
            return Ok(());
        }
        Err(format!(
            "replicated durability needs {needed} of the {total} nodes to answer with unbroken history, \
             and {intact} can: an acknowledged write may be only on the others"
        ))
    }

    pub(super) fn explain_refusals(&self, now: Time) -> String {
        let explain = |index: usize| {
            Some(format!(
                "{}: {}",
                self.nodes[index].address(),
                self.ineligibility(now, index)?
            ))
        };
        let reasons: Vec<_> = self.replica_indices().filter_map(explain).collect();
        if reasons.is_empty() {
            return "no replica is known".to_owned();
        }
        reasons.join("; ")
    }
}
