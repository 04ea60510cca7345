//! A real multiplexer, and the turns that it has asked for.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use fastrand::Rng;
use prometheus::Registry;

use crate::config::MasterConfig;
use crate::engine::Time;
use crate::engine::simulated::Id;
use crate::metrics::proxy::ProxyFamilies;
use crate::proxy::simulated::{
    BackendId, CommandTable, ConnectError, Credentials, Locality, Multiplexer, Opening,
    SharedState, Task, Wake, verify,
};
use crate::simulator::clock::TrafficEvent;
use crate::simulator::command::COMMAND_REPLY;
use crate::simulator::env::Env;
use crate::simulator::layout::{NAME, Party};
use crate::simulator::servers::{Caller, Servers, data};

thread_local! {
    /// Nothing reads the metrics, and registering them for each world would be slow.
    static FAMILIES: ProxyFamilies = ProxyFamilies::register(&Registry::new()).unwrap();
}

pub(super) enum Work {
    Task(Task),
    Turn(Wake),
}

pub(super) struct Plane {
    pub proxy: usize,
    multiplexer: Multiplexer,
    shared: Arc<SharedState>,
    due: Vec<Wake>,
    /// The multiplexer has been called since it was last found to have no task.
    is_stirred: bool,
    /// The replication id with which each node was first verified.
    first_streams: BTreeMap<BackendId, Id>,
}

impl Plane {
    pub fn new(proxy: usize, config: &MasterConfig, seed: u64) -> Self {
        let shared = Arc::new(SharedState::new(FAMILIES.with(|all| all.master(NAME)), 1));
        Self {
            proxy,
            multiplexer: Multiplexer::new(config, Arc::clone(&shared), seed),
            shared,
            due: Vec::new(),
            is_stirred: false,
            first_streams: BTreeMap::new(),
        }
    }

    /// An empty plane for the process that replaces this one, with what this one has learnt.
    pub fn successor(&self, config: &MasterConfig, seed: u64) -> Self {
        let successor = Self::new(self.proxy, config, seed);
        successor.shared.take_in(self.shared.lessons());
        successor
    }

    /// For calls that give nobody anything to do.
    pub fn multiplexer(&mut self) -> &mut Multiplexer {
        &mut self.multiplexer
    }

    /// Runs `call`, and notes whom it has given something to do.
    pub fn with<T>(&mut self, call: impl FnOnce(&mut Multiplexer) -> T) -> T {
        let outcome = call(&mut self.multiplexer);
        while let Some(wake) = self.multiplexer.poll_wake() {
            self.wake(wake);
        }
        self.is_stirred = true;
        outcome
    }

    pub fn wake(&mut self, wake: Wake) {
        self.is_stirred = true;
        if !self.due.contains(&wake) {
            self.due.push(wake);
        }
    }

    /// Tasks come first, and then the turns that are due, in a random order.
    pub fn next_work(&mut self, random: &mut Rng) -> Option<Work> {
        if self.is_stirred
            && let Some(task) = self.multiplexer.poll_task()
        {
            return Some(Work::Task(task));
        }
        self.is_stirred = !self.due.is_empty();
        (self.is_stirred).then(|| Work::Turn(self.due.swap_remove(random.usize(..self.due.len()))))
    }

    /// The node at a backend's address, whichever process runs there now.
    pub fn node_of(&self, env: &Env, backend: BackendId) -> Option<usize> {
        (env.layout).node_at(&self.multiplexer.nodes().get(backend)?.node().address)
    }

    /// Whether an attempt to connect would get any answer, if only a refusal.
    pub fn reaches(&self, env: &Env, nodes: &Servers, node: usize) -> bool {
        let host = env.layout.host(Party::Proxy(self.proxy));
        env.network.joins(host, node) && !nodes[node].frozen
    }

    pub fn first_stream(&self, backend: BackendId) -> Option<&Id> {
        self.first_streams.get(&backend)
    }

    /// Returns the node, if a new connection shows that it is what the route says.
    pub fn verify(&mut self, env: &mut Env, nodes: &mut Servers, id: BackendId) -> Option<usize> {
        let node = (self.node_of(env, id)).filter(|&node| self.reaches(env, nodes, node))?;
        let backend = self.multiplexer.nodes().get(id)?;
        let (run_id, role, login) = (
            &backend.node().run_id,
            backend.role(),
            Credentials::Anonymous,
        );
        let dialogue = |replies: &[Bytes]| verify(run_id, role, &login, Locality::Local, replies);
        let verified = (nodes[node].is_running())
            .then(|| converse(env, nodes, node, &mut Caller::default(), dialogue).ok()?)
            .flatten();
        if let Some(verified) = &verified {
            (self.multiplexer).handle_node_verified(id, &verified.replication);
            (self.first_streams.entry(id)).or_insert_with(|| nodes[node].position().id);
            if !self.shared.knows_commands() {
                (self.shared).learn_commands(Some(CommandTable::from_reply(COMMAND_REPLY)));
            }
        }
        if self.with(|it| it.handle_connect_outcome(id, verified.is_none())) {
            self.hint(env);
        }
        verified.map(|_| node)
    }

    /// Has the engine probe the master at once.
    pub fn hint(&self, env: &mut Env) {
        (env.clock).plan(Time::ZERO, TrafficEvent::Hint { proxy: self.proxy });
    }
}

/// Runs one of the product's dialogues with a node, all in one instant.
pub(super) fn converse<T>(
    env: &mut Env,
    nodes: &mut Servers,
    node: usize,
    caller: &mut Caller,
    dialogue: impl Fn(&[Bytes]) -> Result<Opening<T>, ConnectError>,
) -> Result<T, ConnectError> {
    let (mut replies, mut read) = (Vec::new(), 0);
    loop {
        match dialogue(&replies[..read])? {
            Opening::Ask(commands) => {
                replies.extend(
                    commands
                        .iter()
                        .map(|it| data::answer(env, nodes, node, caller, it)),
                );
                read += 1;
            }
            Opening::Done(outcome) => return Ok(outcome),
        }
    }
}
