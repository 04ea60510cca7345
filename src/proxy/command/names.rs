//! A map from the names of commands, in any case. It is searched for every request.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

/// A longer name is treated as unlisted.
const NAME_BYTES_MAX: usize = 64;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Names<T> {
    /// Most requests have a name that fits into an integer, which is quick to hash and to compare.
    short: FxHashMap<u64, (Box<[u8]>, T)>,
    long: FxHashMap<Box<[u8]>, T>,
}

impl<T> Default for Names<T> {
    fn default() -> Self {
        Self {
            short: FxHashMap::default(),
            long: FxHashMap::default(),
        }
    }
}

impl<T> Names<T> {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.short.is_empty() && self.long.is_empty()
    }

    #[inline(always)]
    pub fn get(&self, name: &[u8]) -> Option<&T> {
        match pack(name) {
            Some(packed) => self.short.get(&packed).map(|(_, value)| value),
            None => self.get_long(name),
        }
    }

    /// `name` is in lower case.
    pub fn get_or_insert_with(&mut self, name: &[u8], new: impl FnOnce() -> T) -> &mut T {
        match pack(name) {
            Some(packed) => {
                &mut (self
                    .short
                    .entry(packed)
                    .or_insert_with(|| (name.into(), new())))
                .1
            }
            None => self.long.entry(name.into()).or_insert_with(new),
        }
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&[u8], &mut T)> {
        let short = self
            .short
            .values_mut()
            .map(|(name, value)| (&**name, value));
        short.chain(self.long.iter_mut().map(|(name, value)| (&**name, value)))
    }

    #[inline(never)]
    fn get_long(&self, name: &[u8]) -> Option<&T> {
        let mut buffer = [0; NAME_BYTES_MAX];
        let lowercase = buffer.get_mut(..name.len())?;
        lowercase.copy_from_slice(name);
        lowercase.make_ascii_lowercase();
        self.long.get(&*lowercase)
    }
}

/// The leading one keeps a name that begins with a zero byte apart from a shorter one.
#[inline(always)]
fn pack(name: &[u8]) -> Option<u64> {
    let append = |packed: u64, byte: &u8| packed << 8 | u64::from(byte.to_ascii_lowercase());
    (name.len() < size_of::<u64>()).then(|| name.iter().fold(1, append))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_of_any_length_is_found_in_any_case_and_under_no_other() {
        let mut names = Names::default();
        for name in ["get", "hgetall", "smembers"] {
            names.get_or_insert_with(name.as_bytes(), || name);
            assert_eq!(names.get(name.to_uppercase().as_bytes()), Some(&name));
        }
        for other in ["", "\0get", "get\0", "\0hgetall", &"a".repeat(65)] {
            assert_eq!(names.get(other.as_bytes()), None);
        }
    }
}
