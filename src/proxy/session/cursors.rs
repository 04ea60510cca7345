//! Keeps a scan whole when its steps reach different Redis processes.

use bytes::Bytes;

use super::context::{NodeView, Tier};
use super::request::Request;
use super::transaction::Transaction;
use crate::proxy::command::{CursorTag, Kind};

/// The request as `process` is to get it, if that differs.
#[inline(always)]
pub(super) fn untag(kind: Kind, request: &[u8], process: u64) -> Option<Bytes> {
    (kind == Kind::Scan).then(|| CursorTag::of(process).untag(request))?
}

/// The reply of `process` as the client is to get it, if that differs.
#[inline]
pub(super) fn tag(kind: Kind, reply: &[u8], open: &Transaction, process: u64) -> Option<Bytes> {
    match kind {
        Kind::Scan => CursorTag::of(process).tag(reply),
        Kind::Exec => {
            let scans = Some(open.scans()).filter(|it| !it.is_empty())?;
            CursorTag::of(process).tag_results(reply, &scans)
        }
        _ => None,
    }
}

/// The tag of the request's cursor, if another replica may have given that out. Starting over
/// instead, a scan over a pool of connections to several replicas would never end.
#[inline]
pub(super) fn foreign(request: &Request, open: &Transaction, node: &NodeView) -> Option<CursorTag> {
    let may_move =
        request.kind == Kind::Scan && node.role == Tier::Reader && !request.has_sought_cursor;
    let tag = may_move.then(|| CursorTag::in_request(&request.bytes))??;
    (tag != CursorTag::of(node.process) && !open.is_under_way()).then_some(tag)
}
