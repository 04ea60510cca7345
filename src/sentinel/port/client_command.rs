//! The `CLIENT` command.

use std::net::SocketAddr;
use std::slice;

use super::client::PortClient;
use super::clients::Profile;
use super::limits::NAME_BYTES_MAX;
use super::reply::{Error, Reply, Response};
use super::words::{integer, is};

pub(super) fn run(client: &mut PortClient, subcommand: &str, arguments: &[&str]) -> Response {
    let profile = &mut client.slot.profile;
    match (subcommand, arguments) {
        ("getname", _) if profile.name.is_empty() => Ok(Reply::Null),
        ("getname", _) => Ok(Reply::bulk(&profile.name)),
        ("help", _) => Ok(help()),
        ("id", _) => Ok(Reply::count(profile.id)),
        ("info", _) => Ok(describe(slice::from_ref(profile))),
        ("kill", [address]) => kill_address(client, address),
        ("kill", _) => kill(client, arguments).map(Reply::count),
        ("list", _) => list(client, arguments),
        // Only clients that have not authenticated are ever evicted.
        ("no-evict", [mode]) if is(mode, "on") || is(mode, "off") => Ok(Reply::ok()),
        ("setinfo", [attribute, value]) => set_info(profile, attribute, value),
        ("setname", [name]) => {
            profile.name = label("Client names", name)?;
            Ok(Reply::ok())
        }
        _ => Err(Error::syntax()),
    }
}

/// Text that a client attaches to itself must stay one field of `CLIENT LIST`.
pub(super) fn label(what: &str, text: &str) -> Result<String, Error> {
    if !text.bytes().all(|byte| byte.is_ascii_graphic()) {
        let message = format!("{what} cannot contain spaces, newlines or special characters.");
        return Err(Error::new(message));
    }
    if text.len() > NAME_BYTES_MAX {
        let message = format!("{what} cannot be longer than {NAME_BYTES_MAX} bytes.");
        return Err(Error::new(message));
    }
    Ok(text.to_owned())
}

fn set_info(profile: &mut Profile, attribute: &str, value: &str) -> Response {
    let field = match attribute.to_ascii_lowercase().as_str() {
        "lib-name" => &mut profile.library,
        "lib-ver" => &mut profile.library_version,
        _ => return Err(Error::new(format!("Unrecognized option '{attribute}'"))),
    };
    *field = label(attribute, value)?;
    Ok(Reply::ok())
}

fn list(client: &PortClient, arguments: &[&str]) -> Response {
    client.slot.share();
    let filter = match arguments {
        [] => Filter::default(),
        [option, _] if is(option, "type") => Filter::parse(arguments)?,
        [option, ids @ ..] if is(option, "id") && !ids.is_empty() => Filter {
            ids: ids.iter().map(|id| integer(id)).collect::<Result<_, _>>()?,
            ..Filter::default()
        },
        _ => return Err(Error::syntax()),
    };
    let clients = client.port.clients.list(|other| filter.accepts(other));
    Ok(describe(&clients))
}

fn kill_address(client: &PortClient, address: &str) -> Response {
    match kill(client, &["addr", address, "skipme", "no"])? {
        0 => Err(Error::new("No such client")),
        _ => Ok(Reply::ok()),
    }
}

fn kill(client: &PortClient, arguments: &[&str]) -> Result<usize, Error> {
    let filter = Filter::parse(arguments)?;
    let is_spared = |other: &Profile| !filter.includes_self && other.id == client.slot.profile.id;
    let clients = &client.port.clients;
    let doomed = clients.list(|other| filter.accepts(other) && !is_spared(other));
    // A user whom a reload has removed may still have clients.
    let config = client.port.config();
    if let Some(user) = filter.user
        && doomed.is_empty()
        && config.sentinel.users.names().all(|name| name != user)
    {
        return Err(Error::new(format!("No such user '{user}'")));
    }
    for client in &doomed {
        client.dismissal.notify_one();
    }
    Ok(doomed.len())
}

#[derive(Default)]
struct Filter<'a> {
    ids: Vec<u64>,
    address: Option<&'a str>,
    local_address: Option<&'a str>,
    kind: Option<String>,
    user: Option<&'a str>,
    includes_self: bool,
}

impl<'a> Filter<'a> {
    fn parse(words: &[&'a str]) -> Result<Self, Error> {
        let mut filter = Self::default();
        for pair in words.chunks(2) {
            match (pair[0].to_ascii_lowercase().as_str(), &pair[1..]) {
                ("id", [id]) => filter.ids = vec![integer(id)?],
                ("addr", [address]) => filter.address = Some(address),
                ("laddr", [address]) => filter.local_address = Some(address),
                ("type", [kind]) => filter.kind = Some(client_kind(kind)?),
                ("user", [user]) => filter.user = Some(user),
                ("skipme", [answer]) if is(answer, "yes") => filter.includes_self = false,
                ("skipme", [answer]) if is(answer, "no") => filter.includes_self = true,
                _ => return Err(Error::syntax()),
            }
        }
        Ok(filter)
    }

    fn accepts(&self, client: &Profile) -> bool {
        let is_at = |wanted: Option<&str>, actual| wanted.is_none_or(|at| at == show(actual));
        let kind = if client.is_subscriber() {
            "pubsub"
        } else {
            "normal"
        };
        (self.ids.is_empty() || self.ids.contains(&client.id))
            && is_at(self.address, client.address)
            && is_at(self.local_address, client.local_address)
            && self.user.is_none_or(|wanted| wanted == client.user_name())
            && self.kind.as_ref().is_none_or(|wanted| wanted == kind)
    }
}

fn client_kind(word: &str) -> Result<String, Error> {
    let kind = word.to_ascii_lowercase();
    match kind.as_str() {
        "normal" | "pubsub" | "master" | "primary" | "replica" | "slave" => Ok(kind),
        _ => Err(Error::new(format!("Unknown client type '{word}'"))),
    }
}

fn describe(clients: &[Profile]) -> Reply {
    Reply::Text(clients.iter().map(line).collect())
}

fn line(client: &Profile) -> String {
    format!(
        "id={} addr={} laddr={} name={} age={} idle={} flags={} db=0 sub={} psub={} multi=-1 \
         cmd={} user={} resp={} lib-name={} lib-ver={}\n",
        client.id,
        show(client.address),
        show(client.local_address),
        client.name,
        client.connected.elapsed().as_secs(),
        client.last_active.elapsed().as_secs(),
        if client.is_subscriber() { 'P' } else { 'N' },
        client.channels,
        client.patterns,
        client.last_command,
        client.user_name(),
        client.protocol as u8,
        client.library,
        client.library_version,
    )
}

/// A client has no address to show until its TLS handshake is over.
fn show(address: Option<SocketAddr>) -> String {
    address.map_or_else(|| "?:0".to_owned(), |address| address.to_string())
}

fn help() -> Reply {
    Reply::help(&[
        "CLIENT <subcommand> [<arg> ...]. Subcommands are:",
        "GETNAME | ID | INFO",
        "    Describe this connection.",
        "KILL <address> | KILL (ID|ADDR|LADDR|TYPE|USER|SKIPME) <value> [...]",
        "    Close connections to the Sentinel port.",
        "LIST [TYPE <type> | ID <id> ...]",
        "    Describe the connections to the Sentinel port.",
        "NO-EVICT (ON|OFF)",
        "    Accepted: a client that has authenticated is never evicted.",
        "SETINFO (LIB-NAME|LIB-VER) <value> | SETNAME <name>",
        "    Label this connection.",
    ])
}
