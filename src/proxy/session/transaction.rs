//! A client's MULTI and WATCH, as far as Redis has confirmed them.

use bytes::Bytes;

use crate::proxy::command::Kind;
use crate::proxy::limits::TRANSACTION_BYTES_MAX;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Watch {
    #[default]
    Off,
    On,
    /// Keys may have changed unseen, so EXEC must answer null.
    Lost,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Health {
    #[default]
    Sound,
    /// Too large to keep, so it can run only on the connection that it is on.
    Immovable,
    /// Redis refused one of its commands, and will abort it.
    Refused,
    /// The connection lacks a command that the client sent, so EXEC must not reach it.
    Doomed,
}

/// The commands queued since MULTI.
#[derive(Default)]
pub(super) struct Body {
    /// Copies, to queue again on another connection.
    pub log: Vec<(Kind, Bytes)>,
    log_bytes: usize,
    /// The commands that change the connection, each with its position in EXEC's reply.
    pub stateful: Vec<(usize, Kind, Bytes)>,
    stateful_bytes: usize,
    queued: usize,
    pub writes: bool,
    pub has_effect: bool,
    health: Health,
}

impl Body {
    /// Records a command that Redis queued. `bytes` is `None` for one that streamed through.
    /// Returns false if this is the command with which the transaction outgrew its log.
    pub fn push(&mut self, kind: Kind, bytes: Option<&[u8]>) -> bool {
        self.writes |= kind.writes();
        self.has_effect |= kind.has_effect();
        if let Some(bytes) = bytes {
            self.note_stateful(kind, bytes);
        }
        // Elsewhere it would vouch for writes that the node may lack.
        if matches!(kind, Kind::Wait | Kind::WaitAof) {
            self.degrade(Health::Immovable);
        }
        self.queued += 1;
        self.keep(kind, bytes)
    }

    fn note_stateful(&mut self, kind: Kind, bytes: &[u8]) {
        let has_room = self.stateful_bytes + bytes.len() <= TRANSACTION_BYTES_MAX;
        match kind {
            Kind::Read
            | Kind::Write
            | Kind::Publish
            | Kind::Script
            | Kind::ReadScript
            | Kind::Blocking => {}
            _ if has_room => {
                self.stateful_bytes += bytes.len() + size_of::<(usize, Kind, Bytes)>();
                self.stateful
                    .push((self.queued, kind, Bytes::copy_from_slice(bytes)));
            }
            // A script that goes unrecorded costs a NOSCRIPT at worst.
            Kind::Eval | Kind::ScriptLoad => {}
            _ => self.doom(),
        }
    }

    /// Records a command that Redis answered with an error instead.
    pub fn refuse(&mut self, kind: Kind, bytes: &[u8]) {
        match kind {
            // Whether these abort the transaction depends on the server, so let it decide again.
            Kind::Multi | Kind::Watch => drop(self.keep(kind, Some(bytes))),
            _ => self.degrade(Health::Refused),
        }
    }

    fn keep(&mut self, kind: Kind, bytes: Option<&[u8]>) -> bool {
        if self.health != Health::Sound {
            return true;
        }
        self.log_bytes +=
            bytes.map_or(TRANSACTION_BYTES_MAX, <[u8]>::len) + size_of::<(Kind, Bytes)>();
        match bytes.filter(|_| self.log_bytes <= TRANSACTION_BYTES_MAX) {
            Some(bytes) => self.log.push((kind, Bytes::copy_from_slice(bytes))),
            None => self.degrade(Health::Immovable),
        }
        self.health == Health::Sound
    }

    fn degrade(&mut self, health: Health) {
        self.log = Vec::new();
        self.health = self.health.max(health);
    }

    pub fn doom(&mut self) {
        self.degrade(Health::Doomed);
    }
}

#[derive(Default)]
pub(super) struct Transaction {
    /// `Some` between MULTI and EXEC.
    pub body: Option<Box<Body>>,
    pub watch: Watch,
}

impl Transaction {
    #[inline]
    pub fn is_open(&self) -> bool {
        self.body.is_some()
    }

    #[inline]
    pub fn is_under_way(&self) -> bool {
        self.is_open() || self.watch != Watch::Off
    }

    fn is_doomed(&self) -> bool {
        self.body
            .as_ref()
            .is_some_and(|body| body.health == Health::Doomed)
    }

    /// EXEC must answer EXECABORT, which outranks the null of a lost watch.
    pub fn is_aborted(&self) -> bool {
        self.body
            .as_ref()
            .is_some_and(|body| body.health >= Health::Refused)
    }

    /// Redis would commit what must not be committed, so the proxy has to answer EXEC.
    pub fn is_spoiled(&self) -> bool {
        self.watch == Watch::Lost || self.is_doomed()
    }

    pub fn is_movable(&self) -> bool {
        self.body
            .as_ref()
            .is_none_or(|body| body.health == Health::Sound)
    }

    pub fn lose_connection(&mut self) {
        if self.watch == Watch::On {
            self.watch = Watch::Lost;
        }
        if let Some(body) = self
            .body
            .as_mut()
            .filter(|body| body.health != Health::Sound)
        {
            body.doom();
        }
    }
}
