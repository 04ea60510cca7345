//! The data plane: carries clients' requests to the routed node, and their state across nodes.
//!
//! Each worker is a thread with a runtime of its own. Within it a `client` task drives a
//! `session`, which decides what each request needs from the `backend` that its `upstream`
//! names, and sends it over a `link`. Nothing on that path is shared between threads.

mod alarm;
mod backend;
mod buffer;
mod client;
mod command;
mod identity;
mod limits;
mod link;
mod scope;
mod scripts;
mod session;
mod upstream;
mod worker;

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use prometheus::Registry;
use tokio::runtime::{Builder, LocalOptions};
use tokio::sync::{Semaphore, watch};
use tokio::time::Instant;

use self::scope::Common;
use self::worker::{Order, Worker};
use crate::config::MasterConfig;
use crate::metrics::proxy::ProxyFamilies;
use crate::net::{Connector, Listener};
use crate::route::Routes;

/// One master's ports, and how to reach its nodes.
#[derive(Clone)]
pub(crate) struct Service {
    pub config: MasterConfig,
    pub listener: Arc<Listener>,
    pub replica_listener: Option<Arc<Listener>>,
    pub connector: Connector,
}

/// The running workers. Dropping it ends them without waiting for their clients.
pub(crate) struct Proxy {
    orders: watch::Sender<Order>,
    workers: Vec<JoinHandle<()>>,
    families: ProxyFamilies,
    masters: HashMap<String, Arc<Common>>,
}

impl Proxy {
    /// Starts the workers, which serve nothing until told to.
    pub fn start(
        workers: usize,
        clients_max: usize,
        routes: Arc<Routes>,
        registry: &Registry,
    ) -> io::Result<Self> {
        let families = ProxyFamilies::register(registry).map_err(io::Error::other)?;
        let orders = watch::Sender::new(Order::Serve(Vec::new()));
        let seats = Arc::new(Semaphore::new(clients_max));
        let workers = (0..workers)
            .map(|index| {
                spawn_worker(
                    index,
                    Arc::clone(&routes),
                    Arc::clone(&seats),
                    orders.subscribe(),
                )
            })
            .collect::<io::Result<_>>()?;
        Ok(Self {
            orders,
            workers,
            families,
            masters: HashMap::new(),
        })
    }

    /// Replaces what is served. Clients of a master that stays are not disturbed.
    pub fn serve(&mut self, services: Vec<Service>) {
        let with_common = |service: Service| {
            let name = &service.config.name;
            let common = self.masters.entry(name.clone());
            let common =
                common.or_insert_with(|| Arc::new(Common::new(self.families.master(name))));
            (service, Arc::clone(common))
        };
        self.orders.send_replace(Order::Serve(
            services.into_iter().map(with_common).collect(),
        ));
    }

    /// Stops accepting, and blocks until requests under way are answered or `limit` has passed.
    pub fn shutdown(self, limit: Duration) {
        let deadline = Instant::now() + limit;
        self.orders.send_replace(Order::Stop { deadline });
        for worker in self.workers {
            // A worker's panic has already been reported.
            let _ = worker.join();
        }
    }
}

fn spawn_worker(
    index: usize,
    routes: Arc<Routes>,
    seats: Arc<Semaphore>,
    orders: watch::Receiver<Order>,
) -> io::Result<JoinHandle<()>> {
    let (report, started) = mpsc::sync_channel(1);
    let thread = thread::Builder::new()
        .name(format!("worker-{index}"))
        .spawn(move || {
            match Builder::new_current_thread()
                .enable_all()
                .build_local(LocalOptions::default())
            {
                Ok(runtime) => {
                    drop(report);
                    // A task, because waking the blocked-on future itself costs a system call.
                    let worker = runtime.spawn_local(Worker::new(routes, seats).run(orders));
                    let _ = runtime.block_on(worker);
                    runtime.shutdown_background();
                }
                Err(error) => drop(report.send(error)),
            }
        })?;
    started.recv().map_or(Ok(thread), Err)
}
