//! What a client has set up on its connection, apart from its subscriptions.
//!
//! The state changes only on a reply, so it is always what Redis has confirmed. From it follow
//! which connection the client needs, and the commands that make a new connection its own.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::action::SideEffect;
use super::request::{Form, Request};
use super::transaction::Transaction;
use crate::proxy::command::Kind;
use crate::proxy::identity::{Credentials, Identity, Labels, Locality, Protocol};
use crate::proxy::scripts::{Origin, brings_script, failed_script};
use crate::resp::{Arguments, codec, parse_integer, view};

/// `CLIENT REPLY`, which the proxy carries out itself so that every request keeps its reply.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum ReplyMode {
    #[default]
    On,
    Off,
    SkipNext,
}

/// What a command that succeeded means beyond the client's own state.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Effect {
    /// The connection itself now matters to the client.
    Pin,
    /// The client may be another user now, with other permissions.
    Login,
    Shared(SideEffect),
    TransactionTooLarge,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct ClientState {
    identity: Identity,
    labels: Labels,
    transaction: Transaction,
    monitoring: bool,
    reply_mode: ReplyMode,
    /// The `CLIENT TRACKING ON` commands in force. Each may add prefixes.
    tracking: Vec<Bytes>,
    /// A `CLIENT CACHING` that applies to the next command.
    caching: Option<Bytes>,
    settings: Vec<Bytes>,
}

impl ClientState {
    pub fn new(locality: Locality) -> Self {
        let identity = Identity {
            locality,
            ..Identity::default()
        };
        Self {
            identity,
            ..Self::default()
        }
    }

    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    pub fn labels(&self) -> &Labels {
        &self.labels
    }

    #[inline]
    pub fn transaction(&self) -> &Transaction {
        &self.transaction
    }

    pub fn is_monitoring(&self) -> bool {
        self.monitoring
    }

    pub fn reply_mode(&self) -> ReplyMode {
        self.reply_mode
    }

    /// Whether Redis has let this client in, with or without a password.
    #[inline]
    pub fn is_admitted(&self) -> bool {
        !matches!(self.identity.credentials, Credentials::Unproven)
    }

    /// A successful read or write changes nothing here, and its reply goes straight out.
    #[inline]
    pub fn is_plain(&self) -> bool {
        self.is_admitted()
            && !self.monitoring
            && !self.transaction.is_open()
            && self.caching.is_none()
            && self.reply_mode == ReplyMode::On
    }

    /// Whether a `CLIENT CACHING` applies to the next command.
    pub fn is_caching(&self) -> bool {
        self.caching.is_some()
    }

    pub fn is_tracking(&self) -> bool {
        !self.tracking.is_empty()
    }

    #[inline]
    pub fn needs_own_connection(&self) -> bool {
        self.transaction.is_under_way() || self.monitoring || self.is_tracking()
    }

    pub fn redirects_tracking(&self) -> bool {
        let mut words = self.tracking.iter().flat_map(|it| Arguments::new(it));
        words.any(|word| view::is_keyword(word, "redirect"))
    }

    /// What a client that tracks keys must be told when its connection is lost, since the next one
    /// will not report changes to those keys.
    pub fn invalidation_of_all(&self) -> Option<Bytes> {
        (self.is_tracking() && self.identity.protocol == Protocol::Resp3)
            .then_some(Bytes::from_static(b">2\r\n$10\r\ninvalidate\r\n_\r\n"))
    }

    /// What to send on a connection that has only this client's identity and labels. MULTI comes
    /// last, so that nothing else is queued.
    pub fn restoration(
        &self,
        subscriptions: impl Iterator<Item = (Kind, Bytes)>,
    ) -> impl Iterator<Item = (Kind, Bytes)> {
        let settings = self
            .settings
            .iter()
            .chain(&self.tracking)
            .chain(&self.caching);
        let monitor = self
            .monitoring
            .then(|| (Kind::Monitor, codec::command(&["MONITOR"])));
        let is_open = self.transaction.is_open();
        settings
            .map(|command| (Kind::Setting, command.clone()))
            .chain(monitor)
            .chain(subscriptions)
            .chain(is_open.then(|| (Kind::Multi, codec::command(&["MULTI"]))))
    }

    /// Takes in the outcome of one of the client's own requests. `request` is `None` for one that
    /// streamed through.
    #[inline]
    pub fn observe(
        &mut self,
        kind: Kind,
        request: Option<&Bytes>,
        reply: &[u8],
        report: &mut impl FnMut(Effect),
    ) {
        if self.transaction.is_open() {
            return self.observe_in_transaction(kind, request, reply, report);
        }
        self.caching = None;
        if !view::is_error(reply) && !matches!(kind, Kind::Read | Kind::Write) {
            self.apply(kind, request.unwrap_or(&Bytes::new()), report);
        }
    }

