//! Which Sentinel port a command talks to, and the questions that several commands ask there.

use std::io;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::de::DeserializeOwned;

use crate::cli::connection::Connection;
use crate::cli::error::CliError;
use crate::config::{
    self, Address, Credentials, DEFAULT_FILE, LoadError, SENTINEL_PASSWORD, SENTINEL_PORT, Secret,
    SentinelConfig,
};
use crate::net::Connector;
use crate::resp::codec::{Frame, items, text};
use crate::sentinel::EVENTS_CHANNEL;
use crate::status::{Event, MasterStatus, Status};

#[derive(clap::Args)]
#[command(next_help_heading = "Whom to ask (password: the file's, or STANDFAST_SENTINEL_PASSWORD)")]
pub(super) struct PortArgs {
    /// The file that the proxy runs with, for its address, password and TLS [default: proxy.toml, if there is one]
    #[arg(short, long, env = "STANDFAST_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// A Sentinel port, in place of the file's [default: 127.0.0.1:26379]
    #[arg(long, env = "STANDFAST_SENTINEL_LISTEN", value_name = "ADDRESS", value_parser = port_address)]
    sentinel: Option<Address>,
    /// The user that goes with STANDFAST_SENTINEL_PASSWORD
    #[arg(long, env = "STANDFAST_SENTINEL_USERNAME", value_name = "USER")]
    user: Option<String>,
}

fn port_address(text: &str) -> Result<Address, String> {
    match text.parse() {
        Ok(port) => Address::checked("127.0.0.1", port),
        Err(_) => Address::parse_or_port(text, SENTINEL_PORT),
    }
}

impl PortArgs {
    pub async fn connect(&self) -> Result<RemotePort, CliError> {
        let config = self.load()?;
        let from_environment = std::env::var(SENTINEL_PASSWORD).map(|password| Credentials {
            username: self.user.clone(),
            password: Secret::new(password),
        });
        let usage = |error: io::Error| CliError::Usage(error.to_string());
        // A file may have several users, so one that is asked for by name comes first.
        let logins = match from_environment {
            Ok(named) if self.user.is_some() => vec![named],
            unnamed => {
                let first = config.own_login().or(unnamed.ok());
                Vec::from_iter(first.into_iter().chain(config.previous_credentials.clone()))
            }
        };
        let access = PortAccess {
            own_connector: Connector::for_own_port(&config).map_err(usage)?,
            connector: Connector::for_voters(&config).map_err(usage)?,
            own: self.address_in(config),
            logins,
        };
        access.clone().open(access.own).await
    }

    pub fn address(&self) -> Result<Address, CliError> {
        Ok(self.address_in(self.load()?))
    }

    fn load(&self) -> Result<SentinelConfig, CliError> {
        let default = Some(Path::new(DEFAULT_FILE)).filter(|path| path.exists());
        Ok(match self.config.as_deref().or(default) {
            Some(path) => config::load(path).map_err(LoadError::from)?.0.sentinel,
            None => SentinelConfig::default(),
        })
    }

    fn address_in(&self, mut config: SentinelConfig) -> Address {
        let Some(given) = &self.sentinel else {
            return config.own_address();
        };
        // The variable is shared with `run`, so it may hold a wildcard.
        let Some(wildcard) = given.ip().filter(IpAddr::is_unspecified) else {
            return given.clone();
        };
        config.listen = (wildcard, given.port()).into();
        config.own_address()
    }
}

/// How to connect and log in. A `sentinel.conf` can have TLS for its own port alone, or for the other voters'.
#[derive(Clone)]
struct PortAccess {
    own: Address,
    own_connector: Connector,
    connector: Connector,
    logins: Vec<Credentials>,
}

impl PortAccess {
    async fn open(self, address: Address) -> Result<RemotePort, CliError> {
        let connector = if address == self.own {
            &self.own_connector
        } else {
            &self.connector
        };
        let opened = Connection::open(connector, &address, &self.logins).await;
        Ok(RemotePort {
            connection: opened.map_err(|error| unreachable(&address, &error))?,
            access: self,
            address,
        })
    }
}

pub(super) fn which_master(status: &Status) -> CliError {
    let names: Vec<&str> = status.masters.iter().map(|it| it.name.as_str()).collect();
    CliError::Usage(format!("give --master, one of: {}", names.join(", ")))
}

