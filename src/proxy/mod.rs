//! The data plane: carries clients' requests to the routed node, and their state across nodes.
//!
//! Each worker is a thread with an event loop of its own, and shares nothing with the others on a
//! request's path. Imports run one way:
//!
//! - `upgrade` has the workers pass their clients to another process, in step;
//! - `driver` has the threads, sockets and timers;
//! - `multiplexer` has the table of clients, and joins their sessions to the backend;
//! - `cache` answers pure reads from memory, and `top` samples requests for `standfast top`;
//! - `durability` finds out whether replicas hold a write, and whether a master lacks it;
//! - `roll_call` keeps publishers waiting until every proxy's subscribers are on a new master;
//! - `exchanges` has the connections on which those two ask in the proxy's own name;
//! - `backend` has the tables of nodes, pools and links;
//! - `opening` has the dialogues that verify a new connection and log it in;
//! - `session` has the rules for one client;
//! - `versions` counts the changes to cached keys, for all workers;
//! - `receipts` names the marks around writes, and keeps those that were heard;
//! - `command` knows Redis's commands.
//!
//! Only `driver` does I/O or reads a clock.

mod backend;
mod buffer;
mod cache;
mod command;
mod counters;
mod driver;
mod durability;
mod exchanges;
mod identity;
mod limits;
mod multiplexer;
mod opening;
mod receipts;
mod roll_call;
mod sample;
mod scripts;
mod session;
mod shared;
#[cfg(test)]
pub(crate) mod simulated;
mod top;
mod trace;
mod upgrade;
mod versions;

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use prometheus::Registry;
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;

pub(crate) use self::driver::{Capacity, Headcount, Service};
use self::driver::{Commons, Errand, Paces, TimerThread, WorkerOrder, spawn_worker};
pub(crate) use self::shared::Lessons;
use self::shared::SharedState;
pub(crate) use self::upgrade::{Standby, Standstill};
use crate::apps::Apps;
use crate::metrics::proxy::ProxyFamilies;
use crate::route::Routes;

/// The running workers. Dropping it ends them without waiting for their clients.
pub(crate) struct Proxy {
    orders: watch::Sender<WorkerOrder>,
    errands: Vec<mpsc::Sender<Errand>>,
    workers: Vec<JoinHandle<()>>,
    commons: Arc<Commons>,
    families: ProxyFamilies,
    masters: HashMap<String, Arc<SharedState>>,
}

impl Proxy {
    /// Starts the workers, which serve nothing until told to.
    pub fn start(
        workers: usize,
        capacity: Capacity,
        routes: Arc<Routes>,
        apps: &Arc<Apps>,
        registry: &Registry,
    ) -> io::Result<Self> {
        let families = ProxyFamilies::register(registry).map_err(io::Error::other)?;
        let orders = watch::Sender::new(WorkerOrder::Serve(Vec::new()));
        let commons = Arc::new(Commons {
            routes,
            apps: Arc::clone(apps),
            capacity,
            paces: Paces::default(),
        });
        let (errands, inboxes): (_, Vec<_>) = (0..workers).map(|_| mpsc::channel(1)).unzip();
        let timers = Arc::new(TimerThread::spawn()?);
        let spawn = |(index, errands)| {
            spawn_worker(
                index,
                Arc::clone(&commons),
                Arc::clone(&timers),
                orders.subscribe(),
                errands,
            )
        };
        Ok(Self {
            workers: inboxes
                .into_iter()
                .enumerate()
                .map(spawn)
                .collect::<io::Result<_>>()?,
            orders,
            errands,
            commons,
            families,
            masters: HashMap::new(),
        })
    }

    /// Replaces what is served. Clients of a master that stays are not disturbed.
    pub fn serve(&mut self, services: Vec<Service>) {
        let services = self.with_shared(services);
        self.orders.send_replace(WorkerOrder::Serve(services));
    }

    /// How many sockets the clients and their backend connections have now.
    pub fn sockets(&self) -> usize {
        self.commons.capacity.used()
    }

    pub fn lessons(&self) -> HashMap<String, Lessons> {
        (self
            .masters
            .iter()
            .map(|(name, shared)| (name.clone(), shared.lessons())))
        .collect()
    }

    pub fn take_in(&self, lessons: HashMap<String, Lessons>) {
        for (name, lessons) in lessons {
            if let Some(shared) = self.masters.get(&name) {
                shared.take_in(lessons);
            }
        }
    }

    /// Has the workers stand still for an upgrade. The error says what kept them from coming to rest.
    pub fn stand_still(&self) -> io::Result<Standstill> {
        Standstill::begin(&self.errands)
    }

    /// Like `serve`, for a process that is to take over another's clients first.
    pub fn stand_by(&mut self, services: Vec<Service>) -> io::Result<Standby> {
        let services = self.with_shared(services);
        Standby::begin(&self.errands, &services)
    }

    /// After an upgrade, blocks until the workers have nothing left to relay.
    pub fn retire(self) {
        // The last order has the listeners, which only the next process may keep open.
        self.orders.send_replace(WorkerOrder::Serve(Vec::new()));
        // A worker's panic has already been reported.
        self.workers
            .into_iter()
            .for_each(|worker| drop(worker.join()));
    }

    fn with_shared(&mut self, services: Vec<Service>) -> Vec<(Service, Arc<SharedState>)> {
        let with_shared = |service: Service| {
            let name = &service.config.name;
            let shared = self.masters.entry(name.clone());
            let shared = shared.or_insert_with(|| {
                Arc::new(SharedState::new(
                    self.families.master(name),
                    self.workers.len(),
                ))
            });
            (self.commons.apps).add_experience(name, Arc::clone(&shared.experience));
            (service, Arc::clone(shared))
        };
        services.into_iter().map(with_shared).collect()
    }

    /// Stops accepting, and blocks until requests under way are answered or `limit` has passed.
    pub fn shutdown(self, limit: Duration) {
        let deadline = Instant::now() + limit;
        self.orders.send_replace(WorkerOrder::Stop { deadline });
        for worker in self.workers {
            // A worker's panic has already been reported.
            let _ = worker.join();
        }
    }
}
