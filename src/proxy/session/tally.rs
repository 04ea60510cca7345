//! Counts a client's requests locally, and adds them to the shared series once a turn.

use tokio::time::Instant;

use super::Session;
use crate::metrics::proxy::Class;
use crate::proxy::command::Kind;

/// One read in this many has a request timed, starting with a client's first.
const SAMPLE_INTERVAL: u8 = 16;

#[derive(Default)]
pub(super) struct Tally {
    /// Answered since the last turn. A pipeline is mostly one class.
    run: Option<(Class, u64)>,
    reads: u8,
    stopwatch: Option<Instant>,
    /// This client's share of the worker's waiting bytes, and of the held requests.
    waiting_bytes: usize,
    held: usize,
}

impl Session {
    #[inline]
    pub(super) fn sample_latency(&mut self) {
        let Some(request) = self.queue.unsent_mut().next_back() else {
            return;
        };
        if self.tally.reads.is_multiple_of(SAMPLE_INTERVAL) && self.tally.stopwatch.is_none() {
            request.timed = true;
            self.tally.stopwatch = Some(Instant::now());
        }
        self.tally.reads = self.tally.reads.wrapping_add(1);
    }

    #[inline]
    pub(super) fn count(&mut self, kind: Kind, timed: bool, failed: bool) {
        let class = kind.class();
        match &mut self.tally.run {
            Some((current, count)) if *current == class => *count += 1,
            _ => {
                self.publish_run();
                self.tally.run = Some((class, 1));
            }
        }
        if failed {
            self.metrics().errors(class).inc();
        }
        if timed && let Some(started) = self.tally.stopwatch.take() {
            self.metrics()
                .latency(class)
                .observe(started.elapsed().as_secs_f64());
        }
    }

    #[inline]
    pub(super) fn publish_tally(&mut self) {
        self.publish_run();
        if self.queue.is_empty() {
            self.tally.stopwatch = None;
        }
        let total = &self.upstream.scope.waiting_bytes;
        let previous = std::mem::replace(&mut self.tally.waiting_bytes, self.queue.unsent_weight());
        total.set(total.get() + self.tally.waiting_bytes - previous);

        let held = if self.waiting.is_held() {
            self.queue.unsent_count()
        } else {
            0
        };
        let previous = std::mem::replace(&mut self.tally.held, held);
        if held != previous {
            self.metrics()
                .held
                .inc_by(held.saturating_sub(previous) as u64);
            self.metrics().held_now.add(held as i64 - previous as i64);
        }
    }

    #[inline]
    fn publish_run(&mut self) {
        if let Some((class, count)) = self.tally.run.take() {
            self.metrics().requests(class).inc_by(count);
        }
    }
}
