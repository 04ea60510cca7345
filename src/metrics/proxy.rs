//! The data plane's series. Handles are resolved once for each master, never for a request.

use std::collections::HashMap;
use std::sync::Arc;

use prometheus::{
    Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec,
    Registry,
};

use super::commands::{CommandFamilies, CommandMetrics};
use super::family::{Family, by_name, label, opts, register};

const LATENCY_BUCKETS: [f64; 16] = [
    0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5,
    5.0, 10.0,
];

/// A stage can be far shorter than a request.
const STAGE_BUCKETS: [f64; 14] = [
    0.00001, 0.000025, 0.00005, 0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1,
    0.5, 2.5,
];

/// The errors by which Redis says that nothing is wrong with the request, but with itself.
const REFUSALS: [&str; 5] = ["OOM", "MISCONF", "NOREPLICAS", "BUSY", "LOADING"];

#[rustfmt::skip]
const COUNTERS: &[Family] = &[
    ("requests_total", &["class"], "Requests answered."),
    ("request_errors_total", &["class"], "Requests answered with an error."),
    ("requests_refused_total", &["code"], "Requests that Redis refused because of its own state."),
    ("clients_accepted_total", &[], "Clients accepted."),
    ("clients_closed_total", &["reason"], "Clients that the proxy closed."),
    ("backend_connections_opened_total", &[], "Data-plane connections opened."),
    ("requests_held_total", &[], "Requests that had to wait for a master."),
    ("requests_resent_total", &[], "Requests queued to be sent again."),
    ("requests_in_doubt_total", &[], "Requests whose outcome is unknown."),
    ("receipts_total", &["outcome"], "Times that a client's unsettled writes were looked up by their receipt."),
    ("marks_refused_total", &[], "Times that Redis refused a mark, so that writes got no receipt."),
    ("requests_expired_total", &[], "Held requests answered MASTERDOWN."),
    ("message_gaps_total", &["cause"], "Times that subscribers may have missed messages."),
    ("limits_reached_total", &["limit"], "Times that a bound was reached."),
    ("cache_hits_total", &[], "Reads that the near cache answered from memory."),
    ("cache_misses_total", &[], "Reads of the near cache's keys that it could not answer from memory."),
    ("cache_invalidations_total", &[], "Times that Redis told the near cache of a changed key or a flush."),
];

#[rustfmt::skip]
const GAUGES: &[Family] = &[
    ("clients", &[], "Connected clients."),
    ("backend_connections", &["use"], "Open connections that carry clients' requests."),
    ("held_requests", &[], "Requests that wait for a master now."),
    ("cache_bytes", &[], "Memory that the near cache's entries take."),
];

label! {
    /// What a command is for.
    Class {
        Read = "read",
        Write = "write",
        Script = "script",
        Blocking = "blocking",
        Transaction = "transaction",
        PubSub = "pubsub",
        Connection = "connection",
        Other = "other",
    }
}

label! {
    /// Who may send on a backend connection.
    Use {
        Shared = "shared",
        Exclusive = "exclusive",
        Idle = "idle",
    }
}

label! {
    /// Why the proxy closed a client.
    Closure {
        Protocol = "protocol",
        Credentials = "credentials",
        InDoubt = "in_doubt",
        StateLost = "state_lost",
        OutputLimit = "output_limit",
        Killed = "killed",
    }
}

label! {
    /// A bound that was reached.
    Limit {
        Clients = "clients",
        Descriptors = "descriptors",
        RequestSize = "request_size",
        HeldBytes = "held_bytes",
        Output = "output",
        Transaction = "transaction",
        Pool = "pool",
        Scripts = "scripts",
    }
}

label! {
    /// What came of asking a master for receipts.
    Resolution {
        Resent = "resent",
        Delivered = "delivered",
        InDoubt = "in_doubt",
    }
}

label! {
    /// Why subscribers may have missed messages.
    Gap {
        Lost = "lost",
        Late = "late",
    }
}

label! {
    /// Where a request's time goes.
    Stage {
        Proxy = "proxy",
        Redis = "redis",
        Replicas = "replicas",
    }
}

/// The registered families, from which each master takes its series.
pub(crate) struct ProxyFamilies {
    counters: HashMap<&'static str, IntCounterVec>,
    gauges: HashMap<&'static str, IntGaugeVec>,
    latency: HistogramVec,
    stages: HistogramVec,
    commands: CommandFamilies,
}

impl ProxyFamilies {
    pub fn register(registry: &Registry) -> prometheus::Result<Self> {
        let help = "Time from reading a request to its reply, on a sample.";
        let latency = HistogramOpts::from(opts("request_duration_seconds", help));
        let latency = latency.buckets(LATENCY_BUCKETS.into());
        let help = "A request's time in the proxy, at Redis and waiting for replicas, on a sample.";
        let stages =
            HistogramOpts::from(opts("request_stage_seconds", help)).buckets(STAGE_BUCKETS.into());
        Ok(Self {
            stages: register(registry, HistogramVec::new(stages, &["master", "stage"])?)?,
            commands: CommandFamilies::register(registry)?,
            counters: by_name(COUNTERS, |opts, labels| {
                register(registry, IntCounterVec::new(opts, labels)?)
            })?,
            gauges: by_name(GAUGES, |opts, labels| {
                register(registry, IntGaugeVec::new(opts, labels)?)
            })?,
            latency: register(registry, HistogramVec::new(latency, &["master", "class"])?)?,
        })
    }

