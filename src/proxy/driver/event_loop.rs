//! A worker's thread: waits for its sockets, and runs the tasks and the turns that are due.
//!
//! Clients and links take turns in tables. What is rare or has many steps, such as opening a connection,
//! is a task. Tasks get their timers from a runtime on another thread, so the loop waits for nothing but sockets.

use std::cell::{RefCell, RefMut};
use std::io;
use std::pin::Pin;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};
use std::task::{Context, Wake, Waker};

use tokio::task::LocalSet;

use crate::net::{Poller, Stream};
use crate::proxy::buffer::READ_BYTES_MAX;
use crate::proxy::multiplexer::SocketOf;

/// Sockets that take turns.
pub(super) trait Table {
    fn note_ready(&self, socket: SocketOf);

    /// Returns whether more turns are due. Those come after the loop has polled its sockets again.
    fn take_turns(self: Rc<Self>) -> bool;
}

pub(super) type Owner = (Weak<dyn Table>, SocketOf);

pub(super) struct EventLoop {
    poller: Rc<Poller<Owner>>,
    /// The tables that have turns due.
    due: RefCell<Vec<Weak<dyn Table>>>,
    bell: Arc<Bell>,
    landing: RefCell<Vec<u8>>,
}

impl EventLoop {
    pub fn new() -> io::Result<Self> {
        let poller = Poller::new()?;
        let bell = Bell {
            state: AtomicU8::new(Bell::RUNG),
            interrupter: poller.interrupter()?,
        };
        Ok(Self {
            poller: Rc::new(poller),
            due: RefCell::default(),
            bell: Arc::new(bell),
            landing: RefCell::new(vec![0; READ_BYTES_MAX]),
        })
    }

    pub fn poller(&self) -> &Rc<Poller<Owner>> {
        &self.poller
    }

    /// The one buffer into which all the tables' sockets are read.
    pub fn landing(&self) -> RefMut<'_, Vec<u8>> {
        self.landing.borrow_mut()
    }

    /// Has the events of `stream` told to `table`.
    pub fn watch(&self, stream: &Stream, table: Weak<dyn Table>, socket: SocketOf) {
        self.poller.set_owner(stream, Some((table, socket)));
    }

    /// For a stream that has left its table, and that a task is to use.
    pub fn release(&self, stream: &Stream) {
        self.poller.set_owner(stream, None);
    }

    /// Has `table` take turns until it says that none is due.
    pub fn enlist(&self, table: Weak<dyn Table>) {
        self.due.borrow_mut().push(table);
    }

    /// Runs until `main` has ended. Call inside a runtime's context.
    pub fn run(&self, main: impl Future<Output = ()> + 'static) -> io::Result<()> {
        let mut tasks = LocalSet::new();
        let _may_spawn = tasks.enter();
        let main = tasks.spawn_local(main);
        let waker = Waker::from(Arc::clone(&self.bell));
        let mut tables = Vec::new();
        loop {
            // Tasks come first, so that a new route is known before another request is sent.
            if self.bell.take_ring() {
                let _ = Pin::new(&mut tasks).poll(&mut Context::from_waker(&waker));
            }
            std::mem::swap(&mut tables, &mut self.due.borrow_mut());
            for table in tables.drain(..) {
                if table.upgrade().is_some_and(Table::take_turns) {
                    self.enlist(table);
                }
            }
            if main.is_finished() {
                return Ok(());
            }
            let may_sleep = self.due.borrow().is_empty() && self.bell.begin_sleep();
            self.poller.wait(may_sleep)?;
            self.bell.end_sleep();
            self.poller.dispatch(|(table, socket)| {
                table.upgrade().inspect(|table| table.note_ready(*socket));
            });
        }
    }
}

/// Tells the loop, from any thread, that a task is due. That costs a system call only while it sleeps.
struct Bell {
    state: AtomicU8,
    interrupter: mio::Waker,
}

impl Bell {
    const QUIET: u8 = 0;
    const ASLEEP: u8 = 1;
    const RUNG: u8 = 2;

    fn take_ring(&self) -> bool {
        self.change(Self::RUNG, Self::QUIET)
    }

    /// Returns false if it has rung.
    fn begin_sleep(&self) -> bool {
        self.change(Self::QUIET, Self::ASLEEP)
    }

    fn end_sleep(&self) {
        self.change(Self::ASLEEP, Self::QUIET);
    }

    fn change(&self, from: u8, to: u8) -> bool {
        let (both, read) = (Ordering::AcqRel, Ordering::Acquire);
        self.state.compare_exchange(from, to, both, read).is_ok()
    }
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        if self.state.swap(Self::RUNG, Ordering::AcqRel) == Self::ASLEEP {
            // It fails only if the loop has ended.
            self.interrupter.wake().ok();
        }
    }
}
