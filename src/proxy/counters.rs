//! Counts one client's requests locally, and adds them to the shared series once a turn.

use super::sample::Sample;
use super::trace::{Answered, Trace};
use crate::metrics::commands::CommandId;
use crate::metrics::proxy::{Class, ProxyMetrics};

/// One read in this many has a request timed, starting with a client's first.
const SAMPLE_INTERVAL: u8 = 16;

#[derive(Default)]
pub(crate) struct Counters {
    /// Answered since the last turn. A pipeline is mostly one command.
    run: Option<(Class, CommandId, u64)>,
    reads: u8,
    pub sample: Sample,
    pub trace: Option<Box<Trace>>,
    /// This client's share of the gauge of held requests.
    held: usize,
}

impl Counters {
    /// Counts a read that brought requests, and returns whether one of them is to be timed.
    #[inline]
    pub fn note_read(&mut self) -> bool {
        let is_due = self.reads.is_multiple_of(SAMPLE_INTERVAL);
        self.reads = self.reads.wrapping_add(1);
        is_due && !self.is_sampling()
    }

    #[inline]
    pub fn is_sampling(&self) -> bool {
        !matches!(self.sample, Sample::None)
    }

    #[inline]
    pub fn note_answer(&mut self, it: Answered, metrics: &ProxyMetrics) {
        let class = it.kind.class();
        match &mut self.run {
            Some((current, command, count)) if (*current, *command) == (class, it.command) => {
                *count += 1
            }
            _ => {
                self.publish_run(metrics);
                self.run = Some((class, it.command, 1));
            }
        }
        if it.is_timed {
            self.sample.note_answer(class, it.command);
        }
        if let Some(trace) = &mut self.trace {
            trace.note_answer(it);
        }
    }

    /// `held` is how many of the client's requests wait for a master now.
    #[inline]
    pub fn publish(&mut self, held: usize, metrics: &ProxyMetrics) {
        self.publish_run(metrics);
        let previous = std::mem::replace(&mut self.held, held);
        if held != previous {
            metrics.held.inc_by(held.saturating_sub(previous) as u64);
            metrics.held_now.add(held as i64 - previous as i64);
        }
    }

    #[inline]
    fn publish_run(&mut self, metrics: &ProxyMetrics) {
        if let Some((class, command, count)) = self.run.take() {
            metrics.commands.of(command).requests.inc_by(count);
            metrics.requests(class).inc_by(count);
        }
    }
}
