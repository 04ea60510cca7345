//! Lets clients in, turns them away, and sees them out.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::sync::OwnedSemaphorePermit;
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};

use super::handle::Handle;
use super::socket::shut_down;
use super::timer::now;
use crate::metrics::proxy::Limit;
use crate::net::{Incoming, Listener};
use crate::proxy::backend::ClientId;
use crate::proxy::multiplexer::{Arrival, SocketOf};
use crate::proxy::session::Tier;

/// Bounds the last words to a client that does not read them.
const GOODBYE_TIMEOUT: Duration = Duration::from_secs(1);
const LISTEN_RETRY: Duration = Duration::from_secs(1);
const SHORTAGE: &str = "the limit on open files leaves no room for more; raise it";

pub(super) async fn accept(listener: Arc<Listener>, port: Tier, handle: Rc<Handle>) {
    let address = listener.address();
    let acceptor = loop {
        match listener.polled_acceptor(Rc::clone(handle.event_loop.poller())) {
            Ok(acceptor) => break acceptor,
            Err(error) => tracing::error!(%address, "cannot listen: {error}"),
        }
        sleep(LISTEN_RETRY).await;
    };
    let mut is_short = false;
    loop {
        let shortage = match acceptor.accept().await {
            Ok(incoming) => match handle.commons.capacity.admit() {
                Ok(seat) => {
                    let has_handshake = incoming.has_handshake();
                    let admission = admit(incoming, port, Rc::clone(&handle), seat);
                    match has_handshake {
                        true => drop(spawn_local(admission)),
                        false => admission.await,
                    }
                    None
                }
                Err(limit) => {
                    handle.shared.metrics.reached(limit);
                    turn_away(incoming, &handle).await;
                    (limit == Limit::Descriptors).then(|| SHORTAGE.to_owned())
                }
            },
            Err(error) => {
                handle.shared.metrics.reached(Limit::Descriptors);
                Some(error.to_string())
            }
        };
        let was_short = std::mem::replace(&mut is_short, shortage.is_some());
        if let Some(cause) = shortage.filter(|_| !was_short) {
            tracing::warn!(%address, "cannot accept a client: {cause}");
        }
    }
}

async fn admit(incoming: Incoming, port: Tier, handle: Rc<Handle>, seat: OwnedSemaphorePermit) {
    let arrival = Arrival {
        id: handle.apps.next_id(),
        from: incoming.from(),
        at: now(),
    };
    let Ok(stream) = incoming.establish().await else {
        return;
    };
    let id = handle.with_sockets(|multiplexer, sockets| {
        let id = (!sockets.is_given_up()).then(|| multiplexer.add_client(port, arrival))?;
        sockets.add_client(id, stream, Some(seat));
        Some(id)
    });
    id.inspect(|id| handle.watch(SocketOf::Client(*id)));
}

/// Answers as Redis does at its own limit.
async fn turn_away(incoming: Incoming, handle: &Handle) {
    let has_tls = handle.config().listen_tls.is_some();
    if let Some(permit) = handle.commons.capacity.refusal(has_tls).await {
        spawn_local(timeout(GOODBYE_TIMEOUT, async move {
            let (_permit, mut stream) = (permit, incoming.establish().await?);
            (stream.write_all(b"-ERR max number of clients reached\r\n")).await?;
            stream.shutdown().await
        }));
    }
}

/// Takes a client out of the tables, and closes its socket.
pub(super) fn close(id: ClientId, handle: &Handle) {
    let socket = handle.with_sockets(|multiplexer, sockets| {
        multiplexer.remove_client(id);
        sockets.remove_client(id)
    });
    // Closing alone would reset a connection that has input unread, and TLS has a last word.
    let Some(mut socket) = socket.filter(|it| !it.has_left || it.stream.is_tls()) else {
        return;
    };
    // Not in a task unless it must wait, since a worker that is stopping runs no more tasks.
    if shut_down(&mut socket.stream) {
        return;
    }
    handle.event_loop.release(&socket.stream);
    spawn_local(async move {
        let mut socket = socket;
        timeout(GOODBYE_TIMEOUT, socket.stream.shutdown()).await
    });
}
