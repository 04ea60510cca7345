//! The engine's rules, one scenario each, in the simulator's world. Its invariants are checked in
//! all of them.

mod clean_stop;
mod disks;
mod durability;
mod elections;
mod in_sync;
mod membership;
mod pause;
mod restarts;
mod selection;
mod splits;
mod stock;
mod strangers;
mod switchover;

use std::time::Duration;

use crate::config::Durability;
use crate::engine::{Answer, FailoverMode, Refusal, Request};
use crate::simulator::disk::{Fsync, Persistence};
use crate::simulator::layout::{Layout, NAME, ms, node_address};
use crate::simulator::world::World;

const AOF: Persistence = Persistence::Aof(Fsync::Always);
const RDB: Persistence = Persistence::Snapshots {
    master_keeps_id: true,
};

fn world(nodes: usize, voters: usize) -> World {
    running(Layout::new(nodes, voters))
}

fn in_sync(nodes: usize) -> World {
    let mut layout = Layout::new(nodes, 3);
    (layout.master.durability, layout.observers) = (Durability::InSync, 1);
    running(layout)
}

fn replicated(nodes: usize) -> World {
    let mut layout = Layout::new(nodes, 3);
    layout.master.durability = Durability::Replicated;
    running(layout)
}

/// With some data, and every voter's knowledge of it on disk.
fn running(layout: Layout) -> World {
    let mut world = World::settled(layout, 1);
    world.run_for(ms(600));
    world
}

fn failover(to: Option<usize>, mode: FailoverMode) -> Request {
    Request::Failover {
        master: NAME.to_owned(),
        from: None,
        to: to.map(node_address),
        mode,
    }
}

impl World {
    /// Runs until all agree on another master than `old`. Returns it, and how long that took.
    #[track_caller]
    fn replace(&mut self, old: usize) -> (usize, Duration) {
        let replaced = |world: &World| world.agreed_master().is_some_and(|master| master != old);
        let took = self.run_until("a new master", ms(10_000), replaced);
        (self.agreed_master().unwrap(), took)
    }

    fn with(mut self, persistence: Persistence) -> Self {
        for node in self.nodes.iter_mut() {
            node.disk.persistence = persistence;
            node.save();
        }
        self.audit_nodes();
        self
    }

    fn fail_over(&mut self, proxy: usize, to: Option<usize>) -> Result<Answer, Refusal> {
        self.ask(proxy, failover(to, FailoverMode::Plain))
    }

    #[track_caller]
    fn await_event(&mut self, name: &str) {
        let before = self.count_events(name);
        self.run_until(name, ms(10_000), |world| world.count_events(name) > before);
    }

    #[track_caller]
    fn assert_problem(&self, proxy: usize, words: &str) {
        let problems = self.proxies[proxy].problems();
        assert!(
            problems.iter().any(|problem| problem.contains(words)),
            "{problems:?}"
        );
    }
}
