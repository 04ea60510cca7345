//! The table of one master's sockets on one worker, which gives them their turns.

use std::sync::Arc;

use slotmap::SecondaryMap;
use tokio::sync::OwnedSemaphorePermit;

use super::agenda::Agenda;
use super::client::{self, Sequel};
use super::link::LinkPump;
use super::socket::Io;
use super::timer;
use super::wait_meter::{Wait, WaitMeter};
use crate::experience::Experience;
use crate::net::{Descriptor, Stream};
use crate::proxy::backend::ClientId;
use crate::proxy::multiplexer::{Multiplexer, Replies, SocketOf, UnreadReplies};
use crate::proxy::session::{Failure, LinkId};

pub(super) struct ClientSocket {
    pub stream: Stream,
    /// The client has closed its side, and all its input has been read.
    pub has_left: bool,
    wait: Wait,
    /// One that an upgrade has brought may be beyond `clients_max`.
    _seat: Option<OwnedSemaphorePermit>,
}

struct LinkSocket {
    stream: Stream,
    pump: LinkPump,
    _descriptor: Option<Descriptor>,
}

/// What a turn leaves to be done outside the table.
pub(super) enum Aftermath {
    Client(ClientId, Sequel),
    /// The link's socket has left the table. If `is_reset`, the node may not know that it has ended.
    LinkBroke {
        id: LinkId,
        is_reset: bool,
    },
}

pub(super) struct Sockets {
    clients: SecondaryMap<ClientId, ClientSocket>,
    links: SecondaryMap<LinkId, Box<LinkSocket>>,
    pub agenda: Agenda,
    waits: WaitMeter,
    /// Another process has the clients, so one whose TLS handshake ends now comes too late.
    is_given_up: bool,
}

impl Sockets {
    pub fn new(experience: Arc<Experience>) -> Self {
        Self {
            clients: SecondaryMap::new(),
            links: SecondaryMap::new(),
            agenda: Agenda::default(),
            waits: WaitMeter::new(experience, timer::tick_length()),
            is_given_up: false,
        }
    }

    /// Call after each poll.
    #[inline]
    pub fn begin_turns(&mut self) {
        self.agenda.resume_postponed();
        self.waits.advance(timer::tick());
    }

    pub fn survey_waits(&mut self) {
        let waits = self.clients.values_mut().map(|client| &mut client.wait);
        self.waits.survey(timer::tick(), waits);
    }

    pub fn add_client(&mut self, id: ClientId, stream: Stream, seat: Option<OwnedSemaphorePermit>) {
        let socket = ClientSocket {
            stream,
            has_left: false,
            wait: Wait::default(),
            _seat: seat,
        };
        self.clients.insert(id, socket);
    }

    pub fn add_link(&mut self, pump: LinkPump, stream: Stream, descriptor: Option<Descriptor>) {
        let id = pump.id();
        let socket = LinkSocket {
            stream,
            pump,
            _descriptor: descriptor,
        };
        self.links.insert(id, Box::new(socket));
    }

    pub fn remove_client(&mut self, id: ClientId) -> Option<ClientSocket> {
        self.agenda.remove(SocketOf::Client(id));
        let mut client = self.clients.remove(id)?;
        self.waits.note_turn(&mut client.wait, Replies::Complete);
        Some(client)
    }

    pub fn remove(&mut self, of: SocketOf) -> Option<Stream> {
        self.agenda.remove(of);
        match of {
            SocketOf::Client(id) => self.remove_client(id).map(|client| client.stream),
            SocketOf::Link(id, ()) => self.links.remove(id).map(|link| link.stream),
        }
    }

    /// Gives the socket that is next its turn.
    #[inline]
    pub fn turn(&mut self, multiplexer: &mut Multiplexer, landing: &mut [u8]) -> Option<Aftermath> {
        let of = self.agenda.next()?;
        match of {
            SocketOf::Client(id) => {
                let socket = self.clients.get_mut(id)?;
                let io = Io::new(of, &mut socket.stream, &mut self.agenda, landing);
                let note_replies = |replies| self.waits.note_turn(&mut socket.wait, replies);
                let sequel = client::turn(id, multiplexer, io, &mut socket.has_left, note_replies);
                Some(Aftermath::Client(id, sequel?))
            }
            SocketOf::Link(id, ()) => {
                let LinkSocket { stream, pump, .. } = &mut **self.links.get_mut(id)?;
                let is_open = pump.turn(
                    multiplexer,
                    &mut Io::new(of, stream, &mut self.agenda, landing),
                );
                if is_open.as_ref().is_ok_and(|is_open| *is_open) {
                    return None;
                }
                let stream = self.remove(of).filter(|_| is_open.is_err())?;
                // A connection that the node has closed in good order still has its peer.
                let is_reset = stream.peer_addr().is_none();
                Some(Aftermath::LinkBroke { id, is_reset })
            }
        }
    }

    /// Reads a link out of turn.
    pub fn read_now(&mut self, id: LinkId, multiplexer: &mut Multiplexer, landing: &mut [u8]) {
        let Some(LinkSocket { stream, pump, .. }) = self.links.get_mut(id).map(Box::as_mut) else {
            return;
        };
        let mut io = Io::new(SocketOf::Link(id, ()), stream, &mut self.agenda, landing);
        if pump.read_now(multiplexer, &mut io).is_err() {
            multiplexer.handle_link_failure(id, Failure::Lost);
        }
    }

    pub fn stream(&self, of: SocketOf) -> &Stream {
        match of {
            SocketOf::Client(id) => &self.clients[id].stream,
            SocketOf::Link(id, ()) => &self.links[id].stream,
        }
    }

    pub fn unread(&self, link: LinkId) -> UnreadReplies {
        self.links[link].pump.unread()
    }

    pub fn clients(&self) -> usize {
        self.clients.len()
    }

    pub fn is_given_up(&self) -> bool {
        self.is_given_up
    }

    /// Takes every socket out of this table and out of the multiplexer's.
    pub fn give_up(&mut self, multiplexer: &mut Multiplexer) -> Self {
        (self.clients.keys()).for_each(|id| multiplexer.remove_client(id));
        (self.links.keys()).for_each(|id| multiplexer.handle_link_failure(id, Failure::Lost));
        let empty = Self::new(self.waits.experience());
        let given_up = std::mem::replace(self, empty);
        self.survey_waits();
        self.is_given_up = true;
        given_up
    }
}
