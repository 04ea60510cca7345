//! The channels that a client listens to, kept from Redis's own confirmations.

use std::collections::BTreeSet;

use bytes::Bytes;

use crate::proxy::command::{Channels, Kind};
use crate::resp::{codec, view};

#[derive(Default)]
pub(super) struct Subscriptions([BTreeSet<Bytes>; 3]);

impl Subscriptions {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.iter().all(BTreeSet::is_empty)
    }

    pub fn names(&self, channels: Channels) -> &BTreeSet<Bytes> {
        &self.0[channels as usize]
    }

    /// Applies one confirmation, such as `["subscribe", "news", 1]`.
    pub fn confirm(&mut self, kind: Kind, confirmation: &[u8]) {
        match (
            kind,
            view::elements(confirmation).nth(1).and_then(view::text),
        ) {
            (Kind::Subscribe(channels), Some(name)) => {
                self.0[channels as usize].insert(Bytes::copy_from_slice(name));
            }
            (Kind::Unsubscribe(channels), Some(name)) => {
                self.0[channels as usize].remove(name);
            }
            _ => {}
        }
    }

    /// One command for each name, so that each has exactly one reply.
    pub fn commands(&self) -> impl Iterator<Item = (Kind, Bytes)> {
        let verbs = [
            (Channels::Plain, "SUBSCRIBE"),
            (Channels::Pattern, "PSUBSCRIBE"),
            (Channels::Shard, "SSUBSCRIBE"),
        ];
        verbs.into_iter().flat_map(|(channels, verb)| {
            let command = move |name: &Bytes| {
                (
                    Kind::Subscribe(channels),
                    codec::command(&[verb.as_bytes(), name]),
                )
            };
            self.names(channels).iter().map(command)
        })
    }
}

/// The word that opens a message or a confirmation.
pub(super) fn heading(frame: &[u8]) -> &[u8] {
    view::elements(frame)
        .next()
        .and_then(view::text)
        .unwrap_or_default()
}
