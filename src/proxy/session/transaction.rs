//! A client's MULTI and WATCH, as far as Redis has confirmed them.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::proxy::command::Kind;
use crate::proxy::limits::TRANSACTION_BYTES_MAX;
use crate::proxy::scripts::brings_script;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
enum Watch {
    #[default]
    Off,
    On,
    /// Keys may have changed unseen, so EXEC must answer null.
    Lost,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Soundness {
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
#[derive(Default, Serialize, Deserialize)]
struct Body {
    /// Copies, to queue again on another connection.
    log: Vec<(Kind, Bytes)>,
    log_bytes: usize,
    /// The commands whose results the proxy has to read, each with its position in EXEC's reply.
    stateful: Vec<(usize, Kind, Bytes)>,
    stateful_bytes: usize,
    queued: usize,
    writes: bool,
    has_effect: bool,
    soundness: Soundness,
}

impl Body {
    fn push(&mut self, kind: Kind, bytes: Option<&[u8]>) -> bool {
        self.writes |= kind.writes();
        self.has_effect |= kind.has_effect();
        if let Some(bytes) = bytes {
            self.note_stateful(kind, bytes);
        }
        // Replayed on a new master, WAIT would vouch for writes that the node may lack.
        if matches!(kind, Kind::Wait | Kind::WaitAof) {
            self.degrade(Soundness::Immovable);
        }
        self.queued += 1;
        self.keep(kind, bytes)
    }

    fn note_stateful(&mut self, kind: Kind, bytes: &[u8]) {
        let has_room = self.stateful_bytes + bytes.len() <= TRANSACTION_BYTES_MAX;
        match kind {
            Kind::Read
            | Kind::ModuleRead
            | Kind::Write
            | Kind::UnflaggedWrite
            | Kind::Maintenance
            | Kind::Publish
            | Kind::Script
            | Kind::Blocking => {}
            Kind::ReadScript if !brings_script(kind, bytes) => {}
            _ if has_room => {
                self.stateful_bytes += bytes.len() + size_of::<(usize, Kind, Bytes)>();
                self.stateful
                    .push((self.queued, kind, Bytes::copy_from_slice(bytes)));
            }
            // A script that goes unrecorded costs a NOSCRIPT at worst.
            Kind::Eval | Kind::ReadScript | Kind::ScriptLoad => {}
            _ => self.doom(),
        }
    }

    fn refuse(&mut self, kind: Kind, bytes: &[u8]) {
        match kind {
            // Whether these abort the transaction depends on the server, so let it decide again.
            Kind::Multi | Kind::Watch => drop(self.keep(kind, Some(bytes))),
            _ => self.degrade(Soundness::Refused),
        }
    }

    fn keep(&mut self, kind: Kind, bytes: Option<&[u8]>) -> bool {
        if self.soundness != Soundness::Sound {
            return true;
        }
        self.log_bytes +=
            bytes.map_or(TRANSACTION_BYTES_MAX, <[u8]>::len) + size_of::<(Kind, Bytes)>();
        match bytes.filter(|_| self.log_bytes <= TRANSACTION_BYTES_MAX) {
            Some(bytes) => self.log.push((kind, Bytes::copy_from_slice(bytes))),
            None => self.degrade(Soundness::Immovable),
        }
        self.soundness == Soundness::Sound
    }

    fn degrade(&mut self, soundness: Soundness) {
        self.log = Vec::new();
        self.soundness = self.soundness.max(soundness);
    }

    fn doom(&mut self) {
        self.degrade(Soundness::Doomed);
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Transaction {
    /// `Some` between MULTI and EXEC.
    body: Option<Box<Body>>,
    watch: Watch,
}

impl Transaction {
    #[inline]
    pub fn is_open(&self) -> bool {
        self.body.is_some()
    }

    #[inline]
    pub fn is_under_way(&self) -> bool {
        self.is_open() || self.is_watching()
    }

    pub fn open(&mut self) {
        self.body = Some(Box::default());
    }

    /// A second WATCH does not mend a lost one.
    pub fn watch(&mut self) {
        if self.watch == Watch::Off {
            self.watch = Watch::On;
        }
    }

    pub fn unwatch(&mut self) {
        self.watch = Watch::Off;
    }

    /// Records a command that Redis queued. `bytes` is `None` for one that streamed through.
    /// Returns false if this is the command with which the transaction outgrew its log.
    pub fn note_queued(&mut self, kind: Kind, bytes: Option<&[u8]>) -> bool {
        self.body.as_mut().is_none_or(|body| body.push(kind, bytes))
    }

    /// Records a command that Redis answered with an error instead of queuing it.
    pub fn note_refused(&mut self, kind: Kind, bytes: &[u8]) {
        if let Some(body) = &mut self.body {
            body.refuse(kind, bytes);
        }
    }

    /// The proxy failed a request that Redis never saw. Redis would commit without it, or without
    /// its watch, so the proxy has to fail EXEC too.
    pub fn note_unsent(&mut self, kind: Kind) {
        match &mut self.body {
            Some(body) => body.doom(),
            None if kind == Kind::Watch => self.watch = Watch::Lost,
            None => {}
        }
    }

    /// Ends the transaction and its watch. Returns the queued commands that change the connection,
    /// each with its position in EXEC's reply.
    pub fn end(&mut self) -> Vec<(usize, Kind, Bytes)> {
        let body = std::mem::take(self).body;
        body.map(|body| body.stateful).unwrap_or_default()
    }

    /// The commands to queue again on another connection.
    pub fn log(&self) -> &[(Kind, Bytes)] {
        self.body.as_ref().map_or(&[], |body| &body.log)
    }

    /// Whether the reply to a request of this kind tells the client that a write has taken place.
    #[inline]
    pub fn is_write(&self, kind: Kind) -> bool {
        match &self.body {
            Some(body) => kind == Kind::Exec && body.writes,
            None => kind.writes(),
        }
    }

    /// If a transaction is open, whether running it twice would show.
    pub fn has_effect(&self) -> Option<bool> {
        self.body.as_ref().map(|body| body.has_effect)
    }

    /// Whether the proxy has to read EXEC's reply to learn the client's state.
    pub fn changes_state(&self) -> bool {
        self.body
            .as_ref()
            .is_some_and(|body| !body.stateful.is_empty())
    }

    /// Where EXEC's reply will have cursors.
    pub fn scans(&self) -> Vec<usize> {
        let stateful = self.body.iter().flat_map(|body| &body.stateful);
        let scans = stateful.filter(|(_, kind, _)| *kind == Kind::Scan);
        scans.map(|(position, ..)| *position).collect()
    }

    fn is_doomed(&self) -> bool {
        self.body
            .as_ref()
            .is_some_and(|body| body.soundness == Soundness::Doomed)
    }

    /// EXEC must answer EXECABORT, which outranks the null of a lost watch.
    pub fn is_aborted(&self) -> bool {
        self.body
            .as_ref()
            .is_some_and(|body| body.soundness >= Soundness::Refused)
    }

    /// Redis would commit what must not be committed, so the proxy has to answer EXEC.
    pub fn is_spoiled(&self) -> bool {
        self.watch == Watch::Lost || self.is_doomed()
    }

    #[inline]
    pub fn is_watching(&self) -> bool {
        self.watch != Watch::Off
    }

    pub fn is_movable(&self) -> bool {
        self.body
            .as_ref()
            .is_none_or(|body| body.soundness == Soundness::Sound)
    }

    pub fn lose_connection(&mut self) {
        if self.watch == Watch::On {
            self.watch = Watch::Lost;
        }
        if let Some(body) = self
            .body
            .as_mut()
            .filter(|body| body.soundness != Soundness::Sound)
        {
            body.doom();
        }
    }
}
