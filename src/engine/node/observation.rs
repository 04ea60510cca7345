//! What a node has said of itself, in `INFO` and in its answers to `PING`.

use crate::engine::history::History;
use crate::engine::id::Id;
use crate::engine::info::{Contents, Info, Segment, ServerInfo, WriteCount};
use crate::engine::limits::LEASE;
use crate::engine::time::Time;

/// Clients that bypass the proxy may write so many keys to a node of ours before we see it start.
const FIRST_KEYS_MAX: u64 = 1000;

#[derive(Default)]
pub(in crate::engine) struct Observation {
    info: Option<Info>,
    asked_at: Time,
    answered_at: Time,
    /// From the latest full INFO.
    process: Option<ServerInfo>,
    /// From the latest INFO that had them.
    contents: Contents,
    /// When this process was first seen.
    met_at: Time,
    role_since: Time,
    loading_since: Option<Time>,
    /// Its count of writes when it started, or last became a master.
    writes_before_leading: WriteCount,
    /// This process was in use somewhere else before it turned up at this address.
    has_moved_in: bool,
    /// Where it stood when a full copy flushed it. Until one succeeds, its offset describes no data.
    flushed_at: Option<Segment>,
}

impl Observation {
    pub fn info(&self) -> Option<&Info> {
        self.info.as_ref()
    }

    /// When `info` was asked for. The node's state is at least this new.
    pub fn asked_at(&self) -> Time {
        self.asked_at
    }

    /// When `info` arrived. The node's state is at most this new.
    pub fn answered_at(&self) -> Time {
        self.answered_at
    }

    pub fn process(&self) -> Option<&ServerInfo> {
        self.process.as_ref()
    }

    pub fn run_id(&self) -> Option<&Id> {
        Some(&self.process.as_ref()?.run_id)
    }

    pub fn keys(&self) -> u64 {
        self.contents.keys
    }

    pub fn volatile_hashes(&self) -> u64 {
        self.contents.volatile_hashes
    }

    pub fn writes(&self) -> WriteCount {
        self.contents.writes
    }

    /// Whether it may have taken a write since it became a master.
    pub fn has_taken_writes(&self) -> bool {
        self.writes() != self.writes_before_leading
    }

    pub fn met_at(&self) -> Time {
        self.met_at
    }

    pub fn role_since(&self) -> Time {
        self.role_since
    }

    pub fn loading_since(&self) -> Option<Time> {
        self.loading_since
    }

    pub fn is_loading(&self) -> bool {
        self.loading_since.is_some()
    }

    pub fn has_moved_in(&self) -> bool {
        self.has_moved_in
    }

    pub fn has_failed_copy(&self) -> bool {
        self.flushed_at.is_some()
    }

    /// A failed copy flushes the keys and leaves the old id and offset. A promotion would hide the
    /// signs of it, so it is remembered until the node is fed again or is named the master.
    pub fn review_copy(&mut self, history: &History, has_lost_keys: bool) {
        let Some(info) = &self.info else { return };
        // Redis 8 also looks rewound after a start from its AOF, but under a new id.
        let is_placed = history.position(info).is_some();
        let is_flushed =
            has_lost_keys || info.is_rewound() || info.is_copying() && self.is_loading();
        let is_served = info.is_master() && self.run_id() == history.run_id.as_ref();
        if info.link_up() || is_served {
            self.flushed_at = None;
        } else if is_flushed && is_placed {
            self.flushed_at = Some(info.current.clone());
        }
    }

    /// Whatever the node holds is now the master's data.
    pub fn forget_failed_copy(&mut self) {
        self.flushed_at = None;
    }

    /// Whether it has a whole set of keys again, though we may never have seen its link up.
    fn is_refilled_in(&self, info: &Info) -> bool {
        let has_keys = (info.contents.as_ref()).is_some_and(|it| it.keys > 0 && !it.is_loading);
        // With `repl-diskless-load swapdb`, a copy that fails gives it its old keys back.
        let has_kept_them = self.flushed_at.as_ref() == Some(&info.current);
        // A promotion would also move its offset, but leaves the former stream's id behind.
        let has_moved_on = self.info().is_some_and(|it| it.offset() < info.offset());
        let has_copied = info.previous.is_none() && (self.keys() == 0 || has_moved_on);
        !info.is_master() && !info.is_rewound() && has_keys && (has_kept_them || has_copied)
    }

    pub(super) fn set_loading(&mut self, now: Time, is_loading: bool) {
        self.loading_since = is_loading.then(|| self.loading_since.unwrap_or(now));
    }

    /// `saw_start` is true if this address has refused a connection since it last answered.
    pub(super) fn handle_info(
        &mut self,
        now: Time,
        asked_at: Time,
        mut info: Info,
        saw_start: bool,
    ) {
        let was_replica = self.info().is_some_and(|before| !before.is_master());
        if was_replica && info.is_master() {
            // Replicated writes count too, so the count is taken anew if we saw the change at once.
            let is_prompt = asked_at < self.asked_at + 2 * LEASE;
            let contents = info.contents.as_ref().filter(|_| is_prompt);
            self.writes_before_leading = contents.unwrap_or(&self.contents).writes;
        }
        if let Some(process) = info.process.take() {
            if self.run_id() != Some(&process.run_id) {
                let excusable = if saw_start { FIRST_KEYS_MAX } else { 0 };
                self.has_moved_in =
                    self.process.is_some() && count_unloaded_keys(&process, &info) > excusable;
                (self.met_at, self.flushed_at) = (now, None);
                self.writes_before_leading = WriteCount::default();
            }
            let is_loading = info.contents.as_ref().is_some_and(|it| it.is_loading);
            self.loading_since = self.loading_since.or(is_loading.then_some(now));
            self.process = Some(process);
        }
        if self.is_refilled_in(&info) {
            self.flushed_at = None;
        }
        if let Some(contents) = &info.contents {
            self.contents = contents.clone();
        }
        if self.info.as_ref().map(Info::is_master) != Some(info.is_master()) {
            self.role_since = now;
        }
        (self.info, self.asked_at, self.answered_at) = (Some(info), asked_at, now);
    }
}

/// The keys that clients have given a master, and its disk has not. Its uptime would tell more of
/// where it has been, but that follows its wall clock, which is often set after a reboot.
fn count_unloaded_keys(process: &ServerInfo, info: &Info) -> u64 {
    let contents = (info.contents.as_ref()).filter(|it| !it.is_loading && info.is_master());
    let loaded = process.keys_loaded.filter(|_| !process.has_aof);
    (contents.zip(loaded)).map_or(0, |(contents, loaded)| contents.keys.saturating_sub(loaded))
}
