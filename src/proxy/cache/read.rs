//! A request that the cache may answer.

use crate::config::CacheConfig;
use crate::proxy::command::{CommandTable, PureRead};
use crate::proxy::limits::CACHED_REQUEST_BYTES_MAX;
use crate::proxy::versions::{Stamp, Versions};

#[derive(Clone, Copy)]
pub(super) struct CachedRead<'a> {
    pub request: &'a [u8],
    pub shape: PureRead,
    /// That of its keys, as of now.
    pub stamp: Stamp,
}

impl<'a> CachedRead<'a> {
    /// `None` unless it is a pure read, and all of its keys are cached.
    pub fn of(
        request: &'a [u8],
        commands: &CommandTable,
        config: &CacheConfig,
        versions: &Versions,
    ) -> Option<Self> {
        let command = commands
            .find(request)
            .filter(|_| request.len() <= CACHED_REQUEST_BYTES_MAX)?;
        let shape = command.pure_read?;
        let (mut has_key, mut is_covered) = (false, true);
        let keys = command.keys.find(request).take_while(|key| {
            (has_key, is_covered) = (true, config.covers(key));
            is_covered
        });
        let stamp = versions.stamp(keys);
        (has_key && is_covered).then_some(Self {
            request,
            shape,
            stamp,
        })
    }
}
