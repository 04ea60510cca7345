//! Sends one master's clients to another process with their sockets, and takes them in there.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tokio::net::{TcpStream, UnixStream};
use tokio::task::spawn_local;

use super::client;
use super::sockets::LinkSocket;
use super::upstream::Upstream;
use crate::net::{Channel, Stream};
use crate::proxy::multiplexer::{Parcel, SocketOf, UnreadReplies};
use crate::proxy::session::Session;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
enum Carrier {
    Tcp,
    Unix,
    /// One end of a socket pair. TLS's keys cannot be passed on, so the old process relays.
    Relay,
}

/// One message of a hand-over. Its descriptors are the parcel's sockets.
#[derive(Serialize, Deserialize)]
pub(crate) struct Shipment<S = Session> {
    pub master: String,
    parcel: Parcel<S>,
    carriers: Vec<Carrier>,
}

/// What this process still has to do for a master whose clients it has sent.
#[derive(Default)]
pub(super) struct Shipped {
    pub clients: usize,
    /// Each TLS connection, with this process's end of the pair that stands in for it.
    pub relays: Vec<(SocketOf, UnixStream)>,
}

impl Shipped {
    pub fn tls_clients(&self) -> usize {
        let relayed = self.relays.iter();
        relayed
            .filter(|(of, _)| matches!(of, SocketOf::Client(_)))
            .count()
    }
}

pub(super) fn send(upstream: &Upstream, channel: &mut Channel) -> io::Result<Shipped> {
    let (master, mut shipped) = (upstream.handle().name(), Shipped::default());
    upstream.handle().with_sockets(|multiplexer, sockets| {
        let unread = |id| UnreadReplies {
            reader: sockets.links[id].reader.clone(),
            bytes: Bytes::copy_from_slice(&sockets.links[id].inbox.bytes),
        };
        shipped.clients = sockets.clients.len();
        for (parcel, owners) in multiplexer.suspend(unread) {
            let (mut carriers, mut stand_ins) = (Vec::new(), Vec::new());
            let streams = Vec::from_iter(owners.iter().map(|of| sockets.stream(of)));
            for (owner, stream) in owners.into_iter().zip(&streams) {
                carriers.push(carrier_of(stream));
                if stream.plain_socket().is_none() {
                    let (own, other) = UnixStream::pair()?;
                    shipped.relays.push((owner, own));
                    stand_ins.push(other);
                }
            }
            let mut stand_ins = stand_ins.iter().map(AsFd::as_fd);
            let descriptors = streams
                .iter()
                .filter_map(|it| it.plain_socket().or_else(|| stand_ins.next()));
            let shipment = Shipment {
                master: master.clone(),
                parcel,
                carriers,
            };
            channel.send(&Some(shipment), &Vec::from_iter(descriptors))?;
        }
        Ok(shipped)
    })
}

/// Puts the clients into the tables. Their tasks first run when the caller yields.
pub(super) fn receive(
    upstream: &Rc<Upstream>,
    shipment: Shipment,
    descriptors: Vec<OwnedFd>,
) -> io::Result<()> {
    let handle = upstream.handle();
    let owners = handle.with(|multiplexer| multiplexer.resume(shipment.parcel));
    if owners.len() != descriptors.len() || owners.len() != shipment.carriers.len() {
        return Err(io::Error::other(
            "some clients have come without their sockets",
        ));
    }
    for ((owner, carrier), descriptor) in owners.into_iter().zip(shipment.carriers).zip(descriptors)
    {
        let stream = match carrier {
            Carrier::Tcp => Stream::Tcp(TcpStream::from_std(descriptor.into())?),
            Carrier::Unix | Carrier::Relay => {
                Stream::Unix(UnixStream::from_std(descriptor.into())?)
            }
        };
        match owner {
            SocketOf::Client(id) => {
                handle.with_sockets(|multiplexer, sockets| {
                    sockets.clients.insert(id, stream);
                    if carrier == Carrier::Relay {
                        multiplexer.dismiss(id);
                    }
                });
                let seat = handle.commons.capacity.resumed_seat();
                spawn_local(client::attend(id, Rc::clone(upstream), seat));
            }
            SocketOf::Link(id, UnreadReplies { reader, bytes }) => {
                let inbox = bytes.into();
                handle.with_sockets(|multiplexer, sockets| {
                    sockets.links.insert(
                        id,
                        Box::new(LinkSocket {
                            stream,
                            inbox,
                            reader,
                        }),
                    );
                    // Nodes are reached only over TCP, so any other socket leads to a relay.
                    let relayed = multiplexer.link(id).filter(|_| carrier != Carrier::Tcp);
                    relayed.into_iter().for_each(|link| link.set_borrowed());
                });
                upstream.attend_link(id);
            }
        }
    }
    Ok(())
}

fn carrier_of(stream: &Stream) -> Carrier {
    match stream {
        Stream::Tcp(_) => Carrier::Tcp,
        Stream::Unix(_) => Carrier::Unix,
        Stream::Tls(_) => Carrier::Relay,
    }
}
