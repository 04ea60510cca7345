//! Moves one client's bytes: requests in, replies and events out, each within its limit.

use std::io;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, sleep_until, timeout};

use super::authorization;
use super::dispatch;
use super::limits;
use super::reply::{Error, Protocol, Reply};
use super::session::Session;
use super::shared::Port;
use crate::metrics::port::PortLimit;
use crate::net::{Incoming, Stream};
use crate::resp::{RequestLimits, RequestScanner};

const READ_BYTES: usize = 512;

pub(super) async fn serve(port: Arc<Port>, incoming: Incoming) {
    let Some(mut session) = Session::open(Arc::clone(&port)) else {
        port.metrics.count_refusal(PortLimit::Clients);
        return drop(turn_away(incoming).await);
    };
    let dismissal = session.seat.profile.dismissal();
    let conversation = async {
        let Ok(stream) = incoming.establish().await else {
            return;
        };
        if let Err(refusal) =
            authorization::check_origin(&port.config().sentinel, stream.peer_addr())
        {
            return drop(refuse(stream, refusal).await);
        }
        session.seat.profile.address = stream.peer_addr();
        session.seat.profile.local_address = stream.local_addr();
        session.seat.share();
        converse(session, stream).await;
    };
    tokio::select! {
        biased;
        () = conversation => {}
        () = dismissal.notified() => {}
    }
}

async fn turn_away(incoming: Incoming) -> io::Result<()> {
    let refusal = Error::new("max number of clients reached");
    refuse(incoming.establish().await?, refusal).await
}

async fn refuse(mut stream: Stream, refusal: Error) -> io::Result<()> {
    let mut output = Vec::new();
    Reply::Error(refusal).encode(Protocol::Resp2, &mut output);
    stream.write_all(&output).await?;
    stream.flush().await
}

/// Serves a client over any byte stream, until either side ends it.
pub(super) async fn converse(session: Session, stream: impl AsyncRead + AsyncWrite + Unpin) {
    let mut connection = Connection {
        session,
        stream,
        scanner: RequestScanner::default(),
        input: BytesMut::new(),
        output: Vec::new(),
        authentication_deadline: Instant::now() + limits::AUTHENTICATION_TIMEOUT,
    };
    if let Err(End::Refused(limit, error)) = connection.run().await {
        connection.session.port.metrics.count_refusal(limit);
        if let Some(error) = error {
            connection.push(&Reply::Error(error));
            connection.flush().await.ok();
        }
    }
}

enum End {
    Left,
    /// With the last words to the client, if it is still reading.
    Refused(PortLimit, Option<Error>),
}

impl From<io::Error> for End {
    fn from(_: io::Error) -> Self {
        Self::Left
    }
}

struct Connection<S> {
    session: Session,
    stream: S,
    scanner: RequestScanner,
    input: BytesMut,
    output: Vec<u8>,
    authentication_deadline: Instant,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Connection<S> {
    async fn run(&mut self) -> Result<(), End> {
        while !self.session.closing {
            if let Some(request) = self.next_request()? {
                let reply = dispatch::execute(&mut self.session, &request).await;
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
        let (shape, bytes_max) = if self.session.seat.profile.user.is_some() {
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
        let stranger = self.session.seat.profile.user.is_none();
        tokio::select! {
            read = self.stream.read_buf(&mut self.input) => self.session.closing = read? == 0,
            messages = self.session.subscriptions.next_messages() => {
                self.push(&messages.ok_or(End::Refused(PortLimit::Output, None))?);
            }
            () = sleep_until(self.authentication_deadline), if stranger => {
                return Err(End::Refused(PortLimit::Authentication, None));
            }
        }
        Ok(())
    }

    fn push(&mut self, reply: &Reply) {
        reply.encode(self.session.seat.profile.protocol, &mut self.output);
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