    /// Redis keeps a script that compiles, also if running it ends in `error`.
    pub fn failed_script(&self, request: &Request, error: &[u8]) -> Option<SideEffect> {
        let has_run = request.form == Form::Whole && !self.transaction.is_open();
        let body = failed_script(request.kind, &request.bytes, error).filter(|_| has_run)?;
        Some(SideEffect::Script(body, Origin::Evaluated))
    }

    /// The proxy is about to fail a request that Redis never saw.
    pub fn note_unsent(&mut self, kind: Kind) {
        self.transaction.note_unsent(kind);
    }

    /// The connection that had this state is gone.
    pub fn lose_connection(&mut self) {
        self.transaction.lose_connection();
    }

    pub fn set_reply_mode(&mut self, mode: ReplyMode) {
        self.reply_mode = mode;
    }

    /// Applies `CLIENT REPLY` to one reply, and returns whether the client is to get it.
    #[inline]
    pub fn filter_reply(&mut self, kind: Kind, reply: &[u8]) -> bool {
        let mode = self.reply_mode;
        if mode == ReplyMode::SkipNext {
            self.reply_mode = ReplyMode::On;
        }
        let always = kind == Kind::Reset && mode == ReplyMode::Off || kind.is_subscription();
        mode == ReplyMode::On || always && !view::is_error(reply)
    }

    fn observe_in_transaction(
        &mut self,
        kind: Kind,
        request: Option<&Bytes>,
        reply: &[u8],
        report: &mut impl FnMut(Effect),
    ) {
        let request = request.map(|request| &request[..]);
        match kind {
            Kind::Exec => self.commit(reply, report),
            _ if view::is_error(reply) => self
                .transaction
                .note_refused(kind, request.unwrap_or_default()),
            Kind::Discard => drop(self.transaction.end()),
            Kind::Reset => self.apply(kind, &Bytes::new(), report),
            _ if self.transaction.note_queued(kind, request) => {}
            _ => report(Effect::TransactionTooLarge),
        }
    }

    /// Any reply to EXEC ends the transaction.
    fn commit(&mut self, reply: &[u8], report: &mut impl FnMut(Effect)) {
        self.caching = None;
        let mut results = view::elements(reply)
            .filter(|result| result[0] != b'>')
            .enumerate();
        for (position, kind, request) in self.transaction.end() {
            let result = results.find(|(index, _)| *index == position);
            let has_applied =
                |result| !view::is_error(result) || failed_script(kind, &request, result).is_some();
            if result.is_some_and(|(_, result)| has_applied(result)) {
                self.apply(kind, &request, report);
            }
        }
    }

