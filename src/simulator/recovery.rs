//! The end of a run: once faults stop, a master comes, or the voters name a way out that works.

use super::redis::Role;
use super::{NAME, Persistence, World, ms};
use crate::config::{Address, Durability};
use crate::engine::{Answer, FailoverMode, Refusal, Request, Time};

/// After the last fault has ended, everyone agrees on one master within this.
const RECOVERY_MAX: Time = ms(20_000);
/// An operator steps in after this long. Every wait for an absent node has run out by then.
const OPERATOR_DELAY: Time = ms(8000);

impl World {
    pub(super) fn check_recovery(&mut self) {
        let (deadline, mut operator_at) = (self.now + RECOVERY_MAX, self.now + OPERATOR_DELAY);
        // Orders that a partition held back may still unsettle an agreement, so it has to last.
        loop {
            let (master, acknowledged) = (self.agreed_master(), self.acknowledged_writes());
            self.run_for(ms(350));
            let is_stable = self.agreed_master() == master;
            if let Some(master) =
                master.filter(|_| is_stable && self.acknowledged_writes() > acknowledged)
            {
                if self.invariants.lossless {
                    self.check_nothing_is_lost(master);
                }
                return;
            }
            assert!(self.now < deadline, "no master comes\n{}", self.portrait());
            if self.now >= operator_at {
                self.do_as_the_status_says();
                operator_at = self.now + ms(2000);
            }
        }
    }

    fn do_as_the_status_says(&mut self) {
        let (status, problems) = (self.proxies[0].status(), self.proxies[0].problems());
        let Some(outage) = status.outage else {
            return self.discard_nodes_left_alone(&problems);
        };
        let is_refusal = |problem: &String| problem.starts_with("the master cannot be replaced");
        if !problems.iter().any(is_refusal) {
            return;
        }
        assert!(
            self.may_need_an_operator(),
            "there is no master, though Sentinel would have one: {}\n{}",
            outage.reason,
            self.portrait()
        );
        // A leader's orders close this voter's links for a moment.
        let Some(command) = outage.way_out else {
            return;
        };
        self.trace(format_args!("{}, so: {command}", outage.reason));
        let mut words = command.split(' ').skip_while(|word| *word != "--to");
        let to: Address = words.nth(1).unwrap().parse().unwrap();
        let target = self.nodes.iter().position(|node| node.address == to);
        self.force(0, target.unwrap()).expect("the way out is open");
    }

    /// `standfast switchover --to NODE --force`.
    pub(super) fn force(&mut self, proxy: usize, to: usize) -> Result<Answer, Refusal> {
        (self.invariants.lossless, self.nodes[to].is_operators_choice) = (false, true);
        let request = Request::Failover {
            master: NAME.into(),
            from: None,
            to: Some(self.nodes[to].address.clone()),
            mode: FailoverMode::Forced,
        };
        self.ask(proxy, request)
    }

    /// Whether these nodes can justify a refusal.
    fn may_need_an_operator(&self) -> bool {
        let config = &self.layout.master;
        let broken = self
            .nodes
            .iter()
            .filter(|node| node.has_been_broken)
            .count();
        let keeps_disk = |node: &super::Redis| node.disk.persistence != Persistence::None;
        let mut stopped = self.nodes.iter().filter(|node| !node.is_running);
        let may_hold_writes = match config.durability {
            Durability::Async => false,
            // A voter that has restarted no longer knows whether the node saves.
            Durability::InSync => {
                stopped.any(|it| keeps_disk(it) || self.copies.has_a_voter_restarted())
            }
            Durability::Replicated => broken > config.min_acks,
        };
        if may_hold_writes {
            return true;
        }
        // Sentinel passes over a replica whose link has been down for long, too.
        let lately = self
            .now
            .saturating_sub(OPERATOR_DELAY + config.down_after * 10);
        let is_fit = |node: &super::Redis| {
            let down_since = node.replication.down_since;
            node.is_running && node.priority > 0 && down_since.is_none_or(|since| since > lately)
        };
        self.nodes.iter().any(|node| !node.is_running) && !self.nodes.iter().any(is_fit)
    }

    /// The voters never overwrite keys that they cannot account for. They say so, and leave it to
    /// the operator.
    fn discard_nodes_left_alone(&mut self, problems: &[String]) {
        let Some(master) = self.served_by(&self.proxies[0]) else {
            return;
        };
        for index in 0..self.nodes.len() {
            let node = &self.nodes[index];
            let subject = format!("node {} ", node.address);
            let is_named = |it: &String| it.starts_with(&subject) && it.contains("left alone");
            let has_lost_its_id = node.has_been_broken || self.nodes[master].has_been_broken;
            if (has_lost_its_id || self.invariants.forced) && problems.iter().any(is_named) {
                self.trace(format_args!("node {index} is pointed at {master} by hand"));
                self.set_role(index, Role::ReplicaOf(master));
            }
        }
    }
}
