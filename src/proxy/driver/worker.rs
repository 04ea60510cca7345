//! One thread of the data plane. It owns its clients and its backend connections.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::task::{JoinSet, spawn_local};
use tokio::time::{Instant, MissedTickBehavior, interval, sleep};

use super::client;
use super::handle::{Commons, Handle};
use super::handover::{self, Arriving, Leaving};
use super::upstream::Upstream;
use crate::config::MasterConfig;
use crate::metrics::proxy::Limit;
use crate::net::{Connector, Incoming, Listener};
use crate::proxy::session::Tier;
use crate::proxy::shared::SharedState;

const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
const CLOSING_POLL: Duration = Duration::from_millis(10);
const SHORTAGE: &str = "the limit on open files leaves no room for more; raise it";

/// One master's ports, and how to reach its nodes.
#[derive(Clone)]
pub(crate) struct Service {
    pub config: MasterConfig,
    pub listener: Arc<Listener>,
    pub replica_listener: Option<Arc<Listener>>,
    pub connector: Connector,
}

/// What the workers are told to do.
#[derive(Clone)]
pub(crate) enum WorkerOrder {
    Serve(Vec<(Service, Arc<SharedState>)>),
    Stop { deadline: Instant },
}

/// One worker's part in an upgrade.
pub(crate) enum Errand {
    Leave(Leaving),
    Arrive(Vec<(Service, Arc<SharedState>)>, Arriving),
}

pub(crate) struct Worker {
    commons: Arc<Commons>,
    upstreams: HashMap<String, Rc<Upstream>>,
    /// No longer served, and waiting for their last clients.
    closing: Vec<Rc<Upstream>>,
    ports: Vec<(Arc<Listener>, Tier, Rc<Upstream>)>,
    acceptors: JoinSet<()>,
}

impl Worker {
    pub fn new(commons: Arc<Commons>) -> Self {
        Self {
            commons,
            upstreams: HashMap::new(),
            closing: Vec::new(),
            ports: Vec::new(),
            acceptors: JoinSet::new(),
        }
    }

    pub async fn run(
        mut self,
        mut orders: watch::Receiver<WorkerOrder>,
        mut errands: mpsc::Receiver<Errand>,
    ) {
        let mut route_changes = self.commons.routes.subscribe();
        let mut questions = self.commons.apps.enlist();
        let mut sweeps = interval(SWEEP_INTERVAL);
        sweeps.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut stop_by = None;
        while stop_by.is_none_or(|deadline| Instant::now() < deadline && !self.closing.is_empty()) {
            tokio::select! {
                _ = route_changes.changed() => self.all().for_each(|upstream| upstream.follow_route()),
                now = sweeps.tick() => self.all().for_each(|upstream| upstream.sweep(now)),
                Some((query, responder)) = questions.recv() => {
                    let apps = self.all().flat_map(|upstream| upstream.handle().find_apps(&query));
                    // The asker may have hung up.
                    responder.send(apps.collect()).ok();
                }
                Some(errand) = errands.recv() => {
                    if !self.run_errand(errand).await {
                        return;
                    }
                }
                () = sleep(CLOSING_POLL), if stop_by.is_some() => {}
                ordered = orders.changed(), if stop_by.is_none() => {
                    let order = orders.borrow_and_update().clone();
                    match (ordered, order) {
                        (_, WorkerOrder::Stop { deadline }) => {
                            self.serve(Vec::new());
                            stop_by = Some(deadline);
                        }
                        (Ok(()), WorkerOrder::Serve(services)) => self.serve(services),
                        (Err(_), WorkerOrder::Serve(_)) => return,
                    }
                }
            }
            self.closing.retain(|upstream| upstream.has_clients());
        }
    }

