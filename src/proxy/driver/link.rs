//! A link's turn: reads its replies, and writes its outbox.

use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;

use super::socket::{Io, shut_down};
use super::timer::now;
use super::window::WindowWatch;
use crate::proxy::backend::{ClientId, Link};
use crate::proxy::buffer::{Inbox, READ_BYTES_MAX};
use crate::proxy::limits::OUTPUT_PATIENCE;
use crate::proxy::multiplexer::{Broken, Multiplexer, Read, ReplyReader, UnreadReplies};
use crate::proxy::session::{LinkId, LinkPhase, Pressure, Time};

/// With the time that connecting took, how long silence lasts before a link counts as stuck.
const SILENCE_MAX: Duration = Duration::from_millis(50);

const LINGER_TURNS_MAX: u8 = 3;
const LINGER_BYTES_MAX: usize = 64 * 1024;

/// How long a write has been put off, and how much had gathered by then.
#[derive(Default)]
struct Lingering {
    turns: u8,
    bytes: usize,
}

/// Finds out whether a busy link has gone silent, with one alarm for many requests.
struct SilenceWatch {
    period: Duration,
    /// When to look whether anything has been heard since the last look.
    next_look: Option<Time>,
    heard: bool,
}

/// What the driver keeps of a link between its turns, apart from the socket.
pub(super) struct LinkPump {
    id: LinkId,
    inbox: Inbox,
    reader: ReplyReader,
    window: WindowWatch,
    lingering: Lingering,
    is_shut_down: bool,
    silence: SilenceWatch,
    /// The client at its output limit, and when it must have made room.
    overflow: Option<(ClientId, Time)>,
}

impl LinkPump {
    /// For a link that `took` so long to open.
    pub fn new(id: LinkId, took: Duration, unread: UnreadReplies) -> Self {
        Self {
            id,
            inbox: unread.bytes.into(),
            reader: unread.reader,
            window: WindowWatch::default(),
            lingering: Lingering::default(),
            is_shut_down: false,
            silence: SilenceWatch {
                period: SILENCE_MAX + took.min(4 * SILENCE_MAX),
                next_look: None,
                heard: false,
            },
            overflow: None,
        }
    }

    pub fn id(&self) -> LinkId {
        self.id
    }

    pub fn unread(&self) -> UnreadReplies {
        UnreadReplies {
            reader: self.reader.clone(),
            bytes: Bytes::copy_from_slice(&self.inbox.bytes),
        }
    }

    /// Returns whether the link is still open.
    #[inline]
    pub fn turn(&mut self, multiplexer: &mut Multiplexer, io: &mut Io) -> Result<bool, Broken> {
        let Some(link) = multiplexer.link(self.id) else {
            return Ok(false);
        };
        if link.is_idle() {
            self.inbox.trim();
        }
        if !multiplexer.is_link_held(self.id) {
            // It reads first, to notice a dead node: a request that is never written is never in doubt.
            if self.may_read(multiplexer, io) {
                self.read(multiplexer, io)?;
            }
            if (multiplexer.link(self.id)).is_some_and(|link| !self.lingers(link, io)) {
                self.write(multiplexer, io)?;
            }
        }
        if let Some(link) = multiplexer.link(self.id) {
            self.window.watch(link.outbox().written(), io);
        }
        Ok(true)
    }

    /// Passes on what the kernel has for the link, whether or not the poller has heard of that yet.
    pub fn read_now(&mut self, multiplexer: &mut Multiplexer, io: &mut Io) -> Result<(), Broken> {
        io.stream.expect_input();
        // A node that goes on sending must not keep the worker here.
        let arrived = rustix::io::ioctl_fionread(&*io.stream).unwrap_or(0) as usize;
        for _ in 0..arrived.div_ceil(READ_BYTES_MAX) {
            if io.fill(&mut self.inbox, arrived) == Read::Bytes {
                multiplexer.handle_link_input(
                    self.id,
                    &mut self.reader,
                    &mut self.inbox.bytes,
                    now,
                )?;
            }
        }
        Ok(())
    }

    /// Leaves replies with Redis while the client that is next in line reads too slowly.
    #[inline]
    fn may_read(&mut self, multiplexer: &mut Multiplexer, io: &mut Io) -> bool {
        let Some((client, pressure)) = multiplexer.link_pressure(self.id) else {
            return true;
        };
        if pressure != Pressure::Overflow {
            // Other clients wait behind a shared link, so there a little progress earns no more time.
            if pressure == Pressure::None
                || multiplexer
                    .link(self.id)
                    .is_some_and(|link| !link.is_shared())
            {
                self.overflow = None;
            }
            return pressure != Pressure::Pause;
        }
        self.overflow.take_if(|(earlier, _)| *earlier != client);
        let (_, deadline) =
            (self.overflow).get_or_insert_with(|| (client, now() + OUTPUT_PATIENCE));
        let is_overdue = io.has_passed(*deadline);
        if is_overdue {
            multiplexer.handle_overflow(client);
        }
        is_overdue
    }

    #[inline]
    fn read(&mut self, multiplexer: &mut Multiplexer, io: &mut Io) -> Result<(), Broken> {
        match io.fill(&mut self.inbox, self.reader.awaited()) {
            Read::Nothing => Ok(()),
            Read::End => Err(Broken),
            Read::Bytes => {
                self.silence.heard = true;
                multiplexer.handle_link_input(self.id, &mut self.reader, &mut self.inbox.bytes, now)
            }
        }
    }

    /// While several clients are active and the batch still grows, lets the loop poll its sockets
    /// once more before writing. That never sleeps, and costs far less than another write would.
    #[inline]
    fn lingers(&mut self, link: &Link, io: &mut Io) -> bool {
        let Lingering { turns, bytes } = std::mem::take(&mut self.lingering);
        let gathered = link.unwritten();
        let grows = (bytes + 1..LINGER_BYTES_MAX).contains(&gathered);
        if !grows || turns == LINGER_TURNS_MAX || link.clients_claims() < 2 {
            return false;
        }
        self.lingering = Lingering {
            turns: turns + 1,
            bytes: gathered,
        };
        io.postpone();
        true
    }

    #[inline]
    fn write(&mut self, multiplexer: &mut Multiplexer, io: &mut Io) -> Result<(), Broken> {
        let drained = multiplexer.write_link(self.id, now, |outbox| io.drain(outbox));
        let (Some(drained), Some(link)) = (drained, multiplexer.link(self.id)) else {
            return Ok(());
        };
        match drained {
            Poll::Ready(Err(_)) => return Err(Broken),
            Poll::Ready(Ok(())) if link.phase() == LinkPhase::HalfClosed && !self.is_shut_down => {
                self.is_shut_down = shut_down(io.stream);
            }
            _ => {}
        }
        if self.silence.watch(link, io) {
            multiplexer.handle_link_stuck(self.id);
        }
        Ok(())
    }
}

impl SilenceWatch {
    /// Returns whether the link has now become stuck.
    #[inline]
    fn watch(&mut self, link: &Link, io: &mut Io) -> bool {
        let is_busy = link.claims() > 0;
        if let Some(deadline) = self.next_look {
            if !io.has_passed(deadline) {
                return false;
            }
            self.next_look = None;
            if !self.heard && is_busy {
                return true;
            }
        }
        if is_busy && !link.is_stuck() {
            let deadline = now() + self.period;
            self.heard = false;
            self.next_look = Some(deadline);
            io.has_passed(deadline);
        }
        false
    }
}
