//! A client's subscriptions, and the feed that brings their messages.
//!
//! A *private* feed is the client's own link, where messages keep their place among its replies. A
//! *shared* feed is a link on which many clients listen. On either, Redis judges each command, and a
//! subscription counts from Redis's confirmation. A shared feed's confirmations count the topics of
//! all its clients, so the client gets them written anew.

mod attachment;
mod subscriptions;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use self::attachment::{Attachment, Subject};
use self::subscriptions::Subscriptions;
use super::action::{Action, TopicChange};
use super::context::LinkId;
use super::request::Request;
use crate::metrics::proxy::{Gap, ProxyMetrics};
use crate::proxy::command::{Channels, Kind, Topic, heading};
use crate::proxy::identity::{Identity, Protocol};
use crate::proxy::limits::SHARED_REQUEST_BYTES_MAX;
use crate::resp::{Arguments, codec, view};

const TOO_LONG: Bytes =
    Bytes::from_static(b"-ERR standfast shares no subscription or ping longer than 512 KiB\r\n");

/// Other clients may still want a topic, so an UNSUBSCRIBE goes to a shared feed with this name in
/// its place. The reply comes behind all messages that the client is still owed.
const NO_TOPIC: &[u8] = b"__standfast__:nothing";

/// It changes only while there are no subscriptions, since messages would be missed on the way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
enum FeedKind {
    #[default]
    Private,
    Shared,
}

/// What an answer from a shared feed comes to.
pub(super) enum FeedOutcome {
    /// The reply to the client's next request.
    Reply(Bytes),
    /// The feed has the subscriptions, or has been drained.
    Settled,
    /// The node cannot take the subscriptions for now.
    Postponed,
    /// The node will not take the subscriptions.
    Refused,
}

/// How far a feed on a master that has stepped down has been read to its end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Drain {
    Due,
    /// The feed has yet to answer a question.
    Busy,
    Done,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Listening {
    subscriptions: Subscriptions,
    feed: FeedKind,
    /// On a private feed, how many confirmations the oldest command in flight has had, and how
    /// many topics it names.
    confirming: Option<(usize, usize)>,
    #[serde(skip)]
    attachment: Attachment,
    /// The feed has been asked for its last reply, so no message is missed when it ends.
    #[serde(skip)]
    is_drained: bool,
}

impl Listening {
    #[inline]
    pub fn is_subscribed(&self) -> bool {
        !self.subscriptions.is_empty()
    }

    #[inline]
    pub fn is_private(&self) -> bool {
        self.feed == FeedKind::Private && self.is_subscribed()
    }

    #[inline]
    pub fn is_shared(&self) -> bool {
        self.feed == FeedKind::Shared && self.is_subscribed()
    }

    /// Whether other clients may have redirected their tracking to this one.
    pub fn hears_invalidations(&self) -> bool {
        let channels = self.subscriptions.names(Channels::Plain);
        channels.contains(&b"__redis__:invalidate"[..])
    }

    pub fn topics(&self) -> impl Iterator<Item = Topic> {
        self.subscriptions.topics()
    }

    /// Whether a write can cause a message for this client.
    pub fn hears_keyspace(&self) -> bool {
        self.subscriptions.may_match_keyspace()
    }

    pub fn drain(&self) -> Drain {
        match (self.attachment.is_asked(), self.is_drained) {
            (true, _) => Drain::Busy,
            (false, true) => Drain::Done,
            (false, false) => Drain::Due,
        }
    }

    /// Returns the question for a shared feed. On a private one, the caller sends a PING.
    pub fn begin_drain(&mut self) -> Option<Action> {
        self.is_drained = true;
        let nothing = vec![Topic::new(Channels::Plain, NO_TOPIC).unsubscribe_command()];
        let change = TopicChange::Leave(Vec::new());
        (self.is_shared()).then(|| self.attachment.ask(Subject::Drain, nothing, change))
    }

    /// The feed that had the subscriptions has ended. Unless it was drained, that leaves a gap.
    pub fn note_feed_ended(&mut self, metrics: &ProxyMetrics) {
        if !std::mem::take(&mut self.is_drained) && self.is_subscribed() {
            metrics.gaps(Gap::Lost).inc();
        }
    }

    /// Whether a push or an array on the client's link is a message. `oldest` is the request that
    /// it would otherwise answer.
    #[inline]
    pub fn is_message(&self, frame: &[u8], oldest: Option<&Request>, protocol: Protocol) -> bool {
        if frame[0] == b'>' {
            let may_confirm = oldest.is_some_and(|it| it.kind.is_subscription());
            return !(may_confirm && heading(frame).ends_with(b"subscribe"));
        }
        self.is_subscribed() && protocol == Protocol::Resp2 && heading(frame).ends_with(b"message")
    }

