//! A thread's own wait for its sockets.
//!
//! A runtime hands each event to a task. A poller can hand it to a socket's owner instead, which spares
//! a request the scheduler and its locks. A socket without an owner wakes the task that uses it.

use std::cell::RefCell;
use std::io::{self, ErrorKind, IoSlice};
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use mio::unix::SourceFd;
use mio::{Events, Interest, Registry, Token};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendAncillaryBuffer, SendFlags, recv, send, sendmsg};
use socket2::{SockAddr, Socket};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::threads::lock;

const EVENTS_MAX: usize = 1024;
/// How often a task may read or accept for one event. Other sockets then have their turns.
const CALLS_IN_A_ROW: u8 = 32;
const INTERRUPTION: Token = Token(usize::MAX);

/// What the kernel has said of a socket. Only the poller's thread uses it. It is `Sync` so that the
/// streams of other threads can be of the same type.
#[derive(Debug, Default)]
struct Readiness {
    can_read: AtomicBool,
    is_full: AtomicBool,
    /// The end of input may wait behind data, and no further event will announce it.
    has_hung_up: AtomicBool,
    has_owner: AtomicBool,
    task: Mutex<Option<Waker>>,
    /// The task's reads or accepts since the latest event.
    calls: AtomicU8,
}

struct Entry<Owner> {
    readiness: Arc<Readiness>,
    owner: Option<Owner>,
}

pub(crate) struct Poller<Owner> {
    poll: RefCell<(mio::Poll, Events)>,
    registry: Arc<Registry>,
    /// By descriptor. A closed socket's entry stays until its number is used again.
    entries: RefCell<Vec<Option<Entry<Owner>>>>,
}

impl<Owner> Poller<Owner> {
    pub fn new() -> io::Result<Self> {
        let poll = mio::Poll::new()?;
        Ok(Self {
            registry: Arc::new(poll.registry().try_clone()?),
            poll: RefCell::new((poll, Events::with_capacity(EVENTS_MAX))),
            entries: RefCell::default(),
        })
    }

    /// Lets another thread end a `wait`. A poller can have only one.
    pub fn interrupter(&self) -> io::Result<mio::Waker> {
        mio::Waker::new(&self.registry, INTERRUPTION)
    }

    pub fn register(&self, socket: impl Into<Socket>) -> io::Result<PolledSocket> {
        let socket = socket.into();
        let (descriptor, readiness) = (socket.as_raw_fd(), Arc::default());
        let index = descriptor as usize;
        (self.registry).register(&mut SourceFd(&descriptor), Token(index), Interest::READABLE)?;
        let mut entries = self.entries.borrow_mut();
        if entries.len() <= index {
            entries.resize_with(index + 1, || None);
        }
        entries[index] = Some(Entry {
            readiness: Arc::clone(&readiness),
            owner: None,
        });
        Ok(PolledSocket {
            socket,
            readiness,
            registry: Arc::clone(&self.registry),
            has_been_full: false,
        })
    }

    /// Says who is told of a registered socket's events from now on.
    pub fn set_owner(&self, socket: &impl AsFd, owner: Option<Owner>) {
        let index = socket.as_fd().as_raw_fd() as usize;
        if let Some(Some(entry)) = self.entries.borrow_mut().get_mut(index) {
            entry.readiness.has_owner.store(owner.is_some(), Relaxed);
            entry.owner = owner;
        }
    }

    /// Collects the events that there are. If there are none and it `may_sleep`, it waits for one.
    pub fn wait(&self, may_sleep: bool) -> io::Result<()> {
        let (poll, events) = &mut *self.poll.borrow_mut();
        match poll.poll(events, (!may_sleep).then_some(Duration::ZERO)) {
            Err(error) if error.kind() == ErrorKind::Interrupted => Ok(()),
            outcome => outcome,
        }
    }

    /// Passes on what `wait` has collected, to each socket's owner or else to its task.
    pub fn dispatch(&self, mut tell: impl FnMut(&Owner)) {
        let (entries, (_, events)) = (self.entries.borrow(), &*self.poll.borrow());
        for event in events {
            let Some(Some(Entry { readiness, owner })) = entries.get(event.token().0) else {
                continue;
            };
            let has_hung_up = event.is_read_closed() || event.is_error();
            if has_hung_up {
                readiness.has_hung_up.store(true, Relaxed);
            }
            if has_hung_up || event.is_readable() {
                readiness.can_read.store(true, Relaxed);
            }
            if has_hung_up || event.is_writable() {
                readiness.is_full.store(false, Relaxed);
            }
            match owner {
                Some(owner) => tell(owner),
                None => {
                    readiness.calls.store(0, Relaxed);
                    lock(&readiness.task).take().inspect(Waker::wake_by_ref);
                }
            }
        }
    }
}

