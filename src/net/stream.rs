//! One type for every kind of connection.

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use rustls::pki_types::CertificateDer;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::TlsStream;

use super::netlink::SendState;
use super::poller::PolledSocket;
use super::{flow, netlink};

/// A socket, by who waits for it: the runtime, or a worker's own poller.
#[derive(Debug)]
pub(crate) enum Transport {
    Tcp(TcpStream),
    Unix(UnixStream),
    Polled(PolledSocket),
}

/// TLS buffers what is written, so callers must flush.
#[derive(Debug)]
pub(crate) enum Stream {
    Plain(Transport),
    /// Boxed, or every plain connection would pay for a kilobyte of TLS state.
    Tls(Box<TlsStream<Transport>>),
}

impl Stream {
    /// `None` for a Unix socket.
    pub fn local_addr(&self) -> Option<SocketAddr> {
        SockRef::from(self).local_addr().ok()?.as_socket()
    }

    /// `None` for a Unix socket, and once the connection is reset.
    pub fn peer_addr(&self) -> Option<SocketAddr> {
        SockRef::from(self).peer_addr().ok()?.as_socket()
    }

    /// What the far end has shown. Empty without TLS.
    pub fn peer_certificates(&self) -> &[CertificateDer<'static>] {
        match self {
            Self::Tls(stream) => stream.get_ref().1.peer_certificates().unwrap_or_default(),
            Self::Plain(_) => &[],
        }
    }

    /// Makes closing discard what is still unsent, so that the kernel cannot deliver it much later.
    pub fn reset_on_close(&self) -> io::Result<()> {
        SockRef::from(self).set_linger(Some(Duration::ZERO))
    }

    /// `None` if the kernel will not say, or has ended the connection.
    pub fn delivery(&self) -> Option<SendState> {
        netlink::delivery(self.local_addr()?, self.peer_addr()?).ok()
    }

    /// Lifts or restores the limit on how long an outgoing TCP connection's data may wait.
    pub fn set_patient(&self, is_patient: bool) -> io::Result<()> {
        flow::set_patient(self, is_patient)
    }

    /// Whether a read could find anything.
    #[inline]
    pub fn may_have_input(&self) -> bool {
        !matches!(self, Self::Plain(Transport::Polled(it)) if !it.may_have_input())
    }

    /// Has the next read ask the kernel, even if the poller has yet to hear of any input.
    pub fn expect_input(&self) {
        if let Transport::Polled(socket) = self.transport() {
            socket.expect_input();
        }
    }

    pub fn is_tls(&self) -> bool {
        matches!(self, Self::Tls(_))
    }

    fn transport(&self) -> &Transport {
        match self {
            Self::Plain(transport) => transport,
            Self::Tls(stream) => stream.get_ref().0,
        }
    }
}

impl From<PolledSocket> for Stream {
    fn from(socket: PolledSocket) -> Self {
        Self::Plain(Transport::Polled(socket))
    }
}

impl AsFd for Stream {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.transport().as_fd()
    }
}

impl AsFd for Transport {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self {
            Self::Tcp(socket) => socket.as_fd(),
            Self::Unix(socket) => socket.as_fd(),
            Self::Polled(socket) => socket.as_fd(),
        }
    }
}

/// For accepted connections: sends without delay, and notices within about half a minute when an
/// idle client has vanished.
pub(super) fn tune(socket: &impl AsFd) -> io::Result<()> {
    let keepalive = TcpKeepalive::new()
        .with_time(Duration::from_secs(15))
        .with_interval(Duration::from_secs(5))
        .with_retries(3);
    let socket = SockRef::from(socket);
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_keepalive(&keepalive)
}

/// Implements reading and writing for an enum, by passing each call on to the variant.
macro_rules! delegate_io {
    ($name:ident: $($variant:ident),*) => {
        impl AsyncRead for $name {
            #[inline(always)]
            fn poll_read(
                self: Pin<&mut Self>,
                cx: &mut Context<'_>,
                buffer: &mut ReadBuf<'_>,
            ) -> Poll<io::Result<()>> {
                let read = match self.get_mut() {
                    $(Self::$variant(it) => Pin::new(it).poll_read(cx, buffer),)*
                };
                read.map(|read| read.or_else(forgive_cut))
            }
        }

        impl AsyncWrite for $name {
            #[inline(always)]
            fn poll_write(
                self: Pin<&mut Self>,
                cx: &mut Context<'_>,
                bytes: &[u8],
            ) -> Poll<io::Result<usize>> {
                match self.get_mut() {
                    $(Self::$variant(it) => Pin::new(it).poll_write(cx, bytes),)*
                }
            }

            fn poll_write_vectored(
                self: Pin<&mut Self>,
                cx: &mut Context<'_>,
                slices: &[IoSlice<'_>],
            ) -> Poll<io::Result<usize>> {
                match self.get_mut() {
                    $(Self::$variant(it) => Pin::new(it).poll_write_vectored(cx, slices),)*
                }
            }

            fn is_write_vectored(&self) -> bool {
                true
            }

            #[inline]
            fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
                match self.get_mut() {
                    $(Self::$variant(it) => Pin::new(it).poll_flush(cx),)*
                }
            }

            fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
                match self.get_mut() {
                    $(Self::$variant(it) => Pin::new(it).poll_shutdown(cx),)*
                }
            }
        }
    };
}

delegate_io!(Transport: Tcp, Unix, Polled);
delegate_io!(Stream: Plain, Tls);

/// Most clients close without TLS's goodbye. RESP frames itself, so a cut still shows.
#[cold]
fn forgive_cut(error: io::Error) -> io::Result<()> {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => Ok(()),
        _ => Err(error),
    }
}
