//! Addresses to connect to and to listen on.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::error::Invalid;

pub(crate) const REDIS_PORT: u16 = 6379;
pub(crate) const SENTINEL_PORT: u16 = 26379;
pub(crate) const ADMIN_PORT: u16 = 9379;

/// The longest name that DNS can carry.
const HOST_BYTES_MAX: usize = 253;

/// A host, by IP address or by name, and a port. Two spellings of one IP address, or of one name,
/// compare equal.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct Address {
    host: Arc<str>,
    port: u16,
}

impl Address {
    /// Takes an IPv6 address without brackets. For a host that a stranger sent, use
    /// [`Address::checked`].
    pub fn new(host: impl AsRef<str>, port: u16) -> Self {
        let host = match host.as_ref().parse::<IpAddr>() {
            Ok(ip) => ip.to_canonical().to_string(),
            Err(_) => host.as_ref().to_ascii_lowercase(),
        };
        let host = host.into();
        Self { host, port }
    }

    /// Refuses port 0, and a host that is neither an IP address nor a plausible name.
    pub fn checked(host: &str, port: u16) -> Result<Self, String> {
        let in_name = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
        let is_name = (1..=HOST_BYTES_MAX).contains(&host.len()) && host.bytes().all(in_name);
        if !is_name && host.parse::<Ipv6Addr>().is_err() {
            return Err("the host is neither an IP address nor a name".into());
        }
        if port == 0 {
            return Err(PORT_RANGE.into());
        }
        Ok(Self::new(host, port))
    }

    /// Like `parse`, but the port may be left out.
    pub fn parse_or_port(text: &str, port: u16) -> Result<Self, String> {
        let (host, given) = split(text)?;
        Self::checked(host, given.unwrap_or(port))
    }

    pub fn host(&self) -> &str {
        &self.host
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// `None` for a name.
    pub fn ip(&self) -> Option<IpAddr> {
        self.host.parse().ok()
    }
}

const PORT_RANGE: &str = "the port must be a number from 1 to 65535";

/// Errors do not quote the text, which may be a URL with a password in it.
fn split(text: &str) -> Result<(&str, Option<u16>), String> {
    let (host, port) = match text.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((host, "")) => (host, None),
        Some((host, rest)) => (host, Some(rest.strip_prefix(':').ok_or(PORT_RANGE)?)),
        None if text.contains('/') => return Err("expected host:port".into()),
        None if text.matches(':').count() > 1 => {
            return Err("put an IPv6 address in brackets, as in [::1]:6379".into());
        }
        None => text
            .split_once(':')
            .map_or((text, None), |(host, port)| (host, Some(port))),
    };
    let port = port.map(str::parse).transpose().map_err(|_| PORT_RANGE)?;
    Ok((host, port))
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (host, port) = split(text)?;
        Self::checked(host, port.ok_or("expected host:port")?)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host.contains(':') {
            write!(formatter, "[{}]:{}", self.host, self.port)
        } else {
            write!(formatter, "{}:{}", self.host, self.port)
        }
    }
}

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Self {
        Self::new(address.ip().to_string(), address.port())
    }
}

impl TryFrom<String> for Address {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Address> for String {
    fn from(address: Address) -> Self {
        address.to_string()
    }
}

/// Where a listener binds: `host:port`, a bare port on loopback, or `unix:PATH`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Listen {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

impl Listen {
    pub fn loopback(port: u16) -> Self {
        Self::Tcp((Ipv4Addr::LOCALHOST, port).into())
    }

    pub(super) fn for_peers(&self, key: &'static str) -> Result<SocketAddr, Invalid> {
        match self {
            Self::Tcp(address) => Ok(*address),
            Self::Unix(_) => Err(Invalid::new(key, "peers need a TCP address")),
        }
    }

    pub(super) fn within(self, directory: &Path) -> Self {
        match self {
            Self::Unix(path) => Self::Unix(directory.join(path)),
            tcp @ Self::Tcp(_) => tcp,
        }
    }
}

impl FromStr for Listen {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Some(path) = text.strip_prefix("unix:") {
            return match path {
                "" => Err("expected a path after unix:".into()),
                path => Ok(Self::Unix(path.into())),
            };
        }
        if text.starts_with(['/', '.']) {
            return Err("write a Unix socket as unix:PATH".into());
        }
        if let Some(port) = text.strip_prefix(':').filter(|port| !port.contains(':')) {
            return Err(format!(
                "write {port} for loopback, or 0.0.0.0:{port} for every interface"
            ));
        }
        let address: Address = if text.bytes().all(|byte| byte.is_ascii_digit()) {
            format!("127.0.0.1:{text}").parse()?
        } else {
            text.parse()?
        };
        let found = (address.host(), address.port()).to_socket_addrs();
        let found = found.map_err(|error| format!("cannot resolve {address}: {error}"))?;
        // `localhost` has both kinds, and most clients try IPv4.
        let preferred = found.min_by_key(SocketAddr::is_ipv6);
        preferred
            .map(Self::Tcp)
            .ok_or_else(|| format!("{address} has no IP address"))
    }
}

impl fmt::Display for Listen {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(formatter),
            Self::Unix(path) => write!(formatter, "unix:{}", path.display()),
        }
    }
}
