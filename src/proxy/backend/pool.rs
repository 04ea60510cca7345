//! Pools: for each node and identity, the shared links and the idle ones.

use std::collections::{HashMap, HashSet};

use slotmap::SlotMap;

use super::ids::{BackendId, PoolId};
use super::link::{Link, Sharing, Usage};
use super::links::Links;
use crate::metrics::proxy::{Limit, ProxyMetrics};
use crate::proxy::identity::Identity;
use crate::proxy::limits::{IDLE_LINK_TIMEOUT, IDLE_LINKS_MAX, SHARED_LINKS_MAX};
use crate::proxy::session::{Failure, Lane, LinkId, PoolView, Time};

struct IdleLink {
    link: LinkId,
    /// The first sweep that found it idle, so that giving a link back reads no clock.
    since: Option<Time>,
}

/// The lists may name links that have closed since.
struct Pool {
    backend: BackendId,
    identity: Identity,
    /// A new batch takes the first link in its lane that is not stuck.
    shared: Vec<(Lane, LinkId)>,
    /// Leases take the newest, so that a surplus ages out.
    idle: Vec<IdleLink>,
    view: PoolView,
}

#[derive(Default)]
pub(crate) struct Pools {
    table: SlotMap<PoolId, Pool>,
    /// A refused pool is not listed, so that a client who logs in later starts afresh.
    listed: HashMap<(BackendId, Identity), PoolId>,
}

impl Pools {
    /// The id is good until a sweep is told that no client has it.
    pub fn join(&mut self, backend: BackendId, identity: &Identity) -> PoolId {
        *self
            .listed
            .entry((backend, identity.clone()))
            .or_insert_with(|| {
                self.table.insert(Pool {
                    backend,
                    identity: identity.clone(),
                    shared: Vec::new(),
                    idle: Vec::new(),
                    view: PoolView::default(),
                })
            })
    }

    /// The pool's user, as Redis's ACL names it.
    #[inline]
    pub fn user(&self, id: PoolId) -> Option<&[u8]> {
        Some(self.table.get(id)?.identity.credentials.user())
    }

    pub fn users_of(&self, backend: BackendId) -> impl Iterator<Item = &[u8]> {
        let pools = self.table.values().filter(move |it| it.backend == backend);
        pools.map(|pool| pool.identity.credentials.user())
    }

    pub fn is_for(&self, id: PoolId, identity: &Identity) -> bool {
        self.table[id].identity == *identity
    }

    #[inline]
    pub fn view(&self, id: PoolId) -> PoolView {
        self.table[id].view
    }

    pub fn allow_transactions(&mut self, id: PoolId, is_allowed: bool) {
        self.table[id].view.allows_transactions = is_allowed;
    }

    pub fn refuse(&mut self, id: PoolId) {
        if let Some(pool) = self.table.get_mut(id).filter(|pool| !pool.view.is_refused) {
            pool.view.is_refused = true;
            self.listed.remove(&(pool.backend, pool.identity.clone()));
        }
    }

    /// The link for a new batch. It may still be connecting.
    #[inline]
    pub fn shared_link(&mut self, id: PoolId, lane: Lane, links: &mut Links) -> LinkId {
        self.table[id].shared_link(id, lane, links)
    }

    /// The shared links that get no replies, and may be waiting at a write.
    pub fn stuck_links(&self, id: PoolId, links: &Links) -> Vec<LinkId> {
        let shared = self.table.get(id).into_iter().flat_map(|pool| &pool.shared);
        let with_writes = shared.filter(|(lane, _)| lane.takes_writes());
        let is_stuck = |link: &LinkId| links.get(*link).is_some_and(Link::is_stuck);
        with_writes
            .map(|(_, link)| *link)
            .filter(is_stuck)
            .collect()
    }

    /// Until the next sweep, the pool's reads take links that carry no writes.
    pub fn set_reads_apart(&mut self, id: PoolId) {
        self.table[id].view.sets_reads_apart = true;
    }

    /// Asks on the pool's link for reads whether the node is running.
    pub fn probe(&mut self, id: PoolId, links: &mut Links) {
        let link = self.shared_link(id, Lane::Reads, links);
        links.get_mut(link).into_iter().for_each(Link::start_probe);
        links.wake(link);
    }

    /// A link that nobody else uses. It may still be connecting.
    pub fn lease(&mut self, id: PoolId, links: &mut Links) -> LinkId {
        self.table[id].lease(links)
    }

    /// Takes back a link that has no state beyond the pool's identity and some labels.
    pub fn give_back(
        &mut self,
        id: PoolId,
        link: LinkId,
        links: &mut Links,
        metrics: &ProxyMetrics,
    ) {
        self.table[id].give_back(link, links, metrics);
    }

    /// Stops sharing a link, so that one client may keep it.
    pub fn surrender(&mut self, id: PoolId, link: LinkId) {
        self.table[id].shared.retain(|(_, shared)| *shared != link);
    }

