//! How one worker's tasks for one master reach their multiplexer, and are woken by it.

use std::cell::{Ref, RefCell};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::task::Waker;

use rustc_hash::FxHashMap;
use rustix::time::{ClockId, clock_gettime};
use slotmap::SecondaryMap;
use tokio::time::Instant;

use super::capacity::Capacity;
use super::pace::Paces;
use super::sockets::Sockets;
use crate::apps::{App, Apps, Query};
use crate::config::{ClientTls, MasterConfig};
use crate::net::Connector;
use crate::proxy::backend::ClientId;
use crate::proxy::exchanges::ExchangeId;
use crate::proxy::identity::Credentials;
use crate::proxy::multiplexer::{Listing, Multiplexer, Wake};
use crate::proxy::session::{LinkId, Time};
use crate::proxy::shared::SharedState;
use crate::route::{Hint, Routes};

/// What all workers share, over all masters.
pub(crate) struct Commons {
    pub routes: Arc<Routes>,
    pub apps: Arc<Apps>,
    pub capacity: Capacity,
    pub paces: Paces,
}

struct Tables {
    multiplexer: Multiplexer,
    clients: SecondaryMap<ClientId, Waker>,
    links: SecondaryMap<LinkId, Waker>,
    exchanges: FxHashMap<ExchangeId, Waker>,
    timer: Option<Waker>,
    sockets: Sockets,
}

pub(super) struct Handle {
    pub shared: Arc<SharedState>,
    pub commons: Arc<Commons>,
    pub apps: Arc<Apps>,
    config: RefCell<MasterConfig>,
    connector: RefCell<Connector>,
    tables: RefCell<Tables>,
    /// The instant at which `now` was zero.
    origin: Instant,
}

impl Handle {
    pub fn new(
        config: MasterConfig,
        connector: Connector,
        shared: Arc<SharedState>,
        commons: Arc<Commons>,
    ) -> Self {
        // Its keys come from the operating system, so proxies that start together still differ.
        let seed = RandomState::new().hash_one(&config.name);
        let uptime = monotonic_time();
        let origin = Instant::now() - uptime;
        let tables = Tables {
            multiplexer: Multiplexer::new(&config, Arc::clone(&shared), seed),
            clients: SecondaryMap::new(),
            links: SecondaryMap::new(),
            exchanges: FxHashMap::default(),
            timer: None,
            sockets: Sockets::default(),
        };
        Self {
            shared,
            apps: Arc::clone(&commons.apps),
            commons,
            config: config.into(),
            connector: connector.into(),
            tables: tables.into(),
            origin,
        }
    }

    pub fn configure(&self, config: MasterConfig, connector: Connector) {
        self.with(|multiplexer| multiplexer.configure(&config));
        self.config.replace(config);
        self.connector.replace(connector);
    }

    /// Runs `call`, and then wakes the tasks that it has given something to do. It must not nest.
    #[inline]
    pub fn with<T>(&self, call: impl FnOnce(&mut Multiplexer) -> T) -> T {
        self.with_sockets(|multiplexer, _| call(multiplexer))
    }

    /// Like `with`, for a call that reads or writes.
    #[inline]
    pub fn with_sockets<T>(&self, call: impl FnOnce(&mut Multiplexer, &mut Sockets) -> T) -> T {
        let tables = &mut *self.tables.borrow_mut();
        let outcome = call(&mut tables.multiplexer, &mut tables.sockets);
        tables.wake_tasks();
        outcome
    }

    /// Takes every socket out of the table, which ends its task.
    pub fn give_up_sockets(&self) -> Sockets {
        let tables = &mut *self.tables.borrow_mut();
        (tables.clients.values().chain(tables.links.values())).for_each(Waker::wake_by_ref);
        tables.sockets.give_up()
    }

    /// Says which task is to be woken for `of`, or that it has ended.
    pub fn set_waker(&self, of: Wake, waker: Option<Waker>) {
        let mut tables = self.tables.borrow_mut();
        match (of, waker) {
            (Wake::Client(id), Some(waker)) => tables.clients.insert(id, waker),
            (Wake::Client(id), None) => tables.clients.remove(id),
            (Wake::Link(id), Some(waker)) => tables.links.insert(id, waker),
            (Wake::Link(id), None) => tables.links.remove(id),
            (Wake::Exchange(id), Some(waker)) => tables.exchanges.insert(id, waker),
            (Wake::Exchange(id), None) => tables.exchanges.remove(&id),
            (Wake::Timer, waker) => std::mem::replace(&mut tables.timer, waker),
        };
    }

    pub fn config(&self) -> Ref<'_, MasterConfig> {
        self.config.borrow()
    }

    pub fn connector(&self) -> Connector {
        self.connector.borrow().clone()
    }

    /// With `tls-auth-clients-user`, Redis logs a connection in by its certificate alone.
    pub fn has_own_login(&self) -> bool {
        let config = self.config();
        let has_certificate = |tls: &ClientTls| tls.identity.is_some();
        config.credentials.is_some() || config.tls.as_ref().is_some_and(has_certificate)
    }

    pub fn own_credentials(&self) -> Credentials {
        let config = self.config();
        config
            .credentials
            .as_ref()
            .map_or(Credentials::Anonymous, |own| {
                Credentials::password(own.user().as_bytes(), own.password.expose().as_bytes())
            })
    }

    pub fn name(&self) -> String {
        self.config().name.clone()
    }

    pub fn hint(&self, hint: Hint) {
        self.commons.routes.hint(&self.config().name, hint);
    }

    /// This worker's apps that `query` means.
    pub fn find_apps(&self, query: &Query) -> Vec<App> {
        let config = self.config();
        if query
            .master
            .as_ref()
            .is_some_and(|name| *name != config.name)
        {
            return Vec::new();
        }
        let listing = Listing {
            master: &config.name,
            listen: &config.listen,
            replica_listen: config.replica_listen.as_ref().unwrap_or(&config.listen),
            now: self.now(),
        };
        self.with(|multiplexer| multiplexer.find_apps(query, &listing))
    }

    pub fn now(&self) -> Time {
        monotonic_time()
    }

    /// `None` for a time that never comes.
    pub fn instant(&self, time: Time) -> Option<Instant> {
        self.origin.checked_add(time)
    }
}

/// The host's clock and not the process's, so that a deadline means the same after an upgrade.
fn monotonic_time() -> Time {
    let time = clock_gettime(ClockId::Monotonic);
    Time::new(time.tv_sec as u64, time.tv_nsec as u32)
}

impl Tables {
    #[inline]
    fn wake_tasks(&mut self) {
        while let Some(wake) = self.multiplexer.poll_wake() {
            let waker = match wake {
                Wake::Client(id) => self.clients.get(id),
                Wake::Link(id) => self.links.get(id),
                Wake::Exchange(id) => self.exchanges.get(&id),
                Wake::Timer => self.timer.as_ref(),
            };
            // A task that has not yet run has no waker, and needs none.
            if let Some(waker) = waker {
                waker.wake_by_ref();
            }
        }
    }
}
