//! Redis's recent answers to handshakes, which other clients need not ask for again.
//!
//! An answer could be stale, as when a password was just set on the node. So it serves the clients
//! that were already waiting when Redis was asked, as in a crowd that connects at once. It serves
//! later ones only for a moment, and only while its question is frequent and brings no password.

use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::mem::{Discriminant, discriminant};
use std::time::Duration;

use bytes::Bytes;
use subtle::ConstantTimeEq;

use crate::proxy::backend::BackendId;
use crate::proxy::identity::Locality;
use crate::proxy::limits::{
    CACHED_HANDSHAKE_BYTES_MAX, CACHED_HANDSHAKES_MAX, HANDSHAKE_REPEATS_MIN,
};
use crate::proxy::session::{HandshakeRequest, Login, Time};
use crate::resp::view;

/// Compared in constant time, because they may hold another client's password.
#[derive(Eq)]
struct CommandBytes(Vec<u8>);

impl PartialEq for CommandBytes {
    fn eq(&self, other: &Self) -> bool {
        self.0.ct_eq(&other.0).into()
    }
}

impl Hash for CommandBytes {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Key(BackendId, Locality, Discriminant<Login>, CommandBytes);

/// When a question was asked.
#[derive(Clone, Copy)]
struct AskedAt {
    at: Time,
    /// How often the nodes' settings or users had been changed through this proxy by then.
    changes: u64,
    /// How many questions had been put to Redis by then.
    serial: u64,
}

/// One client's handshake, from its request until its answer.
pub(super) struct Lookup {
    key: Key,
    stamp: AskedAt,
    may_last: bool,
}

struct CachedAnswer {
    reply: Bytes,
    stamp: AskedAt,
    /// How often in close succession Redis has given it. Zero if it must not serve later clients.
    repeats: u8,
}

#[derive(Default)]
pub(super) struct Handshakes {
    answers: HashMap<Key, CachedAnswer>,
    serial: u64,
}

impl Handshakes {
    pub fn look_up(
        &self,
        (backend, locality): (BackendId, Locality),
        request: &HandshakeRequest,
        changes: u64,
        at: Time,
    ) -> Lookup {
        let commands = request.commands.concat();
        let (auth, may_last) = match &request.login {
            Login::Client(credentials) => (credentials.auth_command(), !request.has_effect),
            Login::Presented | Login::Proxy => (None, false),
        };
        let may_last = may_last && commands.len() <= CACHED_HANDSHAKE_BYTES_MAX;
        let commands = CommandBytes([auth.as_deref().unwrap_or_default(), &commands].concat());
        let serial = self.serial;
        Lookup {
            key: Key(backend, locality, discriminant(&request.login), commands),
            stamp: AskedAt {
                at,
                changes,
                serial,
            },
            may_last,
        }
    }

    /// The answer to a frequent question.
    pub fn get(&self, lookup: &Lookup, lifetime: Duration) -> Option<Bytes> {
        let answer = self.answers.get(&lookup.key)?;
        let is_usable = answer.repeats >= HANDSHAKE_REPEATS_MIN
            && answer.stamp.changes == lookup.stamp.changes
            && lookup.stamp.at < answer.stamp.at + lifetime;
        is_usable.then(|| answer.reply.clone())
    }

    /// It is this client's turn to ask Redis. Returns the answer instead if Redis has been asked the
    /// same while it waited.
    pub fn begin(&mut self, lookup: &mut Lookup) -> Option<Bytes> {
        let answer = self.answers.get(&lookup.key);
        let shared = answer.filter(|answer| answer.stamp.serial > lookup.stamp.serial);
        self.serial += 1;
        lookup.stamp.serial = shared.map_or(self.serial, |answer| answer.stamp.serial);
        shared.map(|answer| answer.reply.clone())
    }

