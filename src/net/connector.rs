//! Opens connections to nodes and peers.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::ServerName;
use socket2::SockRef;
use tokio::net::{TcpSocket, TcpStream};
use tokio_rustls::TlsConnector;

use super::exchange::Exchange;
use super::resolver::resolve;
use super::stream::{Stream, Transport};
use super::tls::Certificates;
use super::{flow, netlink};
use crate::config::{Address, ClientTls, MasterConfig, RenamedCommands, SentinelConfig};

/// How long one of a name's several addresses may keep the next from being tried.
const ATTEMPT_TIMEOUT: Duration = Duration::from_millis(250);

/// The default connects without TLS.
#[derive(Clone, Default)]
pub(crate) struct Connector {
    certificates: Option<Arc<Certificates<ClientTls>>>,
    server_name: Option<ServerName<'static>>,
    renamed: RenamedCommands,
}

impl Connector {
    /// Fails if a certificate file is unusable.
    pub fn new(tls: Option<&ClientTls>) -> io::Result<Self> {
        let name = tls.and_then(|tls| tls.server_name.as_deref());
        Ok(Self {
            certificates: tls.map(Certificates::load).transpose()?,
            server_name: name.map(server_name).transpose()?,
            renamed: RenamedCommands::default(),
        })
    }

    pub fn for_voters(config: &SentinelConfig) -> io::Result<Self> {
        Self::new(config.tls_to_voters())
    }

    pub fn for_own_port(config: &SentinelConfig) -> io::Result<Self> {
        Self::new(config.tls_to_own_port())
    }

    pub fn for_nodes(master: &MasterConfig) -> io::Result<Self> {
        Ok(Self {
            renamed: master.renamed_commands.clone(),
            ..Self::new(master.tls.as_ref())?
        })
    }

    /// Has no deadline of its own. A refusal keeps its kind, `ConnectionRefused`, a failed TLS
    /// handshake is `InvalidData`, and one that the far end cut short is `ConnectionAborted`.
    pub async fn connect(&self, address: &Address) -> io::Result<Exchange> {
        let socket = self.dial(address).await?;
        self.secure(address, Transport::Tcp(socket)).await
    }

    /// The first half of [`connect`](Self::connect), which the far end's kernel answers.
    pub async fn dial(&self, address: &Address) -> io::Result<TcpStream> {
        let targets = resolve(address).await?.into_iter();
        connect_to_any(&Vec::from_iter(targets.map(Path::direct))).await
    }

    /// Like `dial`, but never from a loopback address, so that the far end does not take the
    /// connection for a local one. `None` if this host has no other address to come from.
    pub async fn dial_as_remote(&self, address: &Address) -> io::Result<Option<TcpStream>> {
        let targets = resolve(address).await?.into_iter();
        let paths = Vec::from_iter(targets.filter_map(Path::as_remote));
        if paths.is_empty() {
            return Ok(None);
        }
        connect_to_any(&paths).await.map(Some)
    }

    /// The second half of [`connect`](Self::connect): the TLS handshake, if there is one.
    pub async fn secure(&self, address: &Address, stream: Transport) -> io::Result<Exchange> {
        let exchange = |stream| Exchange::new(stream, self.renamed.clone());
        let Some(certificates) = &self.certificates else {
            return Ok(exchange(Stream::Plain(stream)));
        };
        let name = match &self.server_name {
            Some(name) => name.clone(),
            None => server_name(address.host())?,
        };
        let handshake = TlsConnector::from(certificates.current()).connect(name, stream);
        let stream = Box::pin(handshake)
            .await
            .map_err(|error| match error.kind() {
                ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => {
                    let cause =
                        "the connection was closed during the TLS handshake, as at maxclients";
                    io::Error::new(ErrorKind::ConnectionAborted, cause)
                }
                _ => error,
            })?;
        Ok(exchange(Stream::Tls(Box::new(stream.into()))))
    }
}

#[derive(Clone, Copy)]
struct Path {
    /// `None` leaves the choice to the kernel.
    source: Option<IpAddr>,
    target: SocketAddr,
}

impl Path {
    fn direct(target: SocketAddr) -> Self {
        let source = None;
        Self { source, target }
    }

    fn as_remote(mut target: SocketAddr) -> Option<Self> {
        let ip = target.ip().to_canonical();
        if !ip.is_loopback() && !ip.is_unspecified() {
            return Some(Self::direct(target));
        }
        // From a link-local IPv6 address there is no route to loopback.
        let is_fit = |own: &IpAddr| {
            !own.is_loopback() && !matches!(own, IpAddr::V6(own) if own.is_unicast_link_local())
        };
        let source = Some(netlink::own_address(ip, is_fit).ok()?);
        // An unspecified target would mean the source address, on which the node may not listen.
        target.set_ip(match ip {
            IpAddr::V4(ip) if ip.is_unspecified() => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V4(_) => ip,
            IpAddr::V6(_) => Ipv6Addr::LOCALHOST.into(),
        });
        Some(Self { source, target })
    }

    async fn connect(self) -> io::Result<TcpStream> {
        let socket = match self.target {
            SocketAddr::V4(_) => TcpSocket::new_v4()?,
            SocketAddr::V6(_) => TcpSocket::new_v6()?,
        };
        if let Some(source) = self.source {
            socket.bind((source, 0).into())?;
            // A port that was bound is not reused in TIME_WAIT, so churn would use up all ports.
            SockRef::from(&socket).set_linger(Some(Duration::ZERO))?;
        }
        let stream = socket.connect(self.target).await?;
        // Retrying a dead local port, the kernel may pick that very port as ours and join the two.
        if stream.local_addr()? == self.target {
            return Err(ErrorKind::ConnectionRefused.into());
        }
        stream.set_nodelay(true)?;
        flow::watch(&stream)?;
        Ok(stream)
    }
}

async fn connect_to_any(paths: &[Path]) -> io::Result<TcpStream> {
    let (last, others) = paths.split_last().ok_or(ErrorKind::NotFound)?;
    for path in others {
        if let Ok(Ok(stream)) = tokio::time::timeout(ATTEMPT_TIMEOUT, path.connect()).await {
            return Ok(stream);
        }
    }
    last.connect().await
}

fn server_name(name: &str) -> io::Result<ServerName<'static>> {
    ServerName::try_from(name.to_owned())
        .map_err(|_| io::Error::other(format!("{name:?} is not a valid TLS server name")))
}
