//! The members, and since when no proxy can be acting on a grant that has ended.

use std::time::Duration;

use crate::engine::group::nodes::Nodes;
use crate::engine::in_sync::{Alone, GRANT_LEASE, InSyncRecord, Member, Standing};
use crate::engine::node::Node;
use crate::engine::time::Time;

/// A lease, and time for a proxy to act on its end.
const LEASE_WAIT: Duration = GRANT_LEASE.saturating_add(Duration::from_millis(250));

pub(in crate::engine::group) struct InSyncSet {
    seats: Vec<MemberSeat>,
    alone: Alone,
    /// Once "alone" has been withdrawn, a proxy may act on it until then.
    alone_leased_until: Time,
    /// Since when no member has been counted.
    emptied_at: Option<Time>,
}

struct MemberSeat {
    member: Member,
    /// Once its grant has ended, a proxy may count it until then.
    leased_until: Time,
    /// When it was seen to have stopped, or to have lost its data.
    broke_at: Option<Time>,
}

impl InSyncSet {
    /// Any grant may have been in use until the voter stopped. A state file without a record is
    /// from a release in which any replica could acknowledge.
    pub fn new(now: Time, saved: Option<InSyncRecord>, nodes: &Nodes) -> Self {
        let enrolled = nodes.iter().filter(|node| node.is_enrolled());
        let record = saved.unwrap_or_else(|| InSyncRecord {
            members: enrolled.map(|it| member(it, Standing::Uncounted)).collect(),
            alone: Alone::No,
        });
        let seat = |member| MemberSeat::new(member, now + LEASE_WAIT);
        Self {
            seats: record.members.into_iter().map(seat).collect(),
            alone: record.alone,
            alone_leased_until: now + LEASE_WAIT,
            emptied_at: None,
        }
    }

    pub fn record(&self) -> InSyncRecord {
        InSyncRecord {
            members: self.seats.iter().map(|it| it.member.clone()).collect(),
            alone: self.alone,
        }
    }

    pub fn alone(&self) -> Alone {
        self.alone
    }

    pub fn member(&self, node: &Node) -> Option<&Member> {
        Some(&self.seat(node)?.member)
    }

    pub fn counts(&self, node: &Node) -> bool {
        self.member(node).map(|it| it.standing) == Some(Standing::Counted)
    }

    /// A master is a member that is never counted. The one before it stays a member too, since the
    /// two share writes.
    pub fn handle_new_master(&mut self, now: Time, master: &Node) {
        self.end_alone(now);
        self.uncount(now, master);
        for seat in &mut self.seats {
            if master.is_at(&seat.member.address) {
                (seat.member.standing, seat.broke_at) = (Standing::Uncounted, None);
            }
        }
        self.emptied_at = None;
    }

    /// A learner vouches for whatever the voter before it may have granted: any node, and perhaps
    /// that the master was alone.
    pub fn inherit(&mut self, now: Time, nodes: &Nodes, may_have_been_alone: bool) {
        let was_alone = may_have_been_alone || self.alone != Alone::No;
        *self = Self::new(now, None, nodes);
        if was_alone {
            self.alone = Alone::Withdrawn;
        }
    }

    /// Drops the members whose nodes are no longer known. One that has turned out to be another
    /// node under a second address starts over as that node.
    pub(super) fn follow_nodes(&mut self, now: Time, nodes: &Nodes) {
        let is_current =
            |seat: &MemberSeat| nodes.iter().any(|it| *it.address() == seat.member.address);
        while let Some(index) = self.seats.iter().position(|seat| !is_current(seat)) {
            if let Some(node) = nodes.at(&self.seats.remove(index).member.address) {
                self.seat_anew(node, Standing::Uncounted, now + LEASE_WAIT);
            }
        }
    }

    /// Makes a node a member without granting it.
    pub(super) fn add(&mut self, node: &Node) {
        if self.seat(node).is_none() {
            self.seat_anew(node, Standing::Uncounted, Time::ZERO);
        }
    }

    pub(super) fn count(&mut self, now: Time, node: &Node) {
        self.end_alone(now);
        self.seat_anew(node, Standing::Counted, Time::ZERO);
        self.emptied_at = None;
    }

    pub(super) fn uncount(&mut self, now: Time, node: &Node) {
        let seat = self.seat_mut(node);
        if let Some(seat) = seat.filter(|it| it.member.standing == Standing::Counted) {
            (seat.member.standing, seat.leased_until) = (Standing::Uncounted, now + LEASE_WAIT);
        }
    }

    /// Since when no member has been counted, which is now if this is the first call.
    pub(super) fn note_empty(&mut self, now: Time) -> Time {
        *self.emptied_at.get_or_insert(now)
    }

    pub(super) fn grant_alone(&mut self) {
        self.alone = Alone::Granted;
    }

    pub(super) fn end_alone(&mut self, now: Time) {
        if self.alone == Alone::Granted {
            (self.alone, self.alone_leased_until) = (Alone::Withdrawn, now + LEASE_WAIT);
        }
    }

    /// From when on no proxy acknowledges a write alone, while replicas may still lack such writes.
    pub(super) fn alone_until(&self) -> Option<Time> {
        (self.alone == Alone::Withdrawn).then_some(self.alone_leased_until)
    }

    /// From when on no proxy counts this member, if it is on its way out.
    pub(super) fn counted_until(&self, node: &Node) -> Option<Time> {
        let seat = self.seat(node)?;
        (seat.member.standing != Standing::Counted).then_some(seat.leased_until)
    }

    /// Since when an uncounted member has been broken, which is now if this is the first call.
    pub(super) fn note_broken(&mut self, now: Time, node: &Node) -> Option<Time> {
        let seat = self.seat_mut(node)?;
        (seat.member.standing == Standing::Uncounted).then(|| *seat.broke_at.get_or_insert(now))
    }

    pub(super) fn relieve(&mut self, node: &Node) {
        if let Some(seat) = self.seat_mut(node) {
            seat.member.standing = Standing::Relieved;
        }
    }

    pub(super) fn remove(&mut self, node: &Node) {
        self.seats.retain(|seat| !node.is_at(&seat.member.address));
    }

    pub(super) fn forget_alone(&mut self) {
        self.alone = Alone::No;
    }

    fn seat_anew(&mut self, node: &Node, standing: Standing, leased_until: Time) {
        self.remove(node);
        (self.seats).push(MemberSeat::new(member(node, standing), leased_until));
    }

    fn seat(&self, node: &Node) -> Option<&MemberSeat> {
        self.seats.iter().find(|it| node.is_at(&it.member.address))
    }

    fn seat_mut(&mut self, node: &Node) -> Option<&mut MemberSeat> {
        (self.seats.iter_mut()).find(|it| node.is_at(&it.member.address))
    }
}

impl MemberSeat {
    fn new(member: Member, leased_until: Time) -> Self {
        Self {
            member,
            leased_until,
            broke_at: None,
        }
    }
}

fn member(node: &Node, standing: Standing) -> Member {
    Member {
        address: node.address().clone(),
        run_id: node.run_id().or(node.saved().member.as_ref()).cloned(),
        standing,
    }
}