/// No read or write waits, whatever the socket's mode. One task at a time may use it.
#[derive(Debug)]
pub(crate) struct PolledSocket {
    socket: Socket,
    readiness: Arc<Readiness>,
    registry: Arc<Registry>,
    /// Until then the kernel is not asked to report room, which a Unix socket does at every read by its peer.
    has_been_full: bool,
}

impl PolledSocket {
    /// Whether a read could find anything.
    #[inline]
    pub fn may_have_input(&self) -> bool {
        self.readiness.can_read.load(Relaxed)
    }

    /// Has the next read ask the kernel, although no event has come.
    pub fn expect_input(&self) {
        self.readiness.can_read.store(true, Relaxed);
    }

    /// For a listening socket that does not block.
    pub fn poll_accept(&self, cx: &mut Context<'_>) -> Poll<io::Result<(Socket, SockAddr)>> {
        if !self.may_have_input() || self.gives_way()? {
            return self.suspend(cx);
        }
        let accepted = self.socket.accept();
        // To ask costs far less than an accept that finds nobody, which makes a socket first.
        let mut queue = [PollFd::new(&self.socket, PollFlags::IN)];
        if rustix::event::poll(&mut queue, Some(&Timespec::default())) == Ok(0) {
            self.readiness.can_read.store(false, Relaxed);
        }
        match accepted {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                cx.waker().wake_by_ref();
                Poll::Pending
            }
            accepted => Poll::Ready(accepted),
        }
    }

    /// Makes a task with endless input wait for the next poll. A task that merely woke itself would run
    /// again before any socket that has an owner.
    #[cold]
    fn gives_way(&self) -> io::Result<bool> {
        if self.readiness.calls.fetch_add(1, Relaxed) < CALLS_IN_A_ROW {
            return Ok(false);
        }
        self.register_again()?;
        self.readiness.can_read.store(false, Relaxed);
        Ok(true)
    }

    /// The kernel then reports anew whatever is ready.
    fn register_again(&self) -> io::Result<()> {
        let interest = match self.has_been_full {
            true => Interest::READABLE | Interest::WRITABLE,
            false => Interest::READABLE,
        };
        let descriptor = self.socket.as_raw_fd();
        (self.registry).reregister(
            &mut SourceFd(&descriptor),
            Token(descriptor as usize),
            interest,
        )
    }

    /// Only the poller's own thread passes on events, so none can come between a check and this.
    #[cold]
    fn suspend<T>(&self, cx: &Context<'_>) -> Poll<T> {
        if !self.readiness.has_owner.load(Relaxed) {
            *lock(&self.readiness.task) = Some(cx.waker().clone());
        }
        Poll::Pending
    }

    #[inline]
    fn poll_send(
        &mut self,
        cx: &Context<'_>,
        send: impl FnOnce(&Socket) -> Result<usize, Errno>,
    ) -> Poll<io::Result<usize>> {
        if !self.readiness.is_full.load(Relaxed) {
            match send(&self.socket) {
                Err(Errno::AGAIN) => self.note_full()?,
                outcome => return Poll::Ready(Ok(outcome?)),
            }
        }
        self.suspend(cx)
    }

    #[cold]
    fn note_full(&mut self) -> io::Result<()> {
        self.readiness.is_full.store(true, Relaxed);
        match std::mem::replace(&mut self.has_been_full, true) {
            true => Ok(()),
            false => self.register_again(),
        }
    }
}

impl AsFd for PolledSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Drop for PolledSocket {
    /// Closing would not end the events of a socket that is also open elsewhere, as after an upgrade.
    fn drop(&mut self) {
        (self
            .registry
            .deregister(&mut SourceFd(&self.socket.as_raw_fd())))
        .ok();
    }
}

