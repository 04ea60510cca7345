//! The task behind one of the proxy's own connections: sends its commands, and passes on its replies.

use std::future::poll_fn;
use std::io;
use std::rc::Rc;
use std::task::Poll;

use tokio::time::timeout;

use super::dialer::{CONNECT_TIMEOUT, dial};
use super::handle::Handle;
use crate::net::Exchange;
use crate::proxy::exchanges::{Dial, ExchangeId};
use crate::proxy::identity::Locality;
use crate::proxy::multiplexer::Wake;

pub(super) async fn run(order: Dial, handle: Rc<Handle>) {
    let id = order.exchange;
    let waker = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
    handle.set_waker(Wake::Exchange(id), Some(waker));
    let closed = poll_fn(|_| match handle.with(|it| it.exchanges(id).is_open(id)) {
        true => Poll::Pending,
        false => Poll::Ready(()),
    });
    let converse = async {
        if let Ok(Some(exchange)) = timeout(CONNECT_TIMEOUT, connect(&order, &handle)).await {
            relay(id, exchange, &handle).await.ok();
        }
    };
    tokio::select! {
        biased;
        () = closed => {}
        () = converse => handle.with(|multiplexer| multiplexer.handle_exchange_loss(id)),
    }
    handle.set_waker(Wake::Exchange(id), None);
}

/// A refused login does no harm if the node needs none. Otherwise the first reply shows it.
async fn connect(order: &Dial, handle: &Handle) -> Option<Exchange> {
    let mut exchange = dial(handle, &order.address, Locality::Local).await.ok()?;
    if let Some(login) = handle.own_credentials().auth_command() {
        exchange.ask(login).await.ok()?;
    }
    Some(exchange)
}

async fn relay(id: ExchangeId, mut exchange: Exchange, handle: &Handle) -> io::Result<()> {
    loop {
        let commands = poll_fn(
            |_| match handle.with(|it| it.exchanges(id).take_commands(id)) {
                commands if commands.is_empty() => Poll::Pending,
                commands => Poll::Ready(commands),
            },
        );
        tokio::select! {
            biased;
            commands = commands => exchange.send(&commands).await?,
            reply = exchange.reply() => {
                let reply = reply?;
                handle.with(|multiplexer| multiplexer.handle_exchange_reply(id, reply));
            }
        }
    }
}
