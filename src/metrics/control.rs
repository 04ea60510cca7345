//! The control plane's series. A master's exist from when it is monitored until it no longer is.

use std::collections::HashMap;
use std::sync::Arc;

use prometheus::{Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, Registry};

use super::family::{Family, by_name, opts, register};
use super::gauges::Gauges;
use crate::route::Routes;
use crate::status::StatusBoard;

const FAILOVER_BUCKETS: [f64; 12] = [
    0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0,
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
    pub stalls: IntCounter,
    pub state_write_errors: IntCounter,
    counters: HashMap<&'static str, IntCounterVec>,
    failover_duration: HistogramVec,
}

/// Dropping it removes its series.
pub(crate) struct MasterMetrics {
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
    /// Each counter's family and labels.
    counters: Vec<(IntCounterVec, Vec<String>)>,
    /// The histogram's family and label.
    histogram: (HistogramVec, String),
}

impl ControlMetrics {
    pub fn register(
        registry: &Registry,
        board: Arc<StatusBoard>,
        routes: Arc<Routes>,
    ) -> prometheus::Result<Self> {
        registry.register(Box::new(Gauges { board, routes }))?;
        let counter = |name, help| register(registry, IntCounter::with_opts(opts(name, help))?);
        let help = "Time from SDOWN, or from an operator's request, to the new master.";
        let duration = HistogramOpts::from(opts("failover_duration_seconds", help));
        let duration = HistogramVec::new(duration.buckets(FAILOVER_BUCKETS.into()), &["master"])?;
        Ok(Self {
            stalls: counter(
                "stalls_total",
                "Times that the control plane stood still for a second.",
            )?,
            state_write_errors: counter(
                "state_write_errors_total",
                "Failed writes of the state file.",
            )?,
            counters: by_name(&COUNTERS, |opts, labels| {
                register(registry, IntCounterVec::new(opts, labels)?)
            })?,
            failover_duration: register(registry, duration)?,
        })
    }

    pub fn master(&self, name: &str) -> MasterMetrics {
        let mut counters = Vec::new();
        let mut counter = |family: &str, label: Option<&str>| {
            let labels = Vec::from_iter([name].into_iter().chain(label).map(str::to_owned));
            counters.push((self.counters[family].clone(), labels.clone()));
            self.counters[family].with_label_values(&labels)
        };
        MasterMetrics {
            sdowns: counter("sdown_total", None),
            odowns: counter("odown_total", None),
            elections_won: counter("elections_total", Some("won")),
            elections_lost: counter("elections_total", Some("lost")),
            switches: counter("master_switches_total", None),
            failovers_promoted: counter("failovers_total", Some("promoted")),
            failovers_aborted: counter("failovers_total", Some("aborted")),
            repairs: counter("repairs_total", None),
            restarts: counter("master_restarts_total", None),
            failover_duration: self.failover_duration.with_label_values(&[name]),
            counters,
            histogram: (self.failover_duration.clone(), name.to_owned()),
        }
    }
}

impl Drop for MasterMetrics {
    fn drop(&mut self) {
        // Removal fails only for a series that is not there.
        let (family, master) = &self.histogram;
        family.remove_label_values(&[master]).ok();
        for (family, labels) in &self.counters {
            family.remove_label_values(labels).ok();
        }
    }
}
