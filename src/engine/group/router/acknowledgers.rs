//! Whose acknowledgements make a write durable, and how many it needs.

use std::collections::BTreeSet;

use super::admission::Admission;
use crate::config::{Address, Durability};
use crate::engine::context::Context;
use crate::engine::group::quorum::Quorum;
use crate::engine::group::view::View;
use crate::engine::in_sync::{Alone, GRANT_LEASE, InSyncRecord, Member, Standing};
use crate::engine::node::{Node, NodeId};

#[derive(Default)]
pub(super) struct Acknowledgers {
    replicas: BTreeSet<NodeId>,
    needed: usize,
    /// How many of the listed replicas had never answered when the voters last granted something
    /// for this master. `None` if they never have.
    unmet_at_grant: Option<usize>,
    /// The voters grant what this process would.
    is_settled: bool,
}

impl Acknowledgers {
    pub fn needed(&self) -> usize {
        self.needed
    }

    pub fn includes(&self, node: &Node) -> bool {
        self.replicas.contains(&node.id())
    }

    pub fn is_settled(&self) -> bool {
        self.is_settled
    }

    /// Each with the address at which it is reached, and then the others that lead to it.
    pub fn addresses(&self, view: &View) -> Vec<Vec<Address>> {
        let addresses_of = |node: &Node| {
            let mut addresses: Vec<_> = node.addresses().cloned().collect();
            addresses[1..].sort_unstable();
            addresses.dedup();
            addresses
        };
        let replicas = view.replicas().filter(|node| self.includes(node));
        let mut addresses: Vec<_> = replicas.map(addresses_of).collect();
        addresses.sort_unstable();
        addresses
    }

    pub fn advance(
        &mut self,
        context: &mut Context,
        view: &View,
        admission: Admission,
        is_on_its_own: bool,
    ) {
        let settings = view.settings();
        // Until the voters confirm the master, a leader may yet overlook it.
        let is_confirmed = admission >= Admission::ByVoters;
        if settings.durability == Durability::Async || settings.min_acks > 0 && !is_confirmed {
            *self = Self::default();
            (self.needed, self.is_settled) = (settings.min_acks, true);
            return;
        }
        let own = view.reported_in_sync(context);
        let grants = match is_on_its_own {
            true => Grants::of_one(&own),
            false => Grants::of_voters(context, view, &own),
        };
        let granted = grants.requirement(view);
        let granted = granted.filter(|_| is_confirmed || is_on_its_own);
        self.is_settled = granted.is_some() && granted == Grants::of_one(&own).requirement(view);
        match granted {
            Some(granted) => {
                (self.replicas, self.needed) = granted;
                self.unmet_at_grant = Some(unmet(view).count());
            }
            None => self.require_all(view, grants.have_replicas()),
        }
    }

    /// Without a grant, any replica may be in the voters' set, so a write waits for all of them. A
    /// replica that vanishes meanwhile is still waited for, since it may be about to be promoted.
    fn require_all(&mut self, view: &View, has_unknown_members: bool) {
        let floor = view.settings().min_acks;
        let wanted = || (view.replicas()).filter(|it| it.saved().priority > 0 || floor > 0);
        let may_be_member = |node: &&Node| {
            let is_streaming = view.nodes().is_streaming_to(node);
            node.is_counted() && (self.unmet_at_grant.is_none() || is_streaming)
                || self.includes(node)
        };
        self.replicas = wanted().filter(may_be_member).map(Node::id).collect();
        let was_listed = |node: &&Node| node.following.listed_at().is_some();
        let (unmet, least) = match self.unmet_at_grant {
            Some(before) => (unmet(view).count().saturating_sub(before), 0),
            None => (
                unmet(view).filter(was_listed).count(),
                has_unknown_members.into(),
            ),
        };
        self.needed = (self.replicas.len() + unmet).max(floor).max(least);
    }
}

/// What the master lists, and has never answered this process. It may have answered the voters.
fn unmet(view: &View) -> impl Iterator<Item = &Node> {
    (view.replicas()).filter(|node| node.saved().listed && !node.is_enrolled())
}

/// The records that are in force, and how many of them must agree.
struct Grants<'a> {
    records: Vec<&'a InSyncRecord>,
    needed: usize,
}

impl<'a> Grants<'a> {
    fn of_one(record: &'a InSyncRecord) -> Self {
        Self {
            records: vec![record],
            needed: 1,
        }
    }

    fn of_voters(context: &mut Context, view: &'a View, own: &'a InSyncRecord) -> Self {
        let mut records = Vec::from_iter(view.is_voting().then_some(own));
        for peer in view.voters().iter() {
            let report = peer.confirmed_at().and_then(|at| peer.report_since(at));
            let report = report.filter(|report| view.is_confirmed_by(report));
            let is_leased = !context.lasted(peer.confirmed_at(), GRANT_LEASE);
            records.extend(report.filter(|_| is_leased).and_then(|it| it.in_sync()));
        }
        let needed = Quorum::of(view).blocking_minority(context);
        Self { records, needed }
    }

    /// The replicas that count, and how many of them a write needs.
    fn requirement(&self, view: &View) -> Option<(BTreeSet<NodeId>, usize)> {
        let alone = (self.records.iter()).filter(|it| it.alone == Alone::Granted);
        let alone = alone.count();
        if alone >= self.needed && view.settings().min_acks == 0 {
            return Some((BTreeSet::new(), 0));
        }
        // A voter that lets the master go on alone has no objection to any replica.
        let is_granted = |node: &&Node| {
            let records = self.records.iter();
            let counting = records.filter(|it| it.members.iter().any(|it| is_grant_for(it, node)));
            let counting = counting.count();
            counting > 0 && counting + alone >= self.needed
        };
        let replicas = view.replicas().filter(is_granted);
        let replicas: BTreeSet<_> = replicas.map(Node::id).collect();
        (!replicas.is_empty()).then(|| (replicas, view.settings().acks()))
    }

    fn have_replicas(&self) -> bool {
        self.records.iter().any(|record| record.members.len() > 1)
    }
}

/// A grant is for one process. The voters may not know yet that it has ended.
fn is_grant_for(member: &Member, node: &Node) -> bool {
    member.standing == Standing::Counted
        && node.is_meant_by(&member.address, member.run_id.as_ref())
        && node
            .run_id()
            .is_none_or(|seen| Some(seen) == member.run_id.as_ref())
        && !node.health().is_refusing()
}
