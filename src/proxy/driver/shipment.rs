//! Sends one master's clients to another process with their sockets, and takes them in there.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::net::UnixStream;

use super::link::LinkPump;
use super::upstream::Upstream;
use crate::net::{Channel, Stream};
use crate::proxy::multiplexer::{Parcel, SocketOf};
use crate::proxy::session::Session;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
enum Carrier {
    /// The connection's own socket.
    Direct,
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
        shipped.clients = sockets.clients();
        for (parcel, owners) in multiplexer.suspend(|link| sockets.unread(link)) {
            let (mut carriers, mut stand_ins) = (Vec::new(), Vec::new());
            let streams = Vec::from_iter(owners.iter().map(|of| sockets.stream(*of)));
            for (owner, stream) in owners.into_iter().zip(&streams) {
                if stream.is_tls() {
                    let (own, other) = UnixStream::pair()?;
                    shipped.relays.push((owner, own));
                    stand_ins.push(other);
                    carriers.push(Carrier::Relay);
                } else {
                    carriers.push(Carrier::Direct);
                }
            }
            let mut stand_ins = stand_ins.iter().map(AsFd::as_fd);
            let descriptors = streams.iter().filter_map(|stream| match stream.is_tls() {
                true => stand_ins.next(),
                false => Some(stream.as_fd()),
            });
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

/// Puts the clients into the tables. They have their first turns when the caller yields.
pub(super) fn receive(
    upstream: &Upstream,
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
        let stream = Stream::from(handle.event_loop.poller().register(descriptor)?);
        let capacity = &handle.commons.capacity;
        let socket = handle.with_sockets(|multiplexer, sockets| match owner {
            SocketOf::Client(id) => {
                if carrier == Carrier::Relay {
                    multiplexer.dismiss(id);
                }
                sockets.add_client(id, stream, capacity.resumed_seat());
                SocketOf::Client(id)
            }
            SocketOf::Link(id, unread) => {
                // Nodes are reached only over TCP, so any other socket leads to a relay.
                let relayed = multiplexer
                    .link(id)
                    .filter(|_| stream.local_addr().is_none());
                relayed.into_iter().for_each(|link| link.set_borrowed());
                let pump = LinkPump::new(id, Duration::ZERO, unread);
                sockets.add_link(pump, stream, capacity.descriptor());
                SocketOf::Link(id, ())
            }
        });
        handle.watch(socket);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The clients of the test `every_client_keeps_its_socket_and_its_state`, as they were sent.
    #[test]
    fn a_shipment_of_this_format_stays_readable() {
        let shipment: Shipment = rmp_serde::from_slice(include_bytes!("format-1.msgpack")).unwrap();
        assert_eq!(
            (&*shipment.master, shipment.carriers.len()),
            ("mymaster", 17)
        );
    }
}
