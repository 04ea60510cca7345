//! How far the oldest requests in flight have been answered, and so where they must continue if
//! they are sent again.

use bytes::Bytes;

use super::refusal::Refusal;
use super::request::Request;
use crate::proxy::command::{BlockingCall, Kind};
use crate::resp::{Arguments, codec};

#[derive(Default)]
enum Answer {
    #[default]
    Awaited,
    /// The client has the start of a large reply.
    Streaming,
    /// A subscription command gets a reply for each of its names.
    Confirming { confirmed: usize, names: usize },
    /// The replies are being collected, because the first says that the node is unfit.
    Refused(Box<Refusal>),
}

#[derive(Default)]
pub(super) struct Progress {
    answer: Answer,
    /// For a blocked XREAD, what each `$` stood for when it began, by position.
    newest_ids: Vec<(usize, Bytes)>,
}

impl Progress {
    /// Whether the next reply begins the answer to the oldest request in flight.
    #[inline]
    pub fn is_between_answers(&self) -> bool {
        matches!(self.answer, Answer::Awaited)
    }

    #[inline]
    pub fn is_streaming(&self) -> bool {
        matches!(self.answer, Answer::Streaming)
    }

    pub fn start_streaming(&mut self) {
        debug_assert!(self.is_between_answers());
        self.answer = Answer::Streaming;
    }

    /// Counts a confirmation of the oldest request, a subscription command. Returns how many it
    /// has had, and how many names it has.
    pub fn count_confirmation(&mut self, oldest: Option<&Request>) -> (usize, usize) {
        let (confirmed, names) = match (&self.answer, oldest) {
            (Answer::Confirming { confirmed, names }, _) => (confirmed + 1, *names),
            (_, Some(request)) => (1, Arguments::new(&request.bytes).count() - 1),
            (_, None) => (1, 0),
        };
        self.answer = Answer::Confirming { confirmed, names };
        (confirmed, names)
    }

    /// The last part of a streamed reply, or the last confirmation, has arrived.
    pub fn end_answer(&mut self) {
        self.answer = Answer::Awaited;
    }

    #[inline]
    pub fn refusal(&self) -> Option<&Refusal> {
        match &self.answer {
            Answer::Refused(refusal) => Some(refusal),
            _ => None,
        }
    }

    /// Takes out the collected replies, if there are any.
    pub fn take_refusal(&mut self) -> Option<Box<Refusal>> {
        match std::mem::take(&mut self.answer) {
            Answer::Refused(refusal) => Some(refusal),
            other => {
                self.answer = other;
                None
            }
        }
    }

    pub fn keep_refusal(&mut self, refusal: Box<Refusal>) {
        debug_assert!(self.is_between_answers());
        self.answer = Answer::Refused(refusal);
    }

    pub fn note_newest_id(&mut self, position: usize, id: Bytes) {
        self.newest_ids.push((position, id));
    }

    pub fn forget_newest_ids(&mut self) {
        self.newest_ids = Vec::new();
    }

    /// Rewrites the requests that were in flight to continue where they stopped, and starts afresh.
    pub fn rewrite(&mut self, requests: &mut [Request]) {
        debug_assert!(!self.is_streaming());
        // Sent whole, the command would give the client a second confirmation for a name.
        if let Answer::Confirming { confirmed, .. } = std::mem::take(&mut self.answer)
            && let Some(request) = requests.first_mut()
        {
            let mut words = Arguments::new(&request.bytes);
            let rest: Vec<_> = words
                .next()
                .into_iter()
                .chain(words.skip(confirmed))
                .collect();
            request.bytes = codec::command(&rest);
        }
        // With its `$`, XREAD would miss the entries that were added in between.
        let newest_ids = std::mem::take(&mut self.newest_ids);
        let is_blocking =
            |request: &&mut Request| request.kind == Kind::Blocking && !request.is_hidden();
        if let Some(read) = requests.iter_mut().find(is_blocking)
            && let Some(call) = BlockingCall::parse(&read.bytes)
        {
            read.bytes = call.replacing(&newest_ids);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proxy::command::Channels;
    use crate::proxy::session::request::Form;

    fn command(line: &str) -> Bytes {
        codec::command(&line.split(' ').collect::<Vec<_>>())
    }

    #[test]
    fn a_recalled_command_continues_where_it_stopped() {
        let request = |line, kind| [Request::new(command(line), kind, Form::Whole)];
        let mut progress = Progress::default();
        let mut sent = request("SUBSCRIBE a b c", Kind::Subscribe(Channels::Plain));
        assert_eq!(progress.count_confirmation(sent.first()), (1, 3));
        progress.rewrite(&mut sent);
        assert_eq!(sent[0].bytes, command("SUBSCRIBE b c"));

        let mut sent = request("XREAD BLOCK 0 STREAMS s $", Kind::Blocking);
        progress.note_newest_id(5, "7-0".into());
        progress.rewrite(&mut sent);
        assert_eq!(sent[0].bytes, command("XREAD BLOCK 0 STREAMS s 7-0"));
    }
}
