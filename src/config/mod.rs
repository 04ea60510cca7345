//! Turns `proxy.toml`, a stock `sentinel.conf` or flags into one validated [`Config`].

mod acl;
mod address;
mod cache;
mod error;
mod file;
mod flags;
pub(crate) mod glob;
mod inherited;
mod members;
mod model;
mod node_url;
mod renamed_commands;
mod scalar;
mod secret;
mod socket_mode;
pub(crate) mod stock;
#[cfg(test)]
mod tests;
mod text;
mod tls;
mod user_table;
mod validate;

pub(crate) use acl::{Denial, User, Users, served_commands};
pub(crate) use address::{Address, Listen, REDIS_PORT, SENTINEL_PORT};
pub(crate) use cache::CacheConfig;
pub(crate) use file::load;
pub(crate) use flags::{DEFAULT_FILE, Flags, LoadError, SENTINEL_PASSWORD};
pub(crate) use inherited::Inherited;
pub(crate) use members::Members;
pub(crate) use model::{
    Config, Connections, Durability, InDoubt, Intended, MasterConfig, PortSocket, ReplicaChoice,
    Role, SentinelConfig,
};
pub(crate) use renamed_commands::RenamedCommands;
pub(crate) use scalar::{DURATION_MAX, parse_duration};
pub(crate) use secret::{Credentials, DEFAULT_USER, Secret};
pub(crate) use socket_mode::SocketMode;
pub(crate) use tls::{ClientTls, ServerTls, TlsIdentity};
