//! `AUTH`, `HELLO`, and the proof that a caller may want before either.

use std::sync::Arc;

use super::client::PortClient;
use super::client_command;
use super::info::REDIS_VERSION;
use super::reply::{Error, Protocol, Reply, Response};
use super::words::is;
use crate::config::{Address, DEFAULT_USER};
use crate::sentinel::proof;

pub(super) fn auth(client: &mut PortClient, arguments: &[&str]) -> Response {
    let config = client.port.config();
    match arguments {
        [_] if config.sentinel.users.default_has_no_password() => Err(Error::new(
            "AUTH <password> called without any password configured for the default user. \
             Are you sure your configuration is correct?",
        )),
        [password] => log_in(client, DEFAULT_USER, password),
        [username, password] => log_in(client, username, password),
        _ => Err(Error::syntax()),
    }
}

fn log_in(client: &mut PortClient, username: &str, password: &str) -> Response {
    let config = client.port.config();
    let Some(user) = config.sentinel.users.log_in(username, password) else {
        let refusal = "WRONGPASS invalid username-password pair or user is disabled.";
        return Err(Error(refusal.to_owned()));
    };
    client.slot.profile.user = Some(Arc::clone(user));
    Ok(Reply::ok())
}

/// `STANDFAST PROVE <user> <challenge>`, for the address that this voter gives in its hellos.
pub(super) fn prove(client: &PortClient, arguments: &[&str]) -> Response {
    let ([username, challenge], Some(local)) = (arguments, client.slot.profile.local_address)
    else {
        return Err(Error::syntax());
    };
    let (config, status) = (client.port.config(), client.port.board.status());
    let (announced, local) = (&status.introduction, Address::from(local));
    let address = Address::new(
        Some(&*announced.host)
            .filter(|host| !host.is_empty())
            .unwrap_or(local.host()),
        Some(announced.port)
            .filter(|port| *port > 0)
            .unwrap_or(local.port()),
    );
    let user = config.sentinel.users.enabled(username);
    let hashes = user.iter().flat_map(|user| user.password_hashes());
    let proofs = hashes.map(|hash| Reply::Bulk(proof::give(hash, challenge, &address)));
    Ok(Reply::Array(proofs.collect()))
}

pub(super) fn hello(client: &mut PortClient, arguments: &[&str]) -> Response {
    let (protocol, options) = match arguments {
        [] => (client.slot.profile.protocol, HelloOptions::default()),
        [version, options @ ..] => (protocol(version)?, HelloOptions::parse(options)?),
    };
    if let Some((username, password)) = options.login {
        log_in(client, username, password)?;
    }
    let profile = &mut client.slot.profile;
    if profile.user.is_none() {
        return Err(Error(
            "NOAUTH HELLO must be called with the client already authenticated, otherwise the \
             HELLO <proto> AUTH <user> <pass> option can be used to authenticate the client and \
             select the RESP protocol version at the same time"
                .to_owned(),
        ));
    }
    if let Some(name) = options.name {
        profile.name = name;
    }
    profile.protocol = protocol;
    Ok(Reply::Map(vec![
        ("server", Reply::bulk("redis")),
        ("version", Reply::bulk(REDIS_VERSION)),
        ("proto", Reply::Integer(protocol as i64)),
        ("id", Reply::count(profile.id)),
        ("mode", Reply::bulk("sentinel")),
        ("modules", Reply::Array(Vec::new())),
    ]))
}

fn protocol(version: &str) -> Result<Protocol, Error> {
    match version.parse::<i64>() {
        Ok(2) => Ok(Protocol::Resp2),
        Ok(3) => Ok(Protocol::Resp3),
        Ok(_) => Err(Error("NOPROTO unsupported protocol version".to_owned())),
        Err(_) => Err(Error::new(
            "Protocol version is not an integer or out of range",
        )),
    }
}

#[derive(Default)]
struct HelloOptions<'a> {
    login: Option<(&'a str, &'a str)>,
    name: Option<String>,
}

impl<'a> HelloOptions<'a> {
    fn parse(mut words: &[&'a str]) -> Result<Self, Error> {
        let mut options = Self::default();
        loop {
            words = match words {
                [] => return Ok(options),
                [option, username, password, rest @ ..] if is(option, "auth") => {
                    options.login = Some((username, password));
                    rest
                }
                [option, name, rest @ ..] if is(option, "setname") => {
                    options.name = Some(client_command::label("Client names", name)?);
                    rest
                }
                [option, ..] => {
                    let message = format!("Syntax error in HELLO option '{option}'");
                    return Err(Error::new(message));
                }
            };
        }
    }
}
