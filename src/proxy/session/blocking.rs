//! Lets a blocking command go on where it stopped when it is sent again: with the rest of its
//! timeout, and from the same place in each stream.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::context::Time;
use super::request::{Purpose, Request};
use crate::proxy::command::{BlockingCall, Kind};
use crate::resp::{codec, view};

/// A blocking command that is sent this promptly goes out with its timeout unchanged.
const PROMPT: Duration = Duration::from_millis(10);

/// A client has one such command under way at most.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Blocking {
    /// When it first could have run.
    since: Option<Time>,
    /// For an XREAD, what each `$` stood for when it began, by position.
    newest_ids: Vec<(usize, Bytes)>,
}

impl Blocking {
    #[inline]
    pub fn has_begun(&self) -> bool {
        self.since.is_some()
    }

    /// Starts the command's timeout, unless that runs already. Returns how long it has run.
    pub fn begin(&mut self, now: Time) -> Duration {
        now - *self.since.get_or_insert(now)
    }

    /// `None` if the command has not begun, or waits for ever.
    pub fn deadline(&self, request: &Request) -> Option<Time> {
        let since = self.since.filter(|_| request.kind == Kind::Blocking)?;
        since.checked_add(BlockingCall::parse(&request.bytes)?.timeout()?)
    }

    /// Returns the look-ups to send ahead of the command, one for each `$`, and the command with the
    /// rest of its timeout if that differs.
    pub fn prepare(&mut self, request: &Request, now: Time) -> (Vec<Request>, Option<Bytes>) {
        let (call, elapsed) = (BlockingCall::parse(&request.bytes), self.begin(now));
        let look_up = |(position, key): (usize, &[u8])| {
            let newest = codec::command(&[&b"XREVRANGE"[..], key, b"+", b"-", b"COUNT", b"1"]);
            Request::hidden(newest, Kind::Read, Purpose::NewestId(position as u32))
        };
        let streams = call.iter().flat_map(BlockingCall::open_ended_streams);
        let look_ups = streams.map(look_up).collect();
        let late = call.filter(|_| elapsed > PROMPT);
        (look_ups, late.and_then(|call| call.shortened_by(elapsed)))
    }

    /// Takes the reply to the look-up for the `$` at `position`.
    pub fn note_newest_id(&mut self, position: u32, reply: &[u8]) {
        let newest = view::elements(reply).flat_map(view::elements).next();
        let id = Bytes::copy_from_slice(newest.and_then(view::text).unwrap_or(b"0-0"));
        self.newest_ids.push((position as usize, id));
    }

    /// Rewrites an XREAD that was in flight. With its `$`, it would miss what was added meanwhile.
    pub fn resume(&mut self, requests: &mut [Request]) {
        let newest_ids = std::mem::take(&mut self.newest_ids);
        let is_blocking = |it: &&mut Request| it.kind == Kind::Blocking && !it.is_hidden();
        if let Some(read) = requests.iter_mut().find(is_blocking)
            && let Some(call) = BlockingCall::parse(&read.bytes)
        {
            read.bytes = call.replacing(&newest_ids);
        }
    }

    pub fn end(&mut self) {
        *self = Self::default();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_read_goes_on_from_its_first_place_with_the_rest_of_its_time() {
        let request = |line| Request::of(line, Kind::Blocking);
        let (mut blocking, at) = (Blocking::default(), Time::from_secs);
        let mut sent = [request("XREAD BLOCK 5000 STREAMS s $")];
        let (look_ups, shortened) = blocking.prepare(&sent[0], at(1));
        assert_eq!((look_ups.len(), shortened), (1, None));
        blocking.note_newest_id(5, b"*1\r\n*2\r\n$3\r\n7-0\r\n*0\r\n");
        blocking.resume(&mut sent);
        let (look_ups, shortened) = blocking.prepare(&sent[0], at(3));
        let rest = request("XREAD BLOCK 3000 STREAMS s 7-0").bytes;
        assert_eq!((look_ups.len(), shortened), (0, Some(rest)));
        assert_eq!(blocking.deadline(&sent[0]), Some(at(6)));
    }
}
