//! What the clients and connections of one master have in common.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use arc_swap::ArcSwap;
use rustc_hash::FxHashMap;

use super::Service;
use super::client::Client;
use super::command::CommandTable;
use super::scripts::{Origin, Scripts};
use crate::config::MasterConfig;
use crate::metrics::proxy::{Limit, ProxyMetrics};
use crate::net::Connector;
use crate::route::Routes;

/// The part that all workers share. It outlives reloads and failovers.
pub(super) struct Common {
    pub metrics: ProxyMetrics,
    pub commands: ArcSwap<CommandTable>,
    /// When false, the next new connection asks for the server's commands.
    pub commands_known: AtomicBool,
    scripts: Mutex<Scripts>,
    /// The run id that last received the scripts. Locked while they load, so that no
    /// connection serves an EVALSHA before they are there.
    pub scripts_loaded_on: tokio::sync::Mutex<String>,
}

impl Common {
    pub fn new(metrics: ProxyMetrics) -> Self {
        Self {
            metrics,
            commands: ArcSwap::default(),
            commands_known: AtomicBool::new(false),
            scripts: Mutex::default(),
            scripts_loaded_on: tokio::sync::Mutex::default(),
        }
    }

    pub fn forget_commands(&self) {
        self.commands_known.store(false, Ordering::Relaxed);
    }

    pub fn remember_script(&self, body: &[u8], origin: Origin) {
        if self.scripts().remember(body, origin).is_err() {
            self.metrics.reached(Limit::Scripts);
        }
    }

    pub fn scripts(&self) -> MutexGuard<'_, Scripts> {
        self.scripts.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// One worker's part.
pub(super) struct Scope {
    pub common: Arc<Common>,
    pub routes: Arc<Routes>,
    pub config: RefCell<MasterConfig>,
    pub connector: RefCell<Connector>,
    /// Bytes of requests that wait to be sent, over all clients.
    pub waiting_bytes: Cell<usize>,
    clients: RefCell<FxHashMap<*const Client, Weak<Client>>>,
}

impl Scope {
    pub fn new(service: &Service, common: Arc<Common>, routes: Arc<Routes>) -> Self {
        Self {
            common,
            routes,
            config: service.config.clone().into(),
            connector: service.connector.clone().into(),
            waiting_bytes: Cell::new(0),
            clients: RefCell::default(),
        }
    }

    pub fn name(&self) -> String {
        self.config.borrow().name.clone()
    }

    #[inline]
    pub fn metrics(&self) -> &ProxyMetrics {
        &self.common.metrics
    }

    /// Makes the engine probe the master now.
    pub fn hint(&self) {
        self.routes.hint(&self.config.borrow().name);
    }

    pub fn enrol(&self, client: &Weak<Client>) {
        self.clients
            .borrow_mut()
            .insert(client.as_ptr(), client.clone());
        self.metrics().accepted.inc();
        self.metrics().clients.inc();
    }

    pub fn dismiss(&self, client: &Weak<Client>) {
        self.clients.borrow_mut().remove(&client.as_ptr());
        self.metrics().clients.dec();
    }

    pub fn has_clients(&self) -> bool {
        !self.clients.borrow().is_empty()
    }

    pub fn for_each_client(&self, visit: impl FnMut(Rc<Client>)) {
        self.clients
            .borrow()
            .values()
            .filter_map(Weak::upgrade)
            .for_each(visit);
    }

    /// For rare changes that any client may be waiting on.
    pub fn wake_clients(&self) {
        self.for_each_client(|client| client.wake());
    }
}
