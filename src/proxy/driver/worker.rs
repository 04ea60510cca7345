//! One thread of the data plane. It owns its clients and its backend connections.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep};

use super::admission;
use super::event_loop::EventLoop;
use super::handle::{Commons, Handle};
use super::handover::{self, Arriving, Leaving};
use super::timer;
use super::upstream::Upstream;
use crate::apps::{Found, WorkerQuery};
use crate::config::MasterConfig;
use crate::net::{Connector, Listener};
use crate::proxy::limits::SWEEP_INTERVAL;
use crate::proxy::session::Tier;
use crate::proxy::shared::SharedState;

const CLOSING_POLL: Duration = Duration::from_millis(10);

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
    event_loop: Rc<EventLoop>,
    upstreams: HashMap<String, Rc<Upstream>>,
    /// No longer served, and waiting for their last clients.
    closing: Vec<Rc<Upstream>>,
    ports: Vec<(Arc<Listener>, Tier, Rc<Upstream>)>,
    acceptors: JoinSet<()>,
}

impl Worker {
    pub fn new(commons: Arc<Commons>, event_loop: Rc<EventLoop>) -> Self {
        Self {
            commons,
            event_loop,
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
                Some(question) = questions.recv() => self.answer(question),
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

    /// The asker may have hung up.
    fn answer(&self, question: WorkerQuery) {
        match question {
            WorkerQuery::Apps(query, responder) => {
                let mut found = Found::default();
                found.extend(
                    self.all()
                        .map(|upstream| upstream.handle().find_apps(&query)),
                );
                responder.send(found).ok();
            }
            WorkerQuery::Top(master, viewer, responder) => {
                if let Some(upstream) = self.upstreams.get(&master) {
                    responder
                        .send(upstream.handle().with(|it| it.top(viewer, timer::now())))
                        .ok();
                }
            }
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
            let handle = Rc::clone(upstream.handle());
            (self.acceptors).spawn_local(admission::accept(listener, port, handle));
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
                None => Upstream::new(|table| {
                    let (commons, event_loop) = (self.commons.clone(), self.event_loop.clone());
                    Handle::new(config, connector, shared, commons, event_loop, table)
                }),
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
