//! Gathers the voters' records of the in-sync set, for a choice of master.

use crate::config::Durability;
use crate::engine::context::Context;
use crate::engine::group::quorum::Quorum;
use crate::engine::group::view::View;
use crate::engine::in_sync::{Alone, InSyncRecord};
use crate::engine::node::Node;
use crate::engine::report::Report;
use crate::engine::selection::{MemberRows, Promise, WithoutProof};

/// A leader counts only the voters that have voted in its epoch, since any other may yet grant more.
/// Before an election, the records at hand tell what one would come to.
pub(super) fn gather(context: &Context, view: &View, is_leading: bool) -> Option<Promise> {
    let (acks, is_recorded) = (view.acks()?, view.voters().all_record_in_sync());
    let epoch = view.vote().epoch;
    let counts = |report: &&Report| match is_leading {
        true => report.is_bound_to(epoch) && report.vote_epoch() == epoch,
        false => report.is_voting(),
    };
    let peers = view.voters().iter();
    let peers = peers.filter(|peer| is_recorded && (is_leading || !peer.health().is_down()));
    let reports = peers.filter_map(|peer| peer.report()).filter(counts);
    let own = view.in_sync().record();
    let records = std::iter::once(&own).chain(reports.filter_map(Report::in_sync));
    let records: Vec<_> = records.map(|record| by_row(view, record)).collect();
    let majority = Quorum::of(view).majority(context);
    Some(Promise {
        acks,
        records_needed: match is_leading && is_recorded {
            true => majority,
            false => majority.min(records.len()),
        },
        records,
        without_proof: match view.durability() {
            Durability::Replicated => WithoutProof::Refuse,
            _ if is_recorded && !view.has_only_hidden_replicas() => WithoutProof::Wait,
            _ => WithoutProof::GoOn,
        },
    })
}

fn by_row(view: &View, record: &InSyncRecord) -> MemberRows {
    let standing = |node: &Node| {
        let mut members = record.members.iter();
        let member = members.find(|it| node.is_meant_by(&it.address, it.run_id.as_ref()))?;
        Some(member.standing)
    };
    MemberRows {
        standings: view.nodes().iter().map(standing).collect(),
        was_alone: record.alone != Alone::No,
    }
}
