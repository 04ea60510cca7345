//! Cuts what arrives on a link into replies for one client at a time.

use bytes::{Bytes, BytesMut};
use serde::{Deserialize, Serialize};

use crate::proxy::limits::WHOLE_REPLY_BYTES_MAX;
use crate::proxy::session::{Context, Session};
use crate::resp::{MalformedReply, ReplyScanner};

/// The connection ended, or no longer makes sense.
pub(crate) struct Broken;

impl From<MalformedReply> for Broken {
    fn from(_: MalformedReply) -> Self {
        Self
    }
}

/// How far one link's replies have been read.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct ReplyReader {
    scanner: ReplyScanner,
    /// The input begins in the middle of a reply that streams through.
    mid_reply: bool,
}

impl ReplyReader {
    /// How many more bytes the unfinished reply has announced.
    pub fn awaited(&self) -> usize {
        self.scanner.awaited()
    }

    /// Hands over up to `wanted` replies and returns how many. If the client has left, they are
    /// still read, so that the link stays in step for the others.
    #[inline]
    pub(super) fn deliver(
        &mut self,
        input: &mut BytesMut,
        mut client: Option<(&mut Session, Context)>,
        wanted: usize,
        is_shared: bool,
    ) -> Result<usize, Broken> {
        let mut delivered = 0;
        while delivered < wanted {
            if let Some((session, cx)) = &mut client {
                let left = wanted - delivered;
                delivered += session.handle_plain_replies(input, &mut self.scanner, left, cx)?;
                if delivered == wanted {
                    break;
                }
            }
            // Someone has redirected their tracking here by this connection's id. Such a push
            // answers no request, and must not take a reply's place.
            let is_stray = is_shared && !self.mid_reply && input.starts_with(b">");
            let Some(length) = self.scanner.scan(input)? else {
                if input.len() >= WHOLE_REPLY_BYTES_MAX && !is_stray {
                    self.stream(input, client);
                }
                break;
            };
            let reply = input.split_to(length).freeze();
            self.mid_reply = false;
            if !is_stray {
                delivered += 1;
                if let Some((session, cx)) = &mut client {
                    session.handle_reply(reply, cx);
                }
            }
        }
        Ok(delivered)
    }

    /// Takes the frames that have fully arrived, with where each ends.
    pub(super) fn take_whole_frames(
        &mut self,
        input: &mut BytesMut,
    ) -> Result<(Bytes, Vec<usize>), Broken> {
        let (mut ends, mut end) = (Vec::new(), 0);
        while let Some(length) = self.scanner.scan(&input[end..])? {
            end += length;
            ends.push(end);
        }
        Ok((input.split_to(end).freeze(), ends))
    }

    /// Passes on what has arrived of a large reply, if its client can take it in parts.
    fn stream(&mut self, input: &mut BytesMut, mut client: Option<(&mut Session, Context)>) {
        if client
            .as_mut()
            .is_none_or(|(session, cx)| session.handle_large_reply(input, cx))
        {
            let part = input.split_to(self.scanner.release()).freeze();
            if let Some((session, cx)) = &mut client {
                session.handle_reply_bytes(&part, cx);
            }
            self.mid_reply = true;
        }
    }
}
