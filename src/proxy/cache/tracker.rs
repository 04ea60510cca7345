//! One identity's connection for the cache. It fetches the entries, and Redis announces on it which have changed.
//!
//! Both come in one stream, so an announcement never overtakes the reply that it is about. And each
//! answer shows that Redis had nothing more to announce when the question was sent.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};

use super::entries::Entries;
use super::fetch::{Fetch, Progress};
use super::read::CachedRead;
use crate::proxy::backend::{ClientId, Links};
use crate::proxy::identity::Identity;
use crate::proxy::limits::{
    CACHE_HELD_BYTES_MAX, CACHE_LEASE, CACHE_QUESTIONS_MAX, CACHED_REPLY_BYTES_MAX,
};
use crate::proxy::session::{Cached, LinkId, Ticket, Time};
use crate::proxy::shared::SharedState;
use crate::resp::{ReplyScanner, view};

/// It is also the heartbeat, since it needs no further right, and shows whether that one still stands.
const TRACKING_ON: Bytes =
    Bytes::from_static(b"*3\r\n$6\r\nCLIENT\r\n$8\r\nTRACKING\r\n$2\r\non\r\n");
/// After this long without an answer, reads go to Redis the ordinary way.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub(crate) struct Reader {
    pub client: ClientId,
    pub ticket: Ticket,
}

/// The reply for a reader that has waited, or `None` if it must ask Redis itself.
pub(super) type Answers = VecDeque<(Reader, Option<Bytes>)>;

/// Why the connection is of no further use.
pub(super) enum Unfit {
    Broken,
    NoLogin,
    /// Redis has given this error to a command without which nothing can be cached.
    Refused(Bytes),
}

/// What a tracker works with.
pub(super) struct Surroundings<'a> {
    pub shared: &'a SharedState,
    pub links: &'a mut Links,
    pub entries: &'a mut Entries,
    pub answers: &'a mut Answers,
    pub now: Time,
}

/// When a question was sent, by the clock and by the count of writes that name no keys.
#[derive(Clone, Copy)]
struct Moment {
    at: Time,
    unnamed_writes: u64,
}

impl Moment {
    fn of(around: &Surroundings) -> Self {
        Self {
            at: around.now,
            unnamed_writes: around.shared.versions.unnamed_writes(),
        }
    }

    /// Whether an answer to a question of this moment is recent enough for a read that comes `now`.
    fn vouches_for(self, now: Self) -> bool {
        self.unnamed_writes == now.unnamed_writes && now.at < self.at + CACHE_LEASE
    }
}

struct Question {
    sent: Moment,
    /// `None` for a heartbeat.
    fetch: Option<Box<Fetch>>,
    /// When the fetch's value was asked for. That is earlier than `sent` if only its lifetime is asked now.
    value_asked: Moment,
    /// Those that wait for the fetch's reply, each with when it came.
    readers: Vec<(Reader, Time)>,
    /// Those whose entry is there, and waits for this question to vouch for it. Each with its request.
    doubters: Vec<(Reader, Bytes)>,
}

pub(super) struct Tracker {
    identity: Identity,
    link: LinkId,
    /// Oldest first.
    questions: VecDeque<Question>,
    /// How many questions have left the front of `questions`.
    answered: u64,
    /// For each request that is being fetched, the number of the newest question that does so.
    fetching: HashMap<Bytes, u64>,
    /// Of the values that wait in `questions` for their lifetimes.
    held_bytes: usize,
    /// That of the newest question that was answered. `None` until tracking is on.
    heard: Option<Moment>,
    scanner: ReplyScanner,
    /// The input begins inside a reply that is too large to keep.
    is_skipping: bool,
}

impl Tracker {
    pub fn new(identity: Identity, link: LinkId, around: &mut Surroundings) -> Self {
        let mut tracker = Self {
            identity,
            link,
            questions: VecDeque::new(),
            answered: 0,
            fetching: HashMap::new(),
            held_bytes: 0,
            heard: None,
            scanner: ReplyScanner::default(),
            is_skipping: false,
        };
        tracker.ask(None, &[TRACKING_ON], around);
        tracker
    }

    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    pub fn link(&self) -> LinkId {
        self.link
    }

    /// When the newest question that Redis has answered was sent.
    pub fn heard_at(&self) -> Option<Time> {
        self.heard.map(|it| it.at)
    }

