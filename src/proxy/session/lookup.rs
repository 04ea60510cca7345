//! A client's question to the near cache.

use bytes::Bytes;

use super::action::Ticket;
use super::pipeline::Pipeline;
use super::request::CacheUse;
use crate::proxy::identity::Identity;

/// A client's unsent requests, as the cache needs them.
pub(crate) struct Reads<'a, Later> {
    pub identity: &'a Identity,
    /// Names the question, should its answer come later.
    pub ticket: Ticket,
    pub first: &'a [u8],
    /// The cache has seen `first` before, behind a read that it has since answered.
    pub is_repeated: bool,
    /// `None` for a request that is no read.
    pub later: Later,
}

/// What the cache says to the first of them.
pub(crate) enum Cached {
    Reply(Bytes),
    /// It will say more.
    Awaited,
    /// All of them are for Redis.
    Declined,
}

#[derive(Default)]
pub(super) struct Lookup {
    ticket: Ticket,
    is_awaited: bool,
}

impl Lookup {
    pub fn ticket(&self) -> Ticket {
        self.ticket
    }

    #[inline]
    pub fn is_awaited(&self) -> bool {
        self.is_awaited
    }

    /// Returns the reply to the next request, if that is what the cache has said to the open question.
    pub fn note(
        &mut self,
        ticket: Ticket,
        cached: Cached,
        pipeline: &mut Pipeline,
    ) -> Option<Bytes> {
        if ticket != self.ticket {
            return None;
        }
        self.is_awaited = matches!(cached, Cached::Awaited);
        self.ticket.0 += u64::from(!self.is_awaited);
        match cached {
            Cached::Reply(reply) => return Some(reply),
            Cached::Awaited => pipeline.note_cache_use(CacheUse::Seen),
            Cached::Declined => pipeline.note_cache_use(CacheUse::Declined),
        }
        None
    }

    pub fn cancel(&mut self, pipeline: &mut Pipeline) {
        if self.is_awaited {
            self.note(self.ticket, Cached::Declined, pipeline);
        }
    }
}
