//! What one client of the Sentinel port may cost.

use std::time::Duration;

pub(super) const REQUEST_BYTES_MAX: usize = 64 * 1024;
/// Room for `HELLO` with a user, a long password and a name.
pub(super) const UNAUTHENTICATED_BYTES_MAX: usize = 4 * 1024;
pub(super) const AUTHENTICATION_TIMEOUT: Duration = Duration::from_secs(10);
/// Once this much is waiting to be sent, no further request is run until the client has read it.
pub(super) const OUTPUT_BYTES_MAX: usize = 4 * 1024;
pub(super) const OUTPUT_TIMEOUT: Duration = Duration::from_secs(30);
pub(super) const SUBSCRIPTIONS_MAX: usize = 256;
/// For channels, patterns and client names.
pub(super) const NAME_BYTES_MAX: usize = 256;
