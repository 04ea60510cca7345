//! One thread's handle on a listening socket, and the connections that it brings.

use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use socket2::Socket;
use tokio::net::{TcpListener, UnixListener};
use tokio_rustls::TlsAcceptor;

use super::poller::{PolledSocket, Poller};
use super::stream::{Stream, Transport, tune};
use super::tls::ServerCertificates;
use crate::config::Listen;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// With no descriptors left, accept fails at once and the socket stays readable.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(50);

pub(super) struct AcceptOptions {
    /// Accepted connections inherit their options, which saves each five system calls. Not so with a
    /// socket from the service manager, on which some may have waited before we could set any.
    pub is_tuned: bool,
    pub tls: Arc<ArcSwapOption<ServerCertificates>>,
}

impl AcceptOptions {
    async fn apply(
        &self,
        accepted: io::Result<(Transport, Option<SocketAddr>)>,
    ) -> io::Result<Incoming> {
        if accepted.is_err() {
            tokio::time::sleep(ACCEPT_BACKOFF).await;
        }
        let (transport, from) = accepted?;
        Ok(Incoming {
            transport,
            from,
            is_tuned: self.is_tuned || from.is_none(),
            tls: from.and_then(|_| self.tls.load_full()),
        })
    }
}

/// Its connections belong to the runtime.
pub(crate) struct Acceptor {
    socket: Registered,
    options: AcceptOptions,
}

enum Registered {
    Tcp(TcpListener),
    Unix(UnixListener),
}

impl Acceptor {
    pub(super) fn new(listen: &Listen, socket: Socket, options: AcceptOptions) -> io::Result<Self> {
        let socket = match listen {
            Listen::Tcp(_) => Registered::Tcp(TcpListener::from_std(socket.into())?),
            Listen::Unix(_) => Registered::Unix(UnixListener::from_std(socket.into())?),
        };
        Ok(Self { socket, options })
    }

    /// Cancel safe. It pauses before it returns an error, so the caller may try again at once.
    pub async fn accept(&self) -> io::Result<Incoming> {
        let accepted = match &self.socket {
            Registered::Tcp(socket) => {
                (socket.accept().await).map(|(new, from)| (Transport::Tcp(new), Some(from)))
            }
            Registered::Unix(socket) => {
                (socket.accept().await).map(|(new, _)| (Transport::Unix(new), None))
            }
        };
        self.options.apply(accepted).await
    }
}

/// Like [`Acceptor::accept`], on whichever of them has a connection first.
pub(crate) async fn accept_any(acceptors: &[Acceptor]) -> io::Result<Incoming> {
    let mut waiting = Vec::from_iter(acceptors.iter().map(|it| Box::pin(it.accept())));
    // Or a flood on one address would keep the voters off another.
    fastrand::shuffle(&mut waiting);
    poll_fn(|cx| {
        let mut outcomes = waiting.iter_mut().map(|it| it.as_mut().poll(cx));
        outcomes.find(Poll::is_ready).unwrap_or(Poll::Pending)
    })
    .await
}

/// Its connections belong to a poller.
pub(crate) struct PolledAcceptor<Owner> {
    socket: PolledSocket,
    poller: Rc<Poller<Owner>>,
    options: AcceptOptions,
}

impl<Owner> PolledAcceptor<Owner> {
    pub(super) fn new(
        poller: Rc<Poller<Owner>>,
        socket: Socket,
        options: AcceptOptions,
    ) -> io::Result<Self> {
        Ok(Self {
            socket: poller.register(socket)?,
            poller,
            options,
        })
    }

    /// Like [`Acceptor::accept`].
    pub async fn accept(&self) -> io::Result<Incoming> {
        let accepted = poll_fn(|cx| self.socket.poll_accept(cx)).await;
        let accepted = accepted.and_then(|(new, from)| {
            Ok((
                Transport::Polled(self.poller.register(new)?),
                from.as_socket(),
            ))
        });
        self.options.apply(accepted).await
    }
}

/// A connection that has not had its handshake yet.
pub(crate) struct Incoming {
    transport: Transport,
    from: Option<SocketAddr>,
    is_tuned: bool,
    tls: Option<Arc<ServerCertificates>>,
}

impl Incoming {
    /// `None` on a Unix socket. A listener on `::` sees an IPv4 client as `::ffff:127.0.0.1`.
    pub fn from(&self) -> Option<SocketAddr> {
        self.from
            .map(|from| (from.ip().to_canonical(), from.port()).into())
    }

    /// Whether `establish` waits for the far end. If so, call that in a task of its own, so that a
    /// slow handshake delays nobody else.
    pub fn has_handshake(&self) -> bool {
        self.tls.is_some()
    }

    pub async fn establish(self) -> io::Result<Stream> {
        if !self.is_tuned {
            tune(&self.transport)?;
        }
        let Some(certificates) = self.tls else {
            return Ok(Stream::Plain(self.transport));
        };
        // Boxed, to keep TLS's state out of every plain client's task.
        let handshake = Box::pin(async move {
            let handshake = TlsAcceptor::from(certificates.current()).accept(self.transport);
            tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake).await
        });
        Ok(Stream::Tls(Box::new(handshake.await??.into())))
    }
}
