//! The last two minutes of traffic, sampled from the metrics for the status page.

use std::collections::{HashMap, VecDeque};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use prometheus::Registry;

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
}

impl Traffic {
    pub fn history(&self, master: &str) -> Samples {
        lock(&self.masters).get(master).cloned().unwrap_or_default()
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
            }
            let requests = latest.requests - history.latest.requests;
            history.rates.push_back(requests / elapsed.as_secs_f64());
            history.latest = latest;
        }
    }
}

fn totals(registry: &Registry) -> HashMap<String, Totals> {
    let mut masters: HashMap<String, Totals> = HashMap::new();
    for family in registry.gather() {
        let field: fn(&mut Totals) -> &mut f64 = match family.name() {
            "standfast_requests_total" => |totals| &mut totals.requests,
            "standfast_clients" => |totals| &mut totals.clients,
            "standfast_backend_connections" => |totals| &mut totals.connections,
            "standfast_held_requests" => |totals| &mut totals.held_now,
            "standfast_requests_resent_total" => |totals| &mut totals.resent,
            "standfast_requests_in_doubt_total" => |totals| &mut totals.in_doubt,
            "standfast_requests_expired_total" => |totals| &mut totals.expired,
            _ => continue,
        };
        for metric in family.get_metric() {
            // A series is a counter or a gauge, and the unset one reads zero.
            let value = metric.get_counter().get_value() + metric.get_gauge().get_value();
            if let Some(master) = metric.get_label().iter().find(|it| it.name() == "master") {
                *field(masters.entry(master.value().to_owned()).or_default()) += value;
            }
        }
    }
    masters
}
