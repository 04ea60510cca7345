//! Whether a load balancer should send work to this pod.
//!
//! A failover holds every sidecar at the same moment. If that made them unready, it would take the
//! whole app out of service, so a hold counts only once it has outlasted `hold_timeout`.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::config::MasterConfig;
use crate::route::{HoldReason, Routes, Target};
use crate::threads::lock;

pub(crate) struct Readiness {
    routes: Arc<Routes>,
    state: Mutex<HoldTimers>,
}

struct HoldTimers {
    masters: BTreeMap<String, HoldTimer>,
    stopping: bool,
}

struct HoldTimer {
    hold_timeout: Duration,
    /// While requests are held, the moment from which that makes the pod unready.
    unready_from: Option<Instant>,
}

impl Readiness {
    /// Unready until each of `masters` has been served.
    pub fn new(routes: Arc<Routes>, masters: &[MasterConfig]) -> Self {
        let masters = tracked(masters, |_| Some(Instant::now()));
        let state = Mutex::new(HoldTimers {
            masters,
            stopping: false,
        });
        Self { routes, state }
    }

    pub fn reload(&self, masters: &[MasterConfig]) {
        let mut state = lock(&self.state);
        state.masters = tracked(masters, |name| state.masters.get(name)?.unready_from);
    }

    pub fn stop(&self) {
        lock(&self.state).stopping = true;
    }

    pub(super) fn has_master(&self, name: &str) -> bool {
        lock(&self.state).masters.contains_key(name)
    }

    /// Why this pod is not ready, if it is not. Only the masters that `counts` accepts are judged.
    pub(super) fn obstacle(&self, counts: impl Fn(&str) -> bool) -> Option<String> {
        if lock(&self.state).stopping {
            return Some("shutting down".into());
        }
        self.observe(Instant::now(), counts)
    }

    /// Notes when each hold begins, also while nobody asks.
    pub(super) async fn follow(&self) {
        let mut changes = self.routes.subscribe();
        loop {
            self.observe(Instant::now(), |_| false);
            if changes.changed().await.is_err() {
                return;
            }
        }
    }

    fn observe(&self, now: Instant, counts: impl Fn(&str) -> bool) -> Option<String> {
        let mut obstacle = None;
        for (name, master) in &mut lock(&self.state).masters {
            if let Some(hold) = master.observe(&self.routes.get(name).target, now)
                && counts(name)
            {
                obstacle = Some(format!("{name}: {hold}"));
            }
        }
        obstacle
    }
}

impl HoldTimer {
    /// Returns the hold, if it has lasted too long.
    fn observe(&mut self, target: &Target, now: Instant) -> Option<HoldReason> {
        let Target::Hold(hold) = target else {
            self.unready_from = None;
            return None;
        };
        let unready_from = *self.unready_from.get_or_insert(now + self.hold_timeout);
        (now >= unready_from).then_some(*hold)
    }
}

fn tracked(
    masters: &[MasterConfig],
    unready_from: impl Fn(&str) -> Option<Instant>,
) -> BTreeMap<String, HoldTimer> {
    let track = |config: &MasterConfig| {
        let master = HoldTimer {
            hold_timeout: config.hold_timeout,
            unready_from: unready_from(&config.name),
        };
        (config.name.clone(), master)
    };
    masters.iter().map(track).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Address;
    use crate::route::{Node, Route};

    #[test]
    fn only_start_up_and_a_long_hold_are_unready() {
        let address = Address::new("10.0.0.1", 6379);
        let config = MasterConfig::new("m", vec![address.clone()], Duration::from_secs(1));
        let routes = Arc::new(Routes::default());
        let readiness = Readiness::new(Arc::clone(&routes), &[config]);
        let start = Instant::now();
        let at = |seconds| readiness.observe(start + Duration::from_secs(seconds), |_| true);
        assert_eq!(at(0).unwrap(), "m: no master is confirmed");

        let run_id = String::new();
        routes.publish("m", Route::new(Target::Serve(Node { address, run_id })));
        assert_eq!(at(1), None);

        routes.publish("m", Route::new(Target::Hold(HoldReason::Unreachable)));
        assert_eq!((at(10), at(15)), (None, None));
        assert_eq!(at(16).unwrap(), "m: the master does not answer");
    }
}
