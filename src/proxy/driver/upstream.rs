//! One master on one worker: passes its route to the multiplexer, has its sockets take their turns,
//! and starts the tasks that those ask for.

use std::cell::RefCell;
use std::collections::HashMap;
use std::future::poll_fn;
use std::rc::{Rc, Weak};
use std::task::{Context, Poll};

use tokio::task::spawn_local;
use tokio::time::Instant;

use super::client::Sequel;
use super::dialer::Dialer;
use super::event_loop::Table;
use super::handle::Handle;
use super::handshake_tasks::HandshakeTasks;
use super::handshaker::Handshaker;
use super::leftovers::Leftovers;
use super::sockets::{Aftermath, Sockets};
use super::timer::{self, Timer};
use super::{admission, exchange, link_opener};
use crate::apps::Query;
use crate::proxy::backend::{BackendId, ClientId};
use crate::proxy::identity::Locality;
use crate::proxy::multiplexer::{HandshakeOrder, Multiplexer, SocketOf, Task, Wake};
use crate::proxy::session::{Failure, LinkId, NodeStatus, Tier};
use crate::route::Hint;

/// An event's turn can make a second one due, and that a third: a reply, its client, and the link for the
/// client's next request. Any more wait until the loop has polled again.
const TURNS_IN_A_ROW: usize = 3;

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
    handshakes: HandshakeTasks,
}

impl Upstream {
    pub fn new(handle: impl FnOnce(Weak<dyn Table>) -> Handle) -> Rc<Self> {
        Rc::new_cyclic(|upstream: &Weak<Self>| {
            let handle = Rc::new(handle(upstream.clone()));
            spawn_local(run_timeouts(Rc::clone(&handle), upstream.clone()));
            Self {
                handshakes: HandshakeTasks::new(Rc::clone(&handle)),
                handle,
                remotes: RefCell::default(),
            }
        })
    }

    #[inline]
    pub fn handle(&self) -> &Rc<Handle> {
        &self.handle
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
                sockets.read_now(id, multiplexer, &mut self.handle.event_loop.landing());
            }
            multiplexer.handle_route(&route, timer::now());
            sockets.survey_waits();
        });
        self.update_remotes();
    }

    /// Housekeeping, about once a second.
    pub fn sweep(&self, now: Instant) {
        // Some task may be for a node that is about to be forgotten.
        self.start_tasks();
        for remote in self.remotes.borrow().values() {
            remote.dialer.forget_failure();
            remote.handshakers.iter().for_each(|it| it.sweep(now));
        }
        self.refresh_commands();
        self.handle.with_sockets(|multiplexer, sockets| {
            multiplexer.sweep(timer::now());
            sockets.survey_waits();
        });
        self.update_remotes();
        self.start_tasks();
        for finding in self.handle.with(|it| it.findings()) {
            (self.handle.commons.routes).complain(&self.handle.name(), finding);
        }
    }

    /// Takes every socket out of the tables, for good.
    pub fn give_up_sockets(&self) -> Sockets {
        self.handshakes.cancel_all();
        (self.handle).with_sockets(|multiplexer, sockets| sockets.give_up(multiplexer))
    }

    #[cold]
    fn deal_with(&self, aftermath: Aftermath) {
        match aftermath {
            Aftermath::Client(id, Sequel::Handshake(HandshakeOrder::Start(node, request))) => {
                let locality = self.handle.with(|it| it.locality(id));
                let handshaker = &self.remotes.borrow()[&node].handshakers[locality as usize];
                (self.handshakes).start(id, node, Rc::clone(handshaker), request);
            }
            Aftermath::Client(id, Sequel::Handshake(HandshakeOrder::Cancel)) => {
                self.handshakes.cancel(id);
            }
            Aftermath::Client(id, Sequel::Close) => {
                self.handshakes.cancel(id);
                admission::close(id, &self.handle);
            }
            Aftermath::LinkBroke { id, is_reset } => self.lose_link(id, is_reset),
        }
    }

    fn lose_link(&self, id: LinkId, is_reset: bool) {
        self.handle.hint(Hint::Trouble);
        let leftover = self.handle.with(|multiplexer| {
            let own = (multiplexer.link(id)).filter(|link| is_reset && link.owner().is_some());
            let leftover = own.and_then(|link| Some((link.backend(), link.connection_id()?)));
            multiplexer.handle_link_failure(id, Failure::Lost);
            leftover
        });
        if let Some((node, connection_id)) = leftover
            && let Some(remote) = self.remotes.borrow().get(&node)
        {
            let leftovers = Rc::clone(&remote.leftovers);
            spawn_local(async move { leftovers.close(connection_id).await });
        }
    }

    fn start_tasks(&self) {
        while let Some(task) = self.handle.with(Multiplexer::poll_task) {
            self.start(task);
        }
    }

    fn start(&self, task: Task) {
        let remotes = self.remotes.borrow();
        match task {
            Task::Connect(order) => {
                let dialer = Rc::clone(&remotes[&order.backend].dialer);
                spawn_local(link_opener::open_link(order, dialer));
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
    fn poll_timeouts(&self, [rules, turns]: &mut [Timer; 2], cx: &mut Context<'_>) {
        let handle = &self.handle;
        while let Some(timeout) = handle.with(|multiplexer| multiplexer.poll_timeout())
            && rules.has_passed(timeout, cx)
        {
            handle.with(|multiplexer| multiplexer.handle_timeout(timer::now()));
            self.update_remotes();
            self.start_tasks();
        }
        while let Some(alarm) = handle.with_sockets(|_, sockets| sockets.agenda.poll_timeout())
            && turns.has_passed(alarm, cx)
        {
            handle.with_sockets(|_, sockets| sockets.agenda.ring(timer::now()));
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

impl Table for Upstream {
    #[inline]
    fn note_ready(&self, socket: SocketOf) {
        self.handle.schedule(socket);
    }

    fn take_turns(self: Rc<Self>) -> bool {
        let (handle, landing) = (&self.handle, &mut *self.handle.event_loop.landing());
        handle.with_sockets(|_, sockets| sockets.begin_turns());
        for _ in 0..TURNS_IN_A_ROW {
            for _ in 0..handle.turns_due() {
                if let Some(aftermath) =
                    handle.with_sockets(|it, sockets| sockets.turn(it, landing))
                {
                    self.deal_with(aftermath);
                }
            }
        }
        self.start_tasks();
        handle.end_turns()
    }
}

/// Runs until the upstream is dropped.
async fn run_timeouts(handle: Rc<Handle>, upstream: Weak<Upstream>) {
    let waker = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
    handle.set_waker(Wake::Timer, Some(waker));
    let mut timers = [Timer::new(), Timer::new()];
    poll_fn(|cx| match upstream.upgrade() {
        Some(upstream) => {
            upstream.poll_timeouts(&mut timers, cx);
            Poll::Pending
        }
        None => Poll::Ready(()),
    })
    .await;
    // Every node is gone by now, so this closes the last connections.
    handle.with(|multiplexer| multiplexer.handle_timeout(timer::now()));
    handle.set_waker(Wake::Timer, None);
}

async fn find_apps(handle: Rc<Handle>, client: ClientId, query: Query) {
    let (master, closes) = (Some(handle.name()), query.closes);
    let found = handle.apps.find(Query { master, ..query }).await;
    handle.with(|multiplexer| multiplexer.handle_apps(client, &found, closes));
}

impl Drop for Upstream {
    fn drop(&mut self) {
        self.handle.with(Multiplexer::abandon);
        self.give_up_sockets();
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
