//! The engine's clock, which its caller reads for it.

use std::time::Duration;

/// Monotonic time since the engine started. No two turns of the engine share a value, so "asked
/// at or after `t`" means that the request left after whatever happened at `t`.
pub(crate) type Time = Duration;

pub(super) fn milliseconds(length: Duration) -> u64 {
    length.as_millis().try_into().unwrap_or(u64::MAX)
}
