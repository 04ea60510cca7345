//! What can go wrong, and how each fault ends.

use super::redis::Disk;
use super::{World, ms};
use crate::engine::Time;

#[derive(Clone, Debug)]
pub(in crate::engine) enum Fault {
    /// It ends with a restart from `disk`, which takes `loading`.
    KillNode {
        node: usize,
        disk: Disk,
        loading: Time,
    },
    FreezeNode(usize),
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
    /// Between these hosts and all others. One way, only packets from them are dropped.
    Partition {
        hosts: Vec<usize>,
        one_way: bool,
    },
    Cut {
        from: usize,
        to: usize,
    },
}

impl Fault {
    /// A node that comes back without its data, if it comes back.
    pub fn crash(node: usize) -> Self {
        Self::KillNode {
            node,
            disk: Disk::Empty,
            loading: Time::ZERO,
        }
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
    pub(in crate::engine) fn inject(&mut self, fault: Fault) -> Fault {
        self.trace(format_args!("begin {fault:?}"));
        match fault {
            Fault::KillNode { node, .. } => self.kill_node(node),
            Fault::KillProxy { proxy, .. } => self.kill_proxy(proxy),
            _ => self.toggle(&fault, true),
        }
        fault
    }

    pub(in crate::engine) fn heal(&mut self, fault: Fault) {
        self.trace(format_args!("end {fault:?}"));
        match fault {
            Fault::KillNode {
                node,
                disk,
                loading,
            } => {
                self.nodes[node].loading_until = self.now + loading;
                self.start_node(node, disk);
            }
            Fault::KillProxy { proxy, loses_state } => {
                self.proxies[proxy].disk.take_if(|_| loses_state);
                self.start_proxy(proxy);
            }
            _ => self.toggle(&fault, false),
        }
        // A thawed process reads its sockets at once, while TCP takes a while to try a path again.
        let is_network = matches!(fault, Fault::Partition { .. } | Fault::Cut { .. });
        self.unblock(ms(if is_network { 300 } else { 1 }));
        if let Fault::StallProxy(proxy) = fault {
            self.turn(proxy);
        }
    }

    fn toggle(&mut self, fault: &Fault, on: bool) {
        match *fault {
            Fault::FreezeNode(node) => self.nodes[node].frozen = on,
            Fault::Lag { node, by } => self.nodes[node].lag = if on { by } else { Time::ZERO },
            Fault::StallProxy(proxy) => self.proxies[proxy].stalled = on,
            Fault::FillDisk(proxy) => self.proxies[proxy].disk_fails = on,
            Fault::Cut { from, to } => self.network.set_cut(from, to, on),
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
