//! What all workers share for one master. It outlives reloads and failovers.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use arc_swap::ArcSwap;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::command::CommandTable;
use super::identity::Identity;
use super::scripts::Scripts;
use super::session::SideEffect;
use super::versions::Versions;
use crate::experience::Experience;
use crate::metrics::proxy::{Limit, ProxyMetrics};
use crate::threads::lock;

pub(crate) struct SharedState {
    pub metrics: ProxyMetrics,
    pub experience: Arc<Experience>,
    pub commands: ArcSwap<CommandTable>,
    pub versions: Arc<Versions>,
    /// How many share this.
    pub workers: usize,
    /// When false, the next new connection asks for the server's commands.
    commands_known: AtomicBool,
    commands_stale: AtomicBool,
    commands_refused: AtomicBool,
    /// The run id of the master whose commands those are.
    commands_of: Mutex<String>,
    /// The latest `notify-keyspace-events` that a client set, and who it was.
    keyspace_events: Mutex<Option<(Identity, Bytes)>>,
    /// How often a client may have changed a node's passwords or rights.
    access_changes: AtomicU64,
    scripts: Mutex<Scripts>,
    /// The run id of the master that was last given the scripts and the keyspace events.
    carried_to: Mutex<String>,
}

/// What a process has learnt of a master and its apps, for the process that replaces it.
#[derive(Serialize, Deserialize)]
pub(crate) struct Lessons {
    commands: CommandTable,
    keyspace_events: Option<(Identity, Bytes)>,
    scripts: Scripts,
    carried_to: String,
}

impl SharedState {
    pub fn new(metrics: ProxyMetrics, workers: usize) -> Self {
        Self {
            commands: ArcSwap::from_pointee(CommandTable::default().numbered(&metrics.commands)),
            versions: Arc::default(),
            workers,
            experience: Arc::new(Experience::new(metrics.clone())),
            metrics,
            commands_known: AtomicBool::new(false),
            commands_stale: AtomicBool::new(false),
            commands_refused: AtomicBool::new(false),
            commands_of: Mutex::default(),
            keyspace_events: Mutex::default(),
            access_changes: AtomicU64::new(0),
            scripts: Mutex::default(),
            carried_to: Mutex::default(),
        }
    }

    pub fn lessons(&self) -> Lessons {
        Lessons {
            commands: CommandTable::clone(&self.commands.load()),
            keyspace_events: self.keyspace_events(),
            scripts: lock(&self.scripts).clone(),
            carried_to: lock(&self.carried_to).clone(),
        }
    }

    /// The commands serve only until the first connection has read them again, since this release may
    /// sort them otherwise.
    pub fn take_in(&self, lessons: Lessons) {
        self.store_commands(lessons.commands);
        *lock(&self.keyspace_events) = lessons.keyspace_events;
        *lock(&self.scripts) = lessons.scripts;
        *lock(&self.carried_to) = lessons.carried_to;
    }

    pub fn knows_commands(&self) -> bool {
        self.commands_known.load(Ordering::Relaxed)
    }

    /// Whether the server will not list its commands, and no server has before.
    pub fn is_denied_commands(&self) -> bool {
        self.commands_refused.load(Ordering::Relaxed) && !self.commands.load().knows_keys()
    }

    /// `None` if the server will not list them.
    pub fn learn_commands(&self, commands: Option<CommandTable>) {
        self.commands_refused
            .store(commands.is_none(), Ordering::Relaxed);
        if let Some(commands) = commands {
            self.store_commands(commands);
        }
        self.commands_known.store(true, Ordering::Relaxed);
    }

    fn store_commands(&self, commands: CommandTable) {
        self.commands
            .store(Arc::new(commands.numbered(&self.metrics.commands)));
    }

    pub fn forget_commands(&self) {
        self.commands_known.store(false, Ordering::Relaxed);
        self.commands_stale.store(true, Ordering::Relaxed);
    }

    /// Whether the commands were forgotten since the last call, and have not been read again.
    pub fn take_commands_stale(&self) -> bool {
        self.commands_stale.swap(false, Ordering::Relaxed) && !self.knows_commands()
    }

    /// Another process may be another version, or have other modules.
    pub fn note_master(&self, run_id: &str) {
        let mut known = lock(&self.commands_of);
        if *known != run_id {
            run_id.clone_into(&mut known);
            self.forget_commands();
        }
    }

    pub fn is_carried_to(&self, run_id: &str) -> bool {
        *lock(&self.carried_to) == run_id
    }

    pub fn note_carried_to(&self, run_id: &str) {
        run_id.clone_into(&mut lock(&self.carried_to));
    }

    /// `client` is the one whose command has brought this about.
    pub fn note(&self, effect: SideEffect, client: &Identity) {
        match effect {
            SideEffect::Script(body, origin) => {
                if lock(&self.scripts).remember(&body, origin).is_err() {
                    self.metrics.reached(Limit::Scripts);
                }
            }
            SideEffect::ScriptsFlushed => *lock(&self.scripts) = Scripts::default(),
            SideEffect::KeyspaceEvents(classes) => {
                *lock(&self.keyspace_events) = Some((client.clone(), classes));
            }
            SideEffect::AccessChange => _ = self.access_changes.fetch_add(1, Ordering::Release),
            SideEffect::UnlistedCommand => self.forget_commands(),
        }
    }

    pub fn access_changes(&self) -> u64 {
        self.access_changes.load(Ordering::Acquire)
    }

    pub fn keyspace_events(&self) -> Option<(Identity, Bytes)> {
        lock(&self.keyspace_events).clone()
    }

    pub fn script_bodies(&self) -> Vec<Bytes> {
        lock(&self.scripts).bodies()
    }
}
