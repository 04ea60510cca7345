//! A configuration, whichever way it was written.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::acl::Users;
use super::address::{ADMIN_PORT, Address, Listen, REDIS_PORT, SENTINEL_PORT};
use super::cache::CacheConfig;
use super::inherited::Inherited;
use super::renamed_commands::RenamedCommands;
use super::secret::Credentials;
use super::socket_mode::SocketMode;
use super::tls::{ClientTls, PeerTls, ServerTls};

/// Everything that one process is told. Paths are already joined to the file's directory, and
/// secrets already read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Config {
    pub state_dir: PathBuf,
    pub workers: usize,
    pub clients_max: usize,
    pub shutdown_timeout: Duration,
    pub sentinel: SentinelConfig,
    pub admin: AdminConfig,
    pub masters: Vec<MasterConfig>,
    /// What the stock Sentinel whose file this is had saved in it.
    pub inherited: Option<Inherited>,
}

impl Config {
    pub fn master(&self, name: &str) -> Option<&MasterConfig> {
        self.masters.iter().find(|master| master.name == name)
    }

    /// The certificates that this process shows for the sake of `master`.
    pub fn certificate_files<'a>(&'a self, master: &'a MasterConfig) -> BTreeSet<&'a Path> {
        let peers = self.sentinel.tls.as_ref();
        let as_client = master.tls.iter().chain(peers.map(|tls| &tls.client));
        let as_server = master.listen_tls.iter().chain(peers.map(|tls| &tls.server));
        let identities = as_client.filter_map(|tls| tls.identity.as_ref());
        let identities = identities.chain(as_server.map(|tls| &tls.identity));
        identities
            .map(|identity| identity.cert_file.as_path())
            .collect()
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            state_dir: "state".into(),
            workers: 1,
            clients_max: 50_000,
            shutdown_timeout: Duration::from_secs(10),
            sentinel: SentinelConfig::default(),
            admin: AdminConfig {
                listen: Listen::loopback(ADMIN_PORT),
                socket_mode: SocketMode::OWNER_AND_GROUP,
            },
            masters: Vec::new(),
            inherited: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct SentinelConfig {
    pub role: Role,
    pub listen: SocketAddr,
    /// The other addresses that a `sentinel.conf` gives.
    pub also_listen: Vec<PortSocket>,
    /// Where peers reach this voter, if not at `listen`.
    pub announce: Option<Address>,
    /// Without `announce`, the port at which peers reach this voter, if not that of `listen`.
    pub announce_port: Option<u16>,
    /// If not empty, only these may vote. The list may include this voter.
    pub peers: Vec<Address>,
    /// Presented to peers.
    pub credentials: Option<Credentials>,
    /// Presented to a peer that refuses `credentials`, while the password is being changed.
    pub previous_credentials: Option<Credentials>,
    /// Who may use the Sentinel port.
    pub users: Users,
    pub allow_unauthenticated: bool,
    /// Redis's protected mode is in force: clients on other hosts are turned away.
    pub loopback_only: bool,
    pub tls: Option<PeerTls>,
}

/// One address of the Sentinel port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PortSocket {
    pub address: SocketAddr,
    pub has_tls: bool,
    /// It is left out if this host does not have it.
    pub is_optional: bool,
}

impl SentinelConfig {
    /// How this proxy connects to other voters.
    pub fn tls_to_voters(&self) -> Option<&ClientTls> {
        Some(&self.tls.as_ref().filter(|tls| tls.is_outgoing)?.client)
    }

    /// How a tool connects to `listen`.
    pub fn tls_to_own_port(&self) -> Option<&ClientTls> {
        Some(&self.tls.as_ref().filter(|tls| tls.is_incoming)?.client)
    }

    /// How a tool logs in to the Sentinel port. It tries the peers' login, then none, and then any
    /// whose password is in the file. It prefers the first that may move the master.
    pub fn own_login(&self) -> Option<Credentials> {
        let as_peer = self.credentials.clone().map(Some);
        let others = self.users.known_logins().map(Some);
        let logins = as_peer.into_iter().chain([None]).chain(others);
        let admitted = logins.filter_map(|login| Some((self.users.admit(login.as_ref())?, login)));
        let best = admitted.min_by_key(|(user, _)| !user.may_run("sentinel|failover"));
        best.and_then(|(_, login)| login)
    }

