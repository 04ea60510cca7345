//! The members, and since when no proxy can be acting on a grant that has ended.

use std::time::Duration;

use crate::engine::context::Context;
use crate::engine::group::nodes::Nodes;
use crate::engine::in_sync::{Alone, GRANT_LEASE, InSyncRecord, Member, Standing};
use crate::engine::node::Node;
use crate::engine::time::Time;

/// A lease, and time for a proxy to act on its end.
const LEASE_WAIT: Duration = GRANT_LEASE.saturating_add(Duration::from_millis(250));

pub(in crate::engine::group) struct InSyncSet {
    seats: Vec<Seat>,
    alone: Alone,
    alone_grant: Grant,
    /// The revision of the state file that has the last change.
    revision: u64,
    /// Since when no member has been counted.
    emptied_at: Option<Time>,
}

struct Seat {
    member: Member,
    grant: Grant,
    /// When it was seen to have stopped, or to have lost its data.
    broke_at: Option<Time>,
}

#[derive(Clone, Copy, Default)]
struct Grant {
    /// It is told to nobody before this revision of the state file is on disk.
    revision: u64,
    /// Once it has ended, a proxy may act on it until then.
    leased_until: Time,
}

impl InSyncSet {
    /// Any grant may have been in use until the voter stopped. A state file without a record is
    /// from a release in which any replica could acknowledge.
    pub fn new(now: Time, saved: Option<InSyncRecord>, nodes: &Nodes) -> Self {
        let record = saved.unwrap_or_else(|| InSyncRecord {
            members: enrolled(nodes).map(uncounted).collect(),
            alone: Alone::No,
        });
        let grant = Grant::ended_at(now);
        let seat = |member| Seat::new(member, grant);
        Self {
            seats: record.members.into_iter().map(seat).collect(),
            alone: record.alone,
            alone_grant: grant,
            revision: 0,
            emptied_at: None,
        }
    }

    pub fn saved(&self) -> InSyncRecord {
        InSyncRecord {
            members: self.seats.iter().map(|it| it.member.clone()).collect(),
            alone: self.alone,
        }
    }

    /// The same without the grants that a crash could still undo.
    pub fn reported(&self, context: &Context) -> InSyncRecord {
        let mut record = self.saved();
        for (member, seat) in record.members.iter_mut().zip(&self.seats) {
            if member.standing == Standing::Counted && !context.is_saved(seat.grant.revision) {
                member.standing = Standing::Uncounted;
            }
        }
        if record.alone == Alone::Granted && !context.is_saved(self.alone_grant.revision) {
            record.alone = Alone::Withdrawn;
        }
        record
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

    /// Grants are for one master. The last stays a member, since it shares writes with the next.
    pub fn handle_new_master(&mut self, context: &mut Context, master: &Node) {
        self.end_alone(context);
        self.uncount(context, master);
        self.revision = context.record();
        for seat in &mut self.seats {
            seat.grant.revision = self.revision;
            if master.is_at(&seat.member.address) {
                (seat.member.standing, seat.broke_at) = (Standing::Uncounted, None);
            }
        }
        self.emptied_at = None;
    }

    /// A learner vouches for whatever the voter before it may have granted. It takes that from the
    /// others' records, and has to assume the worst unless it `has_heard_all` of them.
    pub fn inherit<'a>(
        &mut self,
        context: &mut Context,
        nodes: &Nodes,
        mut theirs: impl Iterator<Item = &'a InSyncRecord>,
        has_heard_all: bool,
    ) {
        let was_alone = self.alone != Alone::No || theirs.any(|it| it.alone != Alone::No);
        *self = Self::new(context.now, None, nodes);
        if was_alone || !has_heard_all {
            self.alone = Alone::Withdrawn;
        }
        self.revision = context.record();
    }

    /// Drops the members whose nodes are no longer known. One that has turned out to be another
    /// node under a second address starts over as that node.
    pub(super) fn follow_nodes(&mut self, context: &mut Context, nodes: &Nodes) {
        let is_current = |seat: &Seat| nodes.iter().any(|it| *it.address() == seat.member.address);
        while let Some(index) = self.seats.iter().position(|seat| !is_current(seat)) {
            if let Some(node) = nodes.at(&self.seats.remove(index).member.address) {
                self.seats.retain(|seat| !node.is_at(&seat.member.address));
                (self.seats).push(Seat::new(uncounted(node), Grant::ended_at(context.now)));
            }
            self.revision = context.record();
        }
    }