    /// Whether a read may be made to wait for it.
    pub fn is_responsive(&self, now: Time) -> bool {
        self.heard.is_some()
            && self.questions.len() < CACHE_QUESTIONS_MAX
            && (self.questions.front()).is_none_or(|oldest| now < oldest.sent.at + PATIENCE)
    }

    /// Whether an entry may answer a read at once. One that `was_vouched_for` came before a question
    /// that has been answered, so later writes are none of its concern. Renews the lease in good time.
    pub fn may_serve(&mut self, was_vouched_for: bool, around: &mut Surroundings) -> bool {
        let (Some(heard), mut now) = (self.heard, Moment::of(around)) else {
            return false;
        };
        if self.questions.is_empty() && now.at >= heard.at + CACHE_LEASE / 2 {
            self.ask(None, &[TRACKING_ON], around);
        }
        if was_vouched_for {
            now.unnamed_writes = heard.unnamed_writes;
        }
        heard.vouches_for(now)
    }

    /// Has `reader` answered from its entry, once Redis has shown that it has nothing to announce.
    pub fn await_word(&mut self, reader: Reader, request: &[u8], around: &mut Surroundings) {
        let now = Moment::of(around);
        if !self
            .questions
            .back()
            .is_some_and(|it| it.sent.vouches_for(now))
        {
            self.ask(None, &[TRACKING_ON], around);
        }
        let newest = self.questions.back_mut().expect("one has been asked");
        newest
            .doubters
            .push((reader, Bytes::copy_from_slice(request)));
    }

    /// Fetches the entry, unless a fetch that is recent enough is under way.
    pub fn fetch(
        &mut self,
        read: CachedRead,
        reader: Option<Reader>,
        max_age: Duration,
        around: &mut Surroundings,
    ) {
        let now = Moment::of(around);
        let is_recent = |index: &usize| self.questions[*index].value_asked.vouches_for(now);
        let index = self.under_way(read).filter(is_recent).unwrap_or_else(|| {
            let (fetch, commands) =
                Fetch::begin(read, &around.shared.commands.load(), now.at, max_age);
            let index = self.questions.len();
            self.fetching
                .insert(fetch.request().clone(), self.answered + index as u64);
            self.ask(Some(Box::new(fetch)), &commands, around);
            index
        });
        self.questions[index]
            .readers
            .extend(reader.map(|it| (it, now.at)));
    }

    /// Has `reader` wait for the fetch that its pipeline has begun, if that is still under way.
    pub fn join(&mut self, read: CachedRead, reader: Reader, now: Time) -> Cached {
        let Some(index) = self.under_way(read).filter(|_| self.is_responsive(now)) else {
            return Cached::Declined;
        };
        self.questions[index].readers.push((reader, now));
        Cached::Awaited
    }

    /// The place among the questions of a fetch for `read`, unless a key has changed since it began.
    fn under_way(&self, read: CachedRead) -> Option<usize> {
        let index = (self.fetching.get(read.request)? - self.answered) as usize;
        (self.questions[index].fetch.as_ref()?.stamp() == read.stamp).then_some(index)
    }

    /// Sends everyone who waits to Redis.
    pub fn release_readers(&mut self, answers: &mut Answers) {
        for question in &mut self.questions {
            let doubters = question.doubters.drain(..).map(|(reader, _)| reader);
            let readers = question.readers.drain(..).map(|(reader, _)| reader);
            answers.extend(readers.chain(doubters).map(|it| (it, None)));
        }
    }

    /// A frame that has not fully arrived stays in `input`. `recall` gives the entry for a request.
    pub fn handle_input(
        &mut self,
        input: &mut BytesMut,
        recall: impl Fn(&Entries, &[u8]) -> Option<Bytes>,
        around: &mut Surroundings,
    ) -> Result<(), Unfit> {
        while let Some(length) = self.scanner.scan(input).map_err(|_| Unfit::Broken)? {
            let frame = Some(&input[..length]).filter(|_| !std::mem::take(&mut self.is_skipping));
            match frame {
                Some(push @ [b'>', ..]) => self.handle_push(push, around),
                _ => self.handle_reply(
                    frame.filter(|_| length <= CACHED_REPLY_BYTES_MAX),
                    &recall,
                    around,
                )?,
            }
            input.advance(length);
        }
        if input.len() > CACHED_REPLY_BYTES_MAX && (self.is_skipping || input[0] != b'>') {
            input.advance(self.scanner.release());
            self.is_skipping = true;
        }
        Ok(())
    }

