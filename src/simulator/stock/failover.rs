//! The steps of a stock Sentinel's failover once it has been elected. It asks no other voter again.

use std::collections::BTreeMap;

use super::instance::Monitored;
use crate::engine::Time;
use crate::simulator::env::Env;
use crate::simulator::layout::{Party, node_address};
use crate::simulator::node::RedisRole;

/// Each but the first two names the replica that was chosen.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum StockStep {
    AwaitVotes,
    Select,
    Promote(usize),
    AwaitPromotion(usize),
    Reconfigure(usize),
    Done(usize),
    Aborted,
}

pub(super) struct StockFailover {
    pub epoch: u64,
    step: StockStep,
    since: Time,
    /// The replicas that have been told to follow the new master.
    told: Vec<Party>,
}

impl StockFailover {
    pub fn new(now: Time, epoch: u64) -> Self {
        Self {
            epoch,
            step: StockStep::AwaitVotes,
            since: now,
            told: Vec::new(),
        }
    }

    pub fn step(&self) -> StockStep {
        self.step
    }

    /// As `SENTINEL MASTER` gives it.
    pub fn state_name(&self) -> &'static str {
        match self.step {
            StockStep::AwaitVotes | StockStep::Aborted => "wait_start",
            StockStep::Select => "select_slave",
            StockStep::Promote(_) => "send_slaveof_noone",
            StockStep::AwaitPromotion(_) => "wait_promotion",
            StockStep::Reconfigure(_) | StockStep::Done(_) => "reconf_slaves",
        }
    }

    pub fn enter(&mut self, now: Time, step: StockStep) {
        (self.step, self.since) = (step, now);
    }

    /// Takes at most one step, as Sentinel does on each tick of its timer.
    pub fn advance(
        &mut self,
        env: &mut Env,
        instances: &mut BTreeMap<Party, Monitored>,
        master: Party,
    ) {
        let (now, config) = (env.now(), &env.layout.master);
        let (down_after, parallel_syncs) = (config.down_after, config.parallel_syncs);
        let is_late = now - self.since > config.failover_timeout;
        let down_for = now - instances[&master].down_since().unwrap_or(now);
        let mut replicas = instances
            .iter_mut()
            .filter_map(|(party, instance)| match *party {
                Party::Node(node) if *party != master => Some((node, instance)),
                _ => None,
            });
        let next = match self.step {
            StockStep::Select => {
                let ranked = replicas.filter_map(|(node, it)| {
                    Some((it.rank(now, down_after * 10 + down_for)?, node))
                });
                ranked
                    .min()
                    .map_or(StockStep::Aborted, |it| StockStep::Promote(it.1))
            }
            StockStep::Reconfigure(new) => {
                let follows = |it: &Monitored| {
                    (it.upstream())
                        .is_some_and(|it| it.link_up && it.address == Some(node_address(new)))
                };
                let left = replicas
                    .filter(|(node, it)| *node != new && it.down_since().is_none() && !follows(it));
                let (syncing, mut waiting): (Vec<_>, _) =
                    left.partition(|it| self.told.contains(&Party::Node(it.0)));
                let is_done = is_late || syncing.len() + waiting.len() == 0;
                if !is_late {
                    waiting.truncate(parallel_syncs.saturating_sub(syncing.len()));
                }
                for (node, replica) in waiting {
                    let is_sent = replica.reconfigure(env, RedisRole::ReplicaOf(new));
                    self.told.extend(is_sent.then_some(Party::Node(node)));
                }
                if is_done {
                    StockStep::Done(new)
                } else {
                    return;
                }
            }
            _ if is_late => StockStep::Aborted,
            StockStep::Promote(new)
                if replicas
                    .any(|(node, it)| node == new && it.reconfigure(env, RedisRole::Master)) =>
            {
                StockStep::AwaitPromotion(new)
            }
            _ => return,
        };
        self.enter(now, next);
    }
}
