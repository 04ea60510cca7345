//! rustls configurations that follow their files.
//!
//! Each handshake first looks at the files' metadata, which costs far less than the handshake. So
//! a renewed certificate needs no signal, and connections that are already open stay open.

use std::fmt::Display;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};

use crate::config::{ClientTls, Secret, ServerTls, TlsIdentity};
use crate::threads::lock;

pub(crate) type ServerCertificates = Certificates<ServerTls>;

/// Settings that name files, from which a rustls configuration is built.
pub(crate) trait TlsSettings: Clone {
    type Built;
    fn files(&self) -> Vec<&PathBuf>;
    fn build(&self) -> io::Result<Self::Built>;
}

pub(crate) struct Certificates<S: TlsSettings> {
    source: S,
    loaded: Mutex<(Vec<Stamp>, Arc<S::Built>)>,
}

/// Inode, length and modification time. Kubernetes swaps a symbolic link, which changes the inode.
type Stamp = Option<(u64, u64, SystemTime)>;

impl<S: TlsSettings> Certificates<S> {
    pub fn load(source: &S) -> io::Result<Arc<Self>> {
        let loaded = Mutex::new((stamps(source), Arc::new(source.build()?)));
        let source = source.clone();
        Ok(Arc::new(Self { source, loaded }))
    }

    /// Files that are broken, as they are halfway through a renewal, leave the last good ones in use.
    pub(super) fn current(&self) -> Arc<S::Built> {
        let mut loaded = lock(&self.loaded);
        let stamps = stamps(&self.source);
        if stamps != loaded.0 {
            loaded.0 = stamps;
            match self.source.build() {
                Ok(built) => {
                    loaded.1 = Arc::new(built);
                    tracing::info!("reloaded certificates from {:?}", self.source.files());
                }
                Err(error) => tracing::warn!("keeping the previous certificates: {error}"),
            }
        }
        Arc::clone(&loaded.1)
    }
}

fn stamps(source: &impl TlsSettings) -> Vec<Stamp> {
    let stamp = |path: &PathBuf| {
        let metadata = path.metadata().ok()?;
        Some((metadata.ino(), metadata.len(), metadata.modified().ok()?))
    };
    source.files().into_iter().map(stamp).collect()
}

impl TlsSettings for ServerTls {
    type Built = ServerConfig;

    fn files(&self) -> Vec<&PathBuf> {
        let identity = [&self.identity.cert_file, &self.identity.key_file];
        identity.into_iter().chain(&self.client_ca_file).collect()
    }

    fn build(&self) -> io::Result<ServerConfig> {
        let verifier = match &self.client_ca_file {
            Some(path) => WebPkiClientVerifier::builder_with_provider(
                Arc::new(authorities(path)?),
                provider(),
            )
            .build()
            .map_err(|error| unusable(path, error))?,
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let builder = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(io::Error::other)?
            .with_client_cert_verifier(verifier);
        with_identity(&self.identity, |chain, key| {
            builder.with_single_cert(chain, key)
        })
    }
}

impl TlsSettings for ClientTls {
    type Built = ClientConfig;

    fn files(&self) -> Vec<&PathBuf> {
        let identity = self.identity.iter();
        let identity = identity.flat_map(|identity| [&identity.cert_file, &identity.key_file]);
        identity.chain(&self.ca_file).collect()
    }

    fn build(&self) -> io::Result<ClientConfig> {
        let roots = match &self.ca_file {
            Some(path) => authorities(path)?,
            None => system_authorities()?,
        };
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(io::Error::other)?
            .with_root_certificates(roots);
        let mut config = match &self.identity {
            Some(identity) => with_identity(identity, |chain, key| {
                builder.with_client_auth_cert(chain, key)
            })?,
            None => builder.with_no_client_auth(),
        };
        // Sessions are cached by name, and nodes that share a name do not share their tickets.
        config.resumption = rustls::client::Resumption::disabled();
        Ok(config)
    }
}

#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, but spares every install a large C build"
)]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn with_identity<T>(
    identity: &TlsIdentity,
    finish: impl FnOnce(
        Vec<CertificateDer<'static>>,
        PrivateKeyDer<'static>,
    ) -> Result<T, rustls::Error>,
) -> io::Result<T> {
    let (cert_file, key_file) = (&identity.cert_file, &identity.key_file);
    let chain = read_certificates(cert_file)?;
    let key = read_key(key_file, identity.key_password.as_ref())?;
    finish(chain, key).map_err(|error| {
        let cause = format!("cannot be used with {}: {error}", key_file.display());
        unusable(cert_file, cause)
    })
}

/// No parser's own message is passed on, since it can quote a line of the key.
fn read_key(path: &Path, password: Option<&Secret>) -> io::Result<PrivateKeyDer<'static>> {
    const BEGIN: &str = "-----BEGIN ENCRYPTED PRIVATE KEY-----";
    const END: &str = "-----END ENCRYPTED PRIVATE KEY-----";
    let pem = std::fs::read(path).map_err(|error| unusable(path, error))?;
    let text = String::from_utf8_lossy(&pem);
    let encrypted = (text.find(BEGIN).zip(text.find(END)))
        .and_then(|(from, to)| text.get(from..to + END.len()));
    let (Some(encrypted), Some(password)) = (encrypted, password) else {
        let cause = match password {
            Some(_) => {
                "holds no PEM private key that is plain, or encrypted as `openssl pkcs8 -topk8` writes it"
            }
            None => "holds no unencrypted PEM private key",
        };
        return PrivateKeyDer::from_pem_slice(&pem).map_err(|_| unusable(path, cause));
    };
    let decrypt = || {
        let (_, document) = pkcs8::Document::from_pem(encrypted).ok()?;
        let key: pkcs8::EncryptedPrivateKeyInfoRef = document.decode_msg().ok()?;
        key.decrypt(password.expose()).ok()
    };
    let key =
        decrypt().ok_or_else(|| unusable(path, "cannot be decrypted: is its password right?"))?;
    Ok(PrivateKeyDer::Pkcs8(key.as_bytes().to_vec().into()))
}

pub(crate) fn read_certificates(path: &Path) -> io::Result<Vec<CertificateDer<'static>>> {
    let pem = std::fs::read(path).map_err(|error| unusable(path, error))?;
    match CertificateDer::pem_slice_iter(&pem).collect::<Result<Vec<_>, _>>() {
        Ok(chain) if !chain.is_empty() => Ok(chain),
        _ => Err(unusable(path, "holds no valid PEM certificate")),
    }
}

fn authorities(path: &Path) -> io::Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    for certificate in read_certificates(path)? {
        let added = roots.add(certificate);
        added.map_err(|error| unusable(path, error))?;
    }
    Ok(roots)
}

fn system_authorities() -> io::Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    if roots.is_empty() {
        let cause = "this system trusts no certificate authority: set ca_file";
        return Err(io::Error::other(cause));
    }
    Ok(roots)
}

fn unusable(path: &Path, cause: impl Display) -> io::Error {
    io::Error::other(format!("{}: {cause}", path.display()))
}
