//! Whether two ways of writing an address lead to the same place.

use std::net::{IpAddr, SocketAddr, UdpSocket};

use super::resolver::resolve;
use crate::config::Address;

/// Only an address of this host can be bound.
pub(crate) fn is_on_this_host(ip: IpAddr) -> bool {
    UdpSocket::bind((ip, 0)).is_ok()
}

/// `given` may be a name for the node that is `known` by its IP address, or the reverse. It may
/// also be loopback for a node on this host.
pub(crate) async fn is_same_node(given: &Address, known: &Address) -> bool {
    if given == known || given.port() != known.port() {
        return given == known;
    }
    let (given, known) = tokio::join!(resolve(given), resolve(known));
    let (given, known) = (given.unwrap_or_default(), known.unwrap_or_default());
    let is_loopback = given.iter().any(|address| address.ip().is_loopback());
    known.iter().any(|address: &SocketAddr| {
        let is_here = || !address.ip().is_loopback() && is_on_this_host(address.ip());
        given.contains(address) || is_loopback && is_here()
    })
}
