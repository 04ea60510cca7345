//! The data plane's bounds. `docs/limits.md` states them for users.

use std::time::Duration;

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

/// Redis closes a connection whose request passes a limit that can be set as low as 1 MiB.
pub(super) const SHARED_REQUEST_BYTES_MAX: usize = 512 * KIB;
/// Redis's limit on a request also covers all that it has read and not yet run, so a shared link
/// keeps less than that unanswered.
pub(super) const SHARED_UNANSWERED_BYTES_MAX: usize = 960 * KIB;
/// A deeper pipeline takes a connection of its own, so that it delays nobody.
pub(super) const SHARED_PIPELINE_MAX: usize = 256;
/// A larger request streams through, and so cannot be sent again.
pub(super) const WHOLE_REQUEST_BYTES_MAX: usize = 8 * MIB;
/// A command that changes a connection's state must be read whole, and is refused above this size.
pub(super) const STATEFUL_REQUEST_BYTES_MAX: usize = 64 * MIB;
/// A larger reply streams through, and so costs the client its socket if it breaks off.
pub(super) const WHOLE_REPLY_BYTES_MAX: usize = 256 * KIB;

/// What one client may have waiting, and as much again in flight, before it is no longer read.
pub(super) const QUEUED_BYTES_MAX: usize = MIB;
/// What one client may have waiting behind a blocking command.
pub(super) const BLOCKED_BYTES_MAX: usize = 64 * MIB;
pub(super) const UNAUTHENTICATED_BYTES_MAX: usize = 20 * KIB;
/// What one worker holds for a master before it reads only from clients with nothing waiting.
pub(super) const HELD_BYTES_MAX: usize = 256 * MIB;

/// Past this much unread output, further replies are left with Redis where that delays nobody.
pub(super) const OUTPUT_BYTES_PAUSE: usize = MIB;
/// Redis's own default for a subscriber.
pub(super) const OUTPUT_BYTES_MAX: usize = 32 * MIB;
/// The unread output that one worker keeps beyond its clients' own limits, so that other clients'
/// writes are answered behind a slow reader.
pub(super) const UNREAD_BYTES_MAX: usize = 256 * MIB;
/// How long a client at the output limit may hold up its connection before it is closed.
pub(super) const OUTPUT_PATIENCE: Duration = Duration::from_secs(2);

/// How long a client may hold up a shutdown by idling in a transaction, a request or a `WAIT`.
pub(crate) const SHUTDOWN_GRACE: Duration = Duration::from_millis(500);
/// How long a client that an operator has closed stays open for the outcome of its pop.
pub(super) const KILL_GRACE: Duration = Duration::from_secs(5);

/// A larger transaction runs as usual, but is aborted if its connection is lost.
pub(super) const TRANSACTION_BYTES_MAX: usize = 8 * MIB;
/// Bounds the resends of a request that itself makes Redis drop the connection.
pub(super) const ATTEMPTS_MAX: u8 = 8;
/// Bounds the resends of a request whose master fell silent or died, since it may be the cause.
pub(super) const STALLS_MAX: u8 = 1;

/// Of how many connections a listener remembers the newest mark.
pub(super) const HEARD_SOURCES_MAX: usize = 16 * 1024;

/// The shared links for each identity and lane. A further one opens only while the others are stuck.
pub(super) const SHARED_LINKS_MAX: usize = 4;
pub(super) const IDLE_LINKS_MAX: usize = 1024;
pub(super) const IDLE_LINK_TIMEOUT: Duration = Duration::from_secs(10);

/// How often in close succession Redis must answer a handshake before the answer serves others.
pub(super) const HANDSHAKE_REPEATS_MIN: u8 = 16;
pub(super) const CACHED_HANDSHAKES_MAX: usize = 1024;
pub(super) const CACHED_HANDSHAKE_BYTES_MAX: usize = KIB;

pub(super) const CACHED_REQUEST_BYTES_MAX: usize = 16 * KIB;
pub(super) const CACHED_REPLY_BYTES_MAX: usize = 256 * KIB;
/// Each has a connection of its own for the near cache, on each worker.
pub(super) const CACHE_IDENTITIES_MAX: usize = 64;
/// Past this many fetches under way on one connection, misses go to Redis the ordinary way.
pub(super) const CACHE_QUESTIONS_MAX: usize = 1024;
/// Past this many bytes of hashes that wait on one connection for their fields' lifetimes, no more are kept.
pub(super) const CACHE_HELD_BYTES_MAX: usize = 4 << 20;
/// The cache answers only while Redis has answered a question that is younger than this.
pub(crate) const CACHE_LEASE: Duration = Duration::from_millis(500);

pub(super) const LOADED_SCRIPTS_MAX: usize = 10_000;
/// Redis 7.4 keeps as many of the scripts that came through EVAL.
pub(super) const EVALUATED_SCRIPTS_MAX: usize = 500;
pub(super) const SCRIPT_BYTES_MAX: usize = 32 * MIB;

/// How often a worker does its housekeeping.
pub(super) const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
