//! A client's subscriptions to the stream of events. The channel of an event is its name.

use std::collections::BTreeSet;
use std::sync::Arc;

use tokio::sync::broadcast;

use super::limits::{NAME_BYTES_MAX, SUBSCRIPTIONS_MAX};
use super::reply::{Error, Reply, Response};
use crate::config::glob;
use crate::status::{Event, StatusBoard};

/// Subscribing to this very name gives every event as JSON. No pattern matches it.
pub(crate) const EVENTS_CHANNEL: &str = "__standfast__:events";

#[derive(Clone, Copy)]
pub(super) enum NameKind {
    Channel,
    Pattern,
}

#[derive(Default)]
pub(super) struct EventFilter {
    /// Indexed by [`NameKind`].
    names: [BTreeSet<String>; 2],
    /// Present while there is any subscription.
    events: Option<broadcast::Receiver<Arc<Event>>>,
}

impl EventFilter {
    pub fn count(&self, kind: NameKind) -> usize {
        self.names[kind as usize].len()
    }

    fn total(&self) -> usize {
        self.count(NameKind::Channel) + self.count(NameKind::Pattern)
    }

    pub fn add(&mut self, kind: NameKind, names: &[&str], board: &StatusBoard) -> Response {
        let held = &self.names[kind as usize];
        let new = names.iter().filter(|name| !held.contains(**name)).count();
        if self.total() + new > SUBSCRIPTIONS_MAX
            || names.iter().any(|name| name.len() > NAME_BYTES_MAX)
        {
            return Err(Error::new(format!(
                "a client can have {SUBSCRIPTIONS_MAX} subscriptions of {NAME_BYTES_MAX} bytes each"
            )));
        }
        self.events.get_or_insert_with(|| board.subscribe());
        let confirmations = names.iter().map(|name| {
            self.names[kind as usize].insert((*name).to_owned());
            self.confirm(kind, "subscribe", Reply::bulk(name))
        });
        Ok(Reply::Several(confirmations.collect()))
    }

    /// With no names, it removes every subscription of this kind.
    pub fn remove(&mut self, kind: NameKind, names: &[&str]) -> Reply {
        let names: Vec<String> = match names {
            [] => self.names[kind as usize].iter().cloned().collect(),
            _ => names.iter().map(|name| (*name).to_owned()).collect(),
        };
        if names.is_empty() {
            return self.confirm(kind, "unsubscribe", Reply::Null);
        }
        let confirmations = names.iter().map(|name| {
            self.names[kind as usize].remove(name);
            self.confirm(kind, "unsubscribe", Reply::bulk(name))
        });
        let reply = Reply::Several(confirmations.collect());
        if self.total() == 0 {
            self.events = None;
        }
        reply
    }

    fn confirm(&self, kind: NameKind, verb: &str, name: Reply) -> Reply {
        let verb = match kind {
            NameKind::Channel => Reply::bulk(verb),
            NameKind::Pattern => Reply::bulk(format!("p{verb}")),
        };
        Reply::Push(vec![verb, name, Reply::count(self.total())])
    }

    /// What the next event means for this client, which may be nothing. `None` if the client fell
    /// so far behind that it missed one: it must be closed, so that it knows. Cancel safe.
    pub async fn next_messages(&mut self) -> Option<Reply> {
        let Some(events) = &mut self.events else {
            return std::future::pending().await;
        };
        let event = events.recv().await.ok()?;
        Some(Reply::Several(self.messages(&event)))
    }

    fn messages(&self, event: &Event) -> Vec<Reply> {
        let push = |words: &[&str]| Reply::Push(words.iter().map(Reply::bulk).collect());
        let [channels, patterns] = &self.names;
        let mut messages = Vec::new();
        if channels.contains(&event.name) {
            messages.push(push(&["message", &event.name, &event.payload]));
        }
        for pattern in patterns {
            if glob::matches(pattern, &event.name) {
                messages.push(push(&["pmessage", pattern, &event.name, &event.payload]));
            }
        }
        if channels.contains(EVENTS_CHANNEL) {
            let json = serde_json::to_string(event).expect("an event is plain data");
            messages.push(push(&["message", EVENTS_CHANNEL, &json]));
        }
        messages
    }
}
