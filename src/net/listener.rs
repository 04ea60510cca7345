//! Listening sockets, bound once and accepted from by any number of threads.

use std::fs;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arc_swap::ArcSwapOption;
use listenfd::ListenFd;
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use socket2::{Domain, SockAddr, Socket, Type};

use super::acceptor::{AcceptOptions, Acceptor, PolledAcceptor};
use super::poller::Poller;
use super::stream::tune;
use super::tls::ServerCertificates;
use crate::config::{Listen, PortSocket, SocketMode};

/// The kernel lowers this to its own limit.
const BACKLOG: i32 = 65_535;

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
            Listen::Tcp(address) => bind_either_family(*address),
            Listen::Unix(path) => bind_unix(path, mode),
        };
        Self::bound(listen, socket)
    }

    /// Like `bind`, but `::` leaves IPv4 to another socket. `None` if it is optional, and this host lacks it.
    pub fn bind_beside(wanted: PortSocket) -> io::Result<Option<Self>> {
        match bind_tcp(wanted.address, wanted.address.is_ipv6()) {
            Err(error) if wanted.is_optional && is_lacking(&error) => Ok(None),
            socket => Self::bound(&Listen::Tcp(wanted.address), socket).map(Some),
        }
    }

    fn bound(listen: &Listen, socket: io::Result<Socket>) -> io::Result<Self> {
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
        Acceptor::new(&self.listen, self.socket.try_clone()?, self.options())
    }

    pub fn polled_acceptor<Owner>(
        &self,
        poller: Rc<Poller<Owner>>,
    ) -> io::Result<PolledAcceptor<Owner>> {
        PolledAcceptor::new(poller, self.socket.try_clone()?, self.options())
    }

    fn options(&self) -> AcceptOptions {
        AcceptOptions {
            is_tuned: cfg!(target_os = "linux") && self.owner == SocketOwner::Proxy,
            tls: Arc::clone(&self.tls),
        }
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

/// Whether the host has no such address, or none of its family.
fn is_lacking(error: &io::Error) -> bool {
    matches!(
        Errno::from_io_error(error),
        Some(Errno::ADDRNOTAVAIL | Errno::AFNOSUPPORT | Errno::PROTONOSUPPORT)
    )
}

/// `[::]` means every address that the host has, so that one configuration fits any network.
fn bind_either_family(address: SocketAddr) -> io::Result<Socket> {
    match bind_tcp(address, false) {
        Err(error) if address.ip().is_unspecified() && is_lacking(&error) => {
            bind_tcp((Ipv4Addr::UNSPECIFIED, address.port()).into(), false)
        }
        socket => socket,
    }
}

fn bind_tcp(address: SocketAddr, is_only_v6: bool) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(is_only_v6)?;
    }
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
