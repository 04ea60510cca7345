//! The task behind a link: writes its outbox, and hands each reply to the client that it is for.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::rc::{Rc, Weak};
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::AsyncWrite;
use tokio::task::yield_now;
use tokio::time::Instant;

use super::Link;
use crate::metrics::proxy::Use;
use crate::net::Stream;
use crate::proxy::alarm::Alarm;
use crate::proxy::backend::{Backend, Failure, Marker, Status};
use crate::proxy::buffer::Inbox;
use crate::proxy::client::Client;
use crate::proxy::identity::Identity;
use crate::proxy::limits::{OUTPUT_PATIENCE, WHOLE_REPLY_BYTES_MAX};
use crate::proxy::session::Pressure;
use crate::resp::{MalformedReply, ReplyScanner};

/// With the time that the greeting took, how long silence lasts before a link counts as stuck.
const SILENCE_MAX: Duration = Duration::from_millis(50);

const LINGER_TURNS_MAX: u8 = 3;
const LINGER_BYTES_MAX: usize = 64 * 1024;

/// The connection ended, or no longer makes sense.
struct Broken;

impl From<MalformedReply> for Broken {
    fn from(_: MalformedReply) -> Self {
        Self
    }
}

pub(super) async fn run(
    link: Rc<Link>,
    backend: Rc<Backend>,
    identity: Identity,
    marker: Option<Marker>,
) {
    let started = Instant::now();
    let mut connecting = Box::pin(backend.connect_as(&identity, marker));
    let connected = poll_fn(|cx| {
        link.task.get_or_init(|| cx.waker().clone());
        match link.failure() {
            Some(_) => Poll::Ready(Err(Failure::Lost)),
            None => connecting.as_mut().poll(cx),
        }
    });
    let stream = match connected.await {
        Ok(stream) => stream,
        Err(failure) => return link.fail(failure),
    };
    drop(connecting);
    link.become_ready();
    let mut relay = Relay::new(
        &link,
        stream,
        SILENCE_MAX + started.elapsed().min(4 * SILENCE_MAX),
    );
    poll_fn(|cx| {
        let held = matches!(backend.status(), Status::Held { .. });
        if link.failure().is_none() && !held && relay.turn(cx).is_err() {
            backend.scope.hint();
            link.close();
        }
        link.failure().map_or(Poll::Pending, |_| Poll::Ready(()))
    })
    .await;
}

/// How long a write has been put off, and how much had gathered by then.
#[derive(Default)]
struct Lingering {
    turns: u8,
    bytes: usize,
}

struct Relay<'a> {
    link: &'a Link,
    stream: Stream,
    inbox: Inbox,
    scanner: ReplyScanner,
    /// The inbox begins in the middle of a reply that streams through.
    mid_reply: bool,
    lingering: Lingering,
    half_closed: bool,
    silence_max: Duration,
    /// When to look whether anything has been heard since the last look.
    listen_until: Option<Instant>,
    heard: bool,
    silence: Alarm,
    /// The client at its output limit, and when it must have made room.
    ultimatum: Option<(Weak<Client>, Instant)>,
    patience: Alarm,
}

impl<'a> Relay<'a> {
    fn new(link: &'a Link, stream: Stream, silence_max: Duration) -> Self {
        Self {
            link,
            stream,
            inbox: Inbox::default(),
            scanner: ReplyScanner::default(),
            mid_reply: false,
            lingering: Lingering::default(),
            half_closed: false,
            silence_max,
            listen_until: None,
            heard: false,
            silence: Alarm::default(),
            ultimatum: None,
            patience: Alarm::default(),
        }
    }

    /// Reads before it writes: a request that is never written to a dead node is never in doubt.
    fn turn(&mut self, cx: &mut Context<'_>) -> Result<(), Broken> {
        let link = self.link;
        if link.usage.get() == Use::Idle {
            self.inbox.trim();
        }
        if self.may_read(cx) {
            self.read(cx)?;
        }
        if link.retired.get() && !link.is_busy() {
            link.close();
        }
        if link.is_ready() && !self.lingers(cx) {
            self.write(cx)?;
            self.watch_for_silence(cx);
        }
        Ok(())
    }

    /// While several clients are active and the batch still grows, lets the loop poll its sockets
    /// once more before writing. That never sleeps, and costs far less than another write would.
    fn lingers(&mut self, cx: &mut Context<'_>) -> bool {
        let Lingering { turns, bytes } = std::mem::take(&mut self.lingering);
        let gathered = self.link.unwritten();
        let grows = (bytes + 1..LINGER_BYTES_MAX).contains(&gathered);
        if !grows || turns == LINGER_TURNS_MAX || self.link.batches.borrow().len() < 2 {
            return false;
        }
        self.lingering = Lingering {
            turns: turns + 1,
            bytes: gathered,
        };
        pin!(yield_now()).poll(cx).is_pending()
    }

