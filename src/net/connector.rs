//! Opens connections to nodes and peers.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::tls::Certificates;
use super::{Exchange, Stream, flow};
use crate::config::{Address, ClientTls, MasterConfig, RenamedCommands};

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

    pub fn for_nodes(master: &MasterConfig) -> io::Result<Self> {
        Ok(Self {
            renamed: master.renamed_commands.clone(),
            ..Self::new(master.tls.as_ref())?
        })
    }

    /// Has no deadline of its own. A refusal keeps its kind, `ConnectionRefused`, a failed TLS
    /// handshake is `InvalidData`, and one that the far end cut short is `ConnectionAborted`.
    pub async fn connect(&self, address: &Address) -> io::Result<Exchange> {
        self.secure(address, self.dial(address).await?).await
    }

    /// The first half of [`connect`](Self::connect), which the far end's kernel answers.
    pub async fn dial(&self, address: &Address) -> io::Result<TcpStream> {
        let stream = connect_to_any(&super::resolve(address).await?).await?;
        stream.set_nodelay(true)?;
        flow::watch(&stream)?;
        Ok(stream)
    }

    /// The second half: the TLS handshake, if there is one.
    pub async fn secure(&self, address: &Address, stream: TcpStream) -> io::Result<Exchange> {
        let stream = self.shake_hands(address, stream).await?;
        Ok(Exchange::new(stream, self.renamed.clone()))
    }

    async fn shake_hands(&self, address: &Address, stream: TcpStream) -> io::Result<Stream> {
        let Some(certificates) = &self.certificates else {
            return Ok(Stream::Tcp(stream));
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
        Ok(Stream::Tls(Box::new(stream.into())))
    }
}

async fn connect_to_any(addresses: &[SocketAddr]) -> io::Result<TcpStream> {
    let (last, others) = addresses.split_last().ok_or(ErrorKind::NotFound)?;
    for address in others {
        let attempt = tokio::time::timeout(ATTEMPT_TIMEOUT, connect_to(*address));
        if let Ok(Ok(stream)) = attempt.await {
            return Ok(stream);
        }
    }
    connect_to(*last).await
}

async fn connect_to(address: SocketAddr) -> io::Result<TcpStream> {
    let stream = TcpStream::connect(address).await?;
    // Retrying a dead local port, the kernel may pick that very port as ours and join the two.
    if stream.local_addr()? == address {
        return Err(ErrorKind::ConnectionRefused.into());
    }
    Ok(stream)
}

fn server_name(name: &str) -> io::Result<ServerName<'static>> {
    ServerName::try_from(name.to_owned())
        .map_err(|_| io::Error::other(format!("{name:?} is not a valid TLS server name")))
}
