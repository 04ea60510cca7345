//! The TLS settings of a `sentinel.conf`.

use std::path::Path;

use super::lines::File;
use super::values::{port, yes_or_no};
use crate::config::error::Error;
use crate::config::tls::{ClientTls, PeerTls, ServerTls, TlsIdentity};

/// The TLS port and its settings, which also serve towards the nodes.
pub(super) fn take(file: &mut File<'_>, directory: &Path) -> Result<Option<(u16, PeerTls)>, Error> {
    let port = file.parsed("tls-port", port)?.filter(|port| *port != 0);
    let outgoing = file.parsed("tls-replication", yes_or_no)?.unwrap_or(false);
    let port = match (port, outgoing) {
        (None, false) => return Ok(None),
        (Some(port), true) => port,
        _ => {
            let cause = "give both tls-port and `tls-replication yes`, or neither: \
                         voters use TLS in both directions or not at all";
            return Err(file.error(cause));
        }
    };
    let mut path = |directive| {
        let path = file.parsed(directive, |word| Ok(directory.join(word)))?;
        path.ok_or_else(|| file.error(format!("tls-port needs {directive}")))
    };
    let (identity, ca_file) = (
        TlsIdentity {
            cert_file: path("tls-cert-file")?,
            key_file: path("tls-key-file")?,
        },
        path("tls-ca-cert-file")?,
    );
    let client = ClientTls {
        ca_file: Some(ca_file.clone()),
        identity: Some(client_identity(file, directory)?.unwrap_or_else(|| identity.clone())),
        server_name: None,
    };
    let demanded = |word: &str| Ok(!word.eq_ignore_ascii_case("optional") && yes_or_no(word)?);
    let mutual = file.parsed("tls-auth-clients", demanded)?.unwrap_or(true);
    let client_ca_file = mutual.then_some(ca_file);
    let server = ServerTls {
        identity,
        client_ca_file,
    };
    file.warn(
        None,
        "only tls-port is served, and unlike Sentinel standfast checks that each \
         certificate names the host that presents it",
    );
    Ok(Some((port, PeerTls { client, server })))
}

fn client_identity(file: &mut File<'_>, directory: &Path) -> Result<Option<TlsIdentity>, Error> {
    let mut path = |directive| file.parsed(directive, |word| Ok(directory.join(word)));
    let files = path("tls-client-cert-file")?.zip(path("tls-client-key-file")?);
    Ok(files.map(|(cert_file, key_file)| TlsIdentity {
        cert_file,
        key_file,
    }))
}
