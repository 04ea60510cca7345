//! Everything that a client has set up on its connection.
//!
//! The state changes only on a reply, so it is always what Redis has confirmed. From it follow
//! which connection the client needs, and the commands that make a new connection its own.

use bytes::Bytes;

use super::queue::{Form, Purpose, Request};
use super::subscriptions::Subscriptions;
use super::transaction::{Transaction, Watch};
use crate::metrics::proxy::Limit;
use crate::proxy::command::{Channels, Kind};
use crate::proxy::identity::{Credentials, Identity, Labels, Protocol};
use crate::proxy::scope::Common;
use crate::proxy::scripts::{Origin, Scripts};
use crate::resp::{Arguments, codec, parse_integer, view};

/// `CLIENT REPLY`, which the proxy carries out itself so that every request keeps its reply.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum ReplyMode {
    #[default]
    On,
    Off,
    SkipNext,
}

#[derive(Default)]
pub(super) struct ConnectionState {
    pub identity: Identity,
    pub labels: Labels,
    pub transaction: Transaction,
    pub subscriptions: Subscriptions,
    pub monitoring: bool,
    pub reply_mode: ReplyMode,
    /// The `CLIENT TRACKING ON` commands in force. Each may add prefixes.
    tracking: Vec<Bytes>,
    /// A `CLIENT CACHING` that applies to the next command.
    caching: Option<Bytes>,
    settings: Vec<Bytes>,
    /// The connection itself matters to the client, or has state that the proxy cannot name.
    pub pinned: bool,
    /// This node has accepted a MULTI from this user, so commands may be pipelined behind the next.
    pub may_transact: bool,
}

impl ConnectionState {
    #[inline]
    pub fn is_admitted(&self) -> bool {
        !matches!(self.identity.credentials, Credentials::Unproven)
    }

    /// Frames may arrive that answer no request.
    #[inline]
    pub fn is_listening(&self) -> bool {
        self.monitoring || !self.subscriptions.is_empty()
    }

    /// A successful read or write changes nothing here, and its reply goes straight out.
    #[inline]
    pub fn is_plain(&self) -> bool {
        self.is_admitted()
            && !self.is_listening()
            && !self.transaction.is_open()
            && self.caching.is_none()
            && self.reply_mode == ReplyMode::On
    }

    pub fn is_tracking(&self) -> bool {
        !self.tracking.is_empty()
    }

    #[inline]
    pub fn needs_own_connection(&self) -> bool {
        self.pinned || self.transaction.is_under_way() || self.is_listening() || self.is_tracking()
    }

    /// Redirected tracking names another client's connection by an id that dies with it. Both
    /// ends are closed then, or invalidations would stop in silence.
    pub fn survives_connection(&self) -> bool {
        let redirects = |command: &Bytes| {
            Arguments::new(command).any(|word| word.eq_ignore_ascii_case(b"redirect"))
        };
        let is_target = self
            .subscriptions
            .names(Channels::Plain)
            .contains(&b"__redis__:invalidate"[..]);
        !is_target && !self.tracking.iter().any(redirects)
    }

    /// What to send on a connection that has only this client's identity and labels. An open
    /// transaction's commands follow once its MULTI is accepted.
    pub fn restoration(&self) -> Vec<Request> {
        let settings = self
            .settings
            .iter()
            .chain(&self.tracking)
            .chain(&self.caching);
        let multi = self
            .transaction
            .is_open()
            .then(|| (Kind::Multi, codec::command(&["MULTI"])));
        settings
            .map(|command| (Kind::Setting, command.clone()))
            .chain(
                self.monitoring
                    .then(|| (Kind::Monitor, codec::command(&["MONITOR"]))),
            )
            .chain(self.subscriptions.commands())
            .chain(multi)
            .map(|(kind, bytes)| Request::new(bytes, kind, Form::Hidden(Purpose::Restore)))
            .collect()
    }

    /// Takes in the outcome of one of the client's own requests.
    #[inline]
    pub fn observe(&mut self, request: &Request, reply: &[u8], common: &Common) {
        let bytes = (request.form != Form::LastPiece).then_some(&request.bytes[..]);
        if self.transaction.is_open() {
            return self.observe_in_transaction(request.kind, bytes, reply, common);
        }
        self.caching = None;
        if !view::is_error(reply) && !matches!(request.kind, Kind::Read | Kind::Write) {
            self.apply(request.kind, bytes.unwrap_or_default(), common);
        }
    }

    /// The proxy is about to fail a request that Redis never saw.
    pub fn note_unsent(&mut self, kind: Kind) {
        match &mut self.transaction.body {
            Some(body) => body.doom(),
            None if kind == Kind::Watch => self.transaction.watch = Watch::Lost,
            None => {}
        }
    }

