//! The control plane's gauges. Each scrape reads them from the status and the routes, so a series
//! ends by itself when its master, node or certificate is gone.

use std::collections::HashMap;
use std::sync::Arc;

use prometheus::core::{Collector, Desc};
use prometheus::proto::MetricFamily;
use prometheus::{IntGauge, IntGaugeVec};

use super::family::{Family, by_name, opts};
use crate::findings::Kind;
use crate::route::{HoldReason, Route, Routes, Target};
use crate::status::{MasterStatus, NodeRole, NodeStatus, StatusBoard};

#[rustfmt::skip]
const GAUGES: [Family; 22] = [
    ("config_epoch", &[], "The epoch of the election that named the master."),
    ("master_sdown", &[], "1 while this proxy considers the master down."),
    ("master_odown", &[], "1 while a quorum of voters considers the master down."),
    ("voters", &[], "Known voters, dead ones included."),
    ("voters_usable", &[], "Voters that answer and can vote."),
    ("votes_needed", &[], "The quorum or a majority of the voters, whichever is more."),
    ("majority_reachable", &[], "1 while enough voters answer to elect a leader."),
    ("failover_in_progress", &[], "1 while this voter runs a failover."),
    ("replicas", &[], "Known replicas."),
    ("replicas_promotable", &[], "Replicas that could be promoted now."),
    ("replicas_in_sync", &[], "Replicas whose acknowledgements this proxy counts."),
    ("acks_needed", &[], "How many of them must have a write before it is acknowledged."),
    ("problems", &[], "Things that an operator should mend, as listed in the status."),
    ("findings", &["kind"], "Problems and warnings of this kind, as listed in the status."),
    ("paused_seconds", &[], "How much longer automatic failovers and repairs are paused."),
    ("certificate_expiry_seconds", &["subject"], "Time until the certificate in this file, or of this node, expires."),
    ("hold", &["reason"], "1 while requests wait for this reason."),
    ("node_up", &["node"], "1 while the node answers."),
    ("node_is_master", &["node"], "1 while the node answers and says that it is a master."),
    ("replica_lag_bytes", &["node"], "How far the node's acknowledgements trail the master."),
    ("replica_lag_seconds", &["node"], "How long the master has had the oldest write that the node lacks."),
    ("replica_sync_failing", &["node"], "1 while the node has been told to follow the master and cannot."),
];

pub(super) struct Gauges {
    pub board: Arc<StatusBoard>,
    pub routes: Arc<Routes>,
}

impl Collector for Gauges {
    /// The registry wants these only to find two collectors with one name.
    fn desc(&self) -> Vec<&Desc> {
        Vec::new()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let status = self.board.status();
        let families = by_name(&GAUGES, IntGaugeVec::new).expect("the names are valid");
        for master in &status.masters {
            let series = MasterSeries {
                families: &families,
                master: &master.name,
            };
            series.measure_master(master, status.unix_ms);
            series.measure_route(&self.routes.get(&master.name));
            master.nodes().for_each(|node| series.measure_node(node));
        }
        let help = "The highest election epoch that this proxy has seen.";
        let epoch = IntGauge::with_opts(opts("current_epoch", help)).expect("the name is valid");
        epoch.set(signed(status.current_epoch));
        let families = families.values().flat_map(Collector::collect);
        families.chain(epoch.collect()).collect()
    }
}

struct MasterSeries<'a> {
    families: &'a HashMap<&'static str, IntGaugeVec>,
    master: &'a str,
}

impl MasterSeries<'_> {
    fn measure_master(&self, master: &MasterStatus, unix_ms: u64) {
        let promotable = master.replicas.iter().filter(|it| it.ineligible.is_none());
        let has_majority = master.voters_usable >= master.votes_needed;
        let paused = master.paused_ms.unwrap_or(0).div_ceil(1000);
        self.set("config_epoch", &[], master.config_epoch);
        self.set("master_sdown", &[], master.node.link.sdown_ms.is_some());
        self.set("master_odown", &[], master.odown_ms.is_some());
        self.set("voters", &[], master.voters);
        self.set("voters_usable", &[], master.voters_usable);
        self.set("votes_needed", &[], master.votes_needed);
        self.set("majority_reachable", &[], has_majority);
        self.set("failover_in_progress", &[], master.failover.is_some());
        self.set("replicas", &[], master.replicas.len());
        self.set("replicas_promotable", &[], promotable.count());
        self.set("problems", &[], master.problems().count());
        self.set("paused_seconds", &[], paused);
        for kind in Kind::ALL {
            let found = master.findings.iter().filter(|it| it.is(*kind));
            self.set("findings", &[kind.name()], found.count());
        }
        for it in &master.certificates {
            let left = (signed(it.expires_unix_ms) - signed(unix_ms)) / 1000;
            self.set("certificate_expiry_seconds", &[&it.subject], left);
        }
    }

    fn measure_route(&self, route: &Route) {
        let holds = |reason| route.target == Target::Hold(reason);
        let is_unconfirmed = holds(HoldReason::Unconfirmed) || holds(HoldReason::Refused);
        self.set("hold", &["unconfirmed"], is_unconfirmed);
        self.set("hold", &["unreachable"], holds(HoldReason::Unreachable));
        self.set("hold", &["fenced"], holds(HoldReason::Fenced));
        self.set("hold", &["restarted"], holds(HoldReason::Restarted));
        self.set("replicas_in_sync", &[], route.acknowledgers.len());
        self.set("acks_needed", &[], route.acks_needed);
    }

    fn measure_node(&self, node: &NodeStatus) {
        let label = &[&*node.address.to_string()];
        let is_master = node.link.is_up() && node.role_reported == NodeRole::Master;
        let lag_seconds = node.lag_ms.unwrap_or(0) / 1000;
        self.set("node_up", label, node.link.is_up());
        self.set("node_is_master", label, is_master);
        self.set("replica_lag_bytes", label, node.lag_bytes.unwrap_or(0));
        self.set("replica_lag_seconds", label, lag_seconds);
        self.set("replica_sync_failing", label, node.sync_fault.is_some());
    }

    fn set(&self, family: &str, labels: &[&str], value: impl TryInto<i64>) {
        let labels = [&[self.master], labels].concat();
        let gauge = self.families[family].with_label_values(&labels);
        gauge.set(signed(value));
    }
}

fn signed(value: impl TryInto<i64>) -> i64 {
    value.try_into().unwrap_or(i64::MAX)
}
