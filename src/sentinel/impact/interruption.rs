//! Follows each interruption of service to its end, and sums it up.
//!
//! One begins with a hold, a change of master or a stall. It ends once a master is served, and every app
//! that was waiting then has been answered.

use std::time::{Duration, Instant};

use crate::experience::Experience;
use crate::findings::apps;
use crate::metrics::proxy::ProxyMetrics;
use crate::status::MasterStatus;

/// A wait or a silence this long is a stall.
const STALL_MIN: Duration = Duration::from_secs(1);
/// Beside an app's wait, a probe that is this late shows that the master is the cause.
const SILENCE_MIN: Duration = Duration::from_millis(250);
/// The workers meet a fault a moment before the engine does, and learn of a route a moment after it.
const MOMENT: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct Interruptions {
    /// The run id of the master that was last served.
    served: Option<String>,
    /// The tally of at least a `MOMENT` ago, and the one that will take its place.
    earlier: Tally,
    latest: Option<(Instant, Tally)>,
    current: Option<Interruption>,
    is_suspicious: bool,
}

struct Interruption {
    before: Tally,
    longest_wait: Duration,
    /// For how long a master that stayed in use did not answer.
    silence: Duration,
    resumed_at: Option<Instant>,
}

#[derive(Clone, Copy, Default)]
struct Tally {
    resent: u64,
    in_doubt: u64,
    expired: u64,
}

impl Tally {
    fn of(metrics: &ProxyMetrics) -> Self {
        Self {
            resent: metrics.resent.get(),
            in_doubt: metrics.in_doubt.get(),
            expired: metrics.expired.get(),
        }
    }
}

impl Interruptions {
    pub fn is_watching(&self) -> bool {
        self.current.is_some() || self.is_suspicious
    }

    /// Adds a stall to the findings. Returns the summary of an interruption that has just ended.
    pub fn review(
        &mut self,
        master: &mut MasterStatus,
        experience: &Experience,
        now: Instant,
    ) -> Option<String> {
        let (link, is_served) = (&master.node.link, master.hold.is_none());
        let silence = Duration::from_millis(link.last_ping_sent_ms.min(link.last_ping_reply_ms));
        // In this order, a wait that ends meanwhile is in one or the other.
        let (waiting_since, longest_wait) = (experience.waiting_since(), experience.take_longest());
        let wait =
            waiting_since.map_or(Duration::ZERO, |since| now.saturating_duration_since(since));
        let (stall, tally) = (silence.max(wait), Tally::of(&experience.metrics));
        self.is_suspicious = stall >= SILENCE_MIN;
        if stall >= STALL_MIN && is_served && link.sdown_ms.is_none() {
            master.findings.push(match silence >= SILENCE_MIN {
                true => apps::master_silent(stall),
                false => apps::kept_waiting(wait),
            });
        }

        // The wait for the first master is no interruption.
        let served = is_served.then(|| master.node.run_id.clone());
        let has_changed = self.served.is_some() && self.served != served;
        if has_changed || self.served.is_some() && stall.max(longest_wait) >= STALL_MIN {
            self.current.get_or_insert(Interruption {
                before: self.earlier,
                longest_wait: Duration::ZERO,
                silence: Duration::ZERO,
                resumed_at: None,
            });
        }
        self.served = served.or(self.served.take());
        if self.latest.is_none_or(|(at, _)| now >= at + MOMENT) {
            self.earlier = self
                .latest
                .replace((now, tally))
                .map_or(tally, |(_, it)| it);
        }

        let current = self.current.as_mut()?;
        current.longest_wait = current.longest_wait.max(longest_wait);
        if silence >= STALL_MIN && !has_changed {
            current.silence = current.silence.max(stall);
        }
        if has_changed || silence >= SILENCE_MIN {
            current.resumed_at = None;
            return None;
        }
        let resumed_at = *current.resumed_at.get_or_insert(now);
        if now < resumed_at + MOMENT
            || waiting_since.is_some_and(|since| since < resumed_at + MOMENT)
        {
            return None;
        }
        (self.earlier, self.latest) = (tally, Some((now, tally)));
        Some(self.current.take()?.summarize(tally))
    }
}

impl Interruption {
    fn summarize(self, after: Tally) -> String {
        let mut parts = Vec::new();
        if !self.silence.is_zero() {
            parts.push(format!(
                "the master did not answer for {:.1} s",
                self.silence.as_secs_f64()
            ));
        }
        parts.push(match self.longest_wait.as_millis() {
            0 => "no app was kept waiting".to_owned(),
            length => format!("apps waited up to {length} ms"),
        });
        let before = self.before;
        let (resent, in_doubt) = (
            after.resent - before.resent,
            after.in_doubt - before.in_doubt,
        );
        let expired = after.expired - before.expired;
        if resent + in_doubt + expired > 0 {
            parts.push(format!(
                "requests: {resent} sent again, {in_doubt} in doubt, {expired} expired"
            ));
        }
        parts.join("; ")
    }
}
