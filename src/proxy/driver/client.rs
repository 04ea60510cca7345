//! The task behind one app connection: gives the client its turns, and runs its handshakes.

use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use tokio::io::AsyncWriteExt;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;

use super::handle::Handle;
use super::socket;
use super::timer::Timer;
use super::upstream::Upstream;
use crate::net::{Incoming, Stream};
use crate::proxy::backend::{BackendId, ClientId};
use crate::proxy::buffer::{Inbox, Outbox};
use crate::proxy::multiplexer::{Arrival, ClientIo, HandshakeOrder, Next, Read, Wake};
use crate::proxy::session::{Failure, Tier, Time};

/// Bounds the last words to a client that does not read them.
const GOODBYE_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) async fn serve(
    incoming: Incoming,
    port: Tier,
    upstream: Rc<Upstream>,
    seat: OwnedSemaphorePermit,
) {
    let arrival = Arrival {
        id: upstream.handle().apps.next_id(),
        from: incoming.from(),
        at: upstream.handle().now(),
    };
    let Ok(stream) = incoming.establish().await else {
        return;
    };
    let id = upstream.handle().with_sockets(|multiplexer, sockets| {
        let id = (!sockets.is_given_up()).then(|| multiplexer.add_client(port, arrival))?;
        sockets.clients.insert(id, stream);
        Some(id)
    });
    if let Some(id) = id {
        attend(id, upstream, Some(seat)).await;
    }
}

/// Serves a client that is in the tables. One that an upgrade has brought may be beyond `clients_max`.
pub(super) async fn attend(
    id: ClientId,
    upstream: Rc<Upstream>,
    _seat: Option<OwnedSemaphorePermit>,
) {
    let waker = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
    upstream.handle().set_waker(Wake::Client(id), Some(waker));
    let mut task = ClientTask {
        id,
        upstream,
        handshake: None,
        timer: Timer::default(),
        has_left: false,
    };
    poll_fn(|cx| task.poll(cx)).await;
    let stream = (task.upstream.handle()).with_sockets(|_, sockets| sockets.clients.remove(id));
    let has_left = task.has_left;
    drop(task);
    // Closing alone would reset a connection that has input unread, and TLS has a last word.
    if let Some(mut stream) = stream.filter(|it| !has_left || matches!(it, Stream::Tls(_))) {
        let _ = timeout(GOODBYE_TIMEOUT, stream.shutdown()).await;
    }
}

/// Answers as Redis does at its own limit.
pub(super) async fn turn_away(incoming: Incoming) {
    let refusal = async {
        let mut stream = incoming.establish().await?;
        stream
            .write_all(b"-ERR max number of clients reached\r\n")
            .await?;
        stream.shutdown().await
    };
    let _ = timeout(GOODBYE_TIMEOUT, refusal).await;
}

struct PendingHandshake {
    /// The node that must be serving for it to go on, if that matters.
    gate: Option<BackendId>,
    answer: Pin<Box<dyn Future<Output = Result<Bytes, Failure>>>>,
}

struct ClientTask {
    id: ClientId,
    upstream: Rc<Upstream>,
    handshake: Option<PendingHandshake>,
    timer: Timer,
    /// The client has closed its side, and all its input has been read.
    has_left: bool,
}

impl ClientTask {
    /// Ready when the socket is to be closed, or another process has it.
    #[inline]
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.handshake.is_some() {
            self.poll_handshake(cx);
        }
        let handle = self.upstream.handle();
        let turn = handle.with_sockets(|multiplexer, sockets| {
            let stream = sockets.clients.get_mut(self.id)?;
            let turn = multiplexer.turn(
                self.id,
                &mut Io {
                    stream,
                    cx,
                    handle,
                    has_left: &mut self.has_left,
                },
            );
            Some((turn, multiplexer.poll_task()))
        });
        let Some((turn, task)) = turn else {
            return Poll::Ready(());
        };
        if let Some(task) = task {
            self.upstream.start(task);
            self.upstream.start_tasks();
        }
        let is_due = match turn.next {
            Next::Close => return Poll::Ready(()),
            Next::Again => true,
            Next::Wait(timeout) => timeout
                .and_then(|timeout| handle.instant(timeout))
                .is_some_and(|deadline| self.timer.has_passed(deadline, cx)),
        };
        let is_answered = turn.handshake.is_some_and(|order| self.obey(order, cx));
        if is_due || is_answered {
            cx.waker().wake_by_ref();
        }
        Poll::Pending
    }

    /// Returns whether the session has an answer already.
    fn obey(&mut self, order: HandshakeOrder, cx: &mut Context<'_>) -> bool {
        self.handshake = match order {
            HandshakeOrder::Start(backend, request) => {
                let locality = self.upstream.handle().with(|it| it.locality(self.id));
                let handshaker = self.upstream.handshaker(backend, locality);
                let gate = (!request.is_intervention).then_some(backend);
                let client = self.id;
                let answer = Box::pin(async move { handshaker.answer(client, &request).await });
                Some(PendingHandshake { gate, answer })
            }
            HandshakeOrder::Cancel => None,
        };
        self.poll_handshake(cx)
    }

    /// Returns whether the session was given an answer. No client's command is sent to a held node.
    #[inline]
    fn poll_handshake(&mut self, cx: &mut Context<'_>) -> bool {
        let handle = self.upstream.handle();
        if let Some(PendingHandshake { gate, answer }) = &mut self.handshake
            && gate.is_none_or(|node| handle.with(|it| it.nodes().is_serving(node)))
            && let Poll::Ready(answer) = answer.as_mut().poll(cx)
        {
            self.handshake = None;
            handle.with(|multiplexer| multiplexer.handle_handshake(self.id, answer));
            return true;
        }
        false
    }
}

impl Drop for ClientTask {
    fn drop(&mut self) {
        let handle = self.upstream.handle();
        handle.with(|multiplexer| multiplexer.remove_client(self.id));
        handle.set_waker(Wake::Client(self.id), None);
    }
}

struct Io<'a, 'b> {
    stream: &'a mut Stream,
    cx: &'a mut Context<'b>,
    handle: &'a Handle,
    has_left: &'a mut bool,
}

impl ClientIo for Io<'_, '_> {
    #[inline]
    fn read(&mut self, inbox: &mut Inbox, awaited: usize) -> Read {
        let read = socket::fill(inbox, self.stream, awaited, self.cx);
        *self.has_left = read == Read::End;
        read
    }

    #[inline]
    fn write(&mut self, outbox: &mut Outbox) -> bool {
        !matches!(
            socket::poll_drain(outbox, self.stream, self.cx),
            Poll::Ready(Err(_))
        )
    }

    fn now(&self) -> Time {
        self.handle.now()
    }
}
