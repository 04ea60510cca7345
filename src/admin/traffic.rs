//! The last two minutes of traffic, sampled from the metrics for the status page.

use std::collections::{HashMap, VecDeque};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use prometheus::Registry;
use prometheus::proto::Metric;

use crate::metrics::proxy::Stage;
use crate::threads::lock;

pub(super) const SECONDS_KEPT: usize = 120;

#[derive(Default)]
pub(super) struct Traffic {
    masters: Mutex<HashMap<String, Samples>>,
}

#[derive(Clone, Default)]
pub(super) struct Samples {
    pub latest: Totals,
    /// Requests a second, oldest first.
    pub rates: VecDeque<f64>,
    /// Error replies in the last second.
    pub errors_rate: f64,
    /// The totals before each of `rates`.
    earlier: VecDeque<Totals>,
}

impl Samples {
    pub fn ago(&self, seconds: usize) -> Totals {
        let index = self.earlier.len().saturating_sub(seconds);
        self.earlier.get(index).copied().unwrap_or_default()
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Totals {
    pub requests: f64,
    pub clients: f64,
    pub connections: f64,
    pub held_now: f64,
    pub resent: f64,
    pub in_doubt: f64,
    pub expired: f64,
    pub errors: f64,
    /// The seconds and the number of samples for each `Stage`.
    pub stages: [(f64, f64); Stage::VALUES.len()],
    pub cache_hits: f64,
    pub cache_misses: f64,
    pub cache_invalidations: f64,
    pub cache_bytes: f64,
}

impl Traffic {
    /// Each master's samples, with the totals of this moment, so that they agree with the status.
    pub fn current(&self, registry: &Registry) -> HashMap<String, Samples> {
        let mut masters = lock(&self.masters).clone();
        for (name, latest) in totals(registry) {
            masters.entry(name).or_default().latest = latest;
        }
        masters
    }

    pub async fn follow(&self, registry: &Registry) {
        loop {
            let previous = Instant::now();
            tokio::time::sleep(Duration::from_secs(1)).await;
            self.record(totals(registry), previous.elapsed());
        }
    }

    fn record(&self, totals: HashMap<String, Totals>, elapsed: Duration) {
        let mut masters = lock(&self.masters);
        for (name, latest) in totals {
            let history = masters.entry(name).or_default();
            if history.rates.len() == SECONDS_KEPT {
                history.rates.pop_front();
                history.earlier.pop_front();
            }
            let requests = latest.requests - history.latest.requests;
            history.rates.push_back(requests / elapsed.as_secs_f64());
            history.errors_rate = (latest.errors - history.latest.errors) / elapsed.as_secs_f64();
            (history.earlier).push_back(std::mem::replace(&mut history.latest, latest));
        }
    }
}

fn totals(registry: &Registry) -> HashMap<String, Totals> {
    let mut masters: HashMap<String, Totals> = HashMap::new();
    for family in registry.gather() {
        for metric in family.get_metric() {
            if let Some(master) = label(metric, "master") {
                add(
                    masters.entry(master.to_owned()).or_default(),
                    family.name(),
                    metric,
                );
            }
        }
    }
    masters
}

fn add(totals: &mut Totals, family: &str, metric: &Metric) {
    let field = match family {
        "standfast_requests_total" => &mut totals.requests,
        "standfast_request_errors_total" => &mut totals.errors,
        "standfast_clients" => &mut totals.clients,
        "standfast_backend_connections" => &mut totals.connections,
        "standfast_held_requests" => &mut totals.held_now,
        "standfast_requests_resent_total" => &mut totals.resent,
        "standfast_requests_in_doubt_total" => &mut totals.in_doubt,
        "standfast_requests_expired_total" => &mut totals.expired,
        "standfast_cache_hits_total" => &mut totals.cache_hits,
        "standfast_cache_misses_total" => &mut totals.cache_misses,
        "standfast_cache_invalidations_total" => &mut totals.cache_invalidations,
        "standfast_cache_bytes" => &mut totals.cache_bytes,
        "standfast_request_stage_seconds" => {
            let stage = Stage::VALUES
                .iter()
                .position(|it| Some(*it) == label(metric, "stage"));
            if let Some(stage) = stage {
                let histogram = metric.get_histogram();
                totals.stages[stage] = (
                    histogram.get_sample_sum(),
                    histogram.get_sample_count() as f64,
                );
            }
            return;
        }
        _ => return,
    };
    // A series is a counter or a gauge, and the unset one reads zero.
    *field += metric.get_counter().get_value() + metric.get_gauge().get_value();
}

fn label<'a>(metric: &'a Metric, name: &str) -> Option<&'a str> {
    Some(
        metric
            .get_label()
            .iter()
            .find(|it| it.name() == name)?
            .value(),
    )
}