pub(super) fn unreachable(address: &Address, error: &io::Error) -> CliError {
    let cause = match error.kind() {
        io::ErrorKind::PermissionDenied => {
            format!("{error} Give the proxy's file with --config, or set {SENTINEL_PASSWORD}")
        }
        _ => error.to_string(),
    };
    let address = address.clone();
    CliError::Unreachable { address, cause }
}

/// An open connection to a Sentinel port.
pub(super) struct RemotePort {
    pub address: Address,
    access: PortAccess,
    connection: Connection,
}

impl RemotePort {
    /// Connects to another Sentinel port in the same way.
    pub async fn open(&self, address: &Address) -> Result<Self, CliError> {
        self.access.clone().open(address.clone()).await
    }

    /// How long each later command may take.
    pub fn set_patience(&mut self, patience: Duration) {
        self.connection.set_patience(patience);
    }

    /// The inner error is the text of a refusal.
    pub async fn call(&mut self, words: &[&str]) -> Result<Result<Frame, String>, CliError> {
        let error = match self.connection.call(words).await {
            Ok(Frame::Error(refusal)) if refusal.starts_with("NOAUTH") => {
                io::Error::new(io::ErrorKind::PermissionDenied, &*refusal)
            }
            Ok(Frame::Error(refusal)) => return Ok(Err(refusal.to_string())),
            Ok(frame) => return Ok(Ok(frame)),
            Err(error) => error,
        };
        Err(unreachable(&self.address, &error))
    }

    pub async fn status(&mut self) -> Result<Status, CliError> {
        self.fetch(&["STATUS"]).await
    }

    /// With only the master that `--master` names, if it was given.
    pub async fn status_of(&mut self, name: Option<&str>) -> Result<Status, CliError> {
        let mut status = self.status().await?;
        if name.is_some_and(|name| status.master(name).is_none()) {
            return Err(which_master(&status));
        }
        (status.masters).retain(|master| name.is_none_or(|name| master.name == name));
        Ok(status)
    }

    pub async fn master(&mut self, name: &str) -> Result<MasterStatus, CliError> {
        let mut masters = self.status().await?.masters.into_iter();
        let gone = || CliError::Failed(format!("{} does not watch {name}", self.address));
        masters.find(|master| master.name == name).ok_or_else(gone)
    }

    /// A `STANDFAST` subcommand that answers with JSON.
    pub async fn fetch<T: DeserializeOwned>(&mut self, words: &[&str]) -> Result<T, CliError> {
        let frame = self.command(words).await?;
        self.decode(&frame)
    }

    /// A `STANDFAST` subcommand.
    pub async fn command(&mut self, words: &[&str]) -> Result<Frame, CliError> {
        let reply = self.call(&[&["STANDFAST"], words].concat()).await?;
        reply.map_err(|refusal| {
            if refusal.starts_with("ERR unknown command") {
                self.unusable("this is not the Sentinel port of a standfast")
            } else if refusal.starts_with("NOPERM") {
                self.unusable(&refusal)
            } else {
                CliError::Failed(refusal.trim_start_matches("ERR ").to_owned())
            }
        })
    }

    fn decode<T: DeserializeOwned>(&self, frame: &Frame) -> Result<T, CliError> {
        let decoded = serde_json::from_str(&text(frame));
        decoded.map_err(|error| self.unusable(&format!("it runs another version: {error}")))
    }

    fn unusable(&self, cause: &str) -> CliError {
        unreachable(&self.address, &io::Error::other(cause))
    }

    /// Every event from now on, over a connection of its own.
    pub async fn subscribe(&self) -> Result<Subscription, CliError> {
        let mut remote = self.open(&self.address).await?;
        let subscribed = remote.call(&["SUBSCRIBE", EVENTS_CHANNEL]).await?;
        subscribed.map_err(|refusal| self.unusable(&refusal))?;
        Ok(Subscription(remote))
    }
}

pub(super) struct Subscription(RemotePort);

impl Subscription {
    /// Cancel safe.
    pub async fn next(&mut self) -> Result<Event, CliError> {
        let Self(remote) = self;
        let message = remote.connection.exchange().frame().await;
        let message = message.map_err(|error| unreachable(&remote.address, &error))?;
        remote.decode(items(&message).last().unwrap_or(&message))
    }
}
