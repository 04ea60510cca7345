//! Replication between modelled nodes: PSYNC, full synchronisation, the stream and its acks.

use super::redis::Role;
use super::{Happening, World, ms};
use crate::engine::Time;

/// Redis's `repl-timeout`, shortened so that it matters within a run.
const LINK_TIMEOUT: Time = ms(3000);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Feed {
    #[default]
    None,
    FullSync,
    Streaming,
}

#[derive(Default)]
pub(super) struct Replication {
    pub feed: Feed,
    /// Changes whenever the link does, which voids what was on its way.
    session: u64,
    heard_at: Time,
    pub down_since: Option<Time>,
    /// It has a place in some master's stream to ask for.
    pub can_resume: bool,
    /// The offset that the master has heard of.
    pub acknowledged: u64,
    /// Which process a voter meant when it told this node whom to follow.
    pub ordered_source_life: Option<u32>,
}

impl World {
    /// Once a second, a node may save, and a replica reconnects, or acknowledges and notices a dead link.
    pub(super) fn cron(&mut self, index: usize) {
        self.schedule(ms(1000), Happening::Cron(index));
        let node = &mut self.nodes[index];
        if !node.is_awake() || self.now < node.loading_until {
            return;
        }
        if node.disk.saves_now(self.random.u8(..4) == 0) {
            node.save();
        }
        let node = &self.nodes[index];
        let Role::ReplicaOf(source) = node.role else {
            return;
        };
        if node.replication.feed == Feed::None {
            self.seek_master(index);
        } else if node.replication.feed == Feed::Streaming && self.can_talk(index, source) {
            self.feed(index, source);
        } else if self.now > node.replication.heard_at + LINK_TIMEOUT {
            self.lose_feed(index);
        }
    }

    pub(super) fn seek_master(&mut self, replica: usize) {
        let session = self.next_serial();
        self.nodes[replica].replication.session = session;
        let handshake = self.transit_time() * 3;
        self.schedule(handshake, Happening::Connect { replica, session });
    }

    pub(super) fn lose_feed(&mut self, replica: usize) {
        let session = self.next_serial();
        let replication = &mut self.nodes[replica].replication;
        if replication.feed == Feed::Streaming {
            replication.down_since = Some(self.now);
        }
        (
            replication.feed,
            replication.session,
            replication.acknowledged,
        ) = (Feed::None, session, 0);
    }

    pub(super) fn drop_replicas(&mut self, source: usize) {
        for replica in 0..self.nodes.len() {
            let node = &self.nodes[replica];
            if node.role == Role::ReplicaOf(source) && node.replication.feed != Feed::None {
                self.lose_feed(replica);
                self.seek_master(replica);
            }
        }
    }

    fn can_talk(&self, replica: usize, source: usize) -> bool {
        let is_ready = |index: usize| {
            self.nodes[index].is_awake() && self.now >= self.nodes[index].loading_until
        };
        is_ready(replica) && is_ready(source) && self.network.joins(replica, source)
    }

    /// The master of a replica whose link is still the one of `session`, if they can talk now.
    fn source_in(&self, replica: usize, session: u64) -> Option<usize> {
        let node = &self.nodes[replica];
        match node.role {
            Role::ReplicaOf(source)
                if node.replication.session == session && self.can_talk(replica, source) =>
            {
                Some(source)
            }
            _ => None,
        }
    }

    pub(super) fn connect_to_master(&mut self, replica: usize, session: u64) {
        let Some(source) = self.source_in(replica, session) else {
            return;
        };
        let (master, held) = (&self.nodes[source], &self.nodes[replica].current);
        if !master.is_master() && master.source().is_none() {
            return;
        }
        let mut streams = std::iter::once(&master.current).chain(&master.previous);
        let is_in_backlog = held.end >= master.backlog_from
            && streams.any(|stream| stream.id == held.id && held.end <= stream.end);
        let node = &self.nodes[replica];
        if is_in_backlog && !node.is_rewound && !node.copies_fail {
            return self.resume(replica, source);
        }
        // Redis takes a new replication id when it makes a backlog for its first replica.
        if !std::mem::replace(&mut self.nodes[source].has_backlog, true) {
            let id = format!("stream{}", self.next_serial()).into();
            let master = &mut self.nodes[source];
            (master.current.id, master.previous) = (id, None);
        }
        let replication = &mut self.nodes[replica].replication;
        (replication.feed, replication.heard_at) = (Feed::FullSync, self.now);
        let duration = ms(self.random.u64(2..60));
        self.schedule(duration, Happening::Loaded { replica, session });
    }

