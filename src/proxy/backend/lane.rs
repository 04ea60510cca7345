//! The connections to one node that act as one identity.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use tokio::time::Instant;

use super::{Backend, Failure, Status};
use crate::metrics::proxy::Limit;
use crate::proxy::identity::Identity;
use crate::proxy::limits::{IDLE_LINK_TIMEOUT, IDLE_LINKS_MAX, SHARED_LINKS_MAX};
use crate::proxy::link::Link;

/// Scripts travel apart. Behind one that never ends, a plain request would never hear BUSY.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Track {
    Plain,
    Scripts,
}

pub(crate) struct Lane {
    identity: Identity,
    /// New batches take the first on their track that is not stuck.
    shared: RefCell<Vec<(Track, Rc<Link>)>>,
    /// Leases take the newest, so that a surplus ages out.
    idle: RefCell<Vec<(Rc<Link>, Instant)>>,
    refused: Cell<bool>,
}

impl Lane {
    pub(super) fn new(identity: Identity) -> Self {
        Self {
            identity,
            shared: RefCell::default(),
            idle: RefCell::default(),
            refused: Cell::new(false),
        }
    }

    pub fn is_for(&self, identity: &Identity) -> bool {
        self.identity == *identity
    }

    /// The node no longer accepts this identity, so its clients must go.
    pub fn is_refused(&self) -> bool {
        self.refused.get()
    }

    /// The connection for a new batch. It may still be connecting.
    #[inline]
    pub fn shared_link(&self, track: Track, backend: &Rc<Backend>) -> Rc<Link> {
        let is_free = |(on, link): &&(Track, Rc<Link>)| *on == track && link.takes_batches();
        if let Some((_, link)) = self.shared.borrow().iter().find(is_free) {
            return Rc::clone(link);
        }
        self.forget_closed();
        let mut shared = self.shared.borrow_mut();
        if let Some((_, last)) = shared
            .iter()
            .filter(|(on, _)| *on == track)
            .nth(SHARED_LINKS_MAX - 1)
        {
            return Rc::clone(last);
        }
        let link = self.lease(backend);
        link.share();
        shared.push((track, Rc::clone(&link)));
        link
    }

    /// A connection that nobody else uses. It may still be connecting.
    pub fn lease(&self, backend: &Rc<Backend>) -> Rc<Link> {
        let mut idle = self.idle.borrow_mut();
        let pooled = std::iter::from_fn(|| idle.pop()).find(|(link, _)| link.is_ready());
        pooled.map_or_else(
            || backend.open(self.identity.clone(), None),
            |(link, _)| link,
        )
    }

    /// Takes back a connection that has no state beyond this identity and its labels.
    pub fn give_back(&self, link: Rc<Link>, backend: &Backend) {
        let mut idle = self.idle.borrow_mut();
        if idle.len() >= IDLE_LINKS_MAX {
            backend.scope.metrics().reached(Limit::Pool);
            return link.close();
        }
        link.park();
        idle.push((link, Instant::now()));
    }

    /// Stops sharing a connection, so that one client may keep it.
    pub fn surrender(&self, link: &Rc<Link>) {
        self.shared
            .borrow_mut()
            .retain(|(_, shared)| !Rc::ptr_eq(shared, link));
    }

    pub(super) fn retire_links(&self) {
        let mut shared = self.shared.borrow_mut();
        shared
            .extract_if(.., |(_, link)| link.is_ready())
            .for_each(|(_, link)| link.retire());
        self.idle.take().iter().for_each(|(link, _)| link.close());
    }

    /// Closes what is not needed, and returns whether the lane itself still is.
    pub(super) fn sweep(self: &Rc<Self>, backend: &Rc<Backend>, now: Instant) -> bool {
        self.forget_closed();
        let has_clients = Rc::strong_count(self) > 1 && !self.is_refused();
        let mut idle = self.idle.borrow_mut();
        let is_stale = |(link, since): &mut (Rc<Link>, Instant)| {
            !link.is_ready() || now >= *since + IDLE_LINK_TIMEOUT
        };
        idle.extract_if(.., is_stale)
            .for_each(|(link, _)| link.close());
        drop(idle);

        let mut shared = self.shared.borrow_mut();
        let kept = usize::from(has_clients).min(shared.len());
        let surplus: Vec<_> = shared
            .extract_if(kept.., |(_, link)| !link.is_busy())
            .collect();
        let reconnect = has_clients && shared.is_empty() && backend.status() == Status::Serving;
        drop(shared);
        for (_, link) in surplus {
            if link.is_ready() {
                self.give_back(link, backend);
            } else {
                link.close();
            }
        }
        // Redis closes a deleted user's connections. Trying again is how idle clients find out.
        if reconnect {
            self.shared_link(Track::Plain, backend);
        }
        if self.is_refused() {
            backend.scope.wake_clients();
        }
        has_clients || !self.shared.borrow().is_empty() || !self.idle.borrow().is_empty()
    }

    fn forget_closed(&self) {
        self.shared.borrow_mut().retain(|(_, link)| {
            if matches!(link.failure(), Some(Failure::Credentials)) {
                self.refused.set(true);
            }
            link.failure().is_none()
        });
    }
}