    /// Returns whether the worker goes on.
    async fn run_errand(&mut self, errand: Errand) -> bool {
        match errand {
            Errand::Leave(leaving) if !self.closing.is_empty() => {
                leaving.decline("a master that was removed still has clients".to_owned());
            }
            Errand::Leave(leaving) => {
                self.acceptors.shutdown().await;
                // A listener that stayed open here could not be closed by the next process.
                let ports =
                    Vec::from_iter(self.ports.drain(..).map(|(listener, tier, upstream)| {
                        (Arc::downgrade(&listener), tier, upstream)
                    }));
                if handover::leave(&self.upstreams, leaving).await {
                    return false;
                }
                let restore = |(listener, tier, upstream): (Weak<_>, _, _)| {
                    Some((listener.upgrade()?, tier, upstream))
                };
                self.ports = ports.into_iter().filter_map(restore).collect();
                self.start_accepting();
            }
            Errand::Arrive(services, arriving) => {
                self.serve(services);
                if !handover::arrive(&self.upstreams, &arriving) {
                    // The old process goes on with these sockets, so no task may run before this one exits.
                    loop {
                        std::thread::park();
                    }
                }
                self.all().for_each(|upstream| upstream.follow_route());
            }
        }
        true
    }

    fn start_accepting(&mut self) {
        self.acceptors = JoinSet::new();
        for (listener, port, upstream) in self.ports.iter().cloned() {
            self.acceptors.spawn_local(accept(listener, port, upstream));
        }
    }

    fn all(&self) -> impl Iterator<Item = &Rc<Upstream>> {
        self.upstreams.values().chain(&self.closing)
    }

    /// Masters that stay keep their clients and connections.
    fn serve(&mut self, services: Vec<(Service, Arc<SharedState>)>) {
        self.ports.clear();
        let mut previous = std::mem::take(&mut self.upstreams);
        for (service, shared) in services {
            let (config, connector) = (service.config.clone(), service.connector);
            let upstream = match previous.remove(&config.name) {
                Some(upstream) => {
                    upstream.handle().configure(config, connector);
                    upstream
                }
                None => Upstream::new(Handle::new(
                    config,
                    connector,
                    shared,
                    Arc::clone(&self.commons),
                )),
            };
            upstream.follow_route();
            let ports = [
                (Some(service.listener), Tier::Master),
                (service.replica_listener, Tier::Reader),
            ];
            for (listener, port) in ports
                .into_iter()
                .filter_map(|(listener, port)| Some((listener?, port)))
            {
                self.ports.push((listener, port, Rc::clone(&upstream)));
            }
            self.upstreams.insert(service.config.name, upstream);
        }
        previous
            .values()
            .for_each(|upstream| upstream.begin_shutdown());
        self.closing.extend(previous.into_values());
        self.start_accepting();
    }
}

async fn accept(listener: Arc<Listener>, port: Tier, upstream: Rc<Upstream>) {
    let address = listener.address();
    let acceptor = loop {
        match listener.acceptor() {
            Ok(acceptor) => break acceptor,
            Err(error) => tracing::error!(%address, "cannot listen: {error}"),
        }
        sleep(SWEEP_INTERVAL).await;
    };
    let handle = upstream.handle();
    let mut is_short = false;
    loop {
        let shortage = match acceptor.accept().await {
            Ok(incoming) => match handle.commons.capacity.admit() {
                Ok(seat) => {
                    spawn_local(client::serve(incoming, port, Rc::clone(&upstream), seat));
                    None
                }
                Err(limit) => {
                    handle.shared.metrics.reached(limit);
                    turn_away(incoming, handle).await;
                    (limit == Limit::Descriptors).then(|| SHORTAGE.to_owned())
                }
            },
            Err(error) => {
                handle.shared.metrics.reached(Limit::Descriptors);
                Some(error.to_string())
            }
        };
        let was_short = std::mem::replace(&mut is_short, shortage.is_some());
        if let Some(cause) = shortage.filter(|_| !was_short) {
            tracing::warn!(%address, "cannot accept a client: {cause}");
        }
    }
}

async fn turn_away(incoming: Incoming, handle: &Handle) {
    let has_tls = handle.config().listen_tls.is_some();
    if let Some(refusal) = handle.commons.capacity.refusal(has_tls).await {
        spawn_local(async move {
            client::turn_away(incoming).await;
            drop(refusal);
        });
    }
}
