//! The names that Redis and Sentinel give to processes and streams.

use std::sync::Arc;

/// A voter's id, a run id or a replication id.
pub(crate) type Id = Arc<str>;

/// Ids end up in events and records, so they must be short single words.
pub(crate) fn parse_id(text: &str) -> Option<Id> {
    let is_word = text.bytes().all(|byte| byte.is_ascii_graphic());
    (is_word && (1..=64).contains(&text.len())).then(|| text.into())
}