    fn read(&mut self, cx: &mut Context<'_>) -> Result<(), Broken> {
        match self
            .inbox
            .poll_fill(&mut self.stream, self.scanner.awaited(), cx)
        {
            Poll::Pending => return Ok(()),
            Poll::Ready(false) => return Err(Broken),
            Poll::Ready(true) => {}
        }
        self.heard = true;
        self.link.stuck.set(false);
        match self.link.usage.get() {
            Use::Shared => self.deliver_to_batches(),
            Use::Exclusive => self.deliver_to_owner(),
            Use::Idle => Err(Broken),
        }
    }

    fn deliver_to_batches(&mut self) -> Result<(), Broken> {
        let mut batches = self.link.batches.borrow_mut();
        while !self.inbox.bytes.is_empty() {
            let batch = batches.front_mut().ok_or(Broken)?;
            batch.replies_left -=
                self.deliver(batch.client.upgrade().as_deref(), batch.replies_left)?;
            if batch.replies_left > 0 {
                break;
            }
            batches.pop_front();
        }
        Ok(())
    }

    fn deliver_to_owner(&mut self) -> Result<(), Broken> {
        let owner = self.link.owner.borrow().upgrade().ok_or(Broken)?;
        if self.link.raw.get() {
            owner
                .session()
                .receive_raw(&self.inbox.bytes.split().freeze());
            owner.wake();
            return Ok(());
        }
        self.deliver(Some(&owner), usize::MAX).map(drop)
    }

    /// Hands over up to `wanted` replies and returns how many. With no client they are dropped.
    #[inline]
    fn deliver(&mut self, client: Option<&Client>, wanted: usize) -> Result<usize, Broken> {
        let input = &mut self.inbox.bytes;
        let mut session = client.map(Client::session);
        client.inspect(|client| client.wake());
        let mut delivered = match &mut session {
            Some(session) => session.receive_plain(input, &mut self.scanner, wanted)?,
            None => 0,
        };
        while delivered < wanted {
            // Tracking that someone redirected here by its id. It answers no request.
            let is_stray = self.link.is_shared() && !self.mid_reply && input.starts_with(b">");
            let Some(length) = self.scanner.scan(input)? else {
                let is_large = input.len() >= WHOLE_REPLY_BYTES_MAX && !is_stray;
                if is_large
                    && session
                        .as_mut()
                        .is_none_or(|session| session.starts_stream(input))
                {
                    let part = input.split_to(self.scanner.release()).freeze();
                    session
                        .iter_mut()
                        .for_each(|session| session.receive_raw(&part));
                    self.mid_reply = true;
                }
                break;
            };
            let reply = input.split_to(length).freeze();
            self.mid_reply = false;
            if !is_stray {
                delivered += 1;
                if let Some(session) = &mut session {
                    session.receive(reply);
                }
            }
        }
        Ok(delivered)
    }

    fn write(&mut self, cx: &mut Context<'_>) -> Result<(), Broken> {
        let link = self.link;
        let (before, was_backed_up) = (link.unwritten(), link.is_backed_up());
        let drained = link.outbox.borrow_mut().poll_drain(&mut self.stream, cx);
        link.written
            .set(link.written.get() + (before - link.unwritten()) as u64);
        if was_backed_up && !link.is_backed_up() {
            link.owner.borrow().upgrade().inspect(|owner| owner.wake());
        }
        match drained {
            Poll::Ready(Err(_)) => return Err(Broken),
            Poll::Ready(Ok(())) if link.is_finished() && !self.half_closed => {
                self.half_closed = Pin::new(&mut self.stream).poll_shutdown(cx).is_ready();
            }
            _ => {}
        }
        Ok(())
    }

    /// Leaves replies with Redis while the client that is next in line reads too slowly.
    fn may_read(&mut self, cx: &mut Context<'_>) -> bool {
        let next = match self.link.batches.borrow().front() {
            Some(batch) => batch.client.upgrade(),
            None => self.link.owner.borrow().upgrade(),
        };
        let Some(client) = next else {
            return true;
        };
        let pressure = client.session().pressure();
        if pressure != Pressure::Overflow {
            // Neighbours wait behind a shared link, so there a little progress earns no more time.
            if pressure == Pressure::None || !self.link.is_shared() {
                self.ultimatum = None;
            }
            return pressure != Pressure::Pause;
        }
        let offender = Rc::downgrade(&client);
        self.ultimatum
            .take_if(|(earlier, _)| !earlier.ptr_eq(&offender));
        let (_, deadline) = self
            .ultimatum
            .get_or_insert_with(|| (offender, Instant::now() + OUTPUT_PATIENCE));
        if !self.patience.rings(*deadline, cx) {
            return false;
        }
        client.session().evict();
        client.wake();
        true
    }

    fn watch_for_silence(&mut self, cx: &mut Context<'_>) {
        if let Some(deadline) = self.listen_until {
            if !self.silence.rings(deadline, cx) {
                return;
            }
            self.listen_until = None;
            self.link.stuck.set(!self.heard && self.link.is_busy());
        }
        if self.link.is_busy() && !self.link.stuck.get() {
            let deadline = Instant::now() + self.silence_max;
            self.heard = false;
            self.listen_until = Some(deadline);
            self.silence.rings(deadline, cx);
        }
    }
}
