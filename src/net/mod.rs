//! Sockets: listening, connecting, asking, TLS and name resolution.

mod channel;
mod connector;
mod descriptors;
mod exchange;
mod flow;
mod listener;
mod netlink;
mod resolver;
mod sameness;
mod stream;
mod tls;

pub(crate) use channel::Channel;
pub(crate) use connector::Connector;
pub(crate) use descriptors::{Descriptor, Descriptors, OpenFiles};
pub(crate) use exchange::Exchange;
pub(crate) use listener::{Acceptor, Incoming, Listener, SocketOwner};
pub(crate) use netlink::SendState;
pub(crate) use resolver::resolve;
pub(crate) use sameness::{is_on_this_host, is_same_node};
pub(crate) use stream::Stream;
pub(crate) use tls::{ServerCertificates, read_certificates};
