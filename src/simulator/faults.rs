//! What can go wrong, and how each fault ends.

use super::disk::Stop;
use super::{World, ms};
use crate::engine::Time;

#[derive(Clone, Debug)]
pub(super) enum Fault {
    /// It ends with a restart from its disk, which takes `loading`.
    KillNode {
        node: usize,
        how: Stop,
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
    /// Between these hosts and all others. One way, only packets from them are dropped.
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
        Self::restart(node, Stop::DiskLost)
    }

    pub fn restart(node: usize, how: Stop) -> Self {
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
}

impl World {
    /// Returns the fault, to end it with.
    pub(super) fn inject(&mut self, fault: Fault) -> Fault {
        self.trace(format_args!("begin {fault:?}"));
        self.note_disturbance(&fault);
        match fault {
            Fault::KillNode { node, how, .. } => self.kill_node(node, how),
            Fault::KillProxy { proxy, .. } => self.kill_proxy(proxy),
            _ => self.toggle(&fault, true),
        }
        fault
    }

    pub(super) fn heal(&mut self, fault: Fault) {
        self.trace(format_args!("end {fault:?}"));
        self.note_disturbance(&fault);
        match fault {
            Fault::KillNode { node, loading, .. } => {
                let has_data = !self.nodes[node].data.is_empty();
                self.nodes[node].loading_until = self.now + loading * u32::from(has_data);
                self.start_node(node);
            }
            Fault::KillProxy { proxy, loses_state } => {
                self.proxies[proxy].disk.take_if(|_| loses_state);
                self.start_proxy(proxy);
            }
            _ => self.toggle(&fault, false),
        }
        // A thawed process reads its sockets at once, while TCP takes a while to try a path again.
        let is_network = matches!(
            fault,
            Fault::Partition { .. } | Fault::Sever { .. } | Fault::Cut { .. }
        );
        self.unblock(ms(if is_network { 300 } else { 1 }));
        if let Fault::StallProxy(proxy) = fault {
            self.turn(proxy);
        }
    }

    fn note_disturbance(&mut self, fault: &Fault) {
        match *fault {
            Fault::KillNode { node, .. } | Fault::FreezeNode(node) => {
                self.nodes[node].awake_since = self.now;
            }
            Fault::Lag { .. }
            | Fault::FailCopies(_)
            | Fault::FillMemory(_)
            | Fault::Idle(_)
            | Fault::BeginShutdown(_) => {}
            Fault::Partition { .. } | Fault::Sever { .. } | Fault::Cut { .. } => {
                (self.network.whole_since, self.knowledge.disturbed_at) = (self.now, self.now);
            }
            Fault::KillProxy { .. } | Fault::StallProxy(_) | Fault::FillDisk(_) => {
                self.knowledge.disturbed_at = self.now;
            }
        }
    }

    fn toggle(&mut self, fault: &Fault, on: bool) {
        match *fault {
            Fault::FreezeNode(node) => self.nodes[node].frozen = on,
            Fault::FailCopies(node) => {
                self.nodes[node].copies_fail = on;
                self.lose_feed(node);
                self.seek_master(node);
            }
            Fault::BeginShutdown(node) => {
                self.nodes[node].is_stopping = on;
                self.nodes[node].paused_until = if on {
                    self.now + ms(10_000)
                } else {
                    Time::ZERO
                };
            }
            Fault::FillMemory(node) => self.nodes[node].is_full = on,
            Fault::Lag { node, by } => self.nodes[node].lag = if on { by } else { Time::ZERO },
            Fault::StallProxy(proxy) => self.proxies[proxy].stalled = on,
            Fault::FillDisk(proxy) => self.proxies[proxy].disk_fails = on,
            Fault::Idle(proxy) => self.set_idle(proxy, on),
            Fault::Cut { from, to } => self.network.set_cut(from, to, on),
            Fault::Sever { host, ref from } => {
                for &other in from {
                    self.network.set_cut(host, other, on);
                    self.network.set_cut(other, host, on);
                }
            }
            Fault::Partition { ref hosts, one_way } => {
                let outside =
                    (0..self.proxy_host(self.proxies.len())).filter(|host| !hosts.contains(host));
                for (other, &host) in
                    outside.flat_map(|other| hosts.iter().map(move |host| (other, host)))
                {
                    self.network.set_cut(host, other, on);
                    if !one_way {
                        self.network.set_cut(other, host, on);
                    }
                }
            }
            Fault::KillNode { .. } | Fault::KillProxy { .. } => unreachable!("a kill is no toggle"),
        }
    }
}
