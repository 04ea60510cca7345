//! Series about the process as a whole, and the text of a scrape.

use prometheus::proto::MetricFamily;
use prometheus::{IntCounter, IntGauge, Registry, TextEncoder};

use super::family::{opts, register};

#[derive(Clone)]
pub(crate) struct ProcessMetrics {
    pub last_reload_successful: IntGauge,
    pub admin_refused: IntCounter,
}

impl ProcessMetrics {
    pub fn register(registry: &Registry) -> prometheus::Result<Self> {
        let build = opts("build_info", "Always 1, labelled with the version.");
        let build = IntGauge::with_opts(build.const_label("version", env!("CARGO_PKG_VERSION")))?;
        register(registry, build)?.set(1);
        let help = "0 if the last reload was refused, so that the running configuration is older than the file.";
        let reload = IntGauge::with_opts(opts("config_last_reload_successful", help))?;
        reload.set(1);
        let help = "Connections to the admin port that were refused because too many were open.";
        let refused = IntCounter::with_opts(opts("admin_connections_refused_total", help))?;
        Ok(Self {
            last_reload_successful: register(registry, reload)?,
            admin_refused: register(registry, refused)?,
        })
    }
}

/// Everything in `registry`, and the standard `process_*` series.
pub(crate) fn scrape(registry: &Registry) -> prometheus::Result<String> {
    let mut families = registry.gather();
    families.extend(from_the_kernel());
    TextEncoder::new().encode_to_string(&families)
}

/// Kept out of the registry, which the status page samples every second: counting descriptors
/// takes time in proportion to the clients.
#[cfg(target_os = "linux")]
fn from_the_kernel() -> Vec<MetricFamily> {
    use prometheus::core::Collector;
    prometheus::process_collector::ProcessCollector::for_self().collect()
}

#[cfg(not(target_os = "linux"))]
fn from_the_kernel() -> Vec<MetricFamily> {
    Vec::new()
}
