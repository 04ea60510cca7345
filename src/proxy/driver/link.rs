//! The task behind a link: connects it, writes its outbox, and reads its replies.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use rustix::io::ioctl_fionread;
use tokio::io::AsyncWrite;
use tokio::task::yield_now;
use tokio::time::Instant;

use super::dialer::Dialer;
use super::leftovers::Leftovers;
use super::socket;
use super::sockets::{LinkSocket, Sockets};
use super::timer::Timer;
use super::window::WindowWatch;
use crate::net::{Descriptor, Stream};
use crate::proxy::backend::{ClientId, Connect, Link};
use crate::proxy::buffer::Inbox;
use crate::proxy::limits::OUTPUT_PATIENCE;
use crate::proxy::multiplexer::{Broken, Multiplexer, Read, ReplyReader, Wake};
use crate::proxy::session::{Failure, LinkId, LinkPhase, Pressure};
use crate::route::Hint;

/// With the time that connecting took, how long silence lasts before a link counts as stuck.
const SILENCE_MAX: Duration = Duration::from_millis(50);

const LINGER_TURNS_MAX: u8 = 3;
const LINGER_BYTES_MAX: usize = 64 * 1024;

pub(super) async fn run(order: Connect, dialer: Rc<Dialer>, leftovers: Rc<Leftovers>) {
    let (id, handle, started) = (order.link, dialer.handle(), Instant::now());
    let is_closed = || handle.with(|multiplexer| multiplexer.link(id).is_none());
    let waker = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
    handle.set_waker(Wake::Link(id), Some(waker));

    let mut connecting = Box::pin(dialer.connect_link(&order));
    let connected = poll_fn(|cx| match is_closed() {
        true => Poll::Ready(Err(Failure::Lost)),
        false => connecting.as_mut().poll(cx),
    });
    let connected = connected.await;
    drop(connecting);
    match connected {
        Err(failure) => {
            handle.with(|multiplexer| multiplexer.handle_link_failure(id, failure));
            handle.set_waker(Wake::Link(id), None);
        }
        Ok((exchange, connection_id)) => {
            let (stream, descriptor) = exchange.into_parts();
            let (inbox, reader) = (Inbox::default(), ReplyReader::default());
            handle.with_sockets(|multiplexer, sockets| {
                sockets.links.insert(
                    id,
                    Box::new(LinkSocket {
                        stream,
                        inbox,
                        reader,
                    }),
                );
                multiplexer.handle_link_connected(id, connection_id);
            });
            attend(id, started.elapsed(), descriptor, &dialer, &leftovers).await;
        }
    }
}

/// Serves a link that is in the tables, and `took` so long to open.
pub(super) async fn attend(
    id: LinkId,
    took: Duration,
    descriptor: Option<Descriptor>,
    dialer: &Dialer,
    leftovers: &Leftovers,
) {
    let handle = dialer.handle();
    let waker = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
    handle.set_waker(Wake::Link(id), Some(waker));
    let mut task = LinkTask::new(id, SILENCE_MAX + took.min(4 * SILENCE_MAX));
    let ended = poll_fn(|cx| {
        handle.with_sockets(|multiplexer, sockets| match sockets.links.get_mut(id) {
            Some(socket) => task.poll(multiplexer, socket, cx),
            // Another process has it.
            None => Poll::Ready(Ok(())),
        })
    });
    let is_broken = ended.await.is_err();
    if is_broken {
        handle.hint(Hint::Trouble);
    }
    let leftover = handle.with_sockets(|multiplexer, sockets| {
        // A connection that the node has closed in good order still has its peer.
        let is_reset = |it: Box<LinkSocket>| is_broken && it.stream.peer_addr().is_none();
        let is_reset = sockets.links.remove(id).is_some_and(is_reset);
        let own = multiplexer
            .link(id)
            .filter(|link| is_reset && link.owner().is_some());
        let leftover = own.and_then(|link| link.connection_id());
        multiplexer.handle_link_failure(id, Failure::Lost);
        leftover
    });
    drop(descriptor);
    handle.set_waker(Wake::Link(id), None);
    if let Some(leftover) = leftover {
        Box::pin(leftovers.close(leftover)).await;
    }
}

/// Passes on what the kernel has for a link, whether or not the runtime has heard of that yet. With TLS,
/// only the link's task can read.
pub(super) fn read_now(id: LinkId, multiplexer: &mut Multiplexer, sockets: &mut Sockets) {
    let Some(socket) = sockets.links.get_mut(id) else {
        return;
    };
    let Some(descriptor) = socket.stream.plain_socket() else {
        return;
    };
    let mut arrived = vec![0; ioctl_fionread(descriptor).unwrap_or(0) as usize];
    if let Ok(length @ 1..) = rustix::io::read(descriptor, &mut arrived) {
        let input = &mut socket.inbox.bytes;
        input.extend_from_slice(&arrived[..length]);
        if (multiplexer.handle_link_input(id, &mut socket.reader, input)).is_err() {
            multiplexer.handle_link_failure(id, Failure::Lost);
        }
    }
}

/// How long a write has been put off, and how much had gathered by then.
#[derive(Default)]
struct Lingering {
    turns: u8,
    bytes: usize,
}

/// Finds out whether a busy link has gone silent, with one timer for many requests.
struct SilenceWatch {
    period: Duration,
    /// When to look whether anything has been heard since the last look.
    next_look: Option<Instant>,
    heard: bool,
    timer: Timer,
}

struct LinkTask {
    id: LinkId,
    window: WindowWatch,
    lingering: Lingering,
    is_shut_down: bool,
    silence: SilenceWatch,
    /// The client at its output limit, and when it must have made room.
    overflow: Option<(ClientId, Instant)>,
    overflow_timer: Timer,
}