    /// Takes one reply to a subscription command on a private feed. Returns whether it is the last.
    pub fn confirm(&mut self, request: &Request, reply: &[u8]) -> bool {
        let count_names = || (0, Arguments::new(&request.bytes).count() - 1);
        let (confirmed, names) = self.confirming.take().unwrap_or_else(count_names);
        if !matches!(reply[0], b'*' | b'>') {
            return true;
        }
        let name = view::elements(reply).nth(1).and_then(view::text);
        self.apply(FeedKind::Private, request.kind, name);
        let is_last = match request.kind {
            Kind::Unsubscribe(all) if names == 0 => self.subscriptions.names(all).is_empty(),
            _ => confirmed + 1 >= names,
        };
        self.confirming = (!is_last).then_some((confirmed + 1, names));
        is_last
    }

    /// Rewrites the oldest request that was in flight, so that no topic is confirmed twice.
    pub fn resume(&mut self, requests: &mut [Request]) {
        if let (Some((confirmed, _)), [oldest, ..]) = (self.confirming.take(), requests) {
            let mut words = Arguments::new(&oldest.bytes);
            let command = words.next().into_iter();
            oldest.bytes = codec::command(&Vec::from_iter(command.chain(words.skip(confirmed))));
        }
    }

    /// What makes a new link the client's private feed. Each command has one reply.
    pub fn restoration(&self) -> impl Iterator<Item = (Kind, Bytes)> {
        let topics = self.subscriptions.topics().filter(|_| self.is_private());
        topics.map(|topic| (Kind::Subscribe(topic.channels), topic.subscribe_command()))
    }

    /// Takes in the answer to any of the client's requests, after which it has `identity`. A feed
    /// that no longer fits is left at once, or a message could follow in the wrong protocol.
    #[inline]
    pub fn observe(&mut self, kind: Kind, reply: &[u8], identity: &Identity) -> Option<Action> {
        if kind == Kind::Reset && !view::is_error(reply) {
            self.subscriptions = Subscriptions::default();
        } else if matches!(kind, Kind::Subscribe(_)) && self.is_subscribed() {
            let hears_keyspace = self.hears_keyspace();
            return Some(Action::NoteSubscriber { hears_keyspace });
        }
        (!self.attachment.fits(identity)).then(|| self.leave_feed())?
    }

    fn apply(&mut self, feed: FeedKind, kind: Kind, name: Option<&[u8]>) {
        debug_assert!(feed == self.feed || !self.is_subscribed());
        self.feed = feed;
        self.subscriptions.apply(kind, name);
    }
}

/// On a shared feed, a request stays the next in the pipeline until the feed has answered it.
impl Listening {
    #[inline]
    pub fn shared_feed(&self) -> Option<LinkId> {
        self.attachment.feed()
    }

    /// The client's requests wait for this, so that it hears what it publishes itself.
    #[inline]
    pub fn awaits_feed(&self) -> bool {
        self.is_shared() && !self.attachment.is_restored()
    }

    #[inline]
    pub fn concerns_next_request(&self) -> bool {
        self.attachment.concerns_next_request()
    }

    /// Puts a subscription command or a subscriber's PING to the feed, or returns an error for it.
    pub fn ask_feed(&mut self, request: &Request) -> Result<Action, Bytes> {
        let topics = self.subscriptions.topics_of(request);
        let commands = match request.kind {
            Kind::Unsubscribe(channels) => {
                vec![Topic::new(channels, NO_TOPIC).unsubscribe_command()]
            }
            _ if topics.is_empty() => vec![request.bytes.clone()],
            _ => topics.iter().map(Topic::subscribe_command).collect(),
        };
        if (commands.iter()).any(|command| command.len() > SHARED_REQUEST_BYTES_MAX) {
            return Err(TOO_LONG);
        }
        let change = match request.kind {
            Kind::Unsubscribe(_) => TopicChange::Leave(topics),
            _ => TopicChange::Join(topics),
        };
        Ok(self.attachment.ask(Subject::NextRequest, commands, change))
    }

    /// Asks a new feed for all that the client is subscribed to.
    pub fn restore_feed(&mut self) -> Action {
        let topics: Vec<_> = self.subscriptions.topics().collect();
        let commands = topics.iter().map(Topic::subscribe_command).collect();
        (self.attachment).ask(Subject::Restoration, commands, TopicChange::Join(topics))
    }

