//! Redis's recent answers to handshakes, which a stream of new clients need not ask for again.
//!
//! An answer could be stale, as when a password was just set on the node. So it is used only for a
//! moment, and only while its question is frequent: a quiet proxy asks every time.

use std::collections::HashMap;
use std::time::Duration;

use bytes::Bytes;

use crate::proxy::backend::BackendId;
use crate::proxy::identity::{Credentials, Locality};
use crate::proxy::limits::{
    CACHED_HANDSHAKE_BYTES_MAX, CACHED_HANDSHAKES_MAX, HANDSHAKE_REPEATS_MIN,
};
use crate::proxy::session::{HandshakeRequest, Login, Time};
use crate::resp::view;

#[derive(PartialEq, Eq, Hash)]
struct Key {
    backend: BackendId,
    locality: Locality,
    credentials: Credentials,
    commands: Vec<u8>,
}

/// A handshake whose answer would be the same for any client with these credentials.
pub(super) struct Lookup {
    key: Key,
    asked_at: Time,
    /// How often the nodes' settings or users had been changed through this proxy by then.
    changes: u64,
}

struct Answer {
    reply: Bytes,
    asked_at: Time,
    changes: u64,
    /// How often in close succession Redis has been asked.
    repeats: u8,
}

#[derive(Default)]
pub(super) struct HandshakeCache(HashMap<Key, Answer>);

impl Lookup {
    /// `None` if Redis must be asked every time, as it must for a password.
    pub fn new(
        backend: BackendId,
        locality: Locality,
        request: &HandshakeRequest,
        changes: u64,
        now: Time,
    ) -> Option<Self> {
        let Login::Client(credentials) = &request.login else {
            return None;
        };
        let key = Key {
            backend,
            locality,
            credentials: credentials.clone(),
            commands: request.commands.concat(),
        };
        (!request.has_effect && key.commands.len() <= CACHED_HANDSHAKE_BYTES_MAX).then_some(Self {
            key,
            asked_at: now,
            changes,
        })
    }
}

impl HandshakeCache {
    pub fn get(&self, lookup: &Lookup, lifetime: Duration) -> Option<Bytes> {
        let answer = self.0.get(&lookup.key)?;
        let is_usable = answer.repeats >= HANDSHAKE_REPEATS_MIN
            && answer.changes == lookup.changes
            && lookup.asked_at < answer.asked_at + lifetime;
        is_usable.then(|| answer.reply.clone())
    }

    pub fn insert(&mut self, lookup: Lookup, reply: &[u8], lifetime: Duration) {
        let Lookup {
            key,
            asked_at,
            changes,
        } = lookup;
        let earlier = self.0.remove(&key);
        // An older server answers `CLIENT SETINFO` with ERR. Other errors may be over at any time.
        let is_lasting = !view::is_error(reply) || reply.starts_with(b"-ERR ");
        if !is_lasting || self.0.len() >= CACHED_HANDSHAKES_MAX {
            return;
        }
        let earlier = earlier.filter(|earlier| earlier.is_recent(asked_at, lifetime));
        let repeats = earlier.map_or(1, |earlier| earlier.repeats.saturating_add(1));
        let reply = Bytes::copy_from_slice(reply);
        self.0.insert(
            key,
            Answer {
                reply,
                asked_at,
                changes,
                repeats,
            },
        );
    }

    pub fn sweep(&mut self, now: Time, lifetime: Duration) {
        self.0.retain(|_, answer| answer.is_recent(now, lifetime));
    }
}

impl Answer {
    /// A question that is frequent is asked again soon after its answer has expired.
    fn is_recent(&self, now: Time, lifetime: Duration) -> bool {
        now < self.asked_at + 2 * lifetime
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIFETIME: Duration = Duration::from_millis(100);

    fn lookup(login: Login, changes: u64, milliseconds: u64) -> Option<Lookup> {
        let request = HandshakeRequest {
            is_intervention: false,
            login,
            commands: vec!["PING".into()],
            has_effect: false,
        };
        Lookup::new(
            BackendId::default(),
            Locality::Local,
            &request,
            changes,
            Time::from_millis(milliseconds),
        )
    }

    fn newcomer(changes: u64, milliseconds: u64) -> Lookup {
        lookup(Login::Client(Credentials::Unproven), changes, milliseconds).unwrap()
    }

    fn asked_every(milliseconds: u64, reply: &str) -> (HandshakeCache, u64) {
        let mut cache = HandshakeCache::default();
        let times = (0..u64::from(HANDSHAKE_REPEATS_MIN)).map(|turn| turn * milliseconds);
        for time in times.clone() {
            assert_eq!(cache.get(&newcomer(0, time), LIFETIME), None);
            cache.insert(newcomer(0, time), reply.as_bytes(), LIFETIME);
        }
        (cache, times.max().unwrap())
    }

    #[test]
    fn an_answer_serves_the_same_login_until_it_expires_or_a_setting_changes() {
        let (cache, last) = asked_every(1, "+PONG\r\n");
        assert!(cache.get(&newcomer(0, last + 99), LIFETIME).is_some());
        assert_eq!(cache.get(&newcomer(0, last + 100), LIFETIME), None);
        assert_eq!(cache.get(&newcomer(1, last), LIFETIME), None);
        let other = lookup(Login::Client(Credentials::password(b"a", b"b")), 0, last);
        assert_eq!(cache.get(&other.unwrap(), LIFETIME), None);
    }

    #[test]
    fn a_password_a_rare_question_and_a_refusal_always_go_to_redis() {
        assert!(lookup(Login::Presented, 0, 0).is_none());
        for (cache, last) in [asked_every(200, "+PONG\r\n"), asked_every(1, "-NOAUTH\r\n")] {
            assert_eq!(cache.get(&newcomer(0, last), LIFETIME), None);
        }
    }
}