    /// Where a tool on this host reaches the Sentinel port.
    pub fn own_address(&self) -> Address {
        match (&self.announce, self.listen.ip()) {
            // A certificate names the address that peers use.
            (Some(announced), _) if self.tls_to_own_port().is_some() => announced.clone(),
            // `[::]` serves IPv4 too, and many containers have no `::1`.
            (_, ip) if ip.is_unspecified() => Address::new("127.0.0.1", self.listen.port()),
            _ => self.listen.into(),
        }
    }
}

impl Default for SentinelConfig {
    fn default() -> Self {
        Self {
            role: Role::Voter,
            listen: (Ipv4Addr::LOCALHOST, SENTINEL_PORT).into(),
            also_listen: Vec::new(),
            announce: None,
            announce_port: None,
            peers: Vec::new(),
            credentials: None,
            previous_credentials: None,
            users: Users::only(None),
            allow_unauthenticated: false,
            loopback_only: false,
            tls: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct AdminConfig {
    pub listen: Listen,
    pub socket_mode: SocketMode,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct MasterConfig {
    pub name: String,
    pub listen: Listen,
    pub replica_listen: Option<Listen>,
    /// For `listen` and `replica_listen`, where they are Unix sockets.
    pub socket_mode: SocketMode,
    pub replica_choice: ReplicaChoice,
    /// Any known nodes. The rest are discovered.
    pub nodes: Vec<Address>,
    /// `--members` has listed them, so any other that is down has left for good.
    pub lists_all_nodes: bool,
    pub quorum: usize,
    /// Nobody has chosen it, so it may follow the number of members.
    pub has_default_quorum: bool,
    pub down_after: Duration,
    /// How long a master may refuse connections before it counts as down.
    pub crash_after: Duration,
    /// Whether a master that stops is replaced at once, where that loses nothing.
    pub failover_on_stop: bool,
    pub failover_timeout: Duration,
    pub hold_timeout: Duration,
    pub in_doubt: InDoubt,
    pub connections: Connections,
    pub subscriptions: Connections,
    /// For how long Redis's answer to a frequent handshake serves other clients too.
    pub handshake_cache: Duration,
    /// Whether `CLIENT LIST` and `CLIENT KILL` through the proxy cover its apps.
    pub list_apps: bool,
    pub cache: CacheConfig,
    pub durability: Durability,
    pub min_acks: usize,
    pub ack_timeout: Duration,
    pub fence: bool,
    pub parallel_syncs: usize,
    /// The proxy's own, never lent to a client.
    pub credentials: Option<Credentials>,
    pub renamed_commands: RenamedCommands,
    /// Not reported as findings.
    pub intended: Vec<Intended>,
    pub notification_script: Option<PathBuf>,
    pub reconfig_script: Option<PathBuf>,
    /// Towards nodes.
    pub tls: Option<ClientTls>,
    /// Towards apps, on `listen` and `replica_listen`.
    pub listen_tls: Option<ServerTls>,
}

impl MasterConfig {
    pub const NAME: &str = "mymaster";
    /// Below the 5 s after which redis-py gives up, so that a held request outlasts a failover.
    pub const DOWN_AFTER: Duration = Duration::from_secs(3);

    /// The defaults, several of which follow from `down_after`.
    pub fn new(name: impl Into<String>, nodes: Vec<Address>, down_after: Duration) -> Self {
        Self {
            name: name.into(),
            listen: Listen::loopback(REDIS_PORT),
            replica_listen: None,
            socket_mode: SocketMode::OWNER_AND_GROUP,
            replica_choice: ReplicaChoice::InTurn,
            nodes,
            lists_all_nodes: false,
            quorum: 2,
            has_default_quorum: false,
            down_after,
            crash_after: down_after,
            failover_on_stop: true,
            failover_timeout: Duration::from_secs(30),
            hold_timeout: down_after.saturating_add(Duration::from_secs(5)),
            in_doubt: InDoubt::Resolve,
            connections: Connections::Shared,
            subscriptions: Connections::Dedicated,
            handshake_cache: Duration::from_millis(100),
            list_apps: true,
            cache: CacheConfig::default(),
            durability: Durability::InSync,
            min_acks: 1,
            ack_timeout: down_after,
            fence: true,
            parallel_syncs: 1,
            credentials: None,
            renamed_commands: RenamedCommands::default(),
            intended: Vec::new(),
            notification_script: None,
            reconfig_script: None,
            tls: None,
            listen_tls: None,
        }
    }

    /// Where apps connect.
    pub fn listeners(&self) -> impl Iterator<Item = &Listen> {
        std::iter::once(&self.listen).chain(&self.replica_listen)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Role {
    /// Watches the nodes, and takes part in elections.
    Voter,
    /// Follows the voters, and never says hello or votes.
    Observer,
}

/// What a client gets for a write whose outcome is unknown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(crate) enum InDoubt {
    Error,
    Close,
    /// It is sent again if a receipt proves that the master does not have it.
    Resolve,
    /// It is sent again, and may run twice.
    Resend,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Connections {
    Shared,
    /// Every client has a backend connection of its own.
    Dedicated,
}

/// The weakest first.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, clap::ValueEnum,
)]
#[serde(rename_all = "snake_case")]
#[value(rename_all = "snake_case")]
pub(crate) enum Durability {
    Async,
    /// A write's reply waits until one in-sync replica has it, unless there is none.
    InSync,
    /// A write's reply waits until `min_acks` in-sync replicas have it.
    Replicated,
}

impl Durability {
    /// As it is written in `proxy.toml`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Async => "async",
            Self::InSync => "in_sync",
            Self::Replicated => "replicated",
        }
    }
}

/// Which replica a client of `replica_listen` is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ReplicaChoice {
    InTurn,
    /// In turn among those with the shortest round trip.
    Nearest,
}

/// A state of the nodes that is a risk, and that some deployments want.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
#[value(rename_all = "snake_case")]
pub(crate) enum Intended {
    ChainedReplica,
    NoConfigFile,
    WritableReplica,
}
