//! What can go wrong. A fault lasts until the world is told to heal it.

use super::disk::Exit;
use super::layout::Party;
use crate::engine::Time;

#[derive(Clone, Debug)]
pub enum Fault {
    /// It ends with a restart from its disk, which takes `loading`.
    KillNode {
        node: usize,
        how: Exit,
        loading: Time,
    },
    FreezeNode(usize),
    /// The node pauses its writes to shut down. It ends as `SHUTDOWN ABORT` does.
    BeginShutdown(usize),
    /// The node needs a full copy, and each one fails after it has flushed the node's keys.
    FailCopies(usize),
    /// The node is at `maxmemory`, and queues no command in a transaction.
    FillMemory(usize),
    Lag {
        node: usize,
        by: Time,
    },
    KillProxy {
        proxy: usize,
        loses_state: bool,
    },
    StallProxy(usize),
    FillDisk(usize),
    /// Its worker is given no route, so that nothing is written through it.
    Idle(usize),
    KillSentinel(usize),
    StallSentinel(usize),
    /// Between these hosts and all others. With `one_way`, only packets from them are dropped.
    Partition {
        hosts: Vec<usize>,
        one_way: bool,
    },
    /// Between one host and these, in both directions.
    Sever {
        host: usize,
        from: Vec<usize>,
    },
    Cut {
        from: usize,
        to: usize,
    },
}

impl Fault {
    /// A node that comes back without its data, if it comes back.
    pub fn crash(node: usize) -> Self {
        Self::restart(node, Exit::DiskLost)
    }

    pub fn restart(node: usize, how: Exit) -> Self {
        let loading = Time::ZERO;
        Self::KillNode { node, how, loading }
    }

    pub fn kill_proxy(proxy: usize) -> Self {
        Self::KillProxy {
            proxy,
            loses_state: false,
        }
    }

    pub fn partition(hosts: impl IntoIterator<Item = usize>) -> Self {
        Self::Partition {
            hosts: hosts.into_iter().collect(),
            one_way: false,
        }
    }

    /// The process that it strikes, unless it is a fault of the network.
    pub fn victim(&self) -> Option<Party> {
        match *self {
            Self::KillNode { node, .. }
            | Self::FreezeNode(node)
            | Self::BeginShutdown(node)
            | Self::Lag { node, .. }
            | Self::FailCopies(node)
            | Self::FillMemory(node) => Some(Party::Node(node)),
            Self::KillProxy { proxy, .. }
            | Self::StallProxy(proxy)
            | Self::FillDisk(proxy)
            | Self::Idle(proxy) => Some(Party::Proxy(proxy)),
            Self::KillSentinel(it) | Self::StallSentinel(it) => Some(Party::Sentinel(it)),
            Self::Partition { .. } | Self::Sever { .. } | Self::Cut { .. } => None,
        }
    }

    /// Whether it can keep voters from learning how the nodes stand.
    pub fn disturbs_voters(&self) -> bool {
        !matches!(self.victim(), Some(Party::Node(_))) && !matches!(self, Self::Idle(_))
    }

    /// The paths that it cuts among `all` hosts, if it is a fault of the network.
    pub fn paths(&self, all: usize) -> Option<Vec<(usize, usize)>> {
        let (inside, outside, one_way) = match self {
            Self::Cut { from, to } => (vec![*from], vec![*to], true),
            Self::Sever { host, from } => (vec![*host], from.clone(), false),
            Self::Partition { hosts, one_way } => {
                let others = (0..all).filter(|host| !hosts.contains(host));
                (hosts.clone(), others.collect(), *one_way)
            }
            _ => return None,
        };
        let outward = (inside.iter()).flat_map(|&from| outside.iter().map(move |&to| (from, to)));
        let inward = outward.clone().map(|(from, to)| (to, from));
        Some(outward.chain(inward.filter(|_| !one_way)).collect())
    }
}
