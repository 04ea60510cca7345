//! One master on one worker: passes its route to the multiplexer, and starts the tasks that the
//! multiplexer asks for.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use tokio::task::spawn_local;
use tokio::time::{Instant, sleep_until};

use super::barrier::Barrier;
use super::dialer::Dialer;
use super::handle::Handle;
use super::handshaker::Handshaker;
use super::leftovers::Leftovers;
use super::link;
use crate::apps::Query;
use crate::config::Address;
use crate::proxy::backend::{BackendId, ClientId};
use crate::proxy::identity::Locality;
use crate::proxy::multiplexer::{Multiplexer, Task};
use crate::proxy::session::{Role, Status};
use crate::route::Hint;

/// What talks to one node, other than its links.
struct Remote {
    dialer: Rc<Dialer>,
    /// One for each locality.
    handshakers: [Rc<Handshaker>; 2],
    barrier: Rc<Barrier>,
    leftovers: Rc<Leftovers>,
}

pub(super) struct Upstream {
    handle: Rc<Handle>,
    /// One for each of the multiplexer's nodes.
    remotes: RefCell<HashMap<BackendId, Remote>>,
}

impl Upstream {
    pub fn new(handle: Handle) -> Rc<Self> {
        Rc::new(Self {
            handle: Rc::new(handle),
            remotes: RefCell::default(),
        })
    }

    #[inline]
    pub fn handle(&self) -> &Handle {
        &self.handle
    }

    pub fn handshaker(&self, backend: BackendId, locality: Locality) -> Rc<Handshaker> {
        Rc::clone(&self.remotes.borrow()[&backend].handshakers[locality as usize])
    }

    pub fn has_clients(&self) -> bool {
        self.handle.with(|multiplexer| multiplexer.has_clients())
    }

    pub fn begin_shutdown(&self) {
        self.handle.with(Multiplexer::begin_shutdown);
    }

    pub fn follow_route(self: &Rc<Self>) {
        let route = self.handle.commons.routes.get(&self.handle.name());
        let timeout = self.handle.with(|multiplexer| {
            let before = multiplexer.poll_timeout();
            multiplexer.handle_route(&route, self.handle.now());
            multiplexer.poll_timeout().filter(|_| before.is_none())
        });
        self.update_remotes(Some(&route.acknowledgers));
        if timeout.is_some() {
            spawn_local(Rc::clone(self).run_timeouts());
        }
    }

    /// Housekeeping, about once a second.
    pub fn sweep(&self, now: Instant) {
        // A client's last turn may have left tasks for a node that is about to be forgotten.
        self.start_tasks();
        for remote in self.remotes.borrow().values() {
            remote.dialer.forget_failure();
            remote.handshakers.iter().for_each(|it| it.sweep(now));
        }
        self.refresh_commands();
        self.handle
            .with(|multiplexer| multiplexer.sweep(self.handle.now()));
        self.update_remotes(None);
        self.start_tasks();
    }

    pub fn start_tasks(&self) {
        while let Some(task) = self.handle.with(Multiplexer::poll_task) {
            self.start(task);
        }
    }

    pub fn start(&self, task: Task) {
        let remotes = self.remotes.borrow();
        match task {
            Task::Connect(order) => {
                let remote = &remotes[&order.backend];
                let (dialer, leftovers) = (Rc::clone(&remote.dialer), Rc::clone(&remote.leftovers));
                spawn_local(link::run(order, dialer, leftovers));
            }
            Task::Confirm {
                client,
                backend,
                ticket,
            } => remotes[&backend].barrier.join(client, ticket),
            Task::FindApps { client, query } => drop(spawn_local(find_apps(
                Rc::clone(&self.handle),
                client,
                *query,
            ))),
            Task::ProbeMaster => self.handle.hint(Hint::Trouble),
        }
    }

    /// Without this, a stale table would last until some client needs a new connection.
    fn refresh_commands(&self) {
        if !self.handle.shared.take_commands_stale() {
            return;
        }
        for remote in self.remotes.borrow().values() {
            let (dialer, backend) = (&remote.dialer, remote.dialer.backend());
            if dialer.role() == Role::Master
                && self.handle.with(|it| it.nodes().is_serving(backend))
            {
                spawn_local(Rc::clone(dialer).refresh_commands());
            }
        }
    }

    /// Runs for as long as the multiplexer has a timeout. A new one is never the earliest.
    async fn run_timeouts(self: Rc<Self>) {
        let handle = &self.handle;
        while let Some(timeout) = handle.with(|multiplexer| multiplexer.poll_timeout())
            && let Some(deadline) = handle.instant(timeout)
        {
            sleep_until(deadline).await;
            handle.with(|multiplexer| multiplexer.handle_timeout(handle.now()));
            self.update_remotes(None);
        }
    }

    /// Makes the remotes match the multiplexer's nodes. `acknowledgers` are the route's, if new.
    fn update_remotes(&self, acknowledgers: Option<&[Vec<Address>]>) {
        let mut remotes = self.remotes.borrow_mut();
        self.handle.with(|multiplexer| {
            let nodes = multiplexer.nodes();
            remotes.retain(|id, _| nodes.get(*id).is_some());
            for (id, backend) in nodes.iter() {
                let new = || Remote::new(Dialer::new(Rc::clone(&self.handle), id, backend));
                remotes.entry(id).or_insert_with(new);
            }
            for (id, backend) in nodes.iter() {
                let is_master = backend.role() == Role::Master && !backend.is_replaced();
                let successor = backend.successor().and_then(|id| remotes.get(&id));
                let (remote, successor) = (&remotes[&id], successor.map(|next| &next.barrier));
                remote.barrier.follow(
                    backend.status(),
                    acknowledgers.filter(|_| is_master),
                    successor,
                );
                if backend.status() == Status::Gone {
                    remote.handshakers.iter().for_each(|it| it.close_idle());
                }
            }
        });
    }
}

async fn find_apps(handle: Rc<Handle>, client: ClientId, query: Query) {
    let (master, closes) = (Some(handle.name()), query.closes);
    let apps = handle.apps.find(Query { master, ..query }).await;
    handle.with(|multiplexer| multiplexer.handle_apps(client, &apps, closes));
}

impl Drop for Upstream {
    fn drop(&mut self) {
        self.handle.with(Multiplexer::abandon);
        self.update_remotes(None);
    }
}

impl Remote {
    fn new(dialer: Dialer) -> Self {
        let dialer = Rc::new(dialer);
        Self {
            handshakers: [Locality::Local, Locality::Remote]
                .map(|locality| Rc::new(Handshaker::new(Rc::clone(&dialer), locality))),
            leftovers: Rc::new(Leftovers::new(Rc::clone(&dialer))),
            barrier: Rc::new(Barrier::new(Rc::clone(&dialer))),
            dialer,
        }
    }
}
