//! Moves one client's bytes: requests in, replies and events out, each within its limit.

use std::io;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};

use super::authorization;
use super::client::PortClient;
use super::dispatch;
use super::limits;
use super::reply::{Error, Reply};
use super::shared::Port;
use super::top::Calls;
use crate::metrics::port::PortLimit;
use crate::net::{Incoming, Stream};
use crate::resp::{RequestLimits, RequestScanner, codec};

const READ_BYTES: usize = 512;

pub(super) async fn serve(port: Arc<Port>, incoming: Incoming) {
    let Some(mut client) = PortClient::open(Arc::clone(&port)) else {
        port.metrics.count_refusal(PortLimit::Clients);
        if let Ok(stream) = incoming.establish().await {
            refuse(stream, Error::new("max number of clients reached"))
                .await
                .ok();
        }
        return;
    };
    let dismissal = Arc::clone(&client.slot.profile.dismissal);
    let conversation = async {
        let Ok(stream) = incoming.establish().await else {
            return;
        };
        if let Err(refusal) =
            authorization::check_origin(&port.config().sentinel, stream.peer_addr())
        {
            return drop(refuse(stream, refusal).await);
        }
        client.slot.profile.address = stream.peer_addr();
        client.slot.profile.local_address = stream.local_addr();
        client.slot.share();
        converse(client, stream).await;
    };
    tokio::select! {
        biased;
        () = conversation => {}
        () = dismissal.notified() => {}
    }
}

async fn refuse(mut stream: Stream, Error(refusal): Error) -> io::Result<()> {
    stream.write_all(&codec::error(&refusal)).await?;
    stream.flush().await
}

/// Serves a client over any byte stream, until either side ends it.
pub(super) async fn converse(client: PortClient, stream: impl AsyncRead + AsyncWrite + Unpin) {
    let mut connection = Connection {
        suspension: client.port.process.is_suspended.subscribe(),
        client,
        stream,
        scanner: RequestScanner::default(),
        input: BytesMut::new(),
        output: Vec::new(),
        calls: Calls::default(),
        authentication_deadline: Instant::now() + limits::AUTHENTICATION_TIMEOUT,
    };
    if let Err(End::Refused(limit, error)) = connection.run().await {
        connection.client.port.metrics.count_refusal(limit);
        if let Some(error) = error {
            connection.push(&Reply::Error(error));
            connection.flush().await.ok();
        }
    }
}

enum End {
    Left,
    /// With the error to send to the client, if it is still reading.
    Refused(PortLimit, Option<Error>),
}

impl From<io::Error> for End {
    fn from(_: io::Error) -> Self {
        Self::Left
    }
}

struct Connection<S> {
    client: PortClient,
    stream: S,
    scanner: RequestScanner,
    input: BytesMut,
    output: Vec<u8>,
    calls: Calls,
    authentication_deadline: Instant,
    /// True once the engine has stopped for an upgrade. The next process takes the client's next connection.
    suspension: watch::Receiver<bool>,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Connection<S> {
    async fn run(&mut self) -> Result<(), End> {
        while !self.client.closing && !*self.suspension.borrow() {
            if let Some(request) = self.next_request()? {
                let reply = dispatch::execute(&mut self.client, &request).await;
                self.push(&reply);
                if self.output.len() >= limits::OUTPUT_BYTES_MAX {
                    self.flush().await?;
                }
            } else {
                self.flush().await?;
                self.receive().await?;
            }
        }
        self.flush().await
    }

    fn next_request(&mut self) -> Result<Option<Bytes>, End> {
        let (shape, bytes_max) = if self.client.slot.profile.user.is_some() {
            (RequestLimits::Authenticated, limits::REQUEST_BYTES_MAX)
        } else {
            let bytes_max = limits::UNAUTHENTICATED_BYTES_MAX;
            (RequestLimits::Unauthenticated, bytes_max)
        };
        let refuse = |error| End::Refused(PortLimit::Request, Some(error));
        let request = self.scanner.next(&mut self.input, shape);
        let request = request.map_err(|error| refuse(Error::new(error)))?;
        let unfinished = self.input.len() + self.scanner.awaited();
        if request.as_ref().map_or(unfinished, Bytes::len) > bytes_max {
            let message = format!("Protocol error: the request is larger than {bytes_max} bytes");
            return Err(refuse(Error::new(message)));
        }
        Ok(request)
    }

    /// Waits for more of a request, or for an event to deliver.
    async fn receive(&mut self) -> Result<(), End> {
        self.input.reserve(READ_BYTES);
        let stranger = self.client.slot.profile.user.is_none();
        tokio::select! {
            read = self.stream.read_buf(&mut self.input) => self.client.closing = read? == 0,
            messages = self.client.subscriptions.next_messages() => {
                self.push(&messages.ok_or(End::Refused(PortLimit::Output, None))?);
            }
            call = self.calls.next(&self.client.port.canvass, &self.client.slot.profile) => self.push(&call),
            _ = self.suspension.changed() => {}
            () = sleep_until(self.authentication_deadline), if stranger => {
                return Err(End::Refused(PortLimit::Authentication, None));
            }
        }
        Ok(())
    }

    fn push(&mut self, reply: &Reply) {
        reply.encode(self.client.slot.profile.protocol, &mut self.output);
    }

    async fn flush(&mut self) -> Result<(), End> {
        let output = std::mem::take(&mut self.output);
        let send = async {
            self.stream.write_all(&output).await?;
            self.stream.flush().await
        };
        let sent = timeout(limits::OUTPUT_TIMEOUT, send).await;
        Ok(sent.map_err(|_| End::Refused(PortLimit::Output, None))??)
    }
}
