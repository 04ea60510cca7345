//! The nodes together: starts, stops, changes of role, and replication between them.

use std::ops::{Deref, DerefMut};

use super::callers::Callers;
use crate::engine::Time;
use crate::simulator::clock::{Happening, SyncStep};
use crate::simulator::disk::Exit;
use crate::simulator::env::Env;
use crate::simulator::layout::{Party, ms};
use crate::simulator::node::{Redis, RedisRole, SyncState};

/// Redis's `repl-timeout`, shortened so that it matters within a run.
const LINK_TIMEOUT: Time = ms(3000);

pub struct Servers {
    nodes: Vec<Redis>,
    pub callers: Callers,
}

impl Deref for Servers {
    type Target = [Redis];

    fn deref(&self) -> &[Redis] {
        &self.nodes
    }
}

impl DerefMut for Servers {
    fn deref_mut(&mut self) -> &mut [Redis] {
        &mut self.nodes
    }
}

impl Servers {
    /// Starts every node.
    pub fn new(env: &mut Env) -> Self {
        let nodes = (0..env.layout.nodes).map(Redis::new).collect();
        let mut servers = Self {
            nodes,
            callers: Callers::default(),
        };
        for node in 0..servers.len() {
            servers.start(env, node);
            let phase = ms(env.clock.random.u64(..1000));
            env.clock.schedule(phase, Happening::Cron(node));
        }
        servers
    }

    pub fn start(&mut self, env: &mut Env, node: usize) {
        self[node].start(&mut env.clock);
        if !self[node].is_master() {
            self.seek_master(env, node);
        }
    }

    pub fn kill(&mut self, env: &mut Env, node: usize, how: Exit) {
        self.kill_clients(env, node, None, true);
        self.drop_replicas(env, node);
        let (checks, scene) = env.inspect(self, &[]);
        checks.note_stop(&scene, node);
        self[node].stop(how);
        env.data.excuse_vanished_writes(self);
    }

    /// `CLIENT KILL`. `spared` is the socket on which that came.
    pub fn kill_clients(
        &mut self,
        env: &mut Env,
        node: usize,
        spared: Option<usize>,
        subscribers_too: bool,
    ) {
        self.callers.kill(env, node, subscribers_too);
        env.hang_up(Party::Node(node), |socket, is_subscribed| {
            Some(socket) == spared || is_subscribed && !subscribers_too
        });
    }

    /// `REPLICAOF`.
    pub fn set_role(&mut self, env: &mut Env, node: usize, role: RedisRole) {
        if self[node].role() == role {
            return;
        }
        self[node].change_role(&mut env.clock, role);
        if role == RedisRole::Master {
            self.drop_replicas(env, node);
        } else {
            self.callers.turn_away_blocked(env, node);
            self.seek_master(env, node);
        }
    }

    /// `REPLICAOF` from a person or a stock Sentinel, whom the engine's rules do not bind.
    pub fn meddle(&mut self, env: &mut Env, node: usize, role: RedisRole) {
        self.set_role(env, node, role);
        (self[node].promoted_in, self[node].is_chosen_by_others) = (0, role == RedisRole::Master);
    }

    /// Once a second a node may save. A replica also reconnects, acknowledges, or notices a dead link.
    pub fn cron(&mut self, env: &mut Env, index: usize) {
        env.clock.schedule(ms(1000), Happening::Cron(index));
        let node = &mut self[index];
        if !node.is_awake() || env.now() < node.loading_until {
            return;
        }
        if node.disk.saves_now(env.clock.random.u8(..4) == 0) {
            node.save();
        }
        let (RedisRole::ReplicaOf(source), state) = (node.role(), node.uplink.state) else {
            return;
        };
        if state == SyncState::None {
            self.seek_master(env, index);
        } else if state == SyncState::Streaming && self.can_talk(env, index, source) {
            self.feed(env, index, source);
        } else if env.now() > self[index].uplink.heard_at + LINK_TIMEOUT {
            self[index].lose_link(&mut env.clock);
        }
    }

    /// Returns the master, if it has heard an acknowledgement, which may end a `WAIT`.
    pub fn replicate(
        &mut self,
        env: &mut Env,
        replica: usize,
        session: u64,
        step: SyncStep,
    ) -> Option<usize> {
        let RedisRole::ReplicaOf(source) = self[replica].role() else {
            return None;
        };
        match step {
            _ if self[replica].uplink.session != session => {}
            SyncStep::Loaded if !self.can_talk(env, replica, source) => {
                self[replica].lose_link(&mut env.clock)
            }
            _ if !self.can_talk(env, replica, source) => {}
            SyncStep::Connect => self.connect(env, replica, source),
            SyncStep::Loaded => self.finish_copy(env, replica, source),
            SyncStep::Stream(offset) => self.stream(env, replica, source, offset),
            SyncStep::Acknowledge(offset) => {
                let link = &mut self[replica].uplink;
                link.acknowledged = link.acknowledged.max(offset);
                return Some(source);
            }
        }
        None
    }

