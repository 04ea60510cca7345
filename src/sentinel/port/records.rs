//! Masters, replicas and peers as Sentinel describes them: the same fields in the same order.

use std::fmt::Display;

use super::reply::Reply;
use crate::config::{Address, MasterConfig};
use crate::status::{LinkStatus, MasterStatus, NodeRole, NodeStatus, PeerStatus, Status};

pub(super) fn master(
    status: &Status,
    master: &MasterStatus,
    config: Option<&MasterConfig>,
) -> Reply {
    let (node, settings) = (&master.node, &master.settings);
    let failover = master.failover.as_ref();
    let mut record = FieldList::new(status, &master.name, &node.address, &node.run_id);
    record.flags(&[
        ("s_down", node.link.sdown_ms.is_some()),
        ("o_down", master.odown_ms.is_some()),
        ("master", true),
        ("disconnected", !node.link.connected),
        ("failover_in_progress", failover.is_some()),
        ("force_failover", failover.is_some_and(|it| it.forced)),
    ]);
    record.link(&node.link, failover.map(|failover| failover.state.as_str()));
    record.age("o-down-time", master.odown_ms);
    record.put("down-after-milliseconds", settings.down_after_ms);
    record.role(node);
    record.put("config-epoch", master.config_epoch);
    record.put("num-slaves", master.replicas.len());
    record.put("num-other-sentinels", master.peers.len());
    record.put("quorum", settings.quorum);
    record.put("failover-timeout", settings.failover_timeout_ms);
    record.put("parallel-syncs", settings.parallel_syncs);
    if let Some(config) = config {
        record.scripts(config);
    }
    for (name, value) in &master.extra_fields {
        record.put(name, value);
    }
    Reply::Map(record.fields)
}

pub(super) fn replica(status: &Status, master: &MasterStatus, node: &NodeStatus) -> Reply {
    let mut record = FieldList::new(status, &node.address, &node.address, &node.run_id);
    let part = node.failover_flag.as_deref();
    record.flags(&[
        ("s_down", node.link.sdown_ms.is_some()),
        ("slave", true),
        ("disconnected", !node.link.connected),
        (part.unwrap_or_default(), part.is_some()),
    ]);
    record.link(&node.link, None);
    record.put("down-after-milliseconds", master.settings.down_after_ms);
    record.role(node);
    record.put("master-link-down-time", node.master_link_down_ms);
    let link = if node.master_link_up { "ok" } else { "err" };
    record.put("master-link-status", link);
    let follows = node.follows.as_ref();
    record.put("master-host", follows.map_or("?", Address::host));
    record.put("master-port", follows.map_or(0, Address::port));
    record.put("slave-priority", node.priority);
    record.put("slave-repl-offset", node.offset);
    record.put("replica-announced", u8::from(node.announced));
    Reply::Map(record.fields)
}

pub(super) fn peer(status: &Status, master: &MasterStatus, peer: &PeerStatus) -> Reply {
    let mut record = FieldList::new(status, &peer.id, &peer.address, &peer.id);
    record.flags(&[
        ("s_down", peer.link.sdown_ms.is_some()),
        ("sentinel", true),
        ("disconnected", !peer.link.connected),
        ("master_down", peer.master_down),
    ]);
    record.link(&peer.link, None);
    record.put("down-after-milliseconds", master.settings.down_after_ms);
    record.age("last-hello-message", Some(peer.last_hello_ms));
    record.put("voted-leader", peer.vote.leader.as_deref().unwrap_or("?"));
    record.put("voted-leader-epoch", peer.vote.epoch);
    Reply::Map(record.fields)
}

/// Every value is a bulk string, numbers too.
struct FieldList {
    fields: Vec<(&'static str, Reply)>,
    staleness: u64,
}

impl FieldList {
    fn new(status: &Status, name: impl Display, address: &Address, run_id: &str) -> Self {
        let mut record = Self {
            fields: Vec::new(),
            staleness: status.age_ms(),
        };
        record.put("name", name);
        record.put("ip", address.host());
        record.put("port", address.port());
        record.put("runid", run_id);
        record
    }

    fn put(&mut self, name: &'static str, value: impl Display) {
        self.fields.push((name, Reply::bulk(value)));
    }

    /// Leaves the field out if the thing has not happened.
    fn age(&mut self, name: &'static str, age_ms: Option<u64>) {
        if let Some(age_ms) = age_ms {
            self.put(name, age_ms + self.staleness);
        }
    }

    fn flags(&mut self, flags: &[(&str, bool)]) {
        let raised = flags.iter().filter(|flag| flag.1).map(|flag| flag.0);
        self.put("flags", raised.collect::<Vec<_>>().join(","));
    }

    fn link(&mut self, link: &LinkStatus, failover_state: Option<&str>) {
        self.put("link-pending-commands", link.pending_commands);
        self.put("link-refcount", 1);
        if let Some(state) = failover_state {
            self.put("failover-state", state);
        }
        self.put("last-ping-sent", link.last_ping_sent_ms);
        self.age("last-ok-ping-reply", Some(link.last_ok_ping_reply_ms));
        self.age("last-ping-reply", Some(link.last_ping_reply_ms));
        self.age("s-down-time", link.sdown_ms);
    }

    fn role(&mut self, node: &NodeStatus) {
        let refreshed = node.info_refresh_ms.map_or(0, |age| age + self.staleness);
        self.put("info-refresh", refreshed);
        match node.role_reported {
            NodeRole::Master => self.put("role-reported", "master"),
            NodeRole::Replica => self.put("role-reported", "slave"),
        }
        self.age("role-reported-time", Some(node.role_reported_ms));
    }

    fn scripts(&mut self, config: &MasterConfig) {
        if let Some(path) = &config.notification_script {
            self.put("notification-script", path.display());
        }
        if let Some(path) = &config.reconfig_script {
            self.put("client-reconfig-script", path.display());
        }
    }
}
