//! Flags and environment variables: enough for one master without a file, and for what differs
//! between hosts that share one.

use std::path::{Path, PathBuf};

use clap::Args;

use super::address::{Address, Listen};
use super::error::Invalid;
use super::file::{Document, MasterTable, SentinelTable, load};
use super::members::Members;
use super::model::{Config, Durability, InDoubt, Intended, Role};
use super::scalar::{FromText, Scalar};
use super::socket_mode::SocketMode;

pub(crate) const DEFAULT_FILE: &str = "proxy.toml";
/// Passwords have no flags, which every user of the host could read.
const NODE_PASSWORD: &str = "STANDFAST_PASSWORD";
pub(crate) const SENTINEL_PASSWORD: &str = "STANDFAST_SENTINEL_PASSWORD";
const PREVIOUS_SENTINEL_PASSWORD: &str = "STANDFAST_SENTINEL_PREVIOUS_PASSWORD";

const OVERRIDES: &str = "With or without a file";
const INSTEAD: &str =
    "Instead of a file (passwords: STANDFAST_PASSWORD, STANDFAST_SENTINEL_PASSWORD)";

/// Where the configuration comes from.
#[derive(Args, Clone)]
pub(crate) struct Flags {
    /// A proxy.toml, or a stock sentinel.conf [default: proxy.toml, unless --node is given]
    #[arg(short, long, env = "STANDFAST_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,

    /// Where apps connect: HOST:PORT, PORT or unix:PATH. With several masters, NAME=ADDRESS for each
    #[arg(long, env = "STANDFAST_LISTEN", value_name = "ADDRESS", value_delimiter = ',', help_heading = OVERRIDES)]
    listen: Vec<String>,
    /// Who may connect to the apps' Unix sockets, in octal [default: 660]
    #[arg(long, env = "STANDFAST_SOCKET_MODE", value_name = "MODE", help_heading = OVERRIDES)]
    socket_mode: Option<SocketMode>,
    /// The Sentinel port [default: 127.0.0.1:26379]
    #[arg(long, env = "STANDFAST_SENTINEL_LISTEN", value_name = "ADDRESS", help_heading = OVERRIDES)]
    sentinel_listen: Option<Listen>,
    /// Where peers reach the Sentinel port
    #[arg(long, env = "STANDFAST_ANNOUNCE", value_name = "ADDRESS", value_parser = Address::from_text, help_heading = OVERRIDES)]
    announce: Option<Address>,
    /// A file with a line for each voter's host, which is followed as it changes. It stands for `peers` and `nodes`
    #[arg(long, env = "STANDFAST_MEMBERS", value_name = "FILE", help_heading = OVERRIDES)]
    pub members: Option<PathBuf>,
    /// The HTTP port for metrics, health and the status page [default: 127.0.0.1:9379]
    #[arg(long, env = "STANDFAST_ADMIN_LISTEN", value_name = "ADDRESS", help_heading = OVERRIDES)]
    admin_listen: Option<Listen>,
    /// Where a voter keeps its id, epochs and votes [default: state]
    #[arg(long, env = "STANDFAST_STATE_DIR", value_name = "DIR", help_heading = OVERRIDES)]
    state_dir: Option<PathBuf>,
    /// Whether a master that stops is replaced at once, for every master [default: true]
    #[arg(long, env = "STANDFAST_FAILOVER_ON_STOP", value_name = "BOOL", hide_possible_values = true, help_heading = OVERRIDES)]
    failover_on_stop: Option<bool>,
    /// What a write's reply waits for, for every master: in_sync, replicated or async [default: in_sync]
    #[arg(long, env = "STANDFAST_DURABILITY", value_name = "MODE", hide_possible_values = true, help_heading = OVERRIDES)]
    durability: Option<Durability>,
    /// What not to report of the nodes: chained_replica, no_config_file or writable_replica
    #[arg(long, env = "STANDFAST_INTENDED", value_name = "STATE", value_delimiter = ',', hide_possible_values = true, help_heading = OVERRIDES)]
    intended: Vec<Intended>,

    #[command(flatten)]
    instead: InsteadOfFile,
}