    /// Applies a command that succeeded.
    fn apply(&mut self, kind: Kind, request: &Bytes, report: &mut impl FnMut(Effect)) {
        let word = |position| Arguments::new(request).nth(position).unwrap_or_default();
        let script = |position, origin| {
            Effect::Shared(SideEffect::Script(
                request.slice_ref(word(position)),
                origin,
            ))
        };
        let copy = Bytes::copy_from_slice;
        if matches!(kind, Kind::Auth | Kind::Hello | Kind::Reset) {
            report(Effect::Login);
        }
        if matches!(kind, Kind::ConfigSet | Kind::Admin) {
            report(Effect::Shared(SideEffect::AccessChange));
        }
        match kind {
            Kind::Auth if Arguments::new(request).count() == 2 => {
                self.identity.credentials = Credentials::password(b"default", word(1));
            }
            Kind::Auth => self.identity.credentials = Credentials::password(word(1), word(2)),
            Kind::Hello => self.apply_hello(request),
            Kind::Select => self.identity.database = parse_integer(word(1)).unwrap_or_default(),
            Kind::Reset => self.reset(),
            Kind::SetName => self.labels.name = copy(word(2)),
            Kind::SetInfo if view::is_keyword(word(2), "lib-name") => {
                self.labels.library = copy(word(3))
            }
            Kind::SetInfo => self.labels.version = copy(word(3)),
            Kind::Multi => self.transaction.open(),
            Kind::Watch => self.transaction.watch(),
            Kind::Unwatch => self.transaction.unwatch(),
            Kind::Monitor => self.monitoring = true,
            Kind::Tracking if view::is_keyword(word(2), "on") => {
                keep_latest(&mut self.tracking, request)
            }
            Kind::Tracking => self.tracking.clear(),
            Kind::Caching => self.caching = Some(copy(request)),
            Kind::Setting => {
                keep_latest(&mut self.settings, request);
                report(Effect::Pin);
            }
            Kind::Introspect | Kind::Wait | Kind::WaitAof => report(Effect::Pin),
            // It may have left any state on the connection.
            Kind::Unknown => {
                report(Effect::Pin);
                report(Effect::Shared(SideEffect::UnlistedCommand));
            }
            _ if brings_script(kind, request) => report(script(1, Origin::Evaluated)),
            Kind::ConfigSet => {
                let mut words = Arguments::new(request).skip(2);
                while let (Some(name), Some(value)) = (words.next(), words.next()) {
                    if name.eq_ignore_ascii_case(b"notify-keyspace-events") {
                        report(Effect::Shared(SideEffect::KeyspaceEvents(copy(value))));
                    }
                }
            }
            Kind::ScriptLoad if !request.is_empty() => report(script(2, Origin::Loaded)),
            Kind::ScriptFlush => report(Effect::Shared(SideEffect::ScriptsFlushed)),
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
            if view::is_keyword(option, "auth") {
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
            ..Self::new(self.identity.locality)
        };
    }
}

fn keep_latest(commands: &mut Vec<Bytes>, request: &[u8]) {
    commands.retain(|earlier| earlier != request);
    commands.push(Bytes::copy_from_slice(request));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proxy::command::CommandTable;

    fn command(line: &str) -> Bytes {
        codec::command(&line.split(' ').collect::<Vec<_>>())
    }

    fn observe(state: &mut ClientState, line: &str, reply: &str) -> Vec<Effect> {
        let (request, mut effects) = (command(line), Vec::new());
        let kind = CommandTable::default().classify(&request).0;
        state.observe(kind, Some(&request), reply.as_bytes(), &mut |effect| {
            effects.push(effect)
        });
        effects
    }

    #[test]
    fn only_what_redis_accepted_becomes_state() {
        let mut state = ClientState::default();
        assert_eq!(observe(&mut state, "AUTH app wrong", "-WRONGPASS\r\n"), []);
        assert!(!state.is_admitted());
        assert_eq!(
            observe(&mut state, "HELLO 3 AUTH app right", "%0\r\n"),
            [Effect::Login]
        );
        observe(&mut state, "SELECT 2", "+OK\r\n");
        observe(&mut state, "SELECT 99", "-ERR DB index is out of range\r\n");
        let expected = Identity {
            credentials: Credentials::password(b"app", b"right"),
            database: 2,
            protocol: Protocol::Resp3,
            locality: Locality::Local,
        };
        assert!(*state.identity() == expected);
        observe(&mut state, "RESET", "+RESET\r\n");
        assert!(*state.identity() == Identity::default());
    }

    #[test]
    fn a_queued_command_counts_only_once_exec_has_run_it() {
        for (exec, database) in [("*2\r\n+OK\r\n-ERR\r\n", 1), ("*-1\r\n", 0)] {
            let mut state = ClientState::default();
            observe(&mut state, "MULTI", "+OK\r\n");
            observe(&mut state, "SELECT 1", "+QUEUED\r\n");
            observe(&mut state, "SELECT 99", "+QUEUED\r\n");
            assert_eq!(state.identity().database, 0);
            observe(&mut state, "EXEC", exec);
            assert_eq!(state.identity().database, database);
            assert!(!state.needs_own_connection());
        }
    }

    #[test]
    fn multi_is_restored_last_so_that_nothing_else_is_queued() {
        let mut state = ClientState::default();
        let subscriptions = [(Kind::Read, command("SUBSCRIBE news"))].into_iter();
        observe(&mut state, "CLIENT TRACKING ON", "+OK\r\n");
        observe(&mut state, "MULTI", "+OK\r\n");
        let commands: Vec<_> = state
            .restoration(subscriptions)
            .map(|(_, command)| command)
            .collect();
        assert_eq!(
            commands,
            ["CLIENT TRACKING ON", "SUBSCRIBE news", "MULTI"].map(command)
        );
    }

    #[test]
    fn a_lost_watch_spoils_the_transaction_until_it_ends() {
        let mut state = ClientState::default();
        observe(&mut state, "WATCH a", "+OK\r\n");
        state.lose_connection();
        observe(&mut state, "WATCH b", "+OK\r\n");
        assert!(state.transaction().is_spoiled());
        observe(&mut state, "UNWATCH", "+OK\r\n");
        assert!(!state.transaction().is_spoiled());
    }
}
