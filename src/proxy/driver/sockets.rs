//! The table of one master's sockets on one worker. A task only borrows its socket for a turn, so
//! that an upgrade can pass all of them on at once.

use slotmap::SecondaryMap;

use crate::net::Stream;
use crate::proxy::backend::ClientId;
use crate::proxy::buffer::Inbox;
use crate::proxy::multiplexer::{ReplyReader, SocketOf};
use crate::proxy::session::LinkId;

pub(super) struct LinkSocket {
    pub stream: Stream,
    pub inbox: Inbox,
    pub reader: ReplyReader,
}

#[derive(Default)]
pub(super) struct Sockets {
    pub clients: SecondaryMap<ClientId, Stream>,
    pub links: SecondaryMap<LinkId, Box<LinkSocket>>,
    /// Another process has the clients, so one whose TLS handshake ends now comes too late.
    is_given_up: bool,
}

impl Sockets {
    pub fn is_given_up(&self) -> bool {
        self.is_given_up
    }

    pub fn stream(&self, of: &SocketOf) -> &Stream {
        match of {
            SocketOf::Client(id) => &self.clients[*id],
            SocketOf::Link(id, ()) => &self.links[*id].stream,
        }
    }

    pub fn take_stream(&mut self, of: &SocketOf) -> Option<Stream> {
        match of {
            SocketOf::Client(id) => self.clients.remove(*id),
            SocketOf::Link(id, ()) => self.links.remove(*id).map(|link| link.stream),
        }
    }

    pub fn give_up(&mut self) -> Self {
        std::mem::replace(
            self,
            Self {
                is_given_up: true,
                ..Self::default()
            },
        )
    }
}
