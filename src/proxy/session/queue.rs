//! A client's unanswered requests, in order: first those in flight, then those not yet sent.

use std::collections::VecDeque;

use bytes::Bytes;
use tokio::time::Instant;

use crate::proxy::backend::Marker;
use crate::proxy::command::Kind;
use crate::resp::ProtocolError;

/// What an idle client's queue may keep allocated.
const IDLE_CAPACITY: usize = 4;

/// A reply that the proxy gives in Redis's place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Ok,
    Queued,
    InDoubt,
}

/// A request that the proxy adds for the client, who never sees its reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    /// Brings back state. If it is refused, the client is closed.
    Restore,
    BestEffort,
    /// Looks up what the `$` at this position of the following XREAD stands for.
    Anchor(u32),
    Mark(Marker),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Form {
    Whole,
    /// Part of a request that streams through. It gets no reply.
    Piece,
    LastPiece,
    Hidden(Purpose),
    /// Not to be sent.
    Settled(Verdict),
    /// Stands for input that could not be read, and ends the conversation.
    Malformed(ProtocolError),
}

#[derive(Debug)]
pub(super) struct Request {
    pub bytes: Bytes,
    pub kind: Kind,
    pub form: Form,
    pub attempts: u8,
    /// Its latency is being sampled.
    pub timed: bool,
    /// Where it ends in its link's stream.
    pub end: u64,
    pub held_since: Option<Instant>,
}

impl Request {
    #[inline]
    pub fn new(bytes: Bytes, kind: Kind, form: Form) -> Self {
        Self {
            bytes,
            kind,
            form,
            attempts: 0,
            timed: false,
            end: 0,
            held_since: None,
        }
    }

    pub fn is_hidden(&self) -> bool {
        matches!(self.form, Form::Hidden(_))
    }

    /// Counts the bookkeeping too, which outweighs a tiny request.
    #[inline]
    fn weight(&self) -> usize {
        self.bytes.len() + size_of::<Self>()
    }
}

#[derive(Default)]
pub(super) struct Queue {
    requests: VecDeque<Request>,
    sent: usize,
    sent_weight: usize,
    unsent_weight: usize,
    /// In flight ahead of `requests`, with no record left but their number.
    forgotten: usize,
}

impl Queue {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.requests.is_empty() && self.forgotten == 0
    }

    pub fn len(&self) -> usize {
        self.requests.len() + self.forgotten
    }

    #[inline]
    pub fn in_flight(&self) -> usize {
        self.sent + self.forgotten
    }

    pub fn unsent_count(&self) -> usize {
        self.requests.len() - self.sent
    }

    pub fn sent_weight(&self) -> usize {
        self.sent_weight
    }

    pub fn unsent_weight(&self) -> usize {
        self.unsent_weight
    }

    #[inline]
    pub fn push(&mut self, request: Request) {
        self.unsent_weight += request.weight();
        self.requests.push_back(request);
    }

    /// Puts a request ahead of all that are not yet sent.
    pub fn push_next(&mut self, request: Request) {
        self.unsent_weight += request.weight();
        self.requests.insert(self.sent, request);
    }

    #[inline]
    pub fn next_unsent(&self) -> Option<&Request> {
        self.requests.get(self.sent)
    }

    pub fn take_next_unsent(&mut self) -> Option<Request> {
        let request = self.requests.remove(self.sent)?;
        self.unsent_weight -= request.weight();
        Some(request)
    }

    /// There must be one that is not yet sent.
    pub fn drop_newest(&mut self) {
        self.unsent_weight -= self
            .requests
            .pop_back()
            .map_or(0, |request| request.weight());
    }

    /// Callers must leave `bytes` alone.
    pub fn unsent_mut(&mut self) -> impl DoubleEndedIterator<Item = &mut Request> {
        self.requests.range_mut(self.sent..)
    }

    #[inline]
    pub fn mark_sent(&mut self, end: u64) {
        let request = &mut self.requests[self.sent];
        request.end = end;
        self.unsent_weight -= request.weight();
        self.sent_weight += request.weight();
        self.sent += 1;
    }

    pub fn sent(&self) -> impl DoubleEndedIterator<Item = &Request> {
        self.requests.range(..self.sent)
    }

    /// The request that the next reply answers, unless it was forgotten.
    #[inline]
    pub fn oldest_sent(&self) -> Option<&Request> {
        self.requests
            .front()
            .filter(|_| self.sent > 0 && self.forgotten == 0)
    }

    /// A forgotten request comes back as an anonymous write.
    #[inline]
    pub fn take_oldest_sent(&mut self) -> Option<Request> {
        if self.forgotten > 0 {
            self.forgotten -= 1;
            return Some(Request::new(Bytes::new(), Kind::Write, Form::LastPiece));
        }
        self.sent = self.sent.checked_sub(1)?;
        let request = self.requests.pop_front()?;
        self.sent_weight -= request.weight();
        Some(request)
    }

    /// Makes room by dropping the records of ordinary requests, which then cannot be resent.
    pub fn forget_sent(&mut self) {
        let is_ordinary =
            |request: &mut Request| request.kind.is_shareable() && !request.is_hidden();
        while self.sent > 0
            && let Some(request) = self.requests.pop_front_if(is_ordinary)
        {
            self.sent -= 1;
            self.sent_weight -= request.weight();
            self.forgotten += 1;
        }
    }

    pub fn has_forgotten(&self) -> bool {
        self.forgotten > 0
    }

    /// Takes back all requests in flight, for `requeue` to return those that remain.
    pub fn recall(&mut self) -> Vec<Request> {
        self.sent_weight = 0;
        self.requests
            .drain(..std::mem::take(&mut self.sent))
            .collect()
    }

    pub fn requeue(&mut self, requests: Vec<Request>) {
        requests
            .into_iter()
            .rev()
            .for_each(|request| self.push_next(request));
    }

    pub fn trim(&mut self) {
        if self.requests.is_empty() {
            self.requests.shrink_to(IDLE_CAPACITY);
        }
    }
}
