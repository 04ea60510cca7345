//! The control plane's series. A master's exist from when it is monitored until it no longer is.

use std::collections::HashMap;
use std::sync::Arc;

use prometheus::core::Collector;
use prometheus::{
    Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts,
    Registry,
};

use crate::findings::Kind;

const FAILOVER_BUCKETS: [f64; 12] = [
    0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0,
];

/// Name, labels after `master`, and help.
type Family = (&'static str, &'static [&'static str], &'static str);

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

#[rustfmt::skip]
const COUNTERS: [Family; 7] = [
    ("sdown_total", &[], "Times that this proxy came to consider the master down."),
    ("odown_total", &[], "Times that a quorum came to consider the master down."),
    ("elections_total", &["outcome"], "Elections in which this voter stood."),
    ("master_switches_total", &[], "Changes of master, whoever led them."),
    ("failovers_total", &["outcome"], "Failovers that this voter led."),
    ("repairs_total", &[], "Stray nodes that this voter pointed at the master."),
    ("master_restarts_total", &[], "Times that the master came back as a new process."),
];

pub(crate) struct ControlMetrics {
    pub current_epoch: IntGauge,
    pub stalls: IntCounter,
    pub state_write_errors: IntCounter,
    families: Arc<Families>,
}

struct Families {
    gauges: HashMap<&'static str, IntGaugeVec>,
    counters: HashMap<&'static str, IntCounterVec>,
    failover_duration: HistogramVec,
}

pub(crate) struct MasterMetrics {
    pub config_epoch: IntGauge,
    pub sdown: IntGauge,
    pub odown: IntGauge,
    pub voters: IntGauge,
    pub voters_usable: IntGauge,
    pub votes_needed: IntGauge,
    pub majority_reachable: IntGauge,
    pub failover_in_progress: IntGauge,
    pub replicas: IntGauge,
    pub replicas_promotable: IntGauge,
    pub replicas_in_sync: IntGauge,
    pub acks_needed: IntGauge,
    pub problems: IntGauge,
    pub findings: Vec<(Kind, IntGauge)>,
    pub paused_seconds: IntGauge,
    pub hold_unconfirmed: IntGauge,
    pub hold_unreachable: IntGauge,
    pub hold_fenced: IntGauge,
    pub hold_restarted: IntGauge,
    pub sdowns: IntCounter,
    pub odowns: IntCounter,
    pub elections_won: IntCounter,
    pub elections_lost: IntCounter,
    pub switches: IntCounter,
    pub failovers_promoted: IntCounter,
    pub failovers_aborted: IntCounter,
    pub repairs: IntCounter,
    pub restarts: IntCounter,
    pub failover_duration: Histogram,
    nodes: HashMap<String, NodeMetrics>,
    /// By subject.
    expiries: HashMap<String, (IntGauge, Series)>,
    series: Series,
}

pub(crate) struct NodeMetrics {
    pub up: IntGauge,
    pub is_master: IntGauge,
    pub lag_bytes: IntGauge,
    pub lag_seconds: IntGauge,
    pub sync_failing: IntGauge,
    _series: Series,
}

/// Hands out series that share their first labels, and removes them when it is dropped.
struct Series {
    families: Arc<Families>,
    shared: Vec<String>,
    taken: Vec<(&'static str, Vec<String>)>,
}

fn register<C: Collector + Clone + 'static>(
    registry: &Registry,
    collector: C,
) -> prometheus::Result<C> {
    registry.register(Box::new(collector.clone()))?;
    Ok(collector)
}

impl ControlMetrics {
    pub fn register(registry: &Registry) -> prometheus::Result<Self> {
        let opts = |name: &str, help: &str| Opts::new(format!("standfast_{name}"), help);
        let labels = |extra: &[&'static str]| [&["master"], extra].concat();
        let gauge = |(name, extra, help): Family| {
            Ok((
                name,
                register(
                    registry,
                    IntGaugeVec::new(opts(name, help), &labels(extra))?,
                )?,
            ))
        };
        let counter = |(name, extra, help): Family| {
            Ok((
                name,
                register(
                    registry,
                    IntCounterVec::new(opts(name, help), &labels(extra))?,
                )?,
            ))
        };
        let duration = opts(
            "failover_duration_seconds",
            "Time from SDOWN, or from an operator's request, to the new master.",
        );
        let duration = HistogramOpts::from(duration).buckets(FAILOVER_BUCKETS.to_vec());
        let epoch = opts(
            "current_epoch",
            "The highest election epoch that this proxy has seen.",
        );
        let stalls = opts(
            "stalls_total",
            "Times that the control plane stood still for a second.",
        );
        let write_errors = opts(
            "state_write_errors_total",
            "Failed writes of the state file.",
        );
        Ok(Self {
            current_epoch: register(registry, IntGauge::with_opts(epoch)?)?,
            stalls: register(registry, IntCounter::with_opts(stalls)?)?,
            state_write_errors: register(registry, IntCounter::with_opts(write_errors)?)?,
            families: Arc::new(Families {
                gauges: GAUGES
                    .into_iter()
                    .map(gauge)
                    .collect::<prometheus::Result<_>>()?,
                counters: COUNTERS
                    .into_iter()
                    .map(counter)
                    .collect::<prometheus::Result<_>>()?,
                failover_duration: register(registry, HistogramVec::new(duration, &labels(&[]))?)?,
            }),
        })
    }

    /// A new master is held until it is confirmed.
    pub fn master(&self, name: &str) -> MasterMetrics {
        let mut series = Series::new(&self.families, vec![name.to_owned()]);
        let metrics = MasterMetrics {
            config_epoch: series.gauge("config_epoch", None),
            sdown: series.gauge("master_sdown", None),
            odown: series.gauge("master_odown", None),
            voters: series.gauge("voters", None),
            voters_usable: series.gauge("voters_usable", None),
            votes_needed: series.gauge("votes_needed", None),
            majority_reachable: series.gauge("majority_reachable", None),
            failover_in_progress: series.gauge("failover_in_progress", None),
            replicas: series.gauge("replicas", None),
            replicas_promotable: series.gauge("replicas_promotable", None),
            replicas_in_sync: series.gauge("replicas_in_sync", None),
            acks_needed: series.gauge("acks_needed", None),
            problems: series.gauge("problems", None),
            findings: (Kind::ALL.iter())
                .map(|kind| (*kind, series.gauge("findings", Some(kind.name()))))
                .collect(),
            paused_seconds: series.gauge("paused_seconds", None),
            hold_unconfirmed: series.gauge("hold", Some("unconfirmed")),
            hold_unreachable: series.gauge("hold", Some("unreachable")),
            hold_fenced: series.gauge("hold", Some("fenced")),
            hold_restarted: series.gauge("hold", Some("restarted")),
            sdowns: series.counter("sdown_total", None),
            odowns: series.counter("odown_total", None),
            elections_won: series.counter("elections_total", Some("won")),
            elections_lost: series.counter("elections_total", Some("lost")),
            switches: series.counter("master_switches_total", None),
            failovers_promoted: series.counter("failovers_total", Some("promoted")),
            failovers_aborted: series.counter("failovers_total", Some("aborted")),
            repairs: series.counter("repairs_total", None),
            restarts: series.counter("master_restarts_total", None),
            failover_duration: self.families.failover_duration.with_label_values(&[name]),
            nodes: HashMap::new(),
            expiries: HashMap::new(),
            series,
        };
        metrics.hold_unconfirmed.set(1);
        metrics
    }
}

impl MasterMetrics {
    /// The seconds that each certificate has left. Any other's series is removed.
    pub fn set_expiries(&mut self, expiries: &[(&str, i64)]) {
        (self.expiries).retain(|known, _| expiries.iter().any(|(subject, _)| subject == known));
        for &(subject, seconds) in expiries {
            let (gauge, _) = self.expiries.entry(subject.to_owned()).or_insert_with(|| {
                let mut series = self.series.narrowed_to(subject);
                (series.gauge("certificate_expiry_seconds", None), series)
            });
            gauge.set(seconds);
        }
    }

    pub fn keep_nodes(&mut self, addresses: &[String]) {
        self.nodes.retain(|address, _| addresses.contains(address));
    }

    pub fn node(&mut self, address: &str) -> &NodeMetrics {
        self.nodes.entry(address.to_owned()).or_insert_with(|| {
            let mut series = self.series.narrowed_to(address);
            NodeMetrics {
                up: series.gauge("node_up", None),
                is_master: series.gauge("node_is_master", None),
                lag_bytes: series.gauge("replica_lag_bytes", None),
                lag_seconds: series.gauge("replica_lag_seconds", None),
                sync_failing: series.gauge("replica_sync_failing", None),
                _series: series,
            }
        })
    }
}

impl Series {
    fn new(families: &Arc<Families>, shared: Vec<String>) -> Self {
        Self {
            families: Arc::clone(families),
            shared,
            taken: Vec::new(),
        }
    }

    fn narrowed_to(&self, label: &str) -> Self {
        Self::new(
            &self.families,
            [&self.shared[..], &[label.to_owned()]].concat(),
        )
    }

    fn gauge(&mut self, family: &'static str, label: Option<&str>) -> IntGauge {
        let labels = self.take(family, label);
        self.families.gauges[family].with_label_values(&labels)
    }

    fn counter(&mut self, family: &'static str, label: Option<&str>) -> IntCounter {
        let labels = self.take(family, label);
        self.families.counters[family].with_label_values(&labels)
    }

    fn take(&mut self, family: &'static str, label: Option<&str>) -> Vec<String> {
        let labels: Vec<_> = self
            .shared
            .iter()
            .cloned()
            .chain(label.map(str::to_owned))
            .collect();
        self.taken.push((family, labels.clone()));
        labels
    }
}

impl Drop for Series {
    fn drop(&mut self) {
        // Removal fails only for a series that is not there: a node has no histogram.
        self.families
            .failover_duration
            .remove_label_values(&self.shared)
            .ok();
        for (family, labels) in &self.taken {
            match self.families.gauges.get(family) {
                Some(gauges) => gauges.remove_label_values(labels).ok(),
                None => self.families.counters[family]
                    .remove_label_values(labels)
                    .ok(),
            };
        }
    }
}