    pub fn attach(&mut self, feed: LinkId, identity: &Identity) {
        self.attachment.attach(feed, identity);
    }

    /// `None` if that question has been given up. `next` is the client's next request.
    pub fn handle_answer(
        &mut self,
        (feed, serial): (LinkId, u32),
        answer: &Bytes,
        next: Option<&Request>,
        protocol: Protocol,
    ) -> Option<FeedOutcome> {
        let is_error = view::is_error(answer);
        Some(match (self.attachment.note_answer(feed, serial)?, next) {
            (Subject::Restoration, _) if view::is_temporary_error(answer) => FeedOutcome::Postponed,
            (Subject::Restoration, _) if is_error => FeedOutcome::Refused,
            (Subject::Restoration | Subject::Drain, _) => FeedOutcome::Settled,
            (Subject::NextRequest, Some(next)) if next.kind.is_subscription() && !is_error => {
                FeedOutcome::Reply(self.confirm_all(next, protocol))
            }
            (Subject::NextRequest, _) => FeedOutcome::Reply(answer.clone()),
        })
    }

    pub fn cancel_request(&mut self) {
        self.attachment.cancel_request();
    }

    pub fn leave_feed(&mut self) -> Option<Action> {
        self.attachment.detach().map(Action::LeaveFeed)
    }

    /// Like `leave_feed`, for a client that goes on listening.
    pub fn lose_feed(&mut self, metrics: &ProxyMetrics) -> Option<Action> {
        if self.attachment.is_restored() {
            self.note_feed_ended(metrics);
        }
        self.leave_feed()
    }

    /// To unsubscribe from nothing is confirmed with no name.
    fn confirm_all(&mut self, request: &Request, protocol: Protocol) -> Bytes {
        let (topics, mut replies) = (self.subscriptions.topics_of(request), Vec::new());
        let names = topics.iter().map(|topic| Some(&topic.name[..]));
        for name in names.chain(topics.is_empty().then_some(None)) {
            self.apply(FeedKind::Shared, request.kind, name);
            (self.subscriptions).write_confirmation(request.kind, name, protocol, &mut replies);
        }
        replies.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SUBSCRIBE: Kind = Kind::Subscribe(Channels::Plain);

    fn confirmation(name: &str, count: usize) -> String {
        format!("*3\r\n$9\r\nsubscribe\r\n$1\r\n{name}\r\n:{count}\r\n")
    }

    fn ask(listening: &mut Listening, request: &Request) -> u32 {
        let Ok(Action::AskFeed(question)) = listening.ask_feed(request) else {
            panic!("the feed is not asked");
        };
        listening.attach(LinkId::default(), &Identity::default());
        question.serial
    }

    fn answer(listening: &mut Listening, serial: u32, request: &Request) -> Option<FeedOutcome> {
        let (question, reply) = ((LinkId::default(), serial), confirmation("b", 40).into());
        listening.handle_answer(question, &reply, Some(request), Protocol::Resp2)
    }

    #[test]
    fn a_command_that_was_confirmed_in_part_goes_on_with_the_other_topics() {
        let mut listening = Listening::default();
        let mut sent = [Request::of("SUBSCRIBE a b c", SUBSCRIBE)];
        assert!(!listening.confirm(&sent[0], confirmation("a", 1).as_bytes()));
        listening.resume(&mut sent);
        assert_eq!(sent[0].bytes, Request::of("SUBSCRIBE b c", SUBSCRIBE).bytes);
        let restored = listening.restoration().map(|(_, command)| command);
        assert!(restored.eq([Request::of("SUBSCRIBE a", SUBSCRIBE).bytes]));
    }

    #[test]
    fn a_shared_feed_confirms_as_a_private_one_would() {
        let (mut listening, request) = (
            Listening::default(),
            Request::of("SUBSCRIBE a b", SUBSCRIBE),
        );
        let given_up = ask(&mut listening, &request);
        listening.cancel_request();
        let serial = ask(&mut listening, &request);
        assert!(answer(&mut listening, given_up, &request).is_none());
        let Some(FeedOutcome::Reply(reply)) = answer(&mut listening, serial, &request) else {
            panic!("the request is not answered");
        };
        assert_eq!(reply, confirmation("a", 1) + &confirmation("b", 2));
        assert!(listening.is_shared() && listening.restoration().next().is_none());
    }
}
