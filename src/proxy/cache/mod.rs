//! The near cache: one worker's copies of the replies to pure reads, which `CLIENT TRACKING` keeps true.
//!
//! It only ever shortens the way. A read that it cannot answer, for whatever reason, goes to Redis
//! like any other, so errors, holds and failovers need no rules of their own here.

#![deny(clippy::disallowed_types)]

mod entries;
mod fetch;
mod read;
mod resp2;
mod tracker;
mod trackers;

use std::sync::Arc;

use bytes::{Bytes, BytesMut};

use self::entries::Entries;
use self::read::CachedRead;
pub(crate) use self::tracker::Reader;
use self::tracker::{Answers, Surroundings, Unfit};
use self::trackers::Trackers;
use super::backend::{BackendId, ClientId, Links, Nodes};
use super::limits::CACHE_QUESTIONS_MAX;
use super::session::{Cached, Failure, LinkId, LinkLoss, Reads, Time};
use super::shared::SharedState;
use crate::config::CacheConfig;
use crate::findings::{Finding, cache};

/// After any call but `look_up`, drain `poll_answer`.
pub(crate) struct NearCache {
    config: CacheConfig,
    shared: Arc<SharedState>,
    /// The master, while it is served.
    master: Option<BackendId>,
    trackers: Trackers,
    entries: Entries,
    answers: Answers,
}

impl NearCache {
    pub fn new(config: &CacheConfig, shared: Arc<SharedState>) -> Self {
        Self {
            config: config.clone(),
            master: None,
            trackers: Trackers::default(),
            entries: new_entries(config, &shared),
            answers: Answers::new(),
            shared,
        }
    }

    pub fn config(&self) -> &CacheConfig {
        &self.config
    }

    pub fn configure(&mut self, config: &CacheConfig, links: &mut Links) {
        if self.config != *config {
            self.close_all(links);
            (self.config, self.entries) = (config.clone(), new_entries(config, &self.shared));
            // Another worker may have cached keys whose writes this one did not count yet.
            self.shared.versions.note_flush();
        }
    }

    /// Call it once `nodes` has followed the route. A master that is held may have been replaced.
    pub fn handle_route(&mut self, nodes: &Nodes, links: &mut Links) {
        let master = nodes.master().filter(|it| nodes.is_serving(*it));
        if std::mem::replace(&mut self.master, master) != master {
            self.close_all(links);
        }
    }

