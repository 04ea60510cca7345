//! The data plane's series. Handles are resolved once for each master, never for a request.

use prometheus::core::Collector;
use prometheus::{
    Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts,
    Registry,
};

const LATENCY_BUCKETS: [f64; 16] = [
    0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5,
    5.0, 10.0,
];

/// Declares an enum whose variants are the values of one label, and index an array of handles.
macro_rules! label {
    ($(#[$doc:meta])* $name:ident { $($variant:ident = $value:literal,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum $name { $($variant,)+ }

        impl $name {
            const VALUES: [&str; [$($value),+].len()] = [$($value),+];
        }
    };
}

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

/// The registered families, from which each master takes its series.
pub(crate) struct ProxyFamilies {
    requests: IntCounterVec,
    errors: IntCounterVec,
    latency: HistogramVec,
    clients: IntGaugeVec,
    accepted: IntCounterVec,
    closed: IntCounterVec,
    connections: IntGaugeVec,
    opened: IntCounterVec,
    held_now: IntGaugeVec,
    held: IntCounterVec,
    resent: IntCounterVec,
    in_doubt: IntCounterVec,
    resolved: IntCounterVec,
    marks_refused: IntCounterVec,
    expired: IntCounterVec,
    limits: IntCounterVec,
}

fn register<C: Collector + Clone + 'static>(
    registry: &Registry,
    family: C,
) -> prometheus::Result<C> {
    registry.register(Box::new(family.clone()))?;
    Ok(family)
}

impl ProxyFamilies {
    pub fn register(registry: &Registry) -> prometheus::Result<Self> {
        let opts = |name: &str, help: &str| Opts::new(format!("standfast_{name}"), help);
        let labels = |extra: &[&'static str]| [&["master"], extra].concat();
        let counter = |name, extra, help| {
            register(
                registry,
                IntCounterVec::new(opts(name, help), &labels(extra))?,
            )
        };
        let gauge = |name, extra, help| {
            register(
                registry,
                IntGaugeVec::new(opts(name, help), &labels(extra))?,
            )
        };
        let latency = opts(
            "request_duration_seconds",
            "Time from reading a request to its reply, on a sample.",
        );
        let latency = HistogramOpts::from(latency).buckets(LATENCY_BUCKETS.to_vec());
        Ok(Self {
            requests: counter("requests_total", &["class"], "Requests answered.")?,
            errors: counter(
                "request_errors_total",
                &["class"],
                "Requests answered with an error.",
            )?,
            latency: register(registry, HistogramVec::new(latency, &labels(&["class"]))?)?,
            clients: gauge("clients", &[], "Connected clients.")?,
            accepted: counter("clients_accepted_total", &[], "Clients accepted.")?,
            closed: counter(
                "clients_closed_total",
                &["reason"],
                "Clients that the proxy closed.",
            )?,
            connections: gauge(
                "backend_connections",
                &["use"],
                "Open connections that carry clients' requests.",
            )?,
            opened: counter(
                "backend_connections_opened_total",
                &[],
                "Data-plane connections opened.",
            )?,
            held_now: gauge("held_requests", &[], "Requests that wait for a master now.")?,
            held: counter(
                "requests_held_total",
                &[],
                "Requests that had to wait for a master.",
            )?,
            resent: counter(
                "requests_resent_total",
                &[],
                "Requests sent again because that was safe.",
            )?,
            in_doubt: counter(
                "requests_in_doubt_total",
                &[],
                "Requests whose outcome is unknown.",
            )?,
            resolved: counter(
                "receipts_total",
                &["outcome"],
                "Times that a client's unsettled writes were looked up by their receipt.",
            )?,
            marks_refused: counter(
                "marks_refused_total",
                &[],
                "Times that Redis refused a mark, so that writes got no receipt.",
            )?,
            expired: counter(
                "requests_expired_total",
                &[],
                "Held requests answered MASTERDOWN.",
            )?,
            limits: counter(
                "limits_reached_total",
                &["limit"],
                "Times that a bound was reached.",
            )?,
        })
    }

    pub fn master(&self, name: &str) -> ProxyMetrics {
        ProxyMetrics {
            requests: Class::VALUES.map(|class| self.requests.with_label_values(&[name, class])),
            errors: Class::VALUES.map(|class| self.errors.with_label_values(&[name, class])),
            latency: Class::VALUES.map(|class| self.latency.with_label_values(&[name, class])),
            closed: Closure::VALUES.map(|reason| self.closed.with_label_values(&[name, reason])),
            connections: Use::VALUES
                .map(|usage| self.connections.with_label_values(&[name, usage])),
            limits: Limit::VALUES.map(|limit| self.limits.with_label_values(&[name, limit])),
            clients: self.clients.with_label_values(&[name]),
            accepted: self.accepted.with_label_values(&[name]),
            opened: self.opened.with_label_values(&[name]),
            held_now: self.held_now.with_label_values(&[name]),
            held: self.held.with_label_values(&[name]),
            resent: self.resent.with_label_values(&[name]),
            in_doubt: self.in_doubt.with_label_values(&[name]),
            resolved: Resolution::VALUES
                .map(|outcome| self.resolved.with_label_values(&[name, outcome])),
            marks_refused: self.marks_refused.with_label_values(&[name]),
            expired: self.expired.with_label_values(&[name]),
        }
    }
}

/// One master's series.
pub(crate) struct ProxyMetrics {
    requests: [IntCounter; Class::VALUES.len()],
    errors: [IntCounter; Class::VALUES.len()],
    latency: [Histogram; Class::VALUES.len()],
    closed: [IntCounter; Closure::VALUES.len()],
    connections: [IntGauge; Use::VALUES.len()],
    limits: [IntCounter; Limit::VALUES.len()],
    resolved: [IntCounter; Resolution::VALUES.len()],
    pub marks_refused: IntCounter,
    pub clients: IntGauge,
    pub accepted: IntCounter,
    pub opened: IntCounter,
    pub held_now: IntGauge,
    pub held: IntCounter,
    pub resent: IntCounter,
    pub in_doubt: IntCounter,
    pub expired: IntCounter,
}

impl ProxyMetrics {
    pub fn requests(&self, class: Class) -> &IntCounter {
        &self.requests[class as usize]
    }

    pub fn errors(&self, class: Class) -> &IntCounter {
        &self.errors[class as usize]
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

    pub fn reached(&self, limit: Limit) {
        self.limits[limit as usize].inc();
    }
}
