//! Notices that Redis refuses apps' requests, as it does at `maxmemory` while it answers every probe.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::findings::{Finding, apps};
use crate::metrics::proxy::ProxyMetrics;

/// A refusal is a finding for about so long.
const WINDOW: Duration = Duration::from_secs(5);
const SAMPLE_PERIOD: Duration = Duration::from_secs(1);

/// The counts of the last few seconds, oldest first.
#[derive(Default)]
pub(super) struct Refusals(VecDeque<(Instant, Vec<u64>)>);

impl Refusals {
    pub fn review(&mut self, metrics: &ProxyMetrics, now: Instant) -> Vec<Finding> {
        let refusals = metrics.refusals();
        if self
            .0
            .back()
            .is_none_or(|(at, _)| now >= *at + SAMPLE_PERIOD)
        {
            self.0
                .push_back((now, Vec::from(refusals.map(|(_, count)| count))));
        }
        while self.0.len() > 1 && now > self.0[0].0 + WINDOW {
            self.0.pop_front();
        }
        let (since, earlier) = &self.0[0];
        let seconds = (now - *since).max(SAMPLE_PERIOD).as_secs_f64();
        let finding = |((code, count), earlier): ((_, u64), &u64)| {
            let requests = match ((count - earlier) as f64 / seconds).round() as u64 {
                _ if count == *earlier => return None,
                0 | 1 => "some requests".to_owned(),
                rate => format!("{rate} requests a second"),
            };
            apps::refused(code, &requests)
        };
        refusals
            .into_iter()
            .zip(earlier)
            .filter_map(finding)
            .collect()
    }
}