    fn resume(&mut self, replica: usize, source: usize) {
        let id = self.nodes[source].current.id.clone();
        if self.invariants.has_served(&self.nodes[source].run_id) {
            self.copies.set_restarted(replica, false);
        }
        let node = &mut self.nodes[replica];
        (node.replication.feed, node.replication.can_resume) = (Feed::Streaming, true);
        (node.replication.heard_at, node.has_backlog) = (self.now, true);
        if node.current.id != id {
            node.previous = Some(node.current.clone());
            node.current.id = id;
            self.drop_replicas(replica);
        }
        self.feed(replica, source);
    }

    pub(super) fn finish_full_sync(&mut self, replica: usize, session: u64) {
        let Some(source) = self.source_in(replica, session) else {
            if self.nodes[replica].replication.session == session {
                self.lose_feed(replica);
            }
            return;
        };
        let master = &self.nodes[source];
        let (data, current, life) = (master.data.clone(), master.current.clone(), master.life);
        let unsynced = master.unsynced.clone();
        let node = &mut self.nodes[replica];
        let fails = node.copies_fail;
        self.copies.note_held(replica, &node.data);
        self.copies.set_restarted(replica, true);
        if fails && node.swaps_copies_in {
            return self.lose_feed(replica);
        }
        node.has_been_broken |= node.replication.can_resume;
        if fails {
            node.disk.suspend(node.memory());
            node.data.clear();
        } else {
            (node.data, node.current, node.previous) = (data, current, None);
            (node.backlog_from, node.unsynced) = (node.current.end, unsynced);
            node.replication.can_resume = true;
        }
        node.is_rewound = fails;
        if fails || node.replication.ordered_source_life != Some(life) {
            // A fault has flushed it, or it reconnected by itself to a process that no voter chose.
            self.excuse_vanished_writes();
        }
        self.announce_flush(replica);
        self.drop_replicas(replica);
        if fails {
            self.trace(format_args!("node {replica} fails to copy node {source}"));
            return self.lose_feed(replica);
        }
        self.trace(format_args!("node {replica} copies all of node {source}"));
        self.nodes[replica].save();
        self.resume(replica, source);
    }

    /// Sends a node's stream, as far as it goes now, to all of its replicas.
    pub(super) fn feed_replicas(&mut self, source: usize) {
        for replica in 0..self.nodes.len() {
            if self.nodes[replica].source() == Some(source) {
                self.feed(replica, source);
            }
        }
    }

    /// How long what `source` has now would take to reach `replica`, where it ends, and on which link.
    pub(super) fn next_feed(&mut self, replica: usize, source: usize) -> (Time, u64, u64) {
        let delay = self.transit_time() + self.nodes[replica].lag;
        (
            delay,
            self.nodes[source].current.end,
            self.nodes[replica].replication.session,
        )
    }

    fn feed(&mut self, replica: usize, source: usize) {
        let (delay, offset, session) = self.next_feed(replica, source);
        self.schedule(
            delay,
            Happening::Stream {
                replica,
                offset,
                session,
            },
        );
    }

    /// Returns whether it has arrived.
    pub(super) fn stream(&mut self, replica: usize, offset: u64, session: u64) -> bool {
        let Some(source) = self.source_in(replica, session) else {
            return false;
        };
        let (master, held) = (&self.nodes[source], self.nodes[replica].current.end);
        let position = |offset: u64| master.data.len() - (master.current.end - offset) as usize;
        let arrived = master.data[position(held.min(offset))..position(offset)].to_vec();
        let node = &mut self.nodes[replica];
        node.data.extend(&arrived);
        node.writes.since_last_save += arrived.len() as u64;
        node.current.end = held.max(offset);
        node.replication.heard_at = self.now;
        self.announce_marks(replica, &arrived);
        if !arrived.is_empty() {
            self.feed_replicas(replica);
        }
        let delay = self.transit_time();
        self.schedule(
            delay,
            Happening::Acknowledge {
                replica,
                offset,
                session,
            },
        );
        true
    }

    pub(super) fn acknowledge(&mut self, replica: usize, offset: u64, session: u64) {
        if let Some(source) = self.source_in(replica, session) {
            let replication = &mut self.nodes[replica].replication;
            replication.acknowledged = replication.acknowledged.max(offset);
            self.release_writes(source);
        }
    }
}
