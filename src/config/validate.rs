//! The rules that a configuration must meet, wherever it came from.

use std::collections::HashSet;
use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::time::Duration;

use bytesize::ByteSize;
use humantime::format_duration;

use super::address::Listen;
use super::cache::CacheConfig;
use super::error::Invalid;
use super::model::{Config, MasterConfig, SentinelConfig};
use super::scalar::DURATION_MAX;

const WORKERS_MAX: usize = 256;
const CLIENTS_MAX: usize = 10_000_000;
/// For counts of voters and of replicas.
const MEMBERS_MAX: usize = 1000;
const NAME_BYTES_MAX: usize = 256;
/// Every key of every request is compared with each.
const PATTERNS_MAX: usize = 256;

impl Config {
    pub fn validate(&self) -> Result<(), Invalid> {
        count("workers", self.workers, 1..=WORKERS_MAX)?;
        count("clients_max", self.clients_max, 1..=CLIENTS_MAX)?;
        duration("shutdown_timeout", self.shutdown_timeout, 0)?;
        let sentinel = self.sentinel.validate();
        sentinel.map_err(|invalid| invalid.in_table("sentinel"))?;
        let cause = "add a [[master]] table, with the address of a Redis node in `nodes`";
        require(
            !self.masters.is_empty() || self.inherited.is_some(),
            "master",
            cause,
        )?;

        let mut taken = vec![Listen::Tcp(self.sentinel.listen)];
        taken.extend(
            self.sentinel
                .also_listen
                .iter()
                .map(|it| Listen::Tcp(it.address)),
        );
        let admin = claim(&mut taken, "listen", &self.admin.listen);
        admin.map_err(|invalid| invalid.in_table("admin"))?;
        let mut names = HashSet::new();
        for (index, master) in self.masters.iter().enumerate() {
            let unique = names.insert(&master.name);
            require(unique, "name", "another master has this name")
                .and_then(|()| master.validate())
                .and_then(|()| master.claim_listeners(&mut taken))
                .map_err(|invalid| invalid.in_item("master", index))?;
        }
        Ok(())
    }
}

impl SentinelConfig {
    fn validate(&self) -> Result<(), Invalid> {
        let guarded = self.users.anonymous().is_none() || self.allow_unauthenticated;
        let cause = "whoever reaches the Sentinel port can move the master: off loopback, \
                     set a password in [sentinel] (with no file, STANDFAST_SENTINEL_PASSWORD), \
                     or allow_unauthenticated = true";
        require(guarded || self.listen.ip().is_loopback(), "listen", cause)?;
        let announced = self.announce.as_ref().and_then(|address| address.ip());
        let reachable = announced.is_none_or(|ip| !ip.is_unspecified());
        require(reachable, "announce", "peers cannot connect to a wildcard")
    }
}

impl MasterConfig {
    pub fn validate(&self) -> Result<(), Invalid> {
        // Hellos are split at commas, and events at spaces.
        let separates = |c: char| c == ',' || c.is_whitespace() || c.is_control();
        let plain =
            (1..=NAME_BYTES_MAX).contains(&self.name.len()) && !self.name.contains(separates);
        let cause = "must have 1 to 256 bytes, without spaces or commas";
        require(plain, "name", cause)?;
        let cause = "list at least one Redis node, as in [\"10.0.0.1:6379\"]";
        require(!self.nodes.is_empty(), "nodes", cause)?;
        count("quorum", self.quorum, 1..=MEMBERS_MAX)?;
        count("min_acks", self.min_acks, 1..=MEMBERS_MAX)?;
        count("parallel_syncs", self.parallel_syncs, 1..=MEMBERS_MAX)?;
        duration("down_after", self.down_after, 10)?;
        duration("crash_after", self.crash_after, 0)?;
        duration("failover_timeout", self.failover_timeout, 10)?;
        duration("handshake_cache", self.handshake_cache, 0)?;
        duration("hold_timeout", self.hold_timeout, 1)?;
        duration("ack_timeout", self.ack_timeout, 1)?;
        (self.cache.validate()).map_err(|invalid| invalid.in_table("cache"))?;
        let cause = "cannot be longer than down_after";
        require(self.crash_after <= self.down_after, "crash_after", cause)
    }

    fn claim_listeners(&self, taken: &mut Vec<Listen>) -> Result<(), Invalid> {
        let replica_listen = self.replica_listen.iter();
        let mut listeners = std::iter::once(("listen", &self.listen))
            .chain(replica_listen.map(|listen| ("replica_listen", listen)));
        listeners.try_for_each(|(key, listen)| {
            match listen {
                Listen::Unix(_) => {
                    let cause = "a Unix socket cannot be combined with listen_tls";
                    require(self.listen_tls.is_none(), key, cause)?;
                }
                Listen::Tcp(address) => {
                    let cause =
                        format!("{address} is also in `nodes`: the proxy needs a port of its own");
                    require(!self.lists_node_at(*address), key, cause)?;
                }
            }
            claim(taken, key, listen)
        })
    }

    fn lists_node_at(&self, listen: SocketAddr) -> bool {
        let is_here =
            |ip: IpAddr| ip == listen.ip() || (listen.ip().is_unspecified() && ip.is_loopback());
        let mut nodes = self.nodes.iter();
        nodes.any(|node| node.port() == listen.port() && node.ip().is_some_and(is_here))
    }
}

impl CacheConfig {
    fn validate(&self) -> Result<(), Invalid> {
        let is_sound = |pattern: &String| (1..=NAME_BYTES_MAX).contains(&pattern.len());
        let are_sound = self.keys.len() <= PATTERNS_MAX && self.keys.iter().all(is_sound);
        require(
            are_sound,
            "keys",
            "takes up to 256 patterns of 1 to 256 bytes",
        )?;
        let fits = (ByteSize::mib(1)..=ByteSize::gib(64)).contains(&self.memory);
        require(
            fits,
            "memory",
            format!("must be from 1MiB to 64GiB, not {}", self.memory),
        )?;
        duration("max_age", self.max_age, 1)
    }
}

fn claim(taken: &mut Vec<Listen>, key: &'static str, listen: &Listen) -> Result<(), Invalid> {
    let cause = format!("another listener in this configuration uses {listen}");
    require(!taken.contains(listen), key, cause)?;
    taken.push(listen.clone());
    Ok(())
}

fn count(key: &'static str, value: usize, range: RangeInclusive<usize>) -> Result<(), Invalid> {
    let cause = format!("must be from {} to {}", range.start(), range.end());
    require(range.contains(&value), key, cause)
}

fn duration(key: &'static str, value: Duration, min_ms: u64) -> Result<(), Invalid> {
    let range = Duration::from_millis(min_ms)..=DURATION_MAX;
    let cause = format!(
        "must be from {min_ms}ms to 24h, not {}",
        format_duration(value)
    );
    require(range.contains(&value), key, cause)
}

fn require(holds: bool, key: &'static str, cause: impl Into<String>) -> Result<(), Invalid> {
    if holds {
        Ok(())
    } else {
        Err(Invalid::new(key, cause))
    }
}