    pub fn insert(&mut self, lookup: Lookup, reply: &[u8], lifetime: Duration) {
        let (key, stamp) = (lookup.key, lookup.stamp);
        let earlier = self.answers.remove(&key);
        let earlier = earlier.filter(|earlier| earlier.is_recent(stamp.at, lifetime));
        // Those that serve only waiting clients have had their turn.
        self.answers.retain(|_, answer| answer.repeats > 0);
        // An older server answers `CLIENT SETINFO` with ERR. Other errors may be over at any time.
        let is_lasting = lookup.may_last
            && (!view::is_error(reply) || reply.starts_with(b"-ERR "))
            && self.answers.len() < CACHED_HANDSHAKES_MAX;
        let repeats = earlier.map_or(1, |earlier| earlier.repeats.saturating_add(1));
        let answer = CachedAnswer {
            reply: Bytes::copy_from_slice(reply),
            stamp,
            repeats: if is_lasting { repeats } else { 0 },
        };
        self.answers.insert(key, answer);
    }

    pub fn sweep(&mut self, now: Time, lifetime: Duration) {
        self.answers.retain(|_, it| it.is_recent(now, lifetime));
    }
}

impl CachedAnswer {
    /// A question that is frequent is asked again soon after its answer has expired.
    fn is_recent(&self, now: Time, lifetime: Duration) -> bool {
        now < self.stamp.at + 2 * lifetime
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proxy::identity::Credentials;

    const LIFETIME: Duration = Duration::from_millis(100);
    const NEWCOMER: Login = Login::Client(Credentials::Unproven);

    fn look_up(table: &Handshakes, login: Login, changes: u64, milliseconds: u64) -> Lookup {
        let request = HandshakeRequest {
            is_intervention: false,
            login,
            commands: vec!["PING".into()],
            has_effect: false,
        };
        let at = Time::from_millis(milliseconds);
        table.look_up(Default::default(), &request, changes, at)
    }

    fn is_cached(table: &Handshakes, login: Login, changes: u64, milliseconds: u64) -> bool {
        let lookup = look_up(table, login, changes, milliseconds);
        table.get(&lookup, LIFETIME).is_some()
    }

    fn asked_every(milliseconds: u64, login: fn() -> Login, reply: &str) -> (Handshakes, u64) {
        let mut table = Handshakes::default();
        let times = (0..u64::from(HANDSHAKE_REPEATS_MIN)).map(|turn| turn * milliseconds);
        for time in times.clone() {
            assert!(!is_cached(&table, login(), 0, time));
            let lookup = look_up(&table, login(), 0, time);
            table.insert(lookup, reply.as_bytes(), LIFETIME);
        }
        (table, times.max().unwrap())
    }

    #[test]
    fn an_answer_serves_the_same_login_until_it_expires_or_a_setting_changes() {
        let (table, last) = asked_every(1, || NEWCOMER, "+PONG\r\n");
        assert!(is_cached(&table, NEWCOMER, 0, last + 99));
        assert!(!is_cached(&table, NEWCOMER, 0, last + 100));
        assert!(!is_cached(&table, NEWCOMER, 1, last));
        let other = Login::Client(Credentials::password(b"a", b"b"));
        assert!(!is_cached(&table, other, 0, last));
    }

    #[test]
    fn a_password_a_rare_question_and_a_refusal_always_go_to_redis() {
        let (table, last) = asked_every(1, || Login::Presented, "+OK\r\n");
        assert!(!is_cached(&table, Login::Presented, 0, last));
        for (milliseconds, reply) in [(200, "+PONG\r\n"), (1, "-NOAUTH\r\n")] {
            let (table, last) = asked_every(milliseconds, || NEWCOMER, reply);
            assert!(!is_cached(&table, NEWCOMER, 0, last));
        }
    }

    #[test]
    fn any_answer_serves_those_that_waited_when_it_was_asked_for_and_nobody_later() {
        let table = &mut Handshakes::default();
        let [mut first, mut early] = [0, 0].map(|at| look_up(table, Login::Presented, 0, at));
        assert_eq!(table.begin(&mut first), None);
        let mut late = look_up(table, Login::Presented, 0, 0);
        table.insert(first, b"+OK\r\n", LIFETIME);
        assert_eq!(table.begin(&mut early), Some("+OK\r\n".into()));
        table.insert(early, b"+OK\r\n", LIFETIME);
        assert_eq!(table.begin(&mut late), None);
    }
}
