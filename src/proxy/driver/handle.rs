//! How one worker's turns and tasks for one master reach their multiplexer, and are woken by it.

use std::cell::{Cell, Ref, RefCell};
use std::hash::{BuildHasher, RandomState};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::task::Waker;

use rustc_hash::FxHashMap;

use super::capacity::Capacity;
use super::event_loop::{EventLoop, Table};
use super::pace::Paces;
use super::sockets::Sockets;
use super::timer::now;
use crate::apps::{Apps, Found, Query};
use crate::config::{ClientTls, MasterConfig};
use crate::net::Connector;
use crate::proxy::identity::Credentials;
use crate::proxy::multiplexer::{Listing, Multiplexer, SocketOf, Wake};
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
    sockets: Sockets,
    /// The tasks that wait for the multiplexer. A client has one only for a handshake, and a link
    /// only while it connects.
    tasks: FxHashMap<Wake, Waker>,
}

pub(super) struct Handle {
    pub shared: Arc<SharedState>,
    pub commons: Arc<Commons>,
    pub apps: Arc<Apps>,
    config: RefCell<MasterConfig>,
    connector: RefCell<Connector>,
    tables: RefCell<Tables>,
    pub event_loop: Rc<EventLoop>,
    /// Who gives the sockets their turns, and whether the loop knows that some are due.
    table: Weak<dyn Table>,
    is_enlisted: Cell<bool>,
}

impl Handle {
    pub fn new(
        config: MasterConfig,
        connector: Connector,
        shared: Arc<SharedState>,
        commons: Arc<Commons>,
        event_loop: Rc<EventLoop>,
        table: Weak<dyn Table>,
    ) -> Self {
        // Its keys come from the operating system, so proxies that start together still differ.
        let seed = RandomState::new().hash_one(&config.name);
        let tables = Tables {
            multiplexer: Multiplexer::new(&config, Arc::clone(&shared), seed),
            tasks: FxHashMap::default(),
            sockets: Sockets::new(Arc::clone(&shared.experience)),
        };
        Self {
            shared,
            apps: Arc::clone(&commons.apps),
            commons,
            config: config.into(),
            connector: connector.into(),
            tables: tables.into(),
            event_loop,
            table,
            is_enlisted: Cell::new(false),
        }
    }

    pub fn configure(&self, config: MasterConfig, connector: Connector) {
        self.with(|multiplexer| multiplexer.configure(&config));
        self.config.replace(config);
        self.connector.replace(connector);
    }

    /// Runs `call`, and then wakes the sockets and tasks that it has given something to do. It must not nest.
    #[inline]
    pub fn with<T>(&self, call: impl FnOnce(&mut Multiplexer) -> T) -> T {
        self.with_sockets(|multiplexer, _| call(multiplexer))
    }

    /// Like `with`, for a call that reads or writes.
    #[inline]
    pub fn with_sockets<T>(&self, call: impl FnOnce(&mut Multiplexer, &mut Sockets) -> T) -> T {
        let tables = &mut *self.tables.borrow_mut();
        let outcome = call(&mut tables.multiplexer, &mut tables.sockets);
        tables.wake();
        if !tables.sockets.agenda.is_empty() {
            self.enlist();
        }
        outcome
    }

    /// Gives a socket that is in the table its first turn, and another at each of its events.
    pub fn watch(&self, socket: SocketOf) {
        self.with_sockets(|_, sockets| {
            (self.event_loop).watch(sockets.stream(socket), Weak::clone(&self.table), socket);
            sockets.agenda.add(socket);
        });
    }

    #[inline]
    pub fn schedule(&self, socket: SocketOf) {
        self.tables.borrow_mut().sockets.agenda.schedule(socket);
        self.enlist();
    }

    pub fn turns_due(&self) -> usize {
        self.tables.borrow().sockets.agenda.due()
    }

    /// The loop has run the turns that were due. Returns whether there are more.
    pub fn end_turns(&self) -> bool {
        let has_more = !self.tables.borrow().sockets.agenda.is_empty();
        self.is_enlisted.set(has_more);
        has_more
    }

    #[inline]
    fn enlist(&self) {
        if !self.is_enlisted.replace(true) {
            self.event_loop.enlist(Weak::clone(&self.table));
        }
    }

    /// Says which task is to be woken for `of`, or that none is.
    pub fn set_waker(&self, of: Wake, waker: Option<Waker>) {
        let tasks = &mut self.tables.borrow_mut().tasks;
        match waker {
            Some(waker) => tasks.insert(of, waker),
            None => tasks.remove(&of),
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
    pub fn find_apps(&self, query: &Query) -> Found {
        let config = self.config();
        if query
            .master
            .as_ref()
            .is_some_and(|name| *name != config.name)
        {
            return Found::default();
        }
        self.with_sockets(|multiplexer, sockets| {
            let listing = Listing {
                master: &config.name,
                listen: &config.listen,
                replica_listen: config.replica_listen.as_ref().unwrap_or(&config.listen),
                local_address: &|id| sockets.stream(SocketOf::Client(id)).local_addr(),
                now: now(),
            };
            multiplexer.find_apps(query, &listing)
        })
    }
}

impl Tables {
    #[inline]
    fn wake(&mut self) {
        while let Some(wake) = self.multiplexer.poll_wake() {
            match wake {
                Wake::Client(id) => self.sockets.agenda.schedule(SocketOf::Client(id)),
                Wake::Link(id) => self.sockets.agenda.schedule(SocketOf::Link(id, ())),
                Wake::Exchange(_) | Wake::Timer => {}
            }
            self.wake_task(wake);
        }
        if self.sockets.agenda.take_timer_late() {
            self.wake_task(Wake::Timer);
        }
    }

    /// A task that has not yet run has no waker, and needs none.
    #[inline]
    fn wake_task(&self, of: Wake) {
        self.tasks.get(&of).inspect(|task| task.wake_by_ref());
    }
}
