//! `[master.cache]`: which keys the near cache keeps, in how much memory and for how long.

use std::time::Duration;

use bytesize::ByteSize;
use serde::Deserialize;

use super::glob;
use super::scalar::{Scalar, list, or};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct CacheConfig {
    /// Glob patterns. Without any, the cache is off.
    pub keys: Vec<String>,
    /// For all workers together.
    pub memory: ByteSize,
    pub max_age: Duration,
}

impl Default for CacheConfig {
    fn default() -> Self {
        Self {
            keys: Vec::new(),
            memory: ByteSize::mib(64),
            max_age: Duration::from_secs(60),
        }
    }
}

impl CacheConfig {
    pub fn is_on(&self) -> bool {
        !self.keys.is_empty()
    }

    pub fn covers(&self, key: &[u8]) -> bool {
        self.keys.iter().any(|pattern| glob::matches(pattern, key))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table, [master.cache]")]
pub(super) struct CacheTable {
    #[serde(deserialize_with = "list")]
    keys: Vec<Scalar<String>>,
    memory: Option<Scalar<ByteSize>>,
    max_age: Option<Scalar<Duration>>,
}

impl CacheTable {
    pub fn resolve(self) -> CacheConfig {
        let defaults = CacheConfig::default();
        CacheConfig {
            keys: self.keys.into_iter().map(|pattern| pattern.0).collect(),
            memory: or(self.memory, defaults.memory),
            max_age: or(self.max_age, defaults.max_age),
        }
    }
}
