//! The commands that bring one entry: the read itself, and those that say when it expires.
//!
//! Redis announces an expiry only when it gets round to deleting the key, so the cache keeps the time itself.

use std::time::Duration;

use bytes::Bytes;

use super::entries::Entry;
use super::read::CachedRead;
use super::resp2;
use crate::proxy::command::{CommandTable, PureRead};
use crate::proxy::identity::Protocol;
use crate::proxy::session::Time;
use crate::proxy::versions::Stamp;
use crate::resp::{Arguments, codec, parse_integer, view};

/// What PTTL and HPTTL say of a key or a field that does not exist.
const ABSENT: i64 = -2;

/// The reply that is next. Lifetimes come before the value, so that they cannot outlast it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Awaited {
    /// So many replies to PTTL and HPTTL.
    Lifetimes(usize),
    FieldNames,
    Value,
    /// Which fields a whole hash has is known only from a reply, so this is asked after the value.
    LateLifetimes,
}

pub(super) enum Progress {
    AwaitsReply,
    /// The value is there. Send this command, and pass on its reply too.
    Continues(Bytes),
    Complete,
}

pub(super) struct Fetch {
    request: Bytes,
    shape: PureRead,
    entry: Entry,
    sent_at: Time,
    awaited: Awaited,
    fields_expire: bool,
    /// The command that asks for the lifetimes of the fields which a reply has named.
    follow_up: Option<Bytes>,
    /// Why a lifetime is not known.
    error: Option<Bytes>,
}

impl Fetch {
    /// Also returns the commands to send.
    pub fn begin(
        read: CachedRead,
        commands: &CommandTable,
        now: Time,
        max_age: Duration,
    ) -> (Self, Vec<Bytes>) {
        let request = Bytes::copy_from_slice(read.request);
        let keys = commands
            .find(&request)
            .into_iter()
            .flat_map(|it| it.keys.find(&request));
        let mut sent = Vec::from_iter(keys.map(|key| codec::command(&[b"PTTL", key])));
        let (fields_expire, fields) = (
            commands.has_field_expiry(),
            Arguments::new(&request).skip(2),
        );
        if fields_expire && read.shape == PureRead::NamedFields {
            sent.extend(ask_field_lifetimes(&request, fields));
        }
        let awaited = Awaited::Lifetimes(sent.len());
        if fields_expire && read.shape == PureRead::AllValues {
            sent.push(codec::command(&[b"HKEYS", key_of(&request)]));
        }
        sent.push(request.clone());
        let fetch = Self {
            request,
            shape: read.shape,
            entry: Entry {
                reply: None,
                stamp: read.stamp,
                expires_at: now + max_age,
            },
            sent_at: now,
            awaited,
            fields_expire,
            follow_up: None,
            error: None,
        };
        (fetch, sent)
    }

    pub fn request(&self) -> &Bytes {
        &self.request
    }

    pub fn stamp(&self) -> Stamp {
        self.entry.stamp
    }

    /// `reply` is `None` if it was too large to keep.
    pub fn handle_reply(&mut self, reply: Option<&[u8]>, protocol: Protocol) -> Progress {
        self.awaited = match self.awaited {
            Awaited::Lifetimes(left) => {
                self.note_lifetimes(reply);
                match left - 1 {
                    0 if self.fields_expire && self.shape == PureRead::AllValues => {
                        Awaited::FieldNames
                    }
                    0 => Awaited::Value,
                    left => Awaited::Lifetimes(left),
                }
            }
            Awaited::FieldNames => {
                self.note_fields(reply, 1);
                Awaited::Value
            }
            Awaited::Value => {
                return self.note_value(reply.filter(|it| !view::is_error(it)), protocol);
            }
            Awaited::LateLifetimes => {
                self.note_lifetimes(reply);
                return Progress::Complete;
            }
        };
        Progress::AwaitsReply
    }

    /// Of its value, once that has come.
    pub fn held_bytes(&self) -> usize {
        self.entry.reply.as_ref().map_or(0, Bytes::len)
    }

    pub fn sent_at(&self) -> Time {
        self.sent_at
    }

    /// The value for a read that has waited since `came_at`, unless it may have expired by then.
    pub fn reply_for(&self, came_at: Time) -> Option<Bytes> {
        let is_alive =
            came_at <= self.sent_at || came_at < self.entry.expires_at && self.error.is_none();
        self.entry.reply.clone().filter(|_| is_alive)
    }

    /// Why the read has worked, but its lifetime could not be asked.
    pub fn refusal(&self) -> Option<&Bytes> {
        self.error
            .as_ref()
            .filter(|it| self.entry.reply.is_some() && is_refusal(it))
    }

    pub fn into_entry(mut self) -> Entry {
        self.entry.reply.take_if(|_| self.error.is_some());
        self.entry
    }

    fn note_value(&mut self, reply: Option<&[u8]>, protocol: Protocol) -> Progress {
        if let (true, PureRead::AllFields { step }) = (self.fields_expire, self.shape) {
            self.note_fields(reply, step);
        }
        self.entry.reply = reply.and_then(|reply| match protocol {
            Protocol::Resp2 => resp2::translate(self.shape, &self.request, reply),
            Protocol::Resp3 => Some(Bytes::copy_from_slice(reply)),
        });
        self.awaited = Awaited::LateLifetimes;
        match self.follow_up.take().filter(|_| self.entry.reply.is_some()) {
            Some(command) => Progress::Continues(command),
            None => Progress::Complete,
        }
    }

    fn note_fields(&mut self, reply: Option<&[u8]>, step: usize) {
        if let Some(reply) = self.accept(reply) {
            let fields = view::elements(reply).step_by(step).filter_map(view::text);
            self.follow_up = ask_field_lifetimes(&self.request, fields);
        }
    }

    fn note_lifetimes(&mut self, reply: Option<&[u8]>) {
        let Some(reply) = self.accept(reply) else {
            return;
        };
        for lifetime in view::elements(reply)
            .chain([reply])
            .filter_map(view::text)
            .filter_map(parse_integer)
        {
            let left = match lifetime {
                // The value had this field, so it has just expired.
                ABSENT if self.awaited == Awaited::LateLifetimes => 0,
                ..0 => continue,
                milliseconds => milliseconds.unsigned_abs(),
            };
            let expiry = self.sent_at.saturating_add(Duration::from_millis(left));
            self.entry.expires_at = self.entry.expires_at.min(expiry);
        }
    }

    fn accept<'a>(&mut self, reply: Option<&'a [u8]>) -> Option<&'a [u8]> {
        let accepted = reply.filter(|it| !view::is_error(it));
        if accepted.is_none() {
            self.error = Some(Bytes::copy_from_slice(reply.unwrap_or_default()));
        }
        accepted
    }
}

/// Any other error is about the key, such as one whose type has just changed.
fn is_refusal(error: &[u8]) -> bool {
    error.starts_with(b"-NOPERM") || error.starts_with(b"-ERR unknown command")
}

fn key_of(request: &[u8]) -> &[u8] {
    Arguments::new(request).nth(1).unwrap_or_default()
}

fn ask_field_lifetimes<'a>(
    request: &'a [u8],
    fields: impl Iterator<Item = &'a [u8]>,
) -> Option<Bytes> {
    let fields = Vec::from_iter(fields);
    let count = fields.len().to_string();
    let head = [b"HPTTL", key_of(request), b"FIELDS", count.as_bytes()];
    (!fields.is_empty()).then(|| codec::command(&[&head[..], &fields].concat()))
}
