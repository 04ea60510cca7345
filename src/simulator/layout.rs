//! The processes of a world, and their addresses.

use std::time::Duration;

use crate::config::{Address, Durability, MasterConfig};

pub const NAME: &str = "cache";

pub const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// What a world starts with. Node 0 is the master. Among the proxies, the voters come first.
#[derive(Clone, Debug)]
pub struct Layout {
    pub nodes: usize,
    /// The proxies that vote.
    pub voters: usize,
    pub observers: usize,
    /// Stock Sentinels, which vote too.
    pub sentinels: usize,
    /// Whether proxies are given `peers`, or find each other by hellos.
    pub lists_peers: bool,
    pub master: MasterConfig,
}

/// A process. Each has a host of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Party {
    Node(usize),
    Proxy(usize),
    Sentinel(usize),
}

impl Layout {
    pub fn new(nodes: usize, voters: usize) -> Self {
        let mut master = MasterConfig::new(NAME, vec![node_address(0)], ms(1000));
        (master.failover_timeout, master.failover_on_stop) = (ms(5000), false);
        master.durability = Durability::Async;
        Self {
            nodes,
            voters,
            observers: 0,
            sentinels: 0,
            lists_peers: false,
            master,
        }
    }

    pub fn proxies(&self) -> usize {
        self.voters + self.observers
    }

    pub fn all_voters(&self) -> impl Iterator<Item = Party> + use<> {
        let sentinels = (0..self.sentinels).map(Party::Sentinel);
        (0..self.voters).map(Party::Proxy).chain(sentinels)
    }

    pub fn hosts(&self) -> usize {
        self.nodes + self.proxies() + self.sentinels
    }

    /// A node's host has the node's own number.
    pub fn host(&self, party: Party) -> usize {
        match party {
            Party::Node(node) => node,
            Party::Proxy(proxy) => self.nodes + proxy,
            Party::Sentinel(sentinel) => self.nodes + self.proxies() + sentinel,
        }
    }

    /// `None` for an address at which nothing ever answers.
    pub fn party_at(&self, address: &Address) -> Option<Party> {
        let (subnet, index) = address.host().rsplit_once('.')?;
        let index = index.parse().ok()?;
        match subnet {
            "10.0.0" if index < self.nodes => Some(Party::Node(index)),
            "10.0.1" if index < self.proxies() => Some(Party::Proxy(index)),
            "10.0.2" if index < self.sentinels => Some(Party::Sentinel(index)),
            _ => None,
        }
    }

    pub fn node_at(&self, address: &Address) -> Option<usize> {
        match self.party_at(address)? {
            Party::Node(node) => Some(node),
            _ => None,
        }
    }
}

impl Party {
    pub fn address(self) -> Address {
        match self {
            Self::Node(node) => Address::new(format!("10.0.0.{node}"), 6379),
            Self::Proxy(proxy) => Address::new(format!("10.0.1.{proxy}"), 26379),
            Self::Sentinel(sentinel) => Address::new(format!("10.0.2.{sentinel}"), 26379),
        }
    }
}

pub fn node_address(node: usize) -> Address {
    Party::Node(node).address()
}
