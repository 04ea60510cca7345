//! `proxy.toml` as it is written, and the step from there to a [`Config`].

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;

use super::address::{Address, Listen};
use super::cache::CacheTable;
use super::error::{Error, Invalid};
use super::model::{
    AdminConfig, Config, Connections, Durability, InDoubt, Intended, MasterConfig, ReplicaChoice,
    Role, SentinelConfig,
};
use super::node_url::NodeUrl;
use super::renamed_commands::RenamedCommands;
use super::scalar::{Scalar, list, or};
use super::secret::PasswordKeys;
use super::secret::{Credentials, Secret};
use super::socket_mode::SocketMode;
use super::stock;
use super::text::{decode, read_bytes};
use super::tls::ClientTls;
use super::tls::{ClientTable, PeerTable, ServerTable};
use super::user_table::{self, UserTable};

/// Reads a file of either kind, and also returns warnings for the operator.
pub(crate) fn load(path: &Path) -> Result<(Config, Vec<String>), Error> {
    let bytes = read_bytes(path)?;
    if stock::recognizes(path, &bytes) {
        stock::parse(path, &bytes)
    } else {
        Ok((parse(path, &decode(path, bytes)?)?, Vec::new()))
    }
}

/// `path` names the file in errors, and its directory is where relative paths start.
pub(crate) fn parse(path: &Path, text: &str) -> Result<Config, Error> {
    let document: Document =
        toml::from_str(text).map_err(|error| Error::from_toml(path, text, &error))?;
    let config = document.resolve(path.parent().unwrap_or(path));
    let config = config.and_then(|config| config.validate().map(|()| config));
    config.map_err(|invalid| Error::from_invalid(path, text, &invalid))
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Document {
    pub state_dir: Option<PathBuf>,
    pub workers: Option<Scalar<usize>>,
    pub clients_max: Option<Scalar<usize>>,
    pub shutdown_timeout: Option<Scalar<Duration>>,
    pub sentinel: SentinelTable,
    pub admin: AdminTable,
    pub master: Vec<MasterTable>,
}

impl Document {
    /// The result is not validated yet.
    pub fn resolve(self, directory: &Path) -> Result<Config, Invalid> {
        let defaults = Config::default();
        let sentinel = self.sentinel.resolve(directory);
        let masters = self.master.into_iter().enumerate().map(|(index, table)| {
            let master = table.resolve(directory);
            master.map_err(|invalid| invalid.in_item("master", index))
        });
        Ok(Config {
            state_dir: directory.join(self.state_dir.unwrap_or(defaults.state_dir)),
            workers: or(self.workers, defaults.workers),
            clients_max: or(self.clients_max, defaults.clients_max),
            shutdown_timeout: or(self.shutdown_timeout, defaults.shutdown_timeout),
            sentinel: sentinel.map_err(|invalid| invalid.in_table("sentinel"))?,
            admin: AdminConfig {
                listen: or(self.admin.listen, defaults.admin.listen).within(directory),
                socket_mode: or(self.admin.socket_mode, defaults.admin.socket_mode),
            },
            masters: masters.collect::<Result<_, _>>()?,
            inherited: None,
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table, [admin]")]
pub(super) struct AdminTable {
    pub listen: Option<Scalar<Listen>>,
    pub socket_mode: Option<Scalar<SocketMode>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table, [sentinel]")]
pub(super) struct SentinelTable {
    pub role: Option<Role>,
    pub listen: Option<Scalar<Listen>>,
    pub announce: Option<Scalar<Address>>,
    #[serde(deserialize_with = "list")]
    pub peers: Vec<Scalar<Address>>,
    pub username: Option<String>,
    pub password: Option<Secret>,
    pub password_file: Option<PathBuf>,
    pub password_env: Option<String>,
    pub previous_password: Option<Secret>,
    pub previous_password_file: Option<PathBuf>,
    pub previous_password_env: Option<String>,
    pub user: Vec<UserTable>,
    pub allow_unauthenticated: Option<Scalar<bool>>,
    pub tls: Option<PeerTable>,
}

impl SentinelTable {
    fn resolve(self, directory: &Path) -> Result<SentinelConfig, Invalid> {
        let defaults = SentinelConfig::default();
        let listen = or(self.listen, Listen::Tcp(defaults.listen)).for_peers("listen")?;
        let password = PasswordKeys(self.password, self.password_file, self.password_env);
        let previous = PasswordKeys(
            self.previous_password,
            self.previous_password_file,
            self.previous_password_env,
        );
        let credentials = password.with_username(self.username, directory)?;
        let previous_credentials = previous_login(credentials.as_ref(), previous, directory)?;
        let logins: Vec<_> = credentials.iter().chain(&previous_credentials).collect();
        Ok(SentinelConfig {
            role: self.role.unwrap_or(defaults.role),
            listen,
            announce: self.announce.map(|announce| announce.0),
            peers: self.peers.into_iter().map(|peer| peer.0).collect(),
            users: user_table::users(&logins, self.user, directory)?,
            credentials,
            previous_credentials,
            allow_unauthenticated: or(self.allow_unauthenticated, defaults.allow_unauthenticated),
            tls: self.tls.map(|tls| tls.resolve(directory)),
            ..defaults
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table, [[master]]")]
pub(super) struct MasterTable {
    pub name: Option<String>,
    pub listen: Option<Scalar<Listen>>,
    pub replica_listen: Option<Scalar<Listen>>,
    pub socket_mode: Option<Scalar<SocketMode>>,
    pub replica_choice: Option<ReplicaChoice>,
    #[serde(deserialize_with = "list")]
    pub nodes: Vec<Scalar<NodeUrl>>,
    pub quorum: Option<Scalar<usize>>,
    pub down_after: Option<Scalar<Duration>>,
    pub crash_after: Option<Scalar<Duration>>,
    pub failover_on_stop: Option<Scalar<bool>>,
    pub failover_timeout: Option<Scalar<Duration>>,
    pub hold_timeout: Option<Scalar<Duration>>,
    pub in_doubt: Option<InDoubt>,
    pub connections: Option<Connections>,
    pub subscriptions: Option<Connections>,
    pub handshake_cache: Option<Scalar<Duration>>,
    pub list_apps: Option<Scalar<bool>>,
    pub durability: Option<Durability>,
    pub min_acks: Option<Scalar<usize>>,
    pub ack_timeout: Option<Scalar<Duration>>,
    pub fence: Option<Scalar<bool>>,
    pub parallel_syncs: Option<Scalar<usize>>,
    pub username: Option<String>,
    pub password: Option<Secret>,
    pub password_file: Option<PathBuf>,
    pub password_env: Option<String>,
    pub rename_commands: BTreeMap<String, Secret>,
    pub intended: Vec<Intended>,
    pub notification_script: Option<PathBuf>,
    pub reconfig_script: Option<PathBuf>,
    pub cache: CacheTable,
    pub tls: Option<ClientTable>,
    pub listen_tls: Option<ServerTable>,
}

impl MasterTable {
    fn resolve(self, directory: &Path) -> Result<MasterConfig, Invalid> {
        let urls: Vec<NodeUrl> = self.nodes.into_iter().map(|node| node.0).collect();
        let password = PasswordKeys(self.password, self.password_file, self.password_env);
        let tls = self.tls.map(|tls| tls.resolve(directory)).transpose();
        let defaults = MasterConfig::new(
            self.name.as_deref().unwrap_or(MasterConfig::NAME),
            urls.iter().map(|url| url.address.clone()).collect(),
            or(self.down_after, MasterConfig::DOWN_AFTER),
        );
        Ok(MasterConfig {
            listen: or(self.listen, defaults.listen).within(directory),
            replica_listen: self.replica_listen.map(|listen| listen.0.within(directory)),
            socket_mode: or(self.socket_mode, defaults.socket_mode),
            replica_choice: self.replica_choice.unwrap_or(defaults.replica_choice),
            has_default_quorum: self.quorum.is_none(),
            quorum: or(self.quorum, defaults.quorum),
            failover_on_stop: or(self.failover_on_stop, defaults.failover_on_stop),
            crash_after: or(self.crash_after, defaults.crash_after),
            failover_timeout: or(self.failover_timeout, defaults.failover_timeout),
            hold_timeout: or(self.hold_timeout, defaults.hold_timeout),
            in_doubt: self.in_doubt.unwrap_or(defaults.in_doubt),
            connections: self.connections.unwrap_or(defaults.connections),
            subscriptions: self.subscriptions.unwrap_or(defaults.subscriptions),
            handshake_cache: or(self.handshake_cache, defaults.handshake_cache),
            list_apps: or(self.list_apps, defaults.list_apps),
            durability: self.durability.unwrap_or(defaults.durability),
            min_acks: or(self.min_acks, defaults.min_acks),
            ack_timeout: or(self.ack_timeout, defaults.ack_timeout),
            fence: or(self.fence, defaults.fence),
            parallel_syncs: or(self.parallel_syncs, defaults.parallel_syncs),
            credentials: one_login(password.with_username(self.username, directory)?, &urls)?,
            renamed_commands: renamed_commands(self.rename_commands)?,
            cache: self.cache.resolve(),
            intended: self.intended,
            notification_script: self.notification_script.map(|path| directory.join(path)),
            reconfig_script: self.reconfig_script.map(|path| directory.join(path)),
            tls: one_transport(tls.map_err(|invalid| invalid.in_table("tls"))?, &urls)?,
            listen_tls: self.listen_tls.map(|tls| tls.resolve(directory)),
            ..defaults
        })
    }
}

fn previous_login(
    present: Option<&Credentials>,
    keys: PasswordKeys,
    directory: &Path,
) -> Result<Option<Credentials>, Invalid> {
    let Some(password) = keys.resolve_previous(directory)? else {
        return Ok(None);
    };
    let alone = || Invalid::new("previous_password", "needs a password beside it");
    let present = present.ok_or_else(alone)?;
    let username = present.username.clone();
    Ok(Some(Credentials { username, password }))
}

fn renamed_commands(table: BTreeMap<String, Secret>) -> Result<RenamedCommands, Invalid> {
    let mut renamed = RenamedCommands::default();
    for (usual, new) in table {
        let inserted = renamed.insert(&usual, new);
        inserted.map_err(|cause| Invalid::new("rename_commands", cause))?;
    }
    Ok(renamed)
}

/// Any node can become the master, and most are discovered, so all share one login.
fn one_login(keys: Option<Credentials>, urls: &[NodeUrl]) -> Result<Option<Credentials>, Invalid> {
    let in_urls = urls.iter().filter_map(|url| url.credentials.clone());
    let mut logins = keys.into_iter().chain(in_urls);
    let first = logins.next();
    if logins.any(|login| Some(login) != first) {
        let cause = "all nodes of a master take the same credentials, but these differ";
        return Err(Invalid::new("nodes", cause));
    }
    Ok(first)
}

fn one_transport(table: Option<ClientTls>, urls: &[NodeUrl]) -> Result<Option<ClientTls>, Invalid> {
    let any_says = |tls| urls.iter().any(|url| url.tls == Some(tls));
    let tls = table.or_else(|| any_says(true).then(ClientTls::default));
    if tls.is_some() && any_says(false) {
        let cause = "redis:// means no TLS, but this master uses TLS: write rediss://";
        return Err(Invalid::new("nodes", cause));
    }
    Ok(tls)
}