    /// Sends a node's stream, as far as it goes now, to all of its replicas.
    pub fn feed_replicas(&self, env: &mut Env, source: usize) {
        for replica in (0..self.len()).filter(|&it| self[it].source() == Some(source)) {
            self.feed(env, replica, source);
        }
    }

    pub fn reconnect(&mut self, env: &mut Env, replica: usize) {
        self[replica].lose_link(&mut env.clock);
        self.seek_master(env, replica);
    }

    fn seek_master(&mut self, env: &mut Env, replica: usize) {
        self[replica].uplink.session = env.clock.next_serial();
        let handshake = env.transit_time() * 3;
        self.schedule(env, handshake, replica, SyncStep::Connect);
    }

    fn drop_replicas(&mut self, env: &mut Env, source: usize) {
        for replica in 0..self.len() {
            if self[replica].is_linked_to(source) {
                self.reconnect(env, replica);
            }
        }
    }

    fn can_talk(&self, env: &Env, replica: usize, source: usize) -> bool {
        let is_ready = |node: &Redis| node.is_awake() && env.now() >= node.loading_until;
        is_ready(&self[replica]) && is_ready(&self[source]) && env.network.joins(replica, source)
    }

    fn schedule(&self, env: &mut Env, delay: Time, replica: usize, step: SyncStep) {
        let session = self[replica].uplink.session;
        env.clock.schedule(
            delay,
            Happening::Replication {
                replica,
                session,
                step,
            },
        );
    }

    fn connect(&mut self, env: &mut Env, replica: usize, source: usize) {
        if !self[source].is_master() && self[source].source().is_none() {
            return;
        } else if self[replica].can_resume_from(&self[source]) {
            return self.resume(env, replica, source);
        }
        self[source].make_backlog(&mut env.clock);
        let link = &mut self[replica].uplink;
        (link.state, link.heard_at) = (SyncState::FullCopy, env.now());
        let duration = ms(env.clock.random.u64(2..60));
        self.schedule(env, duration, replica, SyncStep::Loaded);
    }

    fn resume(&mut self, env: &mut Env, replica: usize, source: usize) {
        env.data.note_resumed(replica, &self[source]);
        let id = self[source].position().id;
        if self[replica].resume(env.now(), id) {
            self.drop_replicas(env, replica);
        }
        self.feed(env, replica, source);
    }

    fn finish_copy(&mut self, env: &mut Env, replica: usize, source: usize) {
        let [node, master] = self.nodes.get_disjoint_mut([replica, source]).unwrap();
        let fails = node.copies_fail;
        env.data.note_full_copy(replica, node.data());
        match fails {
            true if node.swaps_copies_in => return node.lose_link(&mut env.clock),
            true => node.fail_copy(),
            false => node.copy(master),
        }
        // No voter is to blame for a failed copy, or for a copy of a process that no voter chose.
        if fails || node.uplink.ordered_source_life != Some(master.life()) {
            env.data.excuse_vanished_writes(self);
        }
        self.callers.announce_flush(env, replica);
        self.drop_replicas(env, replica);
        if fails {
            env.trace(format_args!("node {replica} fails to copy node {source}"));
            return self[replica].lose_link(&mut env.clock);
        }
        env.trace(format_args!("node {replica} copies all of node {source}"));
        self.resume(env, replica, source);
    }

    fn feed(&self, env: &mut Env, replica: usize, source: usize) {
        let delay = env.transit_time() + self[replica].lag;
        self.schedule(env, delay, replica, SyncStep::Stream(self[source].offset()));
    }

    fn stream(&mut self, env: &mut Env, replica: usize, source: usize, offset: u64) {
        let arrived = self[source].writes_between(self[replica].offset(), offset);
        self[replica].apply(&arrived);
        self[replica].uplink.heard_at = env.now();
        self.callers.announce(env, replica, &arrived);
        if !arrived.is_empty() {
            self.feed_replicas(env, replica);
        }
        let delay = env.transit_time();
        self.schedule(env, delay, replica, SyncStep::Acknowledge(offset));
    }
}
