//! Counts the changes to cached keys, for all workers at once.
//!
//! An entry of the near cache bears the stamp that its keys had when it was asked for, and serves only
//! while they still have it. A write changes the stamp before its client gets the reply. So what one
//! client has been told is written, every client reads, and no worker has to tell another.

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use rustc_hash::FxBuildHasher;

use super::command::{CommandTable, Kind};
use crate::config::CacheConfig;
use crate::resp::{Arguments, view};

/// Keys share so many counters. That costs a miss now and then, and never a wrong reply.
const COUNTERS: usize = 1 << 18;

/// Equal stamps of the same keys mean that none of them is known to have changed in between.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stamp(u64);

#[derive(Default)]
pub(crate) struct Versions {
    /// Allocated only once the cache is on.
    by_key: OnceLock<Box<[AtomicU32]>>,
    flushes: AtomicU64,
    unnamed_writes: AtomicU64,
}

impl Versions {
    pub fn stamp<'a>(&self, keys: impl Iterator<Item = &'a [u8]>) -> Stamp {
        let versions = keys.map(|key| u64::from(self.counter(key).load(Ordering::SeqCst)));
        Stamp(self.flushes.load(Ordering::SeqCst) + versions.sum::<u64>())
    }

    /// How many writes have been answered whose keys only Redis knows, such as scripts. Redis has
    /// announced their keys by the time that it answers a question which is sent now.
    pub fn unnamed_writes(&self) -> u64 {
        self.unnamed_writes.load(Ordering::SeqCst)
    }

    pub fn note_change(&self, key: &[u8]) {
        self.counter(key).fetch_add(1, Ordering::SeqCst);
    }

    pub fn note_unnamed_write(&self) {
        self.unnamed_writes.fetch_add(1, Ordering::SeqCst);
    }

    pub fn note_flush(&self) {
        self.flushes.fetch_add(1, Ordering::SeqCst);
    }

    fn counter(&self, key: &[u8]) -> &AtomicU32 {
        let all = (self.by_key).get_or_init(|| (0..COUNTERS).map(|_| AtomicU32::new(0)).collect());
        &all[FxBuildHasher.hash_one(key) as usize % COUNTERS]
    }
}

/// Turns the requests that Redis has answered into changes of versions.
pub(crate) struct OwnWrites {
    config: CacheConfig,
    versions: Arc<Versions>,
}

impl OwnWrites {
    /// `None` if the cache is off.
    pub fn new(config: &CacheConfig, versions: &Arc<Versions>) -> Option<Self> {
        config.is_on().then(|| Self {
            config: config.clone(),
            versions: Arc::clone(versions),
        })
    }

    /// `request` is `None` if it was too large to keep.
    pub fn note(&self, kind: Kind, request: Option<&[u8]>, commands: &CommandTable) {
        let is_swap = |it| {
            Arguments::new(it)
                .next()
                .is_some_and(|it| view::is_keyword(it, "swapdb"))
        };
        match (kind, request) {
            (Kind::ModuleRead | Kind::Publish | Kind::Clients, _) => {}
            _ if !kind.has_effect() => {}
            // Redis announces neither a swap of databases nor a right that is taken away.
            (Kind::Admin, _) | (_, None) => self.versions.note_flush(),
            (_, Some(request)) if is_swap(request) => self.versions.note_flush(),
            (Kind::Write | Kind::Blocking, Some(request))
                if let Some(command) = commands.find(request).filter(|it| it.names_its_keys()) =>
            {
                let cached = command
                    .keys
                    .find(request)
                    .filter(|key| self.config.covers(key));
                cached.for_each(|key| self.versions.note_change(key));
            }
            _ => self.versions.note_unnamed_write(),
        }
    }

    /// Replies have passed on a connection whose requests the proxy no longer reads.
    pub fn note_relayed(&self) {
        self.versions.note_unnamed_write();
    }
}