/// Values stay text here, because clap would quote a bad URL, password and all.
#[derive(Args, Clone)]
#[group(conflicts_with = "config", requires = "nodes", multiple = true)]
struct InsteadOfFile {
    /// A Redis node, as HOST:PORT or a redis:// or rediss:// URL. The others are discovered
    #[arg(long = "node", env = "STANDFAST_NODES", hide_env_values = true, value_name = "NODE", value_delimiter = ',', help_heading = INSTEAD)]
    nodes: Vec<String>,
    /// The master's name, the same on every voter [default: mymaster]
    #[arg(long, env = "STANDFAST_NAME", help_heading = INSTEAD)]
    name: Option<String>,
    /// How many voters must see the master down [default: 2]
    #[arg(long, env = "STANDFAST_QUORUM", value_name = "COUNT", help_heading = INSTEAD)]
    quorum: Option<String>,
    /// How long a silent master is given [default: 3s]
    #[arg(long, env = "STANDFAST_DOWN_AFTER", value_name = "DURATION", help_heading = INSTEAD)]
    down_after: Option<String>,
    /// How long a master that refuses connections is given [default: --down-after]
    #[arg(long, env = "STANDFAST_CRASH_AFTER", value_name = "DURATION", help_heading = INSTEAD)]
    crash_after: Option<String>,
    /// For a write that got no reply: resolve, error, close or resend [default: resolve]
    #[arg(long, env = "STANDFAST_IN_DOUBT", value_name = "POLICY", hide_possible_values = true, help_heading = INSTEAD)]
    in_doubt: Option<InDoubt>,
    /// The ACL user for the nodes
    #[arg(long, env = "STANDFAST_USERNAME", value_name = "USER", help_heading = INSTEAD)]
    username: Option<String>,
    /// voter, or observer to follow the voters without a vote [default: voter]
    #[arg(long, env = "STANDFAST_ROLE", hide_possible_values = true, help_heading = INSTEAD)]
    role: Option<Role>,
    /// The user for the Sentinel ports. An observer's needs only read-only access on the voters
    #[arg(long, env = "STANDFAST_SENTINEL_USERNAME", value_name = "USER", help_heading = INSTEAD)]
    sentinel_username: Option<String>,
    /// A voter's Sentinel port. If any are given, only these may vote
    #[arg(long = "peer", env = "STANDFAST_PEERS", value_name = "ADDRESS", value_delimiter = ',', help_heading = INSTEAD)]
    peers: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum LoadError {
    #[error(transparent)]
    File(#[from] super::error::Error),
    #[error(transparent)]
    Flag(#[from] Invalid),
    #[error("there is no {DEFAULT_FILE} here: give --config FILE, or --node HOST:PORT")]
    Nothing,
}

impl Flags {
    /// Reads everything afresh on each call. Also returns warnings for the operator.
    pub fn load(&self) -> Result<(Config, Vec<String>), LoadError> {
        let (mut config, warnings) = match (&self.config, Path::new(DEFAULT_FILE)) {
            (Some(path), _) => load(path)?,
            _ if !self.instead.nodes.is_empty() => {
                (self.instead.document()?.resolve(Path::new(""))?, Vec::new())
            }
            (None, default) if default.exists() => load(default)?,
            (None, _) => return Err(LoadError::Nothing),
        };
        self.override_listeners(&mut config)?;
        self.override_process(&mut config)?;
        if let Some(path) = &self.members {
            Members::read(path)?.apply_to(&mut config)?;
        }
        config.validate()?;
        Ok((config, warnings))
    }

    fn override_listeners(&self, config: &mut Config) -> Result<(), Invalid> {
        let invalid = |cause: String| Invalid::new("--listen", cause);
        if config.inherited.is_some() && self.listen.len() < config.masters.len() {
            let cause = "a sentinel.conf does not say where apps connect: give an address, \
                         or NAME=ADDRESS for each of several masters";
            return Err(invalid(cause.into()));
        }
        // The address is for the master that a later reload will bring.
        let is_early = config.masters.is_empty();
        for text in self.listen.iter().filter(|_| !is_early) {
            let named = text.split_once('=').filter(|_| !text.starts_with("unix:"));
            let (master, address) = match (named, config.masters.as_mut_slice()) {
                (Some((name, address)), masters) => {
                    let master = masters.iter_mut().find(|master| master.name == name);
                    let unknown = || invalid(format!("there is no master named {name:?}"));
                    (master.ok_or_else(unknown)?, address)
                }
                (None, [only]) => (only, text.as_str()),
                (None, _) => {
                    return Err(invalid(
                        "there are several masters: write NAME=ADDRESS".into(),
                    ));
                }
            };
            master.listen = address.parse().map_err(invalid)?;
        }
        Ok(())
    }

    fn override_process(&self, config: &mut Config) -> Result<(), Invalid> {
        if let Some(listen) = &self.sentinel_listen {
            config.sentinel.listen = listen.for_peers("--sentinel-listen")?;
            config.sentinel.also_listen.clear();
        }
        if let Some(announce) = &self.announce {
            config.sentinel.announce = Some(announce.clone());
        }
        if let Some(listen) = &self.admin_listen {
            config.admin.listen = listen.clone();
        }
        if let Some(state_dir) = &self.state_dir {
            config.state_dir.clone_from(state_dir);
        }
        for master in &mut config.masters {
            master.socket_mode = self.socket_mode.unwrap_or(master.socket_mode);
            master.failover_on_stop = self.failover_on_stop.unwrap_or(master.failover_on_stop);
            master.durability = self.durability.unwrap_or(master.durability);
            master.intended.extend(&self.intended);
        }
        Ok(())
    }
}

impl InsteadOfFile {
    /// The file that these flags stand for.
    fn document(&self) -> Result<Document, Invalid> {
        let if_set = |name: &str| std::env::var_os(name).map(|_| name.to_owned());
        let sentinel = SentinelTable {
            role: self.role,
            peers: scalars("--peer", &self.peers)?,
            username: self.sentinel_username.clone(),
            password_env: if_set(SENTINEL_PASSWORD),
            previous_password_env: Some(PREVIOUS_SENTINEL_PASSWORD.to_owned()),
            ..SentinelTable::default()
        };
        let master = MasterTable {
            name: self.name.clone(),
            nodes: scalars("--node", &self.nodes)?,
            quorum: scalars("--quorum", &self.quorum)?.pop(),
            down_after: scalars("--down-after", &self.down_after)?.pop(),
            crash_after: scalars("--crash-after", &self.crash_after)?.pop(),
            in_doubt: self.in_doubt,
            username: self.username.clone(),
            password_env: if_set(NODE_PASSWORD),
            ..MasterTable::default()
        };
        Ok(Document {
            sentinel,
            master: vec![master],
            ..Document::default()
        })
    }
}

fn scalars<'a, T: FromText>(
    flag: &'static str,
    texts: impl IntoIterator<Item = &'a String>,
) -> Result<Vec<Scalar<T>>, Invalid> {
    let parse = |text: &String| T::from_text(text.trim()).map(Scalar);
    let parsed: Result<_, String> = texts.into_iter().map(parse).collect();
    parsed.map_err(|cause| Invalid::new(flag, cause))
}
