//! What all the clients of a multiplexer draw on.

use std::collections::VecDeque;
use std::sync::Arc;

use super::handshakes::Handshakes;
use crate::apps::Query;
use crate::proxy::backend::{ClientId, Connect, Feeds, Links, Nodes, Pools};
use crate::proxy::buffer::Outbox;
use crate::proxy::cache::NearCache;
use crate::proxy::counters::Counters;
use crate::proxy::durability::Confirmer;
use crate::proxy::exchanges::Dial;
use crate::proxy::roll_call::RollCall;
use crate::proxy::session::{Context, NodeView, Settings};
use crate::proxy::shared::SharedState;
use crate::proxy::top::Sampler;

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
