//! Which link a client is using, on what terms, and what is known of the node behind it.

use serde::{Deserialize, Serialize};

use super::action::{Action, Lane, LinkRequest};
use super::context::LinkId;
use super::earlier_writes::EarlierWrites;
use super::request::{Form, Request, Settlement};
use crate::proxy::command::{Kind, Noop};
use crate::resp::view;

/// How much of the client's state is on its own link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Restoration {
    /// None of it has been sent.
    Due,
    /// The link has accepted the open transaction's MULTI, and lacks its commands.
    TransactionDue,
    Sent,
    /// The node cannot take it for now, as when it is out of memory.
    Refused,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
enum BoundLink {
    #[default]
    None,
    /// A shared link that was chosen in this turn, and so need not be chosen again.
    Chosen(#[serde(skip)] LinkId, Lane),
    /// Only while requests are in flight on it, or wait for it to connect.
    Shared(#[serde(skip)] LinkId, Lane),
    Own {
        #[serde(skip)]
        link: LinkId,
        restoration: Restoration,
        /// How far a WAIT on it speaks for the client's earlier writes.
        covers: Option<Noop>,
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
enum Tenure {
    /// A link of the client's own goes back to the pool when the client has no more need of it.
    #[default]
    Leased,
    /// The same, and it shares none, because its unread replies have stood in another's way.
    Apart,
    /// The client keeps one for good, since it may have state that the proxy cannot name.
    Pinned,
}

/// What Redis has said to a command that an ACL can forbid.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
enum AclAnswer {
    #[default]
    Untried,
    Allowed,
    Refused,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Binding {
    connection: BoundLink,
    tenure: Tenure,
    multi: AclAnswer,
    noop: AclAnswer,
    writes: EarlierWrites,
}

impl Binding {
    #[inline]
    pub fn link(&self) -> Option<LinkId> {
        match self.connection {
            BoundLink::None => None,
            BoundLink::Chosen(link, _)
            | BoundLink::Shared(link, _)
            | BoundLink::Own { link, .. } => Some(link),
        }
    }

    /// What the client's link carries, if that is a shared one.
    #[inline]
    pub fn shared_lane(&self) -> Option<Lane> {
        match self.connection {
            BoundLink::Chosen(_, lane) | BoundLink::Shared(_, lane) => Some(lane),
            BoundLink::None | BoundLink::Own { .. } => None,
        }
    }

    /// The same, if the link was chosen in this turn.
    #[inline]
    pub fn chosen_lane(&self) -> Option<Lane> {
        match self.connection {
            BoundLink::Chosen(_, lane) => Some(lane),
            _ => None,
        }
    }

    #[inline]
    pub fn is_own(&self) -> bool {
        matches!(self.connection, BoundLink::Own { .. })
    }

    #[inline]
    pub fn is_pinned(&self) -> bool {
        self.tenure == Tenure::Pinned
    }

    #[inline]
    pub fn is_apart(&self) -> bool {
        self.tenure == Tenure::Apart
    }

    pub fn note_slow_reader(&mut self) {
        if self.tenure == Tenure::Leased {
            self.tenure = Tenure::Apart;
        }
    }

    pub fn pin(&mut self) {
        self.tenure = Tenure::Pinned;
    }

    /// Takes the link that was asked for with `request`.
    #[inline]
    pub fn bind(&mut self, request: LinkRequest, link: LinkId) {
        debug_assert_eq!(
            self.connection,
            BoundLink::None,
            "a client has one link at a time"
        );
        let noop = match request {
            LinkRequest::Shared(lane) => {
                self.connection = BoundLink::Chosen(link, lane);
                return;
            }
            LinkRequest::Pooled => None,
            LinkRequest::New(noop) => noop,
        };
        self.connection = BoundLink::Own {
            link,
            restoration: Restoration::Due,
            covers: if self.writes.need_noop() {
                noop
            } else {
                Some(Noop::ReplicasAndDisk)
            },
        };
    }

    /// The shared link has become the client's own, with its requests still in flight.
    pub fn adopt(&mut self) {
        debug_assert!(self.shared_lane().is_some());
        if let Some(link) = self.link() {
            self.connection = BoundLink::Own {
                link,
                restoration: Restoration::Due,
                covers: None,
            };
        }
    }

    /// The client's own link has another id from now on.
    pub fn rename(&mut self, id: LinkId) {
        if let BoundLink::Own { link, .. } = &mut self.connection {
            *link = id;
        }
    }

    /// Lets go of the link. If it was the client's own, returns it, and whether any of the client's
    /// state was sent on it.
    #[inline]
    pub fn unbind(&mut self) -> Option<(LinkId, bool)> {
        match std::mem::take(&mut self.connection) {
            BoundLink::Own {
                link, restoration, ..
            } => Some((link, restoration != Restoration::Due)),
            _ => None,
        }
    }

    /// Nothing is in flight. Lets go of a shared link from an earlier turn, since another may be
    /// the better one by now.
    #[inline]
    pub fn leave_shared(&mut self) {
        if matches!(self.connection, BoundLink::Shared(..)) {
            self.connection = BoundLink::None;
        }
    }

    #[inline]
    pub fn end_turn(&mut self) {
        if let BoundLink::Chosen(link, lane) = self.connection {
            self.connection = BoundLink::Shared(link, lane);
        }
    }

    /// `None` unless the client has a link of its own.
    #[inline]
    pub fn restoration(&self) -> Option<Restoration> {
        match self.connection {
            BoundLink::Own { restoration, .. } => Some(restoration),
            _ => None,
        }
    }

    pub fn is_restoration_due(&self) -> bool {
        matches!(
            self.restoration(),
            Some(Restoration::Due | Restoration::TransactionDue)
        )
    }

    /// Once part of the state is refused, the rest being accepted does not make the link usable.
    pub fn set_restoration(&mut self, next: Restoration) {
        if let BoundLink::Own { restoration, .. } = &mut self.connection
            && *restoration != Restoration::Refused
        {
            *restoration = next;
        }
    }

    /// Whether this node has accepted a MULTI from this user.
    pub fn is_multi_allowed(&self) -> bool {
        self.multi == AclAnswer::Allowed
    }

    /// Learns from a reply that Redis has given on the client's link.
    #[inline]
    pub fn observe_reply(&mut self, kind: Kind, reply: &[u8], is_write: bool) {
        if is_write {
            self.note_write();
        }
        match kind {
            Kind::Multi if !view::is_error(reply) => self.multi = AclAnswer::Allowed,
            // A failed HELLO may have changed the connection's user all the same.
            Kind::Hello if view::is_error(reply) => self.pin(),
            // The server has renamed EXEC, so the connection is still inside the transaction.
            Kind::Exec if reply.starts_with(b"-ERR unknown command") => self.pin(),
            // It was queued, in a transaction that a refused DISCARD left open.
            Kind::Subscribe(_) | Kind::Unsubscribe(_) if reply[0] == b'+' => self.pin(),
            _ => {}
        }
    }

    /// Learns from the answer to a request, whoever gave it. Returns what the pool must be told.
    #[inline]
    pub fn observe_answer(&mut self, kind: Kind, reply: &[u8]) -> Option<Action> {
        match (kind, reply[0]) {
            (Kind::Exec, b'*') if self.is_own() => return Some(Action::AllowTransactions(true)),
            (Kind::Multi, b'-') => return Some(Action::AllowTransactions(false)),
            (Kind::Wait | Kind::WaitAof, b':' | b'*') => self.writes.note_wait(),
            _ => {}
        }
        None
    }

    pub fn note_login(&mut self) {
        self.multi = AclAnswer::Untried;
    }

    /// The client has left a node. The next has its own ACL, and may lack the client's writes.
    pub fn leave_node(&mut self) {
        debug_assert_eq!(self.connection, BoundLink::None);
        self.multi = AclAnswer::Untried;
        self.writes.note_new_master();
    }

    #[inline]
    pub fn note_write(&mut self) {
        self.writes.note_write();
    }

    /// A request that is in doubt counts as a write on the present node.
    pub fn note_doubts<'a>(&mut self, mut requests: impl Iterator<Item = &'a Request>) {
        if requests.any(|request| request.form == Form::Settled(Settlement::InDoubt)) {
            self.note_write();
        }
    }

    /// Whether this node's answer to WAIT would speak for all of the client's writes.
    pub fn may_ask_wait(&self) -> bool {
        self.writes.can_vouch()
    }

    /// Whether a WAIT on the client's link needs no such no-op before it.
    pub fn covers(&self, noop: Noop) -> bool {
        matches!(self.connection, BoundLink::Own { covers, .. } if covers >= Some(noop))
    }

    pub fn is_noop_refused(&self) -> bool {
        self.noop == AclAnswer::Refused
    }

    pub fn note_noop(&mut self, noop: Noop, accepted: bool) {
        if !accepted {
            self.noop = AclAnswer::Refused;
        } else if let BoundLink::Own { covers, .. } = &mut self.connection {
            *covers = Some(noop);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bound(mut binding: Binding, request: LinkRequest) -> Binding {
        binding.unbind();
        binding.bind(request, LinkId::default());
        binding
    }

    #[test]
    fn only_a_link_of_ones_own_has_to_be_given_back() {
        let mut binding = bound(Binding::default(), LinkRequest::Shared(Lane::Commands));
        binding.leave_shared();
        assert!(binding.link().is_some(), "it was chosen in this turn");
        binding.end_turn();
        binding.leave_shared();
        assert_eq!((binding.link(), binding.unbind()), (None, None));

        let mut binding = bound(binding, LinkRequest::Pooled);
        binding.set_restoration(Restoration::Sent);
        assert_eq!(binding.unbind(), Some((LinkId::default(), true)));
    }

    #[test]
    fn a_refused_restoration_stays_refused_until_the_next_link() {
        let mut binding = bound(Binding::default(), LinkRequest::Pooled);
        binding.set_restoration(Restoration::Refused);
        binding.set_restoration(Restoration::TransactionDue);
        assert_eq!(binding.restoration(), Some(Restoration::Refused));
        let binding = bound(binding, LinkRequest::Pooled);
        assert_eq!(binding.restoration(), Some(Restoration::Due));
    }

    #[test]
    fn wait_needs_a_noop_only_after_a_write_on_another_link() {
        let mut binding = bound(Binding::default(), LinkRequest::Pooled);
        assert!(binding.covers(Noop::ReplicasAndDisk));
        binding.note_write();
        let mut binding = bound(binding, LinkRequest::Pooled);
        assert!(!binding.covers(Noop::Replicas));
        binding.note_noop(Noop::Replicas, true);
        assert!(binding.covers(Noop::Replicas) && !binding.covers(Noop::ReplicasAndDisk));
    }

    #[test]
    fn what_one_node_said_does_not_hold_for_the_next() {
        let mut binding = Binding::default();
        binding.pin();
        binding.observe_reply(Kind::Multi, b"+OK\r\n", false);
        binding.note_write();
        binding.leave_node();
        assert!(!binding.is_multi_allowed() && !binding.may_ask_wait() && binding.is_pinned());
    }
}
