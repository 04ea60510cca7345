//! The node and the pool that a client has, and the links that it takes from them.

use super::resources::Resources;
use crate::proxy::backend::{BackendId, ClientId, Nodes, PoolId, Pools};
use crate::proxy::identity::Identity;
use crate::proxy::session::{
    Failure, FeedQuestion, LinkId, LinkPhase, LinkRequest, NodeView, Session, Tier,
};

pub(super) struct Assignment {
    client: ClientId,
    /// The port that the client connected to.
    port: Tier,
    backend: Option<BackendId>,
    /// The pool of its node and identity, once it was needed.
    pool: Option<PoolId>,
}

impl Assignment {
    pub fn new(client: ClientId, port: Tier) -> Self {
        Self {
            client,
            port,
            backend: None,
            pool: None,
        }
    }

    pub fn port(&self) -> Tier {
        self.port
    }

    pub fn backend(&self) -> Option<BackendId> {
        self.backend
    }

    #[inline]
    pub fn pool(&self) -> Option<PoolId> {
        self.pool
    }

    #[inline(always)]
    pub fn view(&self, nodes: &Nodes) -> NodeView {
        nodes.view(self.backend, self.port)
    }

    pub fn move_to(&mut self, backend: Option<BackendId>) {
        (self.backend, self.pool) = (backend, None);
    }

    /// Leaves the pool if it is for another identity.
    pub fn check_identity(&mut self, identity: &Identity, pools: &Pools) {
        self.pool.take_if(|pool| !pools.is_for(*pool, identity));
    }

    pub fn ask_feed(
        &self,
        question: FeedQuestion,
        session: &mut Session,
        resources: &mut Resources,
    ) {
        let Resources { feeds, links, .. } = resources;
        let id = (question.feed)
            .unwrap_or_else(|| feeds.find_or_open(self.node(), session.identity(), links));
        session.handle_feed(id);
        feeds.with(id, links, |feed, outbox| {
            feed.ask(self.client, question, outbox)
        });
    }

    #[inline]
    pub fn acquire(
        &mut self,
        request: LinkRequest,
        session: &mut Session,
        resources: &mut Resources,
    ) {
        let Resources { pools, links, .. } = resources;
        let link = match request {
            LinkRequest::Shared(lane) => {
                let pool = self.join_pool(session.identity(), pools);
                return session.handle_link(request, pools.shared_link(pool, lane, links));
            }
            LinkRequest::Pooled => {
                let pool = self.join_pool(session.identity(), pools);
                pools.lease(pool, links)
            }
            LinkRequest::New(noop) => links.open(self.node(), session.identity().clone(), noop),
        };
        links.assign(link, self.client);
        session.handle_link(request, link);
        // A pool that any client has keeps a shared connection open.
        self.pool.take_if(|_| session.overview().is_pinned());
    }

    pub fn release(
        &mut self,
        id: LinkId,
        has_labels: bool,
        session: &Session,
        resources: &mut Resources,
    ) {
        let Resources {
            environment,
            nodes,
            pools,
            links,
            ..
        } = resources;
        let is_routed = nodes
            .get(self.node())
            .is_some_and(|backend| !backend.is_replaced());
        let Some(link) = links
            .get_mut(id)
            .filter(|link| is_routed && link.phase() == LinkPhase::Ready && link.claims() == 0)
            .filter(|link| !link.is_borrowed())
        else {
            return drop(links.close(id, Failure::Lost));
        };
        if has_labels {
            link.set_labels(session.overview().labels());
        }
        let pool = self.join_pool(session.identity(), pools);
        pools.give_back(pool, id, links, &environment.shared.metrics);
    }

    /// A client that reads slowly takes its shared link with it, if it is alone there.
    pub fn adopt_link(&self, session: &mut Session, resources: &mut Resources) {
        let Resources { pools, links, .. } = resources;
        if let (Some(link), Some(pool)) = (session.link(), self.pool)
            && links
                .get(link)
                .is_some_and(|link| link.is_shared_only_with(self.client))
        {
            pools.surrender(pool, link);
            links.assign(link, self.client);
            session.handle_link_adopted();
        }
    }

    #[inline]
    pub fn join_pool(&mut self, identity: &Identity, pools: &mut Pools) -> PoolId {
        let backend = self.node();
        let pool = *self
            .pool
            .get_or_insert_with(|| pools.join(backend, identity));
        debug_assert!(pools.is_for(pool, identity), "it would run as another user");
        pool
    }

    #[inline]
    pub fn node(&self) -> BackendId {
        self.backend
            .expect("a session uses a node only after it was given one")
    }
}
