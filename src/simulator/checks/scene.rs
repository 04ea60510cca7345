//! The world as a check may see it.

use std::fmt::{self, Display};

use crate::engine::Time;
use crate::simulator::layout::Layout;
use crate::simulator::network::Network;
use crate::simulator::node::Redis;
use crate::simulator::process::ProxyProcess;

pub struct Scene<'a> {
    pub now: Time,
    pub layout: &'a Layout,
    pub network: &'a Network,
    /// An operator has forced a failover without a majority.
    pub is_forced: bool,
    pub nodes: &'a [Redis],
    pub proxies: &'a [ProxyProcess],
}

/// The state of every node and proxy, for a failure's message.
impl Display for Scene<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.nodes.iter().try_for_each(|it| writeln!(out, "{it}"))?;
        self.proxies.iter().try_for_each(|it| writeln!(out, "{it}"))
    }
}
