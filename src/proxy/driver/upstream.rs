//! One master on one worker: passes its route to the multiplexer, and starts the tasks that the
//! multiplexer asks for.

use std::cell::RefCell;
use std::collections::HashMap;
use std::future::poll_fn;
use std::rc::{Rc, Weak};
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::task::spawn_local;
use tokio::time::Instant;

use super::dialer::Dialer;
use super::exchange;
use super::handle::Handle;
use super::handshaker::Handshaker;
use super::leftovers::Leftovers;
use super::link;
use super::timer::Timer;
use crate::apps::Query;
use crate::proxy::backend::{BackendId, ClientId};
use crate::proxy::identity::Locality;
use crate::proxy::multiplexer::{Multiplexer, Task, Wake};
use crate::proxy::session::{LinkId, NodeStatus, Tier};
use crate::route::Hint;

/// What talks to one node, other than its links.
struct Remote {
    dialer: Rc<Dialer>,
    /// One for each locality.
    handshakers: [Rc<Handshaker>; 2],
    leftovers: Rc<Leftovers>,
}

pub(super) struct Upstream {
    handle: Rc<Handle>,
    /// One for each of the multiplexer's nodes.
    remotes: RefCell<HashMap<BackendId, Remote>>,
}

impl Upstream {
    pub fn new(handle: Handle) -> Rc<Self> {
        let upstream = Rc::new(Self {
            handle: Rc::new(handle),
            remotes: RefCell::default(),
        });
        spawn_local(run_timeouts(
            Rc::clone(&upstream.handle),
            Rc::downgrade(&upstream),
        ));
        upstream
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

    pub fn follow_route(&self) {
        let route = self.handle.commons.routes.get(&self.handle.name());
        self.handle.with_sockets(|multiplexer, sockets| {
            for id in multiplexer.last_messages(&route) {
                link::read_now(id, multiplexer, sockets);
            }
            multiplexer.handle_route(&route, self.handle.now());
        });
        self.update_remotes();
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
        self.update_remotes();
        self.start_tasks();
        for finding in self.handle.with(|it| it.findings()) {
            (self.handle.commons.routes).complain(&self.handle.name(), finding);
        }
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
            Task::Dial(order) => drop(spawn_local(exchange::run(order, Rc::clone(&self.handle)))),
            Task::FindApps { client, query } => drop(spawn_local(find_apps(
                Rc::clone(&self.handle),
                client,
                *query,
            ))),
            Task::ProbeMaster => self.handle.hint(Hint::Trouble),
        }
    }

    /// Starts the task of a link that an upgrade has brought.
    pub fn attend_link(&self, id: LinkId) {
        self.update_remotes();
        let Some(backend) = self.handle.with(|it| Some(it.link(id)?.backend())) else {
            return drop(
                self.handle
                    .with_sockets(|_, sockets| sockets.links.remove(id)),
            );
        };
        let remote = &self.remotes.borrow()[&backend];
        let (dialer, leftovers) = (Rc::clone(&remote.dialer), Rc::clone(&remote.leftovers));
        let descriptor = self.handle.commons.capacity.descriptor();
        spawn_local(async move {
            link::attend(id, Duration::ZERO, descriptor, &dialer, &leftovers).await;
        });
    }

    /// Without this, a stale table would last until some client needs a new connection.
    fn refresh_commands(&self) {
        if !self.handle.shared.take_commands_stale() {
            return;
        }
        for remote in self.remotes.borrow().values() {
            let (dialer, backend) = (&remote.dialer, remote.dialer.backend());
            if dialer.role() == Tier::Master
                && self.handle.with(|it| it.nodes().is_serving(backend))
            {
                spawn_local(Rc::clone(dialer).refresh_commands());
            }
        }
    }

    /// Handles the timeouts that are due, and has the task woken for the next.
    fn poll_timeouts(&self, timer: &mut Timer, cx: &mut Context<'_>) {
        let handle = &self.handle;
        while let Some(timeout) = handle.with(|multiplexer| multiplexer.poll_timeout())
            && (timeout.is_zero()
                || handle
                    .instant(timeout)
                    .is_some_and(|at| timer.has_passed(at, cx)))
        {
            handle.with(|multiplexer| multiplexer.handle_timeout(handle.now()));
            self.update_remotes();
            self.start_tasks();
        }
    }

    /// Makes the remotes match the multiplexer's nodes.
    fn update_remotes(&self) {
        let mut remotes = self.remotes.borrow_mut();
        self.handle.with(|multiplexer| {
            let nodes = multiplexer.nodes();
            remotes.retain(|id, _| nodes.get(*id).is_some());
            for (id, backend) in nodes.iter() {
                let new = || Remote::new(Dialer::new(Rc::clone(&self.handle), id, backend));
                let remote = remotes.entry(id).or_insert_with(new);
                if backend.status() == NodeStatus::Gone {
                    remote.handshakers.iter().for_each(|it| it.close_idle());
                }
            }
        });
    }
}

/// Runs until the upstream is dropped.
async fn run_timeouts(handle: Rc<Handle>, upstream: Weak<Upstream>) {
    let waker = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
    handle.set_waker(Wake::Timer, Some(waker));
    let mut timer = Timer::default();
    poll_fn(|cx| match upstream.upgrade() {
        Some(upstream) => {
            upstream.poll_timeouts(&mut timer, cx);
            Poll::Pending
        }
        None => Poll::Ready(()),
    })
    .await;
    // Every node is gone by now, so this closes the last connections.
    handle.with(|multiplexer| multiplexer.handle_timeout(handle.now()));
    handle.set_waker(Wake::Timer, None);
}

async fn find_apps(handle: Rc<Handle>, client: ClientId, query: Query) {
    let (master, closes) = (Some(handle.name()), query.closes);
    let apps = handle.apps.find(Query { master, ..query }).await;
    handle.with(|multiplexer| multiplexer.handle_apps(client, &apps, closes));
}

impl Drop for Upstream {
    fn drop(&mut self) {
        self.handle.with(Multiplexer::abandon);
        self.update_remotes();
    }
}

impl Remote {
    fn new(dialer: Dialer) -> Self {
        let dialer = Rc::new(dialer);
        Self {
            handshakers: [Locality::Local, Locality::Remote]
                .map(|locality| Rc::new(Handshaker::new(Rc::clone(&dialer), locality))),
            leftovers: Rc::new(Leftovers::new(Rc::clone(&dialer))),
            dialer,
        }
    }
}
