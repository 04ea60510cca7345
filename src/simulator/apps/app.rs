//! An app, which compares every reply with the request that is next in line.
//!
//! It keeps its own account of its state, from replies alone, and knows nothing of links or
//! masters. Whichever connection ran a request must have had that state.

use std::collections::VecDeque;

use crate::engine::Time;
use crate::proxy::simulated::{ClientIo, Inbox, Outbox, Read};
use crate::resp::{ReplyScanner, view};
use crate::simulator::checks::{Asked, Ledger};
use crate::simulator::command::{CallerState, ChannelSet, DataCommand, Tag, each_channel};
use crate::simulator::layout::ms;

/// The app's connection to its proxy, which is on the same host.
#[derive(Default)]
pub(super) struct AppSocket {
    requests: Vec<u8>,
    replies: Vec<u8>,
    /// The app has closed its side, and still reads.
    has_ended: bool,
    now: Time,
}

impl ClientIo for AppSocket {
    fn may_have_input(&self) -> bool {
        !self.requests.is_empty() || self.has_ended
    }

    fn read(&mut self, inbox: &mut Inbox, _awaited: usize) -> Read {
        match (self.requests.is_empty(), self.has_ended) {
            (true, true) => Read::End,
            (true, false) => Read::Nothing,
            (false, _) => {
                inbox.bytes.extend_from_slice(&self.requests);
                self.requests.clear();
                Read::Bytes
            }
        }
    }

    fn write(&mut self, outbox: &mut Outbox) -> bool {
        if outbox.len() > 0 {
            (outbox.pieces()).for_each(|piece| self.replies.extend_from_slice(piece));
            outbox.consume(outbox.len());
            outbox.note_flushed();
        }
        true
    }

    fn now(&self) -> Time {
        self.now
    }
}

#[derive(Default)]
pub(super) struct ModelApp {
    proxy: usize,
    socket: AppSocket,
    /// Each with when its pipeline was sent.
    unanswered: VecDeque<(DataCommand, Time)>,
    state: CallerState,
    /// The commands that were answered since MULTI.
    transaction: Option<Vec<DataCommand>>,
    /// The latest run that answered a request.
    last_run: Option<usize>,
    /// The runs that have sent it a message, and those of its own messages that were acknowledged.
    heard: Vec<usize>,
    published: Vec<usize>,
    /// It is on the replicas' port, where it may move to a replica that is further behind.
    is_reader: bool,
    /// The channels on which it has had a probe, at the end of the run.
    probed: ChannelSet,
    /// Its latest reply said that a change of identity has expired.
    has_wrong_identity: bool,
    /// It closed its side with a pop unanswered. Redis, too, drops such a client.
    has_left_blocked: bool,
    /// Its latest reply was to a pop.
    has_popped: bool,
}

impl ModelApp {
    pub fn new(proxy: usize, is_reader: bool) -> Self {
        Self {
            proxy,
            is_reader,
            ..Self::default()
        }
    }

    pub fn heard(&self) -> &[usize] {
        &self.heard
    }

    pub fn published(&self) -> &[usize] {
        &self.published
    }

    /// For the proxy to read and write at `now`.
    pub fn socket(&mut self, now: Time) -> &mut AppSocket {
        self.socket.now = now;
        &mut self.socket
    }

    /// Whether it has closed its side of the connection.
    pub fn has_left(&self) -> bool {
        self.socket.has_ended
    }

    pub fn has_unread_requests(&self) -> bool {
        !self.socket.requests.is_empty()
    }

    pub fn state(&self) -> CallerState {
        self.state
    }

    pub fn unprobed_channels(&self) -> ChannelSet {
        self.state.channels & !self.probed
    }

    pub fn unanswered(&self) -> usize {
        self.unanswered.len()
    }

    pub fn oldest_unanswered(&self) -> Option<DataCommand> {
        self.unanswered.front().map(|(command, _)| *command)
    }

    pub fn send(&mut self, commands: &[DataCommand], now: Time) {
        for &command in commands {
            command.encode(&mut self.socket.requests);
            self.unanswered.push_back((command, now));
        }
    }

