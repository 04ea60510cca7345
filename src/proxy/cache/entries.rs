//! The replies that are kept. The eviction policy is CLOCK-Pro, in which a scan of cold keys passes
//! through a small part of the memory and leaves the hot ones alone.

use std::hash::RandomState;

use bytes::Bytes;
use prometheus::IntGauge;
use quick_cache::unsync::{Cache, DefaultLifecycle};
use quick_cache::{Equivalent, Weighter};

use crate::proxy::session::{LinkId, Time};
use crate::proxy::versions::Stamp;

/// What an entry takes beyond its request and its reply: its slots in the tables, with their room to grow.
const OVERHEAD_BYTES: u64 = 256;

/// The link that has fetched it, which stands for a user, a database and a protocol; and the request.
#[derive(PartialEq, Eq, Hash)]
struct Name(LinkId, Box<[u8]>);

#[derive(Hash)]
struct NameRef<'a>(LinkId, &'a [u8]);

impl Equivalent<Name> for NameRef<'_> {
    fn equivalent(&self, name: &Name) -> bool {
        self.0 == name.0 && *self.1 == *name.1
    }
}

pub(super) struct Entry {
    /// `None` for an error or a reply that is too large, so that the cache does not keep asking.
    pub reply: Option<Bytes>,
    pub stamp: Stamp,
    pub expires_at: Time,
}

impl Entry {
    fn is_valid(&self, stamp: Stamp, now: Time) -> bool {
        self.stamp == stamp && now < self.expires_at
    }
}

#[derive(Clone)]
struct Footprint;

impl Weighter<Name, Entry> for Footprint {
    /// The allocator rounds a size up by as much as a quarter.
    fn weight(&self, name: &Name, entry: &Entry) -> u64 {
        let length = (name.1.len() + entry.reply.as_ref().map_or(0, Bytes::len)) as u64;
        OVERHEAD_BYTES + length + length / 4
    }
}

pub(super) struct Entries {
    table: Cache<Name, Entry, Footprint, RandomState>,
    gauge: IntGauge,
    /// This worker's part of the gauge.
    published: i64,
}

impl Entries {
    pub fn new(bytes_max: u64, gauge: IntGauge) -> Self {
        Self {
            table: Cache::with(
                bytes_max,
                Footprint,
                RandomState::new(),
                DefaultLifecycle::default(),
            ),
            gauge,
            published: 0,
        }
    }

    /// The entry, if it has not expired and its keys still have this `stamp`.
    pub fn get(&self, link: LinkId, request: &[u8], stamp: Stamp, now: Time) -> Option<&Entry> {
        (self.table.get(&NameRef(link, request))).filter(|it| it.is_valid(stamp, now))
    }

    /// Like `get`, but does not count as a use of the entry.
    pub fn peek(&self, link: LinkId, request: &[u8], stamp: Stamp, now: Time) -> Option<&Entry> {
        (self.table.peek(&NameRef(link, request))).filter(|it| it.is_valid(stamp, now))
    }

    pub fn insert(&mut self, link: LinkId, request: &[u8], entry: Entry) {
        self.table.insert(Name(link, request.into()), entry);
        self.publish();
    }

    pub fn remove_all_of(&mut self, link: LinkId) {
        self.table.retain(|name, _| name.0 != link);
        self.publish();
    }

    fn publish(&mut self) {
        let weight = self.table.weight() as i64;
        self.gauge
            .add(weight - std::mem::replace(&mut self.published, weight));
    }
}

impl Drop for Entries {
    fn drop(&mut self) {
        self.gauge.sub(self.published);
    }
}
