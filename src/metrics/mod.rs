//! Prometheus series. Each plane registers its own in the registry that it is given.

pub(crate) mod control;
pub(crate) mod proxy;

use prometheus::{IntGauge, Opts, Registry};

/// A registry that holds the series about the process itself.
pub(crate) fn registry() -> Registry {
    let registry = Registry::new();
    register_process(&registry).expect("an empty registry accepts these constant names");
    registry
}

fn register_process(registry: &Registry) -> prometheus::Result<()> {
    let build = Opts::new(
        "standfast_build_info",
        "Always 1, labelled with the version.",
    );
    let build = IntGauge::with_opts(build.const_label("version", env!("CARGO_PKG_VERSION")))?;
    build.set(1);
    #[cfg(target_os = "linux")]
    registry.register(Box::new(
        prometheus::process_collector::ProcessCollector::for_self(),
    ))?;
    registry.register(Box::new(build))
}
