//! Follows one request of a client, to tell the proxy's share of its time from Redis's and the replicas'.

use std::ops::RangeInclusive;
use std::time::Duration;

use crate::metrics::commands::CommandId;
use crate::metrics::proxy::{Class, ProxyMetrics, Stage};

/// Every time is counted from any moment that the driver likes.
#[derive(Clone, Copy, Default)]
pub(crate) enum Sample {
    #[default]
    None,
    Read {
        at: Duration,
    },
    /// It is in its link's outbox.
    Queued {
        read_at: Duration,
    },
    /// `redis` is how long after `written_at` the link last brought something for the client.
    Written {
        read_at: Duration,
        written_at: Duration,
        redis: Duration,
    },
    Answered {
        read_at: Duration,
        redis: Duration,
        class: Class,
        command: CommandId,
        /// Since when its reply has been withheld, and the last ticket that it can be waiting for.
        withheld: Option<(Duration, u64)>,
    },
}

impl Sample {
    /// Returns whether that is news, so that the link must tell when it is next written.
    pub fn note_queued(&mut self) -> bool {
        let Self::Read { at } = *self else {
            return false;
        };
        *self = Self::Queued { read_at: at };
        true
    }

    pub fn note_written(&mut self, now: Duration) {
        if let Self::Queued { read_at } = *self {
            let (written_at, redis) = (now, Duration::ZERO);
            *self = Self::Written {
                read_at,
                written_at,
                redis,
            };
        }
    }

    #[inline]
    pub fn note_heard(&mut self, now: impl FnOnce() -> Duration) {
        if let Self::Written {
            written_at, redis, ..
        } = self
        {
            *redis = now().saturating_sub(*written_at);
        }
    }

    #[cold]
    pub fn note_answer(&mut self, class: Class, command: CommandId) {
        let (read_at, redis) = match *self {
            Self::None | Self::Answered { .. } => return,
            Self::Read { at: read_at } | Self::Queued { read_at } => (read_at, Duration::ZERO),
            Self::Written { read_at, redis, .. } => (read_at, redis),
        };
        *self = Self::Answered {
            read_at,
            redis,
            class,
            command,
            withheld: None,
        };
    }

    /// Call at the end of each of the client's turns, with the tickets that its replies wait for.
    pub fn note_turn(
        &mut self,
        awaited: Option<RangeInclusive<u64>>,
        has_requests: bool,
        now: &dyn Fn() -> Duration,
        metrics: &ProxyMetrics,
    ) {
        let Self::Answered {
            read_at,
            redis,
            class,
            command,
            withheld,
        } = self
        else {
            // The request may have ended without a reply.
            if !has_requests {
                *self = Self::None;
            }
            return;
        };
        if let Some(awaited) = awaited
            && withheld.get_or_insert_with(|| (now(), *awaited.end())).1 >= *awaited.start()
        {
            return;
        }
        let now = now();
        let (total, replicas) = (now - *read_at, withheld.map(|(since, _)| now - since));
        metrics.latency(*class).observe(total.as_secs_f64());
        metrics
            .commands
            .of(*command)
            .latency
            .observe(total.as_secs_f64());
        // Redis is meant to keep a blocking command, and what never reached a link has no stages.
        if *class != Class::Blocking && !redis.is_zero() {
            let own = total.saturating_sub(*redis + replicas.unwrap_or_default());
            metrics.stage(Stage::Proxy).observe(own.as_secs_f64());
            metrics.stage(Stage::Redis).observe(redis.as_secs_f64());
            replicas.inspect(|it| metrics.stage(Stage::Replicas).observe(it.as_secs_f64()));
        }
        *self = Self::None;
    }
}