    fn observe_in_transaction(
        &mut self,
        kind: Kind,
        bytes: Option<&[u8]>,
        reply: &[u8],
        common: &Common,
    ) {
        let Some(body) = &mut self.transaction.body else {
            return;
        };
        match kind {
            Kind::Exec => self.commit(reply, common),
            _ if view::is_error(reply) => body.refuse(kind, bytes.unwrap_or_default()),
            Kind::Discard => self.transaction = Transaction::default(),
            Kind::Reset => self.reset(),
            _ if body.push(kind, bytes) => {}
            _ => common.metrics.reached(Limit::Transaction),
        }
    }

    /// Any reply to EXEC ends the transaction.
    fn commit(&mut self, reply: &[u8], common: &Common) {
        self.caching = None;
        let body = std::mem::take(&mut self.transaction)
            .body
            .unwrap_or_default();
        let mut results = view::elements(reply)
            .filter(|result| result[0] != b'>')
            .enumerate();
        for (position, kind, bytes) in body.stateful {
            let result = results.find(|(index, _)| *index == position);
            if result.is_some_and(|(_, result)| !view::is_error(result)) {
                self.apply(kind, &bytes, common);
            }
        }
    }

    /// Applies a command that succeeded.
    fn apply(&mut self, kind: Kind, request: &[u8], common: &Common) {
        let word = |position| Arguments::new(request).nth(position).unwrap_or_default();
        let copy = Bytes::copy_from_slice;
        self.may_transact &= !matches!(kind, Kind::Auth | Kind::Hello);
        match kind {
            Kind::Auth if Arguments::new(request).count() == 2 => {
                self.identity.credentials = Credentials::password(b"default", word(1));
            }
            Kind::Auth => self.identity.credentials = Credentials::password(word(1), word(2)),
            Kind::Hello => self.apply_hello(request),
            Kind::Select => self.identity.database = parse_integer(word(1)).unwrap_or_default(),
            Kind::Reset => self.reset(),
            Kind::SetName => self.labels.name = copy(word(2)),
            Kind::SetInfo if word(2).eq_ignore_ascii_case(b"lib-name") => {
                self.labels.library = copy(word(3))
            }
            Kind::SetInfo => self.labels.version = copy(word(3)),
            Kind::Multi => {
                self.transaction.body = Some(Box::default());
                self.may_transact = true;
            }
            Kind::Watch if self.transaction.watch == Watch::Off => {
                self.transaction.watch = Watch::On
            }
            Kind::Unwatch => self.transaction.watch = Watch::Off,
            Kind::Monitor => self.monitoring = true,
            Kind::Tracking if word(2).eq_ignore_ascii_case(b"on") => {
                keep_latest(&mut self.tracking, request)
            }
            Kind::Tracking => self.tracking.clear(),
            Kind::Caching => self.caching = Some(copy(request)),
            Kind::Setting => {
                keep_latest(&mut self.settings, request);
                self.pinned = true;
            }
            Kind::Introspect | Kind::Wait | Kind::WaitAof => self.pinned = true,
            // A module was loaded, or the server is newer. Its command may have left any state.
            Kind::Unknown => {
                self.pinned = true;
                common.forget_commands();
            }
            Kind::Eval if !request.is_empty() => common.remember_script(word(1), Origin::Evaluated),
            Kind::ScriptLoad if !request.is_empty() => {
                common.remember_script(word(2), Origin::Loaded)
            }
            Kind::ScriptFlush => *common.scripts() = Scripts::default(),
            _ => {}
        }
    }

    fn apply_hello(&mut self, request: &[u8]) {
        let mut words = Arguments::new(request).skip(1);
        match words.next() {
            Some(b"2") => self.identity.protocol = Protocol::Resp2,
            Some(_) => self.identity.protocol = Protocol::Resp3,
            None => {}
        }
        self.admit();
        while let (Some(option), Some(value)) = (words.next(), words.next()) {
            if option.eq_ignore_ascii_case(b"auth") {
                self.identity.credentials =
                    Credentials::password(value, words.next().unwrap_or_default());
            } else {
                self.labels.name = Bytes::copy_from_slice(value);
            }
        }
    }

    /// Redis has served this client without asking for a password.
    pub fn admit(&mut self) {
        if !self.is_admitted() {
            self.identity.credentials = Credentials::Anonymous;
        }
    }

    fn reset(&mut self) {
        *self = Self {
            labels: Labels {
                name: Bytes::new(),
                ..self.labels.clone()
            },
            pinned: self.pinned,
            ..Self::default()
        };
    }
}

fn keep_latest(commands: &mut Vec<Bytes>, request: &[u8]) {
    commands.retain(|earlier| earlier != request);
    commands.push(Bytes::copy_from_slice(request));
}
