//! Listening sockets, bound once and accepted from by any number of threads.

use std::fs;
use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use listenfd::ListenFd;
use serde::{Deserialize, Serialize};
use socket2::{Domain, SockAddr, Socket, Type};
use tokio::net::{TcpListener, UnixListener};
use tokio_rustls::TlsAcceptor;

use super::stream::{Stream, tune};
use super::tls::ServerCertificates;
use crate::config::{Listen, SocketMode};

/// The kernel lowers this to its own limit.
const BACKLOG: i32 = 65_535;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// With no descriptors left, accept fails at once and the socket stays readable.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(50);

/// Needs no runtime. The socket closes once this and all its acceptors are dropped.
pub(crate) struct Listener {
    listen: Listen,
    socket: Socket,
    tls: Arc<ArcSwapOption<ServerCertificates>>,
    owner: SocketOwner,
    /// Of two processes that have the socket, only the one that serves may remove its file.
    is_serving: AtomicBool,
}

/// Who has made a listening socket, and so looks after its options and its file.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum SocketOwner {
    Proxy,
    ServiceManager,
}

impl Listener {
    /// `mode` applies to a Unix socket.
    pub fn bind(listen: &Listen, mode: SocketMode) -> io::Result<Self> {
        let socket = match listen {
            Listen::Tcp(address) => bind_tcp(*address),
            Listen::Unix(path) => bind_unix(path, mode),
        };
        let explain = |error: io::Error| {
            io::Error::new(error.kind(), format!("cannot listen on {listen}: {error}"))
        };
        Self::new(listen.clone(), socket.map_err(explain)?, SocketOwner::Proxy)
    }

    /// The sockets that systemd passed to this process. Call before any thread starts, because
    /// it clears the environment variables that it reads.
    pub fn inherited() -> io::Result<Vec<Self>> {
        let mut passed = ListenFd::from_env();
        let mut listeners = Vec::new();
        for index in 0..passed.len() {
            let socket = match passed.take_tcp_listener(index) {
                Ok(socket) => socket.map(Socket::from),
                Err(_) => passed.take_unix_listener(index)?.map(Socket::from),
            };
            listeners.extend(
                socket
                    .map(|it| Self::adopt(it, SocketOwner::ServiceManager))
                    .transpose()?,
            );
        }
        Ok(listeners)
    }

    /// A socket that the process which this one is to replace still serves.
    pub fn taken_over(socket: OwnedFd, owner: SocketOwner) -> io::Result<Self> {
        Self::adopt(socket.into(), owner).inspect(|it| it.set_serving(false))
    }

    fn adopt(socket: Socket, owner: SocketOwner) -> io::Result<Self> {
        let address = socket.local_addr()?;
        let listen = match (address.as_socket(), address.as_pathname()) {
            (Some(address), _) => Listen::Tcp(address),
            (_, Some(path)) => Listen::Unix(path.to_owned()),
            _ => return Err(io::Error::other("an inherited Unix socket has no path")),
        };
        Self::new(listen, socket, owner)
    }

    fn new(listen: Listen, socket: Socket, owner: SocketOwner) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        Ok(Self {
            listen,
            socket,
            tls: Arc::default(),
            owner,
            is_serving: AtomicBool::new(true),
        })
    }

    pub fn address(&self) -> &Listen {
        &self.listen
    }

    pub fn owner(&self) -> SocketOwner {
        self.owner
    }

    pub fn socket(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }

    pub fn set_serving(&self, is_serving: bool) {
        self.is_serving.store(is_serving, Ordering::Relaxed);
    }

    /// Applies to connections accepted from now on, also by existing acceptors.
    pub fn set_tls(&self, certificates: Option<Arc<ServerCertificates>>) {
        self.tls.store(certificates);
    }

    /// Changes who may connect to a Unix socket, unless the service manager made it.
    pub fn set_mode(&self, mode: SocketMode) -> io::Result<()> {
        let file = self.own_file();
        file.map_or(Ok(()), |path| fs::set_permissions(path, mode.into()))
    }

    fn own_file(&self) -> Option<&Path> {
        match &self.listen {
            Listen::Unix(path) if self.owner == SocketOwner::Proxy => Some(path),
            _ => None,
        }
    }

    /// Call inside the runtime that will accept.
    pub fn acceptor(&self) -> io::Result<Acceptor> {
        let socket = self.socket.try_clone()?;
        let socket = match self.listen {
            Listen::Tcp(_) => Registered::Tcp(TcpListener::from_std(socket.into())?),
            Listen::Unix(_) => Registered::Unix(UnixListener::from_std(socket.into())?),
        };
        let tls = Arc::clone(&self.tls);
        let is_tuned = cfg!(target_os = "linux") && self.owner == SocketOwner::Proxy;
        Ok(Acceptor {
            socket,
            tls,
            is_tuned,
        })
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Some(path) = self
            .own_file()
            .filter(|_| self.is_serving.load(Ordering::Relaxed))
        {
            // A file left behind is replaced at the next start.
            let _ = fs::remove_file(path);
        }
    }
}

fn bind_tcp(address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    tune(&socket)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket)
}

fn bind_unix(path: &Path, mode: SocketMode) -> io::Result<Socket> {
    if is_abandoned_socket(path) {
        fs::remove_file(path)?;
    }
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    socket.bind(&SockAddr::unix(path)?)?;
    // Nobody can connect before `listen`, so the mode that the umask gave the file admits nobody.
    fs::set_permissions(path, mode.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket)
}

fn is_abandoned_socket(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok_and(|found| found.file_type().is_socket())
        && std::os::unix::net::UnixStream::connect(path)
            .is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
}

/// One runtime's handle on a [`Listener`].
pub(crate) struct Acceptor {
    socket: Registered,
    /// Accepted connections inherit their options, which saves each five system calls. Not so with a
    /// socket from the service manager, on which some may have waited before we could set any.
    is_tuned: bool,
    tls: Arc<ArcSwapOption<ServerCertificates>>,
}

enum Registered {
    Tcp(TcpListener),
    Unix(UnixListener),
}

impl Acceptor {
    /// Cancel safe. It pauses before it returns an error, so the caller may try again at once.
    pub async fn accept(&self) -> io::Result<Incoming> {
        let accepted = match &self.socket {
            Registered::Tcp(socket) => {
                (socket.accept().await).map(|(stream, from)| (Stream::Tcp(stream), Some(from)))
            }
            Registered::Unix(socket) => {
                socket.accept().await.map(|new| (Stream::Unix(new.0), None))
            }
        };
        if accepted.is_err() {
            tokio::time::sleep(ACCEPT_BACKOFF).await;
        }
        let ((stream, from), tls) = (accepted?, self.tls.load_full());
        Ok(Incoming {
            stream,
            from,
            tls,
            is_tuned: self.is_tuned,
        })
    }
}

/// A connection that has not had its handshake yet.
pub(crate) struct Incoming {
    stream: Stream,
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

    /// Call in the connection's own task, so that a slow handshake delays nobody else.
    pub async fn establish(self) -> io::Result<Stream> {
        let Stream::Tcp(stream) = self.stream else {
            return Ok(self.stream);
        };
        if !self.is_tuned {
            tune(&stream)?;
        }
        let Some(certificates) = self.tls else {
            return Ok(Stream::Tcp(stream));
        };
        // Boxed, to keep TLS's state out of every plain client's task.
        let handshake = Box::pin(async move {
            let handshake = TlsAcceptor::from(certificates.current()).accept(stream);
            tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake).await
        });
        Ok(Stream::Tls(Box::new(handshake.await??.into())))
    }
}
