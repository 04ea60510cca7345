//! The task that opens a link, and puts its socket into the table.

use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;

use tokio::time::Instant;

use super::dialer::Dialer;
use super::link::LinkPump;
use crate::proxy::backend::Connect;
use crate::proxy::multiplexer::{SocketOf, UnreadReplies, Wake};
use crate::proxy::session::Failure;

pub(super) async fn open_link(order: Connect, dialer: Rc<Dialer>) {
    let (id, handle, started) = (order.link, dialer.handle(), Instant::now());
    let is_closed = || handle.with(|multiplexer| multiplexer.link(id).is_none());
    let waker = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
    handle.set_waker(Wake::Link(id), Some(waker));
    let mut connecting = Box::pin(dialer.connect_link(&order));
    let connected = poll_fn(|cx| match is_closed() {
        true => Poll::Ready(Err(Failure::Lost)),
        false => connecting.as_mut().poll(cx),
    });
    let connected = connected.await;
    handle.set_waker(Wake::Link(id), None);
    match connected {
        Err(failure) => handle.with(|multiplexer| multiplexer.handle_link_failure(id, failure)),
        Ok((exchange, connection_id)) => {
            let (stream, descriptor) = exchange.into_parts();
            let pump = LinkPump::new(id, started.elapsed(), UnreadReplies::default());
            handle.with_sockets(|multiplexer, sockets| {
                sockets.add_link(pump, stream, descriptor);
                multiplexer.handle_link_connected(id, connection_id);
            });
            handle.watch(SocketOf::Link(id, ()));
        }
    }
}