    /// Gives a shared link no new batches. It closes once it has answered those that it has.
    pub fn retire_link(&mut self, link: LinkId, links: &mut Links) {
        if let Some(Usage::Shared(id, Sharing::Open | Sharing::Stuck)) =
            links.get(link).map(Link::usage)
        {
            self.surrender(id, link);
            links.retire(link, id);
        }
    }

    /// Makes every later request to `backend` take a link that is verified after this.
    pub fn retire_links(&mut self, backend: BackendId, links: &mut Links) {
        for (id, pool) in self
            .table
            .iter_mut()
            .filter(|(_, pool)| pool.backend == backend)
        {
            pool.shared.retain(|&(_, link)| {
                let is_verified = links.is_connected(link);
                if is_verified {
                    links.retire(link, id);
                }
                !is_verified
            });
            for idle in pool.idle.drain(..) {
                links.close(idle.link, Failure::Lost);
            }
        }
    }

    /// Closes the links and drops the pools that are not needed. `in_use` has the pools that have clients.
    pub fn sweep(
        &mut self,
        in_use: &HashSet<PoolId>,
        is_serving: impl Fn(BackendId) -> bool,
        now: Time,
        links: &mut Links,
        metrics: &ProxyMetrics,
    ) {
        self.table.retain(|id, pool| {
            let has_clients = in_use.contains(&id) && !pool.view.is_refused;
            pool.view.sets_reads_apart = false;
            pool.close_stale(now, links);
            pool.unshare_surplus(usize::from(has_clients), links, metrics);
            // Redis closes a deleted user's connections. Trying again is how idle clients find out.
            if has_clients && pool.shared.is_empty() && is_serving(pool.backend) {
                pool.shared_link(id, Lane::Commands, links);
            }
            in_use.contains(&id) || !pool.shared.is_empty() || !pool.idle.is_empty()
        });
        self.listed.retain(|_, id| self.table.contains_key(*id));
    }
}

impl Pool {
    #[inline]
    fn shared_link(&mut self, id: PoolId, lane: Lane, links: &mut Links) -> LinkId {
        let is_free = |link| links.get(link).is_some_and(|link| !link.is_stuck());
        if let Some(link) = self.shared_for(lane).find(|link| is_free(*link)) {
            return link;
        }
        self.forget_closed(links);
        if let Some(last) = self.shared_for(lane).nth(SHARED_LINKS_MAX - 1) {
            return last;
        }
        // A shared link would bear its last app's name for good.
        let is_unnamed = |idle: &IdleLink| {
            (links.get(idle.link)).is_some_and(|it| it.is_connected() && !it.has_labels())
        };
        let link = match self.idle.iter().rposition(is_unnamed) {
            Some(position) => self.idle.remove(position).link,
            None => links.open(self.backend, self.identity.clone(), None),
        };
        links.share(link, id);
        self.shared.push((lane, link));
        link
    }

    #[inline]
    fn shared_for(&self, lane: Lane) -> impl Iterator<Item = LinkId> {
        let matching = self
            .shared
            .iter()
            .filter(move |(carries, _)| *carries == lane);
        matching.map(|(_, link)| *link)
    }

    fn lease(&mut self, links: &mut Links) -> LinkId {
        let mut newest_first = std::iter::from_fn(|| self.idle.pop()).map(|idle| idle.link);
        let pooled = newest_first.find(|link| links.is_connected(*link));
        pooled.unwrap_or_else(|| links.open(self.backend, self.identity.clone(), None))
    }

    fn give_back(&mut self, link: LinkId, links: &mut Links, metrics: &ProxyMetrics) {
        if self.idle.len() >= IDLE_LINKS_MAX {
            metrics.reached(Limit::Pool);
            links.close(link, Failure::Lost);
        } else {
            links.set_idle(link);
            self.idle.push(IdleLink { link, since: None });
        }
    }

    fn close_stale(&mut self, now: Time, links: &mut Links) {
        self.forget_closed(links);
        self.idle.retain_mut(|idle| {
            if now >= *idle.since.get_or_insert(now) + IDLE_LINK_TIMEOUT {
                links.close(idle.link, Failure::Lost);
            }
            links.is_connected(idle.link)
        });
    }

    /// Takes the shared links after the first `kept` out of use, unless they await replies.
    fn unshare_surplus(&mut self, kept: usize, links: &mut Links, metrics: &ProxyMetrics) {
        let is_unused =
            |(_, link): &mut (Lane, LinkId)| links.get(*link).map(Link::claims) == Some(0);
        let first = kept.min(self.shared.len());
        let surplus: Vec<_> = self.shared.extract_if(first.., is_unused).collect();
        for (_, link) in surplus {
            if links.is_connected(link) {
                self.give_back(link, links, metrics);
            } else {
                links.close(link, Failure::Lost);
            }
        }
    }

    fn forget_closed(&mut self, links: &Links) {
        self.shared.retain(|(_, link)| links.get(*link).is_some());
    }
}
