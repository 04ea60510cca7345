//! Sums up all that the engines say and do in a run, to show that a change leaves it as it was.

use std::fmt::Debug;
use std::hash::{DefaultHasher, Hash, Hasher};

/// Does nothing unless it has been asked for, since it makes a run several times slower.
pub struct RunDigest(Option<DefaultHasher>);

impl RunDigest {
    pub fn from_environment() -> Self {
        Self(std::env::var_os("SIMULATE_FINGERPRINT").map(|_| DefaultHasher::new()))
    }

    pub fn add<Output: Debug>(&mut self, output: impl FnOnce() -> Output) {
        if let Some(hasher) = &mut self.0 {
            format!("{:?}", output()).hash(hasher);
        }
    }

    pub fn finish(&self) -> Option<u64> {
        self.0.as_ref().map(Hasher::finish)
    }
}
