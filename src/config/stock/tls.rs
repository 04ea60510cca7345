//! The TLS settings of a `sentinel.conf`.

use std::path::Path;

use super::lines::File;
use super::values::{port, yes_or_no};
use crate::config::error::Error;
use crate::config::secret::Secret;
use crate::config::tls::{ClientTls, PeerTls, ServerTls, TlsIdentity};

/// The TLS port, if there is one, and the settings. `tls-replication` has them serve towards nodes and voters.
pub(super) fn take(
    file: &mut File<'_>,
    directory: &Path,
) -> Result<(Option<u16>, Option<PeerTls>), Error> {
    let port = file.parsed("tls-port", port)?.filter(|port| *port != 0);
    let is_outgoing = file.parsed("tls-replication", yes_or_no)?.unwrap_or(false);
    if port.is_none() && !is_outgoing {
        return Ok((None, None));
    }
    let own = identity(file, directory, "tls")?;
    let own = own.ok_or_else(|| file.error("TLS needs tls-cert-file and tls-key-file"))?;
    let demanded = |word: &str| Ok(!word.eq_ignore_ascii_case("optional") && yes_or_no(word)?);
    let mutual = file.parsed("tls-auth-clients", demanded)?.unwrap_or(true);
    let ca_file = file.parsed("tls-ca-cert-file", |word| Ok(directory.join(word)))?;
    if ca_file.is_none() && (mutual || is_outgoing) {
        return Err(file.error("tls-auth-clients and tls-replication need tls-ca-cert-file"));
    }
    if is_outgoing {
        let difference = "unlike Sentinel, standfast checks that each certificate names the host that presents it";
        file.warn(None, difference);
    }
    let tls = PeerTls {
        client: ClientTls {
            ca_file: ca_file.clone(),
            identity: identity(file, directory, "tls-client")?.or(Some(own.clone())),
            server_name: None,
        },
        server: ServerTls {
            identity: own,
            client_ca_file: ca_file.filter(|_| mutual),
        },
        is_outgoing,
        is_incoming: false,
    };
    Ok((port, Some(tls)))
}

fn identity(
    file: &mut File<'_>,
    directory: &Path,
    prefix: &str,
) -> Result<Option<TlsIdentity>, Error> {
    let mut value = |name| file.parsed(&format!("{prefix}-{name}"), |word| Ok(word.to_owned()));
    let (files, password) = (
        value("cert-file")?.zip(value("key-file")?),
        value("key-file-pass")?,
    );
    Ok(files.map(|(cert_file, key_file)| TlsIdentity {
        cert_file: directory.join(cert_file),
        key_file: directory.join(key_file),
        key_password: password.map(Secret::new),
    }))
}