    pub fn close_its_side(&mut self) {
        let blocks = |(command, _): &(DataCommand, Time)| matches!(command, DataCommand::Pop(..));
        self.has_left_blocked = self.unanswered.iter().any(blocks);
        self.socket.has_ended = true;
    }

    pub fn take_replies(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.socket.replies)
    }

    /// Checks what the proxy has written, and returns the writes that it acknowledges.
    pub fn receive(&mut self, mut replies: &[u8], ledger: &mut Ledger) -> Vec<usize> {
        let mut writes = Vec::new();
        while !replies.is_empty() {
            let length = ReplyScanner::default().scan(replies).ok().flatten();
            let frame = length.and_then(|length| replies.split_off(..length));
            let frame = frame.expect("an app gets only whole replies");
            match element(frame, 0) {
                b"message" => self.check_message(frame),
                b"invalidate" => assert!(self.state.is_tracking, "an invalidation is stray"),
                _ => self.check_reply(frame, ledger, &mut writes),
            }
        }
        writes
    }

    /// A worker that is stopping has closed the socket. Returns whether that was with everything
    /// answered, or at a pop. What is behind that pop must never run.
    pub fn accept_dismissal(&self, closes_in_doubt: bool, ledger: &mut Ledger) -> bool {
        let is_popping = matches!(self.oldest_unanswered(), Some(DataCommand::Pop(..)));
        let is_at_pop = (is_popping || self.has_popped) && self.transaction.is_none();
        // What an app has pipelined behind its pop is sent on once it has closed its side. And a
        // pop that is closed in doubt has been answered by Redis, so what is behind it has run.
        if is_at_pop && !self.socket.has_ended && !closes_in_doubt {
            let behind = self.unanswered.iter().skip(usize::from(is_popping));
            for tag in behind.filter_map(|(command, _)| command.tag()) {
                ledger.note_refused(tag, b"the proxy's shutdown");
            }
        }
        is_at_pop || self.unanswered.is_empty()
    }

    /// The proxy has closed the socket, which it may do only for the reasons that it documents.
    pub fn check_closure(&self, closes_in_doubt: bool) {
        let is_all_answered = self.unanswered.is_empty();
        assert!(
            self.socket.has_ended && (is_all_answered || self.has_left_blocked)
                || !is_all_answered && (closes_in_doubt || self.has_wrong_identity),
            "an app is closed with {:?} unanswered",
            self.unanswered
        );
    }

    fn check_message(&mut self, frame: &[u8]) {
        let channel = number(element(frame, 1)).unwrap() as ChannelSet;
        assert!(self.state.channels & channel != 0, "a message is stray");
        assert_eq!(
            frame[0] == b'>',
            self.state.is_resp3,
            "a message is in the wrong protocol"
        );
        if element(frame, 2) == b"probe" {
            self.probed |= channel;
            return;
        }
        let run = number(element(frame, 2)).expect("a message names its run");
        assert!(
            self.is_reader || !self.heard.contains(&run),
            "a message arrives twice"
        );
        self.heard.push(run);
    }

    fn check_reply(&mut self, reply: &[u8], ledger: &mut Ledger, writes: &mut Vec<usize>) {
        let Some((command, sent_at)) = self.unanswered.pop_front() else {
            panic!("{} answers no request", reply.escape_ascii());
        };
        self.has_wrong_identity = false;
        self.has_popped = matches!(command, DataCommand::Pop(..));
        let is_error = view::is_error(reply) && !reply.starts_with(b"-FAILED ");
        let fits = match command {
            DataCommand::Exec => self.check_exec(reply, ledger, writes),
            DataCommand::Multi => {
                self.transaction.replace(Vec::new()).is_none() && reply == b"+OK\r\n"
            }
            DataCommand::Discard => self.transaction.take().is_some() && reply == b"+OK\r\n",
            _ if is_error => self.check_error(command, sent_at, reply, ledger),
            _ if self.transaction.is_some() => reply == b"+QUEUED\r\n",
            DataCommand::Pop(_, timeout) if self.is_null(reply) => {
                // A timeout that is sent again is rounded to a millisecond.
                let is_due = !timeout.is_zero() && self.socket.now + ms(1) >= sent_at + timeout;
                is_due || self.socket.has_ended
            }
            DataCommand::Subscribe(_) | DataCommand::Unsubscribe(_) => {
                self.check_confirmation(command, sent_at, reply)
            }
            DataCommand::Hello(is_resp3) => {
                element(reply, 0) == b"role" && is_resp3 == Some(reply[0] == b'%')
            }
            DataCommand::GetName => view::text(reply).and_then(number) == Some(self.state.name),
            DataCommand::Score(key) => {
                let score = match self.state.is_resp3 {
                    true => reply.strip_prefix(b",").map(<[u8]>::trim_ascii_end),
                    false => view::text(reply).filter(|_| reply[0] == b'$'),
                };
                let asked = Asked {
                    key,
                    state: self.state,
                    proxy: self.proxy,
                    at: sent_at,
                };
                score
                    .and_then(number)
                    .map(|it| ledger.freshness.check(&asked, it))
                    .is_some()
            }
            DataCommand::Reset => reply == b"+RESET\r\n",
            _ if command.tag().is_some() => self.check_run(command, reply, ledger, writes),
            _ => reply == b"+OK\r\n",
        };
        assert!(fits, "{command:?} is answered {}", reply.escape_ascii());
        match command {
            DataCommand::Multi | DataCommand::Subscribe(_) | DataCommand::Unsubscribe(_) => {}
            // An app that has pipelined its transaction relies on a watch even if that failed.
            DataCommand::Watch(_) | DataCommand::Exec => self.state.apply(command),
            _ if self.transaction.is_some() => self.transaction.as_mut().unwrap().push(command),
            _ if is_error => {}
            _ => self.state.apply(command),
        }
    }

    /// Returns whether the command can have this error.
    fn check_error(
        &mut self,
        command: DataCommand,
        sent_at: Time,
        error: &[u8],
        ledger: &mut Ledger,
    ) -> bool {
        let has_expired = error.starts_with(b"-MASTERDOWN ");
        let Some(tag) = command.tag() else {
            self.has_wrong_identity = has_expired && command.changes_identity();
            if self.has_wrong_identity {
                self.note_abandoned_pipeline(command, sent_at, ledger);
            }
            // Like a GET, a score is in doubt along with a pipeline that may have stalled its master.
            return matches!(command, DataCommand::Score(_)) || !error.starts_with(b"-INDOUBT ");
        };
        // Redis's refusal of a pop says nothing of an earlier attempt, whose reply was lost.
        let is_repeated = matches!(command, DataCommand::Pop(..)) && self.transaction.is_none();
        if is_repeated && !has_expired {
            ledger.note_in_doubt(tag, self.state);
        } else {
            self.note_failure(tag, error, ledger);
        }
        true
    }

    /// What follows an expired change of identity gets no reply. It may have reached a master
    /// before, but must never run as the wrong user or in the wrong database.
    fn note_abandoned_pipeline(&self, expired: DataCommand, sent_at: Time, ledger: &mut Ledger) {
        let mut asked_for = self.state;
        asked_for.apply(expired);
        for &(command, _) in self.unanswered.iter().filter(|(_, at)| *at == sent_at) {
            match command.tag() {
                Some(tag) => ledger.note_in_doubt(tag, asked_for),
                None => asked_for.apply(command),
            }
        }
    }

    fn note_failure(&self, tag: Tag, reply: &[u8], ledger: &mut Ledger) {
        match reply.starts_with(b"-INDOUBT ") {
            true => ledger.note_in_doubt(tag, self.state),
            false => ledger.note_refused(tag, reply),
        }
    }

    fn check_exec(&mut self, reply: &[u8], ledger: &mut Ledger, writes: &mut Vec<usize>) -> bool {
        let queued = self.transaction.clone().expect("MULTI was answered");
        let fits = if view::is_error(reply) || self.is_null(reply) {
            let tags = queued.iter().filter_map(|command| command.tag());
            tags.for_each(|tag| self.note_failure(tag, reply, ledger));
            view::is_error(reply) || self.state.watch.is_some()
        } else {
            let mut results = queued.iter().zip(view::elements(reply));
            view::elements(reply).count() == queued.len()
                && results.all(|(command, result)| self.check_run(*command, result, ledger, writes))
        };
        self.transaction = None;
        fits
    }

    /// Returns whether the reply is that of a run of this very request.
    fn check_run(
        &mut self,
        command: DataCommand,
        reply: &[u8],
        ledger: &mut Ledger,
        writes: &mut Vec<usize>,
    ) -> bool {
        let text = match reply[0] {
            b'*' if element(reply, 0) == b"pong" => Some(element(reply, 1)),
            b':' => view::text(reply),
            _ => view::text(reply).and_then(|text| text.strip_prefix(b"FAILED ")),
        };
        let is_own = |&run: &usize| Some(ledger.run(run).tag) == command.tag();
        let Some(number) = text.and_then(number).filter(is_own) else {
            return false;
        };
        assert!(
            self.last_run.replace(number) < Some(number),
            "{command:?} runs ahead of an earlier request"
        );
        let run = ledger.run(number);
        if let Some(key) = command.written_key() {
            ledger
                .freshness
                .note_acknowledged(key, number, self.proxy, self.socket.now);
        }
        self.published
            .extend(matches!(command, DataCommand::Publish(..)).then_some(number));
        // A pop that replicas do not confirm is delivered all the same, and its item may come again.
        let may_come_again = matches!(command, DataCommand::Pop(..)) && self.transaction.is_none();
        writes.extend(run.write.filter(|_| command.writes() && !may_come_again));

        let (mut found, own, is_queued) = (run.state, self.state, self.transaction.is_some());
        let may_be_fed = ledger.shares_subscriptions() && own.channels != 0;
        if may_be_fed && !own.is_resp3 && found.channels & own.channels == own.channels {
            // A PING on a feed, which has only the app's login and all of its channels.
            found = CallerState {
                user: found.user,
                is_resp3: found.is_resp3,
                ..own
            };
        } else if may_be_fed && own.is_resp3 && found.channels == 0 {
            found.channels = own.channels;
        }
        let needs_own_link = run.state.channels != 0
            || own.is_tracking
            || own.no_evict
            || is_queued && own.watch.is_some()
            || matches!(command, DataCommand::Pop(..));
        // A shared connection has no one app's name, and a watch matters only to EXEC.
        if !needs_own_link {
            found.name = own.name;
        }
        if !is_queued {
            found.watch = own.watch;
        }
        assert_eq!(
            found, own,
            "{command:?} runs in another state than its app's"
        );
        true
    }

    /// Each channel is confirmed once, in order, with the number of channels that the app then has.
    fn check_confirmation(&mut self, command: DataCommand, sent_at: Time, reply: &[u8]) -> bool {
        let (heading, channels, of): (&[u8], _, fn(ChannelSet) -> DataCommand) = match command {
            DataCommand::Subscribe(channels) => (b"subscribe", channels, DataCommand::Subscribe),
            DataCommand::Unsubscribe(channels) => {
                (b"unsubscribe", channels, DataCommand::Unsubscribe)
            }
            _ => return false,
        };
        let first = each_channel(channels).next().expect("it names a channel");
        if channels != first {
            self.unanswered.push_front((of(channels - first), sent_at));
        }
        self.state.apply(of(first));
        element(reply, 0) == heading
            && number(element(reply, 1)) == Some(first.into())
            && number(element(reply, 2)) == Some(self.state.channels.count_ones() as usize)
    }

    fn is_null(&self, reply: &[u8]) -> bool {
        match self.state.is_resp3 {
            true => reply == b"_\r\n",
            false => reply == b"*-1\r\n",
        }
    }
}

fn element(frame: &[u8], position: usize) -> &[u8] {
    let element = view::elements(frame).nth(position);
    element.and_then(view::text).unwrap_or_default()
}

fn number(text: &[u8]) -> Option<usize> {
    str::from_utf8(text).ok()?.parse().ok()
}
