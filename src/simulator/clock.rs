//! Time, chance, and the agenda of what is yet to happen.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fmt::Arguments;

use fastrand::Rng;

use super::network::Direction;
use crate::engine::Time;

/// Nothing is taken off the agenda early. A happening whose subject has ended does nothing.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Happening {
    /// The next packet on this socket arrives.
    Deliver(usize, Direction),
    /// This proxy's engine has asked for a turn.
    Wake(usize),
    Saved {
        proxy: usize,
        life: u32,
    },
    /// This node's housekeeping, once a second.
    Cron(usize),
    Replication {
        replica: usize,
        session: u64,
        step: SyncStep,
    },
    SentinelTimer(usize),
    /// The checks take note of how things stand.
    Tick,
    Traffic(TrafficEvent),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum SyncStep {
    Connect,
    /// A full copy has been sent.
    Loaded,
    /// The master's stream arrives, up to this offset.
    Stream(u64),
    /// The master hears that the replica has this offset.
    Acknowledge(u64),
}

/// What happens in the data plane. The workers get their turns after each.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum TrafficEvent {
    NextRequests,
    Sweep,
    Hint { proxy: usize },
    Worker(usize, WorkerEvent),
    Deliver { wire: usize, direction: Direction },
    Serve { wire: usize },
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum WorkerEvent {
    Timeout,
    Stopping,
    /// It looks whether its clients can be handed over.
    Upgrading,
    AppTimeout {
        app: usize,
    },
    Handshake {
        app: usize,
    },
    Dial {
        wire: usize,
    },
    /// The wire has brought something, or can take more.
    Ready {
        wire: usize,
    },
    /// The node may be holding the wire's next command back.
    Silence {
        wire: usize,
    },
}

pub struct Clock {
    pub random: Rng,
    now: Time,
    agenda: BinaryHeap<Reverse<(Time, u64, Happening)>>,
    /// The source of ids, and of order among the happenings of one moment.
    serial: u64,
    is_traced: bool,
}

impl Clock {
    pub fn new(seed: u64) -> Self {
        Self {
            random: Rng::with_seed(seed),
            now: Time::ZERO,
            agenda: BinaryHeap::new(),
            serial: 0,
            is_traced: std::env::var_os("SIMULATE_TRACE").is_some(),
        }
    }

    pub fn now(&self) -> Time {
        self.now
    }

    pub fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    pub fn schedule(&mut self, delay: Time, happening: Happening) {
        let order = self.next_serial();
        (self.agenda).push(Reverse((self.now + delay, order, happening)));
    }

    pub fn plan(&mut self, delay: Time, event: TrafficEvent) {
        self.schedule(delay, Happening::Traffic(event));
    }

    pub fn plan_for_worker(&mut self, delay: Time, proxy: usize, event: WorkerEvent) {
        self.plan(delay, TrafficEvent::Worker(proxy, event));
    }

    /// Moves on to the next happening, or to `end` if that comes first.
    pub fn advance(&mut self, end: Time) -> Option<Happening> {
        if self.agenda.peek().is_none_or(|Reverse((at, ..))| *at > end) {
            self.now = end;
            return None;
        }
        let Reverse((at, _, happening)) = self.agenda.pop()?;
        self.now = at;
        Some(happening)
    }

    /// Prints the line if a seed is being studied.
    pub fn trace(&self, line: Arguments) {
        if self.is_traced {
            println!("{:>10.4} {line}", self.now.as_secs_f64());
        }
    }
}
