//! Which certificate files each kind of link uses. `net` reads them.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::error::Invalid;
use super::scalar::Scalar;
use super::secret::Secret;

/// A certificate chain and its private key, both PEM.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct TlsIdentity {
    pub cert_file: PathBuf,
    pub key_file: PathBuf,
    /// Only a `sentinel.conf` can give one.
    pub key_password: Option<Secret>,
}

/// For connections that we open.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct ClientTls {
    /// `None` trusts the system's roots.
    pub ca_file: Option<PathBuf>,
    pub identity: Option<TlsIdentity>,
    /// The name to verify, in place of the host connected to.
    pub server_name: Option<String>,
}

/// For connections that we accept.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ServerTls {
    pub identity: TlsIdentity,
    /// If set, every client needs a certificate from this authority.
    pub client_ca_file: Option<PathBuf>,
}

/// Peers both open and accept connections.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct PeerTls {
    pub client: ClientTls,
    pub server: ServerTls,
    /// A `sentinel.conf` can ask for TLS in one direction alone.
    pub is_outgoing: bool,
    pub is_incoming: bool,
}

/// `[master.tls]`
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table, [master.tls]")]
pub(super) struct ClientTable {
    ca_file: Option<PathBuf>,
    cert_file: Option<PathBuf>,
    key_file: Option<PathBuf>,
    server_name: Option<String>,
}

impl ClientTable {
    pub fn resolve(self, directory: &Path) -> Result<ClientTls, Invalid> {
        let identity = match (self.cert_file, self.key_file) {
            (Some(cert), Some(key)) => Some(identity(directory, &cert, &key)),
            (Some(_), None) => return Err(Invalid::new("cert_file", "needs key_file")),
            (None, Some(_)) => return Err(Invalid::new("key_file", "needs cert_file")),
            (None, None) => None,
        };
        Ok(ClientTls {
            ca_file: self.ca_file.map(|path| directory.join(path)),
            identity,
            server_name: self.server_name,
        })
    }
}

/// `[master.listen_tls]`
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table, [master.listen_tls]")]
pub(super) struct ServerTable {
    cert_file: PathBuf,
    key_file: PathBuf,
    client_ca_file: Option<PathBuf>,
}

impl ServerTable {
    pub fn resolve(self, directory: &Path) -> ServerTls {
        ServerTls {
            identity: identity(directory, &self.cert_file, &self.key_file),
            client_ca_file: self.client_ca_file.map(|path| directory.join(path)),
        }
    }
}

/// `[sentinel.tls]`
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table, [sentinel.tls]")]
pub(super) struct PeerTable {
    ca_file: PathBuf,
    cert_file: PathBuf,
    key_file: PathBuf,
    server_name: Option<String>,
    require_client_cert: Option<Scalar<bool>>,
}

impl PeerTable {
    pub fn resolve(self, directory: &Path) -> PeerTls {
        let identity = identity(directory, &self.cert_file, &self.key_file);
        let ca_file = directory.join(self.ca_file);
        let mutual = self.require_client_cert.is_none_or(|required| required.0);
        PeerTls {
            is_outgoing: true,
            is_incoming: true,
            server: ServerTls {
                identity: identity.clone(),
                client_ca_file: mutual.then(|| ca_file.clone()),
            },
            client: ClientTls {
                ca_file: Some(ca_file),
                identity: Some(identity),
                server_name: self.server_name,
            },
        }
    }
}

fn identity(directory: &Path, cert_file: &Path, key_file: &Path) -> TlsIdentity {
    TlsIdentity {
        cert_file: directory.join(cert_file),
        key_file: directory.join(key_file),
        key_password: None,
    }
}
