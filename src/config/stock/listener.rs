//! Where the Sentinel port listens, whom it serves, and where peers are told to find it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use super::lines::File;
use super::logins;
use super::values::{port, yes_or_no};
use crate::config::address::{Address, Listen, SENTINEL_PORT};
use crate::config::error::Error;
use crate::config::model::{MasterConfig, SentinelConfig};

/// Each of these can move the master, or keep a failover from moving it.
const MOVE_THE_MASTER: [&str; 5] = [
    "publish",
    "sentinel|failover",
    "sentinel|is-master-down-by-addr",
    "sentinel|reset",
    "sentinel|set",
];

pub(super) fn take(
    file: &mut File<'_>,
    tls_port: Option<u16>,
    masters: &[MasterConfig],
) -> Result<SentinelConfig, Error> {
    let (users, credentials) = logins::take(file)?;
    let protected = file.parsed("protected-mode", yes_or_no)?.unwrap_or(false);
    let loopback_only = protected && users.default_has_no_password();
    let uses_ipv6 = |master: &MasterConfig| master.nodes[0].ip().is_some_and(|ip| ip.is_ipv6());
    let ip = match bind(file, loopback_only)? {
        Some(ip) => ip,
        None if loopback_only => Ipv4Addr::LOCALHOST.into(),
        None if masters.iter().any(uses_ipv6) => Ipv6Addr::UNSPECIFIED.into(),
        None => Ipv4Addr::UNSPECIFIED.into(),
    };
    let port = tls_port
        .or(file.parsed("port", port)?)
        .unwrap_or(SENTINEL_PORT);
    if port == 0 {
        return Err(file.error("port 0 needs a tls-port"));
    }
    let listen = SocketAddr::new(ip, port);
    let (announce, announce_port) = announce(file, listen)?;
    let config = SentinelConfig {
        listen,
        announce,
        announce_port,
        credentials,
        users,
        // Sentinel starts without a password, so the file needs no word of consent.
        allow_unauthenticated: true,
        loopback_only,
        ..SentinelConfig::default()
    };
    if let Some(risk) = risk(&config) {
        file.warn(None, risk);
    }
    Ok(config)
}

fn risk(config: &SentinelConfig) -> Option<&'static str> {
    if config.loopback_only {
        return Some(
            "protected-mode with no password: as in Redis 7, only clients on loopback are served, \
             so voters on other hosts are turned away: set requirepass, or protected-mode no",
        );
    }
    let anyone = config.users.anonymous()?;
    let is_exposed = !config.listen.ip().is_loopback();
    (is_exposed && MOVE_THE_MASTER.iter().any(|it| anyone.may_run(it))).then_some(
        "no requirepass is in force: whoever reaches the Sentinel port can move the master",
    )
}

/// Of several addresses, the first that other hosts can reach, if those are served at all.
fn bind(file: &mut File<'_>, loopback_only: bool) -> Result<Option<IpAddr>, Error> {
    let Some(line) = file.all("bind").pop() else {
        return Ok(None);
    };
    // Redis also splits a list that is in one pair of quotes.
    let words = line.arguments.iter().flat_map(|it| it.split_whitespace());
    let ips = words.map(bind_address);
    let ips: Result<Vec<IpAddr>, String> = ips.collect();
    let ips = ips.map_err(|cause| line.error(cause))?;
    let chosen = ips
        .iter()
        .copied()
        .min_by_key(|ip| ip.is_loopback() != loopback_only);
    let chosen = chosen.ok_or_else(|| line.error("expected an address"))?;
    if ips.len() > 1 {
        file.warn(
            Some(&line),
            format!("the Sentinel port has one address: {chosen}"),
        );
    }
    Ok(Some(chosen))
}

fn bind_address(word: &str) -> Result<IpAddr, String> {
    // A leading dash marks an address that the host may lack.
    let host = match word.trim_start_matches('-') {
        "*" => "0.0.0.0",
        "::*" => "::",
        host => host,
    };
    let listen: Listen = Address::checked(host, SENTINEL_PORT)?.to_string().parse()?;
    match listen {
        Listen::Tcp(address) => Ok(address.ip()),
        Listen::Unix(_) => Err("expected an IP address".into()),
    }
}

/// A whole address or, where the host differs from link to link, only a port.
fn announce(
    file: &mut File<'_>,
    listen: SocketAddr,
) -> Result<(Option<Address>, Option<u16>), Error> {
    let port = file.parsed("sentinel announce-port", port)?;
    let port = port.filter(|port| *port != 0).unwrap_or(listen.port());
    let address = |host: &str| {
        (!host.is_empty())
            .then(|| Address::checked(host, port))
            .transpose()
    };
    Ok(
        match file.parsed("sentinel announce-ip", address)?.flatten() {
            None if port == listen.port() => (None, None),
            None if listen.ip().is_unspecified() => (None, Some(port)),
            None => (Some(SocketAddr::new(listen.ip(), port).into()), None),
            announced => (announced, None),
        },
    )
}