    pub fn master(&self, name: &str) -> ProxyMetrics {
        let counter = |family, labels: &[&str]| self.counters[family].with_label_values(labels);
        let gauge = |family, labels: &[&str]| self.gauges[family].with_label_values(labels);
        ProxyMetrics {
            requests: Class::VALUES.map(|it| counter("requests_total", &[name, it])),
            errors: Class::VALUES.map(|it| counter("request_errors_total", &[name, it])),
            latency: Class::VALUES.map(|it| self.latency.with_label_values(&[name, it])),
            stages: Stage::VALUES.map(|it| self.stages.with_label_values(&[name, it])),
            refused: REFUSALS.map(|it| counter("requests_refused_total", &[name, it])),
            closed: Closure::VALUES.map(|it| counter("clients_closed_total", &[name, it])),
            connections: Use::VALUES.map(|it| gauge("backend_connections", &[name, it])),
            limits: Limit::VALUES.map(|it| counter("limits_reached_total", &[name, it])),
            resolved: Resolution::VALUES.map(|it| counter("receipts_total", &[name, it])),
            gaps: Gap::VALUES.map(|it| counter("message_gaps_total", &[name, it])),
            clients: gauge("clients", &[name]),
            accepted: counter("clients_accepted_total", &[name]),
            opened: counter("backend_connections_opened_total", &[name]),
            held_now: gauge("held_requests", &[name]),
            held: counter("requests_held_total", &[name]),
            resent: counter("requests_resent_total", &[name]),
            in_doubt: counter("requests_in_doubt_total", &[name]),
            marks_refused: counter("marks_refused_total", &[name]),
            expired: counter("requests_expired_total", &[name]),
            commands: Arc::new(CommandMetrics::new(&self.commands, name)),
            cache: CacheMetrics {
                hits: counter("cache_hits_total", &[name]),
                misses: counter("cache_misses_total", &[name]),
                invalidations: counter("cache_invalidations_total", &[name]),
                bytes: gauge("cache_bytes", &[name]),
            },
        }
    }
}

/// One master's series. A clone counts into the same.
#[derive(Clone)]
pub(crate) struct ProxyMetrics {
    requests: [IntCounter; Class::VALUES.len()],
    errors: [IntCounter; Class::VALUES.len()],
    latency: [Histogram; Class::VALUES.len()],
    stages: [Histogram; Stage::VALUES.len()],
    refused: [IntCounter; REFUSALS.len()],
    closed: [IntCounter; Closure::VALUES.len()],
    connections: [IntGauge; Use::VALUES.len()],
    limits: [IntCounter; Limit::VALUES.len()],
    resolved: [IntCounter; Resolution::VALUES.len()],
    gaps: [IntCounter; Gap::VALUES.len()],
    pub marks_refused: IntCounter,
    pub clients: IntGauge,
    pub accepted: IntCounter,
    pub opened: IntCounter,
    pub held_now: IntGauge,
    pub held: IntCounter,
    pub resent: IntCounter,
    pub in_doubt: IntCounter,
    pub expired: IntCounter,
    pub commands: Arc<CommandMetrics>,
    pub cache: CacheMetrics,
}

#[derive(Clone)]
pub(crate) struct CacheMetrics {
    pub hits: IntCounter,
    pub misses: IntCounter,
    pub invalidations: IntCounter,
    pub bytes: IntGauge,
}

impl ProxyMetrics {
    pub fn requests(&self, class: Class) -> &IntCounter {
        &self.requests[class as usize]
    }

    /// Counts an error reply.
    pub fn note_error(&self, class: Class, reply: &[u8]) {
        self.errors[class as usize].inc();
        let code = reply[1..].split(|byte| *byte == b' ').next();
        if let Some(index) = REFUSALS.iter().position(|it| Some(it.as_bytes()) == code) {
            self.refused[index].inc();
        }
    }

    /// How often each of Redis's refusals has reached an app.
    pub fn refusals(&self) -> [(&'static str, u64); REFUSALS.len()] {
        std::array::from_fn(|index| (REFUSALS[index], self.refused[index].get()))
    }

    pub fn stage(&self, stage: Stage) -> &Histogram {
        &self.stages[stage as usize]
    }

    pub fn latency(&self, class: Class) -> &Histogram {
        &self.latency[class as usize]
    }

    pub fn closed(&self, reason: Closure) -> &IntCounter {
        &self.closed[reason as usize]
    }

    pub fn connections(&self, usage: Use) -> &IntGauge {
        &self.connections[usage as usize]
    }

    pub fn resolved(&self, outcome: Resolution) -> &IntCounter {
        &self.resolved[outcome as usize]
    }

    pub fn gaps(&self, cause: Gap) -> &IntCounter {
        &self.gaps[cause as usize]
    }

    pub fn reached(&self, limit: Limit) {
        self.limits[limit as usize].inc();
    }
}
