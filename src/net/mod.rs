//! Sockets: listening, connecting, asking, TLS and name resolution.

mod acceptor;
mod channel;
mod connector;
mod descriptors;
mod exchange;
mod flow;
mod listener;
mod netlink;
mod poller;
mod resolver;
mod sameness;
mod stream;
mod tls;

pub(crate) use acceptor::{Acceptor, Incoming, accept_any};
pub(crate) use channel::Channel;
pub(crate) use connector::Connector;
pub(crate) use descriptors::{Descriptor, Descriptors, OpenFiles};
pub(crate) use exchange::Exchange;
pub(crate) use listener::{Listener, SocketOwner};
pub(crate) use netlink::SendState;
pub(crate) use poller::Poller;
pub(crate) use resolver::resolve;
pub(crate) use sameness::{is_on_this_host, is_same_node};
pub(crate) use stream::{Stream, Transport};
pub(crate) use tls::{ServerCertificates, read_certificates};