impl LinkTask {
    fn new(id: LinkId, silence_max: Duration) -> Self {
        Self {
            id,
            window: WindowWatch::default(),
            lingering: Lingering::default(),
            is_shut_down: false,
            silence: SilenceWatch {
                period: silence_max,
                next_look: None,
                heard: false,
                timer: Timer::default(),
            },
            overflow: None,
            overflow_timer: Timer::default(),
        }
    }

    /// Ready when the link was closed or broke.
    #[inline]
    fn poll(
        &mut self,
        multiplexer: &mut Multiplexer,
        socket: &mut LinkSocket,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Broken>> {
        let Some(link) = multiplexer.link(self.id) else {
            return Poll::Ready(Ok(()));
        };
        if link.is_idle() {
            socket.inbox.trim();
        }
        if !multiplexer.is_link_held(self.id) {
            self.exchange(multiplexer, socket, cx)?;
        }
        if let Some(link) = multiplexer.link(self.id) {
            self.window
                .watch(&socket.stream, link.outbox().written(), cx);
        }
        Poll::Pending
    }

    #[inline]
    fn exchange(
        &mut self,
        multiplexer: &mut Multiplexer,
        socket: &mut LinkSocket,
        cx: &mut Context<'_>,
    ) -> Result<(), Broken> {
        // It reads first, to notice a dead node: a request that is never written is never in doubt.
        if self.may_read(multiplexer, cx) {
            self.read(multiplexer, socket, cx)?;
        }
        if multiplexer
            .link(self.id)
            .is_some_and(|link| !self.lingers(link, cx))
        {
            self.write(multiplexer, &mut socket.stream, cx)?;
        }
        Ok(())
    }

    /// Leaves replies with Redis while the client that is next in line reads too slowly.
    #[inline]
    fn may_read(&mut self, multiplexer: &mut Multiplexer, cx: &mut Context<'_>) -> bool {
        let Some((client, pressure)) = multiplexer.link_pressure(self.id) else {
            return true;
        };
        if pressure != Pressure::Overflow {
            // Other clients wait behind a shared link, so there a little progress earns no more time.
            if pressure == Pressure::None
                || multiplexer
                    .link(self.id)
                    .is_some_and(|link| !link.is_shared())
            {
                self.overflow = None;
            }
            return pressure != Pressure::Pause;
        }
        self.overflow.take_if(|(earlier, _)| *earlier != client);
        let (_, deadline) = self
            .overflow
            .get_or_insert_with(|| (client, Instant::now() + OUTPUT_PATIENCE));
        let is_overdue = self.overflow_timer.has_passed(*deadline, cx);
        if is_overdue {
            multiplexer.handle_overflow(client);
        }
        is_overdue
    }

    #[inline]
    fn read(
        &mut self,
        multiplexer: &mut Multiplexer,
        socket: &mut LinkSocket,
        cx: &mut Context<'_>,
    ) -> Result<(), Broken> {
        let LinkSocket {
            stream,
            inbox,
            reader,
        } = socket;
        match socket::fill(inbox, stream, reader.awaited(), cx) {
            Read::Nothing => Ok(()),
            Read::End => Err(Broken),
            Read::Bytes => {
                self.silence.heard = true;
                multiplexer.handle_link_input(self.id, reader, &mut inbox.bytes)
            }
        }
    }

    /// While several clients are active and the batch still grows, lets the loop poll its sockets
    /// once more before writing. That never sleeps, and costs far less than another write would.
    #[inline]
    fn lingers(&mut self, link: &Link, cx: &mut Context<'_>) -> bool {
        let Lingering { turns, bytes } = std::mem::take(&mut self.lingering);
        let gathered = link.unwritten();
        let grows = (bytes + 1..LINGER_BYTES_MAX).contains(&gathered);
        if !grows || turns == LINGER_TURNS_MAX || link.clients_claims() < 2 {
            return false;
        }
        self.lingering = Lingering {
            turns: turns + 1,
            bytes: gathered,
        };
        pin!(yield_now()).poll(cx).is_pending()
    }

    #[inline]
    fn write(
        &mut self,
        multiplexer: &mut Multiplexer,
        stream: &mut Stream,
        cx: &mut Context<'_>,
    ) -> Result<(), Broken> {
        let drained =
            multiplexer.write_link(self.id, |outbox| socket::poll_drain(outbox, stream, cx));
        let (Some(drained), Some(link)) = (drained, multiplexer.link(self.id)) else {
            return Ok(());
        };
        match drained {
            Poll::Ready(Err(_)) => return Err(Broken),
            Poll::Ready(Ok(())) if link.phase() == LinkPhase::HalfClosed && !self.is_shut_down => {
                self.is_shut_down = Pin::new(stream).poll_shutdown(cx).is_ready();
            }
            _ => {}
        }
        if self.silence.watch(link, cx) {
            multiplexer.handle_link_stuck(self.id);
        }
        Ok(())
    }
}

impl SilenceWatch {
    /// Returns whether the link has now become stuck.
    #[inline]
    fn watch(&mut self, link: &Link, cx: &mut Context<'_>) -> bool {
        let is_busy = link.claims() > 0;
        if let Some(deadline) = self.next_look {
            if !self.timer.has_passed(deadline, cx) {
                return false;
            }
            self.next_look = None;
            if !self.heard && is_busy {
                return true;
            }
        }
        if is_busy && !link.is_stuck() {
            let deadline = Instant::now() + self.period;
            self.heard = false;
            self.next_look = Some(deadline);
            self.timer.has_passed(deadline, cx);
        }
        false
    }
}
