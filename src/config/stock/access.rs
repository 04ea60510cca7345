//! Who may reach the Sentinel port, and how: the passwords, users and TLS of a `sentinel.conf`.

use std::path::Path;

use super::lines::{File, Line};
use super::{port, yes_or_no};
use crate::config::{ClientTls, Credentials, Error, Identity, PeerTls, Secret, ServerTls};

const DEFAULT_USER: &str = "default";
const ONE_LOGIN: &str = "standfast has one login, for its clients and for its peers";

/// Stock Sentinel can accept many logins and present yet another. That is refused here, because
/// dropping one silently would lock someone out.
pub(super) fn credentials(file: &mut File<'_>) -> Result<Option<Credentials>, Error> {
    let required = text(file, "requirepass")?;
    let presented = text(file, "sentinel sentinel-pass")?;
    let username = text(file, "sentinel sentinel-user")?.filter(|name| name != DEFAULT_USER);
    let users = file.all("user");
    let conflict = match (&username, &presented, &required) {
        (Some(_), None, _) => Some("sentinel-user needs sentinel-pass"),
        (Some(_), ..) if !users.iter().any(disables_default) => {
            Some("sentinel-user needs `user default off`")
        }
        (None, Some(presented), Some(required)) if presented != required => {
            Some("sentinel-pass and requirepass differ")
        }
        (None, Some(_), None) if users.is_empty() => Some("sentinel-pass needs requirepass"),
        _ => None,
    };
    if let Some(conflict) = conflict {
        return Err(file.error(None, format!("{conflict}: {ONE_LOGIN}")));
    }
    let password = presented.or(required).map(Secret::new);
    let credentials = password.map(|password| Credentials { username, password });
    for user in &users {
        let checked = check_user(user, credentials.as_ref());
        checked.map_err(|cause| file.error(Some(user), format!("{cause}: {ONE_LOGIN}")))?;
    }
    Ok(credentials)
}

/// An empty value is how Redis writes "not set".
fn text(file: &mut File<'_>, directive: &str) -> Result<Option<String>, Error> {
    let value = file.parsed(directive, |word| Ok(word.to_owned()))?;
    Ok(value.filter(|value| !value.is_empty()))
}

fn has_rule(user: &Line, rule: &str) -> bool {
    let mut rules = user.arguments.iter().skip(1);
    rules.any(|word| word.eq_ignore_ascii_case(rule))
}

fn disables_default(user: &Line) -> bool {
    user.arguments
        .first()
        .is_some_and(|name| name == DEFAULT_USER)
        && !has_rule(user, "on")
}

/// Sentinel writes `user` lines itself, with passwords as hashes. They must describe our login.
fn check_user(user: &Line, login: Option<&Credentials>) -> Result<(), String> {
    let name = user.arguments.first().ok_or("expected a name")?;
    let own = login.and_then(|login| login.username.as_deref());
    let mut passwords = user.arguments.iter().filter_map(|it| it.strip_prefix('>'));
    let is_ours = |text: &str| login.is_some_and(|it| it.password.matches(text.as_bytes()));
    let (is_own, enabled) = (name == own.unwrap_or(DEFAULT_USER), has_rule(user, "on"));
    if !is_own && !enabled {
        Ok(())
    } else if !is_own {
        Err(format!("{name:?} could no longer log in"))
    } else if !enabled || has_rule(user, "nopass") != login.is_none() || !passwords.all(is_ours) {
        Err("this line and requirepass or sentinel-pass must give the same password".into())
    } else {
        Ok(())
    }
}

/// The TLS port and its settings, which also serve towards the nodes.
pub(super) fn tls(file: &mut File<'_>, directory: &Path) -> Result<Option<(u16, PeerTls)>, Error> {
    let port = file.parsed("tls-port", port)?.filter(|port| *port != 0);
    let outgoing = file.parsed("tls-replication", yes_or_no)?.unwrap_or(false);
    let port = match (port, outgoing) {
        (None, false) => return Ok(None),
        (Some(port), true) => port,
        _ => {
            let cause = "give both tls-port and `tls-replication yes`, or neither: \
                         voters use TLS in both directions or not at all";
            return Err(file.error(None, cause));
        }
    };
    let mut path = |directive| {
        let path = file.parsed(directive, |word| Ok(directory.join(word)))?;
        path.ok_or_else(|| file.error(None, format!("tls-port needs {directive}")))
    };
    let (identity, ca_file) = (
        Identity {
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

fn client_identity(file: &mut File<'_>, directory: &Path) -> Result<Option<Identity>, Error> {
    let mut path = |directive| file.parsed(directive, |word| Ok(directory.join(word)));
    let files = path("tls-client-cert-file")?.zip(path("tls-client-key-file")?);
    Ok(files.map(|(cert_file, key_file)| Identity {
        cert_file,
        key_file,
    }))
}
