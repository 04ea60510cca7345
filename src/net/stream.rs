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
use super::{flow, netlink};

/// TLS buffers what is written, so callers must flush.
#[derive(Debug)]
pub(crate) enum Stream {
    Tcp(TcpStream),
    Unix(UnixStream),
    /// Boxed, or every plain connection would pay for a kilobyte of TLS state.
    Tls(Box<TlsStream<TcpStream>>),
}

impl Stream {
    /// `None` for a Unix socket.
    pub fn local_addr(&self) -> Option<SocketAddr> {
        self.tcp()?.local_addr().ok()
    }

    /// `None` for a Unix socket, and once the connection is reset.
    pub fn peer_addr(&self) -> Option<SocketAddr> {
        self.tcp()?.peer_addr().ok()
    }

    /// What the far end has shown. Empty without TLS.
    pub fn peer_certificates(&self) -> &[CertificateDer<'static>] {
        match self {
            Self::Tls(stream) => stream.get_ref().1.peer_certificates().unwrap_or_default(),
            Self::Tcp(_) | Self::Unix(_) => &[],
        }
    }

    /// Makes closing discard what is still unsent, so that the kernel cannot deliver it much later.
    pub fn reset_on_close(&self) -> io::Result<()> {
        let linger = |stream| SockRef::from(stream).set_linger(Some(Duration::ZERO));
        self.tcp().map_or(Ok(()), linger)
    }

    /// `None` if the kernel will not say, or has ended the connection.
    pub fn delivery(&self) -> Option<SendState> {
        netlink::delivery(self.local_addr()?, self.peer_addr()?).ok()
    }

    /// Lifts or restores the limit on how long an outgoing connection's data may wait.
    pub fn set_patient(&self, is_patient: bool) -> io::Result<()> {
        self.tcp()
            .map_or(Ok(()), |stream| flow::set_patient(stream, is_patient))
    }

    /// Whether a read could find anything. If not, the task is woken when it could.
    #[inline]
    pub fn may_have_input(&self, context: &mut Context<'_>) -> bool {
        match self {
            Self::Tcp(stream) => stream.poll_read_ready(context).is_ready(),
            Self::Unix(stream) => stream.poll_read_ready(context).is_ready(),
            Self::Tls(_) => true,
        }
    }

    /// The socket, unless it is useless without this process's TLS keys.
    pub fn plain_socket(&self) -> Option<BorrowedFd<'_>> {
        match self {
            Self::Tcp(stream) => Some(stream.as_fd()),
            Self::Unix(stream) => Some(stream.as_fd()),
            Self::Tls(_) => None,
        }
    }

    fn tcp(&self) -> Option<&TcpStream> {
        match self {
            Self::Tcp(stream) => Some(stream),
            Self::Unix(_) => None,
            Self::Tls(stream) => Some(stream.get_ref().0),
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

macro_rules! delegate {
    ($this:ident.$method:ident($($argument:expr),*)) => {
        match $this.get_mut() {
            Stream::Tcp(stream) => Pin::new(stream).$method($($argument),*),
            Stream::Unix(stream) => Pin::new(stream).$method($($argument),*),
            Stream::Tls(stream) => Pin::new(stream).$method($($argument),*),
        }
    };
}

impl AsyncRead for Stream {
    #[inline]
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        match delegate!(self.poll_read(context, buffer)) {
            // Most clients close without TLS's goodbye. RESP frames itself, so a cut still shows.
            Poll::Ready(Err(error)) if error.kind() == io::ErrorKind::UnexpectedEof => {
                Poll::Ready(Ok(()))
            }
            other => other,
        }
    }
}

impl AsyncWrite for Stream {
    #[inline]
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        delegate!(self.poll_write(context, bytes))
    }

    #[inline]
    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        delegate!(self.poll_write_vectored(context, slices))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    #[inline]
    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        delegate!(self.poll_flush(context))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        delegate!(self.poll_shutdown(context))
    }
}
