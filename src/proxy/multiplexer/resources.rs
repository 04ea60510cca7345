//! What all the clients of a multiplexer draw on.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use super::handshakes::Handshakes;
use crate::apps::Query;
use crate::config::MasterConfig;
use crate::findings::Finding;
use crate::proxy::backend::{BackendId, ClientId, Connect, Feeds, Links, Nodes, PoolId, Pools};
use crate::proxy::buffer::Outbox;
use crate::proxy::cache::NearCache;
use crate::proxy::counters::Counters;
use crate::proxy::durability::Confirmer;
use crate::proxy::exchanges::Dial;
use crate::proxy::roll_call::{RollCall, Rolls};
use crate::proxy::session::{Context, NodeStatus, NodeView, Settings, Time};
use crate::proxy::shared::SharedState;
use crate::proxy::top::Sampler;
use crate::route::Route;

/// Work for the driver that outlasts a turn.
pub(crate) enum Task {
    /// Ends in `handle_link_connected` or `handle_link_failure`.
    Connect(Connect),
    /// Ends in `handle_exchange_loss`, unless the exchange is closed first.
    Dial(Dial),
    /// Ends in `handle_apps`.
    FindApps { client: ClientId, query: Box<Query> },
    /// Have the control plane probe the master now.
    ProbeMaster,
}

/// What every session is told, whichever node and link it has.
pub(super) struct Environment {
    pub settings: Settings,
    pub shared: Arc<SharedState>,
    /// Bytes of requests that wait to be sent, and of replies that wait to be read, over all clients.
    pub waiting_bytes: usize,
    pub unread_bytes: usize,
}

impl Environment {
    #[inline]
    pub fn context<'a>(
        &'a self,
        node: NodeView,
        output: &'a mut Outbox,
        counters: &'a mut Counters,
    ) -> Context<'a> {
        Context {
            settings: &self.settings,
            commands: &self.shared.commands,
            metrics: &self.shared.metrics,
            counters,
            output,
            node,
            pool: None,
            link: None,
            waiting_bytes: self.waiting_bytes,
            unread_bytes: self.unread_bytes,
        }
    }
}

/// What the clients still need, which a sweep must keep.
#[derive(Default)]
pub(super) struct Usage {
    pub backends: HashSet<BackendId>,
    pub pools: HashSet<PoolId>,
    pub rolls: Rolls,
}

pub(super) struct Resources {
    pub environment: Environment,
    pub nodes: Nodes,
    pub pools: Pools,
    pub links: Links,
    pub feeds: Feeds,
    pub handshakes: Handshakes,
    pub confirmer: Confirmer,
    pub roll_call: RollCall,
    pub cache: NearCache,
    pub sampler: Sampler,
    pub tasks: VecDeque<Task>,
}

impl Resources {
    pub fn new(config: &MasterConfig, shared: Arc<SharedState>, seed: u64) -> Self {
        Self {
            links: Links::new(Arc::clone(&shared)),
            cache: NearCache::new(&config.cache, Arc::clone(&shared)),
            sampler: Sampler::new(seed),
            environment: Environment {
                settings: Settings::new(config, &shared.versions),
                shared,
                waiting_bytes: 0,
                unread_bytes: 0,
            },
            nodes: Nodes::default(),
            pools: Pools::default(),
            feeds: Feeds::default(),
            handshakes: Handshakes::default(),
            confirmer: Confirmer::new(config, seed),
            roll_call: RollCall::default(),
            tasks: VecDeque::new(),
        }
    }

    pub fn configure(&mut self, config: &MasterConfig) {
        self.environment.settings = Settings::new(config, &self.environment.shared.versions);
        self.cache.configure(&config.cache, &mut self.links);
        self.confirmer.configure(config, &self.nodes);
    }

    pub fn findings(&self) -> Vec<Finding> {
        let mut findings = self.confirmer.findings();
        findings.extend(self.roll_call.finding());
        findings.extend(self.cache.findings());
        findings
    }

    #[inline]
    pub fn poll_task(&mut self) -> Option<Task> {
        (self.links.poll_connect().map(Task::Connect))
            .or_else(|| self.confirmer.exchanges().poll_dial().map(Task::Dial))
            .or_else(|| self.roll_call.exchanges().poll_dial().map(Task::Dial))
            .or_else(|| self.tasks.pop_front())
    }

    pub fn poll_timeout(&self) -> Option<Time> {
        let timeouts = [
            self.nodes.timeout(),
            self.confirmer.poll_timeout(),
            self.roll_call.poll_timeout(),
        ];
        timeouts.into_iter().flatten().min()
    }

    /// Returns whether the clients must look at their nodes again.
    pub fn follow(&mut self, route: &Route, now: Time) -> bool {
        let nodes = &mut self.nodes;
        let previous = nodes.master();
        let concerns_clients = nodes.follow(route, now, &mut self.links);
        self.confirmer.handle_route(nodes);
        self.roll_call.handle_route(route);
        let previous = previous.and_then(|id| nodes.get(id));
        if let Some(replaced) = previous.filter(|it| it.is_replaced()) {
            (self.roll_call).begin(replaced.status() == NodeStatus::Draining, now);
            nodes.set_embargo(self.roll_call.embargo());
        }
        if let Some(master) = nodes.master() {
            for user in self.pools.users_of(master) {
                self.confirmer.expect_writes(master, user, nodes);
            }
        }
        self.cache.handle_route(nodes, &mut self.links);
        concerns_clients
    }

    pub fn sweep(&mut self, usage: Usage, now: Time) {
        let Environment {
            settings, shared, ..
        } = &self.environment;
        let (nodes, links) = (&mut self.nodes, &mut self.links);
        nodes.sweep(&usage.backends, settings.hold_timeout, now, links);
        let is_serving = |backend| nodes.is_serving(backend);
        (self.pools).sweep(&usage.pools, is_serving, now, links, &shared.metrics);
        self.confirmer.sweep(nodes);
        let served = nodes.master().filter(|it| is_serving(*it));
        if let Some(master) = served.and_then(|it| nodes.get(it)) {
            self.roll_call.sweep(usage.rolls, master.replicas());
        }
        self.feeds.sweep(links);
        self.handshakes.sweep(now, settings.handshake_cache);
        self.cache.sweep(links, now);
        self.sampler.sweep(now);
        links.trim();
    }
}