    fn handle_push(&self, push: &[u8], around: &mut Surroundings) {
        let mut parts = view::elements(push);
        let (Some(b"invalidate"), Some(keys)) = (parts.next().and_then(view::text), parts.next())
        else {
            return;
        };
        let versions = &around.shared.versions;
        around.shared.metrics.cache.invalidations.inc();
        if keys == b"_\r\n" {
            versions.note_flush();
            around.entries.remove_all_of(self.link);
        }
        (view::elements(keys).filter_map(view::text)).for_each(|key| versions.note_change(key));
    }

    fn handle_reply(
        &mut self,
        reply: Option<&[u8]>,
        recall: impl Fn(&Entries, &[u8]) -> Option<Bytes>,
        around: &mut Surroundings,
    ) -> Result<(), Unfit> {
        let oldest = self.questions.front_mut().ok_or(Unfit::Broken)?;
        self.held_bytes -= oldest.fetch.as_ref().map_or(0, |it| it.held_bytes());
        let progress = match (&mut oldest.fetch, reply) {
            (_, Some(error)) if view::is_temporary_error(error) => return Err(Unfit::Broken),
            (Some(fetch), _) => fetch.handle_reply(reply, self.identity.protocol),
            (None, Some(b"+OK\r\n")) => Progress::Complete,
            (None, _) => {
                return Err(Unfit::Refused(Bytes::copy_from_slice(
                    reply.unwrap_or_default(),
                )));
            }
        };
        if matches!(progress, Progress::AwaitsReply) {
            return Ok(());
        }
        let Question {
            sent,
            fetch,
            value_asked,
            readers,
            doubters,
        } = self.questions.pop_front().expect("just seen");
        (self.answered, self.heard) = (self.answered + 1, Some(sent));
        let recalled = doubters
            .into_iter()
            .map(|(reader, request)| (reader, recall(around.entries, &request)));
        around.answers.extend(recalled);
        fetch.map_or(Ok(()), |fetch| {
            self.conclude(fetch, value_asked, progress, readers, around)
        })
    }

    /// The fetch has its value, and has just left the front of the questions.
    fn conclude(
        &mut self,
        fetch: Box<Fetch>,
        value_asked: Moment,
        progress: Progress,
        mut readers: Vec<(Reader, Time)>,
        around: &mut Surroundings,
    ) -> Result<(), Unfit> {
        let is_newest = self.fetching.get(fetch.request()) == Some(&(self.answered - 1));
        if is_newest {
            self.fetching.remove(fetch.request());
        }
        let refusal = fetch.refusal().cloned();
        let follow_up = match progress {
            Progress::Continues(command) if refusal.is_none() => Some(command),
            _ => None,
        };
        // Those that came after it was sent may have come after the value expired.
        let is_settled =
            |(_, came_at): &mut (_, Time)| follow_up.is_none() || *came_at <= fetch.sent_at();
        let settled = readers.extract_if(.., is_settled);
        (around.answers)
            .extend(settled.map(|(reader, came_at)| (reader, fetch.reply_for(came_at))));
        match (refusal, follow_up) {
            (Some(error), _) => return Err(Unfit::Refused(error)),
            (None, Some(_)) if self.held_bytes >= CACHE_HELD_BYTES_MAX => {
                (around.answers).extend(readers.into_iter().map(|(reader, _)| (reader, None)));
            }
            (None, Some(command)) => {
                self.held_bytes += fetch.held_bytes();
                if is_newest {
                    let number = self.answered + self.questions.len() as u64;
                    self.fetching.insert(fetch.request().clone(), number);
                }
                let question = self.ask(Some(fetch), &[command], around);
                (question.value_asked, question.readers) = (value_asked, readers);
            }
            (None, None) => {
                (around.entries).insert(self.link, &fetch.request().clone(), fetch.into_entry())
            }
        }
        Ok(())
    }

    fn ask(
        &mut self,
        fetch: Option<Box<Fetch>>,
        commands: &[Bytes],
        around: &mut Surroundings,
    ) -> &mut Question {
        around.links.send(self.link, commands);
        self.questions.push_back_mut(Question {
            sent: Moment::of(around),
            fetch,
            value_asked: Moment::of(around),
            readers: Vec::new(),
            doubters: Vec::new(),
        })
    }
}
