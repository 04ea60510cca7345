//! A backend connection that carries clients' requests, as those clients see it.
//!
//! Clients append to its outbox, and its own task writes whatever has gathered at once. A shared
//! link remembers whose batches it carries; an exclusive one has one owner, who gets everything
//! that arrives.

mod relay;

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::VecDeque;
use std::rc::{Rc, Weak};
use std::task::Waker;

use bytes::Bytes;

use super::backend::{Backend, Failure, Marker};
use super::buffer::Outbox;
use super::client::Client;
use super::identity::{Identity, Labels};
use super::limits::QUEUED_BYTES_MAX;
use super::scope::Scope;
use crate::metrics::proxy::Use;

struct Batch {
    client: Weak<Client>,
    replies_left: usize,
}

pub(super) struct Link {
    scope: Rc<Scope>,
    task: OnceCell<Waker>,
    ready: Cell<bool>,
    failure: OnceCell<Failure>,
    usage: Cell<Use>,
    owner: RefCell<Weak<Client>>,
    batches: RefCell<VecDeque<Batch>>,
    outbox: RefCell<Outbox>,
    /// Bytes ever appended, and of those, how many the kernel has been given.
    appended: Cell<u64>,
    written: Cell<u64>,
    /// Requests are out and no reply has come for a while.
    stuck: Cell<bool>,
    /// Closes once its batches are answered.
    retired: Cell<bool>,
    /// Replies are no longer framed.
    raw: Cell<bool>,
    /// The owner has finished sending, and Redis is to learn that.
    finished: Cell<bool>,
    pub labels: RefCell<Labels>,
}

impl Link {
    pub fn spawn(backend: Rc<Backend>, identity: Identity, marker: Option<Marker>) -> Rc<Self> {
        let link = Rc::new(Self {
            scope: Rc::clone(&backend.scope),
            task: OnceCell::new(),
            ready: Cell::new(false),
            failure: OnceCell::new(),
            usage: Cell::new(Use::Idle),
            owner: RefCell::default(),
            batches: RefCell::default(),
            outbox: RefCell::default(),
            appended: Cell::new(0),
            written: Cell::new(0),
            stuck: Cell::new(false),
            retired: Cell::new(false),
            raw: Cell::new(false),
            finished: Cell::new(false),
            labels: RefCell::default(),
        });
        tokio::task::spawn_local(relay::run(Rc::clone(&link), backend, identity, marker));
        link
    }

    #[inline]
    pub fn is_ready(&self) -> bool {
        self.ready.get()
    }

    #[inline]
    pub fn failure(&self) -> Option<&Failure> {
        self.failure.get()
    }

    #[inline]
    pub fn takes_batches(&self) -> bool {
        !self.stuck.get() && self.failure().is_none()
    }

    #[inline]
    pub fn is_shared(&self) -> bool {
        self.usage.get() == Use::Shared
    }

    pub fn is_busy(&self) -> bool {
        !self.batches.borrow().is_empty()
    }

    pub fn serves_only(&self, client: &Weak<Client>) -> bool {
        self.batches
            .borrow()
            .iter()
            .all(|batch| batch.client.ptr_eq(client))
    }

    pub fn is_backed_up(&self) -> bool {
        self.unwritten() >= QUEUED_BYTES_MAX
    }

    pub fn unwritten(&self) -> usize {
        self.outbox.borrow().len()
    }

    /// Whether the request that `append` placed at `end` may have reached Redis.
    pub fn has_written(&self, end: u64) -> bool {
        end <= self.written.get()
    }

    /// Returns where in the stream the request ends.
    #[inline]
    pub fn append(&self, request: &Bytes) -> u64 {
        let mut outbox = self.outbox.borrow_mut();
        if outbox.len() == 0 {
            self.wake();
        }
        outbox.push(request);
        self.appended
            .set(self.appended.get() + request.len() as u64);
        self.appended.get()
    }

    /// On a shared link, claims the replies to the requests just appended.
    #[inline]
    pub fn expect(&self, client: &Weak<Client>, replies: usize) {
        if self.is_shared() {
            self.batches.borrow_mut().push_back(Batch {
                client: client.clone(),
                replies_left: replies,
            });
        }
    }

    pub fn share(&self) {
        self.put_to(Use::Shared, Weak::new());
    }

    /// Any batches on the link must be this client's.
    pub fn assign(&self, owner: &Weak<Client>) {
        self.batches.borrow_mut().clear();
        self.retired.set(false);
        self.put_to(Use::Exclusive, owner.clone());
    }

    pub fn park(&self) {
        self.put_to(Use::Idle, Weak::new());
    }

    pub fn stop_framing(&self) {
        self.raw.set(true);
    }

    /// Half-closes the connection once the outbox is written.
    pub fn finish(&self) {
        if !self.finished.replace(true) {
            self.wake();
        }
    }

    pub fn is_finished(&self) -> bool {
        self.finished.get()
    }

    pub fn retire(&self) {
        self.retired.set(true);
        self.wake();
    }

    /// Nothing is written or delivered after this.
    pub fn close(&self) {
        self.fail(Failure::Lost);
    }

    pub fn trim(&self) {
        self.outbox.borrow_mut().trim();
        self.batches.borrow_mut().shrink_to(64);
        // The inbox belongs to the task, which trims it whenever it wakes with nothing to do.
        if self.usage.get() == Use::Idle {
            self.wake();
        }
    }

    #[inline]
    pub fn wake(&self) {
        if let Some(task) = self.task.get() {
            task.wake_by_ref();
        }
    }

    fn put_to(&self, usage: Use, owner: Weak<Client>) {
        let previous = self.usage.replace(usage);
        if self.is_ready() {
            self.scope.metrics().connections(previous).dec();
            self.scope.metrics().connections(usage).inc();
        }
        self.owner.replace(owner);
        self.stuck.set(false);
        // A pause for the previous owner's sake is over.
        self.wake();
    }

    fn become_ready(&self) {
        self.ready.set(true);
        self.scope.metrics().connections(self.usage.get()).inc();
        self.wake_users();
    }

    fn fail(&self, failure: Failure) {
        if self.failure.set(failure).is_err() {
            return;
        }
        self.wake_users();
        if self.ready.replace(false) {
            self.scope.metrics().connections(self.usage.get()).dec();
        }
        self.batches.take();
        self.outbox.take();
        self.wake();
    }

    fn wake_users(&self) {
        match self.usage.get() {
            Use::Shared => self.scope.wake_clients(),
            Use::Exclusive | Use::Idle => self
                .owner
                .borrow()
                .upgrade()
                .iter()
                .for_each(|owner| owner.wake()),
        }
    }
}
