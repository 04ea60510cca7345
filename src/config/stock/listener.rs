//! Where the Sentinel port listens, whom it serves, and where peers are told to find it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use super::lines::File;
use super::logins;
use super::values::{port, yes_or_no};
use crate::config::address::{Address, Listen, SENTINEL_PORT};
use crate::config::error::Error;
use crate::config::model::{MasterConfig, PortSocket, SentinelConfig};
use crate::config::tls::PeerTls;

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
    tls: Option<PeerTls>,
    masters: &[MasterConfig],
) -> Result<SentinelConfig, Error> {
    let (users, credentials) = logins::take(file)?;
    let protected = file.parsed("protected-mode", yes_or_no)?.unwrap_or(false);
    let loopback_only = protected && users.default_has_no_password();
    let uses_ipv6 = |master: &MasterConfig| master.nodes[0].ip().is_some_and(|ip| ip.is_ipv6());
    let (v4, v6) = match loopback_only {
        true => (Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()),
        false => (Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into()),
    };
    let ips = match bind(file, loopback_only)? {
        Some(ips) => ips,
        None if !loopback_only && masters.iter().any(uses_ipv6) => vec![(v6, false)],
        None => vec![(v4, false), (v6, true)],
    };
    let ports = ports(
        file,
        tls_port,
        tls.as_ref().is_some_and(|tls| tls.is_outgoing),
    )?;
    let on_each_ip = |(port, has_tls)| {
        ips.iter().map(move |&(ip, is_optional)| PortSocket {
            address: SocketAddr::new(ip, port),
            has_tls,
            is_optional,
        })
    };
    let mut also_listen = Vec::from_iter(ports.into_iter().flat_map(on_each_ip));
    let PortSocket {
        address: listen,
        has_tls: is_incoming,
        ..
    } = also_listen.remove(0);
    let (announce, announce_port) = announce(file, listen)?;
    let config = SentinelConfig {
        listen,
        also_listen,
        tls: tls.map(|tls| PeerTls { is_incoming, ..tls }),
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
    let others = config.also_listen.iter().map(|it| it.address);
    let is_exposed = others
        .chain([config.listen])
        .any(|it| !it.ip().is_loopback());
    (is_exposed && MOVE_THE_MASTER.iter().any(|it| anyone.may_run(it))).then_some(
        "no requirepass is in force: whoever reaches the Sentinel port can move the master",
    )
}

/// Each with whether it has TLS. The first is the one that peers are told.
fn ports(
    file: &mut File<'_>,
    tls_port: Option<u16>,
    dials_with_tls: bool,
) -> Result<Vec<(u16, bool)>, Error> {
    // Beside TLS in both directions, a plain port that the file does not name would be a surprise.
    let default = (tls_port.is_none() || !dials_with_tls).then_some(SENTINEL_PORT);
    let plain = file.parsed("port", port)?.or(default);
    let plain = plain.filter(|port| *port != 0 && Some(*port) != tls_port);
    let mut ports = Vec::from_iter(
        (plain.map(|it| (it, false)).into_iter()).chain(tls_port.map(|it| (it, true))),
    );
    ports.sort_by_key(|(_, has_tls)| *has_tls != dials_with_tls);
    match ports.is_empty() {
        true => Err(file.error("port 0 needs a tls-port")),
        false => Ok(ports),
    }
}

/// Each address with whether the host may lack it. The first is one that other hosts can reach, if those are
/// served at all.
fn bind(file: &mut File<'_>, loopback_only: bool) -> Result<Option<Vec<(IpAddr, bool)>>, Error> {
    let Some(line) = file.all("bind").pop() else {
        return Ok(None);
    };
    // Redis also splits a list that is in one pair of quotes.
    let words = line.arguments.iter().flat_map(|it| it.split_whitespace());
    let ips = words.map(|word| Ok((bind_address(word)?, word.starts_with('-'))));
    let mut ips = (ips.collect::<Result<Vec<_>, String>>()).map_err(|cause| line.error(cause))?;
    let is_v6_wildcard = |ip: IpAddr| ip.is_ipv6() && ip.is_unspecified();
    ips.sort_by_key(|&(ip, is_optional)| {
        (
            is_optional,
            ip.is_loopback() != loopback_only,
            is_v6_wildcard(ip),
            !ip.is_unspecified(),
        )
    });
    // A wildcard serves its family's other addresses, which could not be bound beside it. The first socket's
    // `::` serves both families.
    let first = ips
        .first()
        .ok_or_else(|| line.error("expected an address"))?
        .0;
    let mut served: Vec<(IpAddr, bool)> = Vec::new();
    for (ip, is_optional) in ips {
        let is_alike = |other: &IpAddr| other.is_ipv6() == ip.is_ipv6();
        let overlaps = |(other, _): &(IpAddr, _)| {
            *other == ip || is_alike(other) && (other.is_unspecified() || ip.is_unspecified())
        };
        if served.is_empty() || !is_v6_wildcard(first) && !served.iter().any(overlaps) {
            served.push((ip, is_optional));
        }
    }
    Ok(Some(served))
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
