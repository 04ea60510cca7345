//! What goes onto a link with no other client's request in between: one request, or a transaction
//! that has arrived whole.

use super::context::{Context, Embargo, LinkView};
use super::cursors::untag;
use super::pipeline::Pipeline;
use super::request::{Form, Request};
use crate::proxy::command::Kind;
use crate::proxy::limits::SHARED_REQUEST_BYTES_MAX;
use crate::proxy::receipts::BatchNumber;
use crate::resp::Arguments;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Unit {
    /// A transaction's count includes its MULTI and EXEC.
    pub requests: usize,
    pub bytes: usize,
    pub writes: bool,
    pub has_script: bool,
    pub publishes: bool,
}

/// Which requests need marks around them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Marking {
    Nothing,
    /// Only those whose replies wait for replicas.
    Writes,
    /// All that a receipt can settle.
    Effects,
}

impl Marking {
    #[inline]
    pub fn of(cx: &Context) -> Self {
        match (cx.gets_receipts(), cx.node.needs_acks) {
            (true, _) => Self::Effects,
            (false, true) => Self::Writes,
            (false, false) => Self::Nothing,
        }
    }

    #[inline]
    pub fn covers(self, unit: Unit) -> bool {
        match self {
            Self::Nothing => false,
            Self::Writes => unit.writes,
            Self::Effects => unit.writes || unit.publishes,
        }
    }
}

impl Unit {
    #[inline]
    pub fn of(request: &Request) -> Self {
        Self {
            requests: 1,
            bytes: request.bytes.len(),
            writes: request.kind.writes(),
            has_script: request.kind.is_script(),
            publishes: request.kind == Kind::Publish,
        }
    }

    /// The next unit, if it can neither change, block nor close a connection that others use.
    #[inline]
    pub fn next_shareable(pipeline: &Pipeline) -> Option<Self> {
        Self::next_markable(pipeline).filter(|unit| unit.bytes <= SHARED_REQUEST_BYTES_MAX)
    }

    /// The same, of any size.
    #[inline]
    pub fn next_markable(pipeline: &Pipeline) -> Option<Self> {
        let request = pipeline.next_unsent()?;
        match (request.form, request.kind) {
            (Form::Whole, Kind::Multi) => Self::transaction(pipeline.unsent()),
            (Form::Whole, kind) if kind.is_shareable() => Some(Self::of(request)),
            _ => None,
        }
    }

    /// Whether it could cause a message that somebody is not yet there to hear.
    #[inline]
    pub fn is_under(self, embargo: Embargo) -> bool {
        embargo.messages && (self.publishes || self.has_script) || embargo.writes && self.writes
    }

    #[inline]
    pub fn is_transaction(self) -> bool {
        self.requests > 1
    }

    /// Adds the unit, which is the next, to a shared link. All of a transaction counts as written
    /// once any of it is: were MULTI refused, the commands would run one by one.
    #[inline(always)]
    pub fn send(
        self,
        pipeline: &mut Pipeline,
        batch: Option<BatchNumber>,
        process: u64,
        link: &mut LinkView,
    ) {
        let begun = link.end() + 1;
        for _ in 0..self.requests {
            let request = pipeline.next_unsent().expect("it is part of the unit");
            let untagged = untag(request.kind, &request.bytes, process);
            let end = link.send(untagged.as_ref().unwrap_or(&request.bytes));
            pipeline.mark_sent(if self.is_transaction() { begun } else { end }, batch);
        }
    }

    /// Redis ends a transaction at its EXEC whether it runs or refuses that, so nothing of this
    /// one stays on the connection.
    fn transaction<'a>(mut requests: impl Iterator<Item = &'a Request>) -> Option<Self> {
        let mut whole = Self::of(requests.next()?);
        for request in requests.take_while(|request| request.form == Form::Whole) {
            let part = Self::of(request);
            whole.requests += 1;
            whole.bytes += part.bytes;
            if request.kind == Kind::Exec {
                return (Arguments::new(&request.bytes).count() == 1).then_some(whole);
            } else if !request.kind.is_shareable() {
                return None;
            }
            whole.writes |= part.writes;
            whole.has_script |= part.has_script;
            whole.publishes |= part.publishes;
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proxy::command::CommandTable;
    use crate::resp::codec;

    fn next(lines: &str) -> Option<Unit> {
        let (mut pipeline, commands) = (Pipeline::default(), CommandTable::default());
        for line in lines.split(", ") {
            let bytes = codec::command(&line.split(' ').collect::<Vec<_>>());
            pipeline.push(Request::new(
                bytes.clone(),
                commands.classify(&bytes).0,
                Form::Whole,
            ));
        }
        Unit::next_shareable(&pipeline)
    }

    #[test]
    fn a_transaction_is_shared_only_if_it_is_whole_and_leaves_no_state() {
        let unit = next("MULTI, PING, EVAL x 0, EXEC, PING").unwrap();
        assert_eq!(unit.requests, 4);
        assert!(unit.writes && unit.has_script);
        for lines in [
            "MULTI, PING",
            "MULTI, PING, DISCARD",
            "MULTI, SELECT 1, EXEC",
            "MULTI, MULTI, EXEC",
            "MULTI, BLPOP k 0, EXEC",
            "MULTI, PING, EXEC now",
            "EXEC",
        ] {
            assert_eq!(next(lines), None, "{lines}");
        }
    }

    #[test]
    fn a_transaction_needs_marks_if_one_of_its_commands_does() {
        for (lines, expected) in [
            ("MULTI, PING, EVAL x 0, EXEC", [false, true, true]),
            ("MULTI, PUBLISH c m, EXEC", [false, false, true]),
            ("MULTI, PING, EXEC", [false, false, false]),
        ] {
            let markings = [Marking::Nothing, Marking::Writes, Marking::Effects];
            let unit = next(lines).unwrap();
            assert_eq!(markings.map(|it| it.covers(unit)), expected, "{lines}");
        }
    }
}