    /// Makes a node a member without granting it.
    pub(super) fn add(&mut self, context: &mut Context, node: &Node) {
        if self.seat(node).is_none() {
            (self.seats).push(Seat::new(uncounted(node), Grant::default()));
            self.revision = context.record();
        }
    }

    pub(super) fn count(&mut self, context: &mut Context, node: &Node) {
        self.end_alone(context);
        self.seats.retain(|seat| !node.is_at(&seat.member.address));
        let member = Member {
            standing: Standing::Counted,
            ..uncounted(node)
        };
        let grant = self.new_grant(context);
        self.seats.push(Seat::new(member, grant));
        self.emptied_at = None;
    }

    pub(super) fn uncount(&mut self, context: &mut Context, node: &Node) {
        let seat = self.seat_mut(node);
        if let Some(seat) = seat.filter(|it| it.member.standing == Standing::Counted) {
            (seat.member.standing, seat.grant) =
                (Standing::Uncounted, Grant::ended_at(context.now));
            self.revision = context.record();
        }
    }

    /// Since when no member has been counted, which is now if this is the first call.
    pub(super) fn note_empty(&mut self, now: Time) -> Time {
        *self.emptied_at.get_or_insert(now)
    }

    pub(super) fn grant_alone(&mut self, context: &mut Context) {
        (self.alone, self.alone_grant) = (Alone::Granted, self.new_grant(context));
    }

    pub(super) fn end_alone(&mut self, context: &mut Context) {
        if self.alone == Alone::Granted {
            (self.alone, self.alone_grant) = (Alone::Withdrawn, Grant::ended_at(context.now));
            self.revision = context.record();
        }
    }

    /// From when on no proxy acknowledges a write alone, if that remains to be made up for.
    pub(super) fn alone_until(&self) -> Option<Time> {
        (self.alone == Alone::Withdrawn).then_some(self.alone_grant.leased_until)
    }

    /// From when on no proxy counts this member, if it is on its way out.
    pub(super) fn counted_until(&self, node: &Node) -> Option<Time> {
        let seat = self.seat(node)?;
        (seat.member.standing != Standing::Counted).then_some(seat.grant.leased_until)
    }

    /// Since when an uncounted member has been broken, which is now if this is the first call.
    pub(super) fn note_broken(&mut self, now: Time, node: &Node) -> Option<Time> {
        let seat = self.seat_mut(node)?;
        (seat.member.standing == Standing::Uncounted).then(|| *seat.broke_at.get_or_insert(now))
    }

    /// A crash would bring back a grant whose end is not on disk, so nothing is forgotten before.
    pub(super) fn may_forget(&self, context: &Context) -> bool {
        context.is_saved(self.revision)
    }

    pub(super) fn relieve(&mut self, context: &mut Context, node: &Node) {
        if let Some(seat) = self.seat_mut(node) {
            seat.member.standing = Standing::Relieved;
            context.record();
        }
    }

    pub(super) fn remove(&mut self, context: &mut Context, node: &Node) {
        self.seats.retain(|seat| !node.is_at(&seat.member.address));
        context.record();
    }

    pub(super) fn forget_alone(&mut self, context: &mut Context) {
        self.alone = Alone::No;
        context.record();
    }

    fn new_grant(&mut self, context: &mut Context) -> Grant {
        self.revision = context.record();
        Grant {
            revision: self.revision,
            leased_until: Time::ZERO,
        }
    }

    fn seat(&self, node: &Node) -> Option<&Seat> {
        self.seats.iter().find(|it| node.is_at(&it.member.address))
    }

    fn seat_mut(&mut self, node: &Node) -> Option<&mut Seat> {
        (self.seats.iter_mut()).find(|it| node.is_at(&it.member.address))
    }
}

impl Seat {
    fn new(member: Member, grant: Grant) -> Self {
        Self {
            member,
            grant,
            broke_at: None,
        }
    }
}

impl Grant {
    fn ended_at(now: Time) -> Self {
        Self {
            revision: 0,
            leased_until: now + LEASE_WAIT,
        }
    }
}

fn enrolled(nodes: &Nodes) -> impl Iterator<Item = &Node> {
    nodes.iter().filter(|node| node.is_enrolled())
}

fn uncounted(node: &Node) -> Member {
    Member {
        address: node.address().clone(),
        run_id: node.run_id().or(node.saved().member.as_ref()).cloned(),
        standing: Standing::Uncounted,
    }
}