impl AsyncRead for PolledSocket {
    #[inline]
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if !self.may_have_input() || !self.readiness.has_owner.load(Relaxed) && self.gives_way()? {
            return self.suspend(cx);
        }
        let room = buffer.remaining();
        let length = match recv(
            &self.socket,
            buffer.initialize_unfilled(),
            RecvFlags::DONTWAIT,
        ) {
            Err(Errno::AGAIN) => {
                self.readiness.can_read.store(false, Relaxed);
                return self.suspend(cx);
            }
            outcome => outcome?.0,
        };
        // A short read has emptied the socket, so another could only fail.
        if (1..room).contains(&length) && !self.readiness.has_hung_up.load(Relaxed) {
            self.readiness.can_read.store(false, Relaxed);
        }
        buffer.advance(length);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for PolledSocket {
    #[inline]
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        (self.get_mut()).poll_send(cx, |socket| send(socket, bytes, SendFlags::DONTWAIT))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let none = &mut SendAncillaryBuffer::default();
        (self.get_mut()).poll_send(cx, |it| sendmsg(it, slices, none, SendFlags::DONTWAIT))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    #[inline]
    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(self.socket.shutdown(Shutdown::Write))
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::os::unix::net::UnixStream;

    use super::*;

    fn owned_pair(poller: &Poller<u8>) -> (PolledSocket, UnixStream) {
        let (near, far) = UnixStream::pair().unwrap();
        let near = poller.register(near).unwrap();
        poller.set_owner(&near, Some(7));
        (near, far)
    }

    fn told(poller: &Poller<u8>) -> Vec<u8> {
        let mut owners = Vec::new();
        poller.wait(false).unwrap();
        poller.dispatch(|owner| owners.push(*owner));
        owners
    }

    fn read(socket: &mut PolledSocket) -> Poll<usize> {
        let mut room = [0; 16];
        let mut buffer = ReadBuf::new(&mut room);
        let read = Pin::new(socket).poll_read(&mut Context::from_waker(Waker::noop()), &mut buffer);
        read.map(|outcome| outcome.map(|()| buffer.filled().len()).unwrap())
    }

    #[test]
    fn the_end_of_input_is_found_behind_data_that_came_with_it() {
        let poller = Poller::new().unwrap();
        let (mut near, mut far) = owned_pair(&poller);
        far.write_all(b"abc").unwrap();
        assert_eq!(told(&poller), [7]);
        assert_eq!(
            [(); 2].map(|()| read(&mut near)),
            [Poll::Ready(3), Poll::Pending]
        );

        far.write_all(b"de").unwrap();
        far.shutdown(Shutdown::Write).unwrap();
        assert_eq!(told(&poller), [7]);
        assert_eq!(
            [(); 2].map(|()| read(&mut near)),
            [Poll::Ready(2), Poll::Ready(0)]
        );
    }

    #[test]
    fn a_task_with_endless_input_gives_way_until_the_next_poll() {
        let poller = Poller::new().unwrap();
        let (mut near, mut far) = owned_pair(&poller);
        poller.set_owner(&near, None);
        far.write_all(&[0; 4096]).unwrap();
        for _ in 0..2 {
            told(&poller);
            let reads = std::iter::repeat_with(|| read(&mut near)).take_while(Poll::is_ready);
            assert_eq!(reads.count(), usize::from(CALLS_IN_A_ROW));
        }
    }

    #[test]
    fn room_is_reported_only_once_a_write_has_found_none() {
        let poller = Poller::new().unwrap();
        let (mut near, mut far) = owned_pair(&poller);
        let cx = &mut Context::from_waker(Waker::noop());
        assert!(told(&poller).is_empty());
        let mut written = 0;
        while let Poll::Ready(length) = Pin::new(&mut near).poll_write(cx, &[0; 4096]) {
            written += length.unwrap();
        }
        assert!(told(&poller).is_empty());
        far.read_exact(&mut vec![0; written]).unwrap();
        assert_eq!(told(&poller), [7]);
        assert!(Pin::new(&mut near).poll_write(cx, b"more").is_ready());
    }

    #[test]
    fn a_dropped_socket_has_no_events_although_a_copy_is_open() {
        let poller = Poller::new().unwrap();
        let (near, mut far) = owned_pair(&poller);
        let _copy = near.as_fd().try_clone_to_owned().unwrap();
        drop(near);
        far.write_all(b"abc").unwrap();
        assert!(told(&poller).is_empty());
    }
}
