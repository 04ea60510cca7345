//! The Sentinel port's series.

use prometheus::{IntCounter, IntCounterVec, IntGauge, Registry};

use super::family::{label, opts, register};

label! {
    /// A bound on what one client of the Sentinel port may cost.
    PortLimit {
        Clients = "clients",
        Authentication = "authentication",
        Request = "request",
        Output = "output",
        Subscriptions = "subscriptions",
    }
}

pub(crate) struct PortMetrics {
    pub clients: IntGauge,
    refusals: [IntCounter; PortLimit::VALUES.len()],
}

impl PortMetrics {
    pub fn register(registry: &Registry) -> prometheus::Result<Self> {
        let help = "Clients of the Sentinel port, peers and observers included.";
        let clients = IntGauge::with_opts(opts("sentinel_port_clients", help))?;
        let help =
            "Clients and requests that the Sentinel port refused, by the limit that they passed.";
        let refusals = IntCounterVec::new(opts("sentinel_port_refusals_total", help), &["limit"])?;
        let refusals = register(registry, refusals)?;
        Ok(Self {
            clients: register(registry, clients)?,
            refusals: PortLimit::VALUES.map(|limit| refusals.with_label_values(&[limit])),
        })
    }

    pub fn count_refusal(&self, limit: PortLimit) {
        self.refusals[limit as usize].inc();
    }
}