    /// Answers the first of a client's reads. If that is a miss, it fetches those behind it as well,
    /// so that a pipeline waits only once.
    pub fn look_up<'a>(
        &mut self,
        client: ClientId,
        reads: Reads<'a, impl ExactSizeIterator<Item = Option<&'a [u8]>>>,
        links: &mut Links,
        now: impl FnOnce() -> Time,
    ) -> Cached {
        let (config, shared) = (&self.config, &*self.shared);
        let (commands, metrics) = (shared.commands.load(), &shared.metrics.cache);
        let read_of = |request| CachedRead::of(request, &commands, config, &shared.versions);
        let (Some(read), Some(master)) = (read_of(reads.first), self.master) else {
            return Cached::Declined;
        };
        let around = &mut Surroundings {
            shared,
            links,
            entries: &mut self.entries,
            answers: &mut self.answers,
            now: now(),
        };
        let Some(tracker) = self.trackers.find_or_open(reads.identity, master, around) else {
            metrics.misses.inc();
            return Cached::Declined;
        };
        let (link, reader) = (
            tracker.link(),
            Reader {
                client,
                ticket: reads.ticket,
            },
        );
        // A pipeline reads what was fetched for it. If that were a second use, a scan would look hot.
        let find = if reads.is_repeated {
            Entries::peek
        } else {
            Entries::get
        };
        let entry_of = |read: &CachedRead, around: &Surroundings| {
            let entry = find(around.entries, link, read.request, read.stamp, around.now);
            entry.map(|entry| entry.reply.clone())
        };
        let entry = entry_of(&read, around);
        if let Some(Some(reply)) = &entry
            && tracker.may_serve(reads.is_repeated, around)
        {
            metrics.hits.inc_by(u64::from(!reads.is_repeated));
            return Cached::Reply(reply.clone());
        } else if reads.is_repeated {
            return tracker.join(read, reader, around.now);
        } else if entry == Some(None) || !tracker.is_responsive(around.now) {
            metrics.misses.inc();
            return Cached::Declined;
        }

        let count = reads.later.len();
        let later = reads
            .later
            .take(CACHE_QUESTIONS_MAX)
            .map_while(|request| read_of(request?));
        let later = Vec::from_iter(later.map(|read| (read, entry_of(&read, around))));
        // Anything else in the pipeline would take a second round trip.
        let waits = later.len() == count && later.iter().all(|(_, entry)| *entry != Some(None));
        match entry {
            None => tracker.fetch(read, waits.then_some(reader), config.max_age, around),
            Some(_) if waits => tracker.await_word(reader, read.request, around),
            Some(_) => {}
        }
        let mut present = u64::from(entry.is_some());
        for (read, entry) in &later {
            match entry {
                None => tracker.fetch(*read, None, config.max_age, around),
                Some(_) => present += 1,
            }
        }
        let hits = if waits { present } else { 0 };
        metrics.hits.inc_by(hits);
        metrics.misses.inc_by(1 + later.len() as u64 - hits);
        if waits {
            Cached::Awaited
        } else {
            Cached::Declined
        }
    }

    /// Takes what has arrived on one of its links, and closes a link that is of no further use.
    pub fn handle_input(
        &mut self,
        link: LinkId,
        input: &mut BytesMut,
        links: &mut Links,
        now: Time,
    ) {
        let (config, shared) = (&self.config, &*self.shared);
        let recall = |entries: &Entries, request: &[u8]| {
            let read = CachedRead::of(request, &shared.commands.load(), config, &shared.versions)?;
            entries.get(link, request, read.stamp, now)?.reply.clone()
        };
        let around = &mut Surroundings {
            shared,
            links,
            entries: &mut self.entries,
            answers: &mut self.answers,
            now,
        };
        if let Some(Err(cause)) =
            (self.trackers.on(link)).map(|it| it.handle_input(input, recall, around))
        {
            self.close(link, Some(cause), links);
        }
    }

    /// Changes may have gone unannounced, so nothing that came on the link is kept.
    pub fn handle_loss(&mut self, loss: &LinkLoss, links: &mut Links) {
        let cause = match loss.failure {
            Failure::Credentials => Unfit::NoLogin,
            _ => Unfit::Broken,
        };
        self.close(loss.link, Some(cause), links);
    }

    #[inline]
    pub fn has_answer(&self) -> bool {
        !self.answers.is_empty()
    }

    /// The reply for a reader that has waited, or `None` if it must ask Redis itself.
    pub fn poll_answer(&mut self) -> Option<(Reader, Option<Bytes>)> {
        self.answers.pop_front()
    }

    /// Housekeeping, about once a second.
    pub fn sweep(&mut self, links: &mut Links, now: Time) {
        for idle in self
            .trackers
            .sweep(self.config.max_age, now, &mut self.answers)
        {
            self.close(idle, None, links);
        }
    }

    /// What an operator should mend.
    pub fn findings(&self) -> impl Iterator<Item = Finding> {
        let is_blind = self.config.is_on() && self.shared.is_denied_commands();
        (self.trackers.findings()).chain(is_blind.then(cache::no_commands))
    }

    fn close_all(&mut self, links: &mut Links) {
        for link in self.trackers.links() {
            self.close(link, None, links);
        }
    }

    fn close(&mut self, link: LinkId, cause: Option<Unfit>, links: &mut Links) {
        if self.trackers.close(link, cause, links, &mut self.answers) {
            self.entries.remove_all_of(link);
        }
    }
}

fn new_entries(config: &CacheConfig, shared: &SharedState) -> Entries {
    let share = config.memory.as_u64() / shared.workers as u64;
    Entries::new(
        if config.is_on() { share } else { 0 },
        shared.metrics.cache.bytes.clone(),
    )
}
