//! The topics that a client listens to.

use std::collections::BTreeSet;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::proxy::command::{Channels, Kind, Topic};
use crate::proxy::identity::Protocol;
use crate::proxy::session::request::Request;
use crate::resp::Arguments;

/// The names, for each kind of `Channels`.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Subscriptions([BTreeSet<Bytes>; 3]);

impl Subscriptions {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.iter().all(BTreeSet::is_empty)
    }

    pub fn names(&self, channels: Channels) -> &BTreeSet<Bytes> {
        &self.0[channels as usize]
    }

    pub fn topics(&self) -> impl Iterator<Item = Topic> {
        Channels::ALL.into_iter().flat_map(|channels| {
            let names = self.names(channels).iter().cloned();
            names.map(move |name| Topic { channels, name })
        })
    }

    /// Keyspace events go to channels that begin with `__key`.
    pub fn may_match_keyspace(&self) -> bool {
        const PREFIX: &[u8] = b"__key";
        let may_match = |pattern: &Bytes| {
            let literal = pattern.split(|byte| b"*?[\\".contains(byte)).next();
            literal.is_some_and(|it| it.starts_with(PREFIX) || PREFIX.starts_with(it))
        };
        let mut channels = self
            .names(Channels::Plain)
            .range(Bytes::from_static(PREFIX)..);
        channels.next().is_some_and(|it| it.starts_with(PREFIX))
            || self.names(Channels::Pattern).iter().any(may_match)
    }

    /// The topics that a command is about. An UNSUBSCRIBE that names none means all of its kind.
    pub fn topics_of(&self, request: &Request) -> Vec<Topic> {
        let (Kind::Subscribe(channels) | Kind::Unsubscribe(channels)) = request.kind else {
            return Vec::new();
        };
        let names = Arguments::new(&request.bytes).skip(1);
        let mut topics: Vec<_> = names.map(|name| Topic::new(channels, name)).collect();
        if topics.is_empty() && request.kind == Kind::Unsubscribe(channels) {
            topics.extend(self.topics().filter(|topic| topic.channels == channels));
        }
        topics
    }

    pub fn apply(&mut self, kind: Kind, name: Option<&[u8]>) {
        match (kind, name) {
            (Kind::Subscribe(channels), Some(name)) => {
                self.0[channels as usize].insert(Bytes::copy_from_slice(name));
            }
            (Kind::Unsubscribe(channels), Some(name)) => {
                self.0[channels as usize].remove(name);
            }
            _ => {}
        }
    }

    /// Adds what Redis would say after applying this change, such as `["subscribe", "news", 1]`.
    pub fn write_confirmation(
        &self,
        kind: Kind,
        name: Option<&[u8]>,
        protocol: Protocol,
        replies: &mut Vec<u8>,
    ) {
        let (verb, channels) = match kind {
            Kind::Subscribe(channels) => (channels.subscribe_verb(), channels),
            Kind::Unsubscribe(channels) => (channels.unsubscribe_verb(), channels),
            _ => return,
        };
        let count = match channels {
            Channels::Shard => self.names(Channels::Shard).len(),
            _ => self.names(Channels::Plain).len() + self.names(Channels::Pattern).len(),
        };
        let (push, null) = match protocol {
            Protocol::Resp2 => ('*', "$-1"),
            Protocol::Resp3 => ('>', "_"),
        };
        let header = name.map_or(null.into(), |name| format!("${}\r\n", name.len()));
        replies.extend(format!("{push}3\r\n${}\r\n{verb}\r\n{header}", verb.len()).bytes());
        replies.extend_from_slice(name.unwrap_or_default());
        replies.extend(format!("\r\n:{count}\r\n").bytes());
    }
}
