//! A command-line tool's connection to a node, a proxy or a Sentinel port.

use std::collections::HashMap;
use std::io;
use std::time::Duration;

use crate::config::{Address, Credentials};
use crate::findings::Validity;
use crate::net::{Connector, Exchange};
use crate::resp::codec::{self, Frame};

/// How long connecting, or one command, may take.
const TIMEOUT: Duration = Duration::from_secs(5);

/// An exchange with a login and time limits.
pub(super) struct Connection {
    exchange: Exchange,
}

impl Connection {
    /// Each login is tried until one works. If none does, that is a `PermissionDenied` error.
    pub async fn open<'a>(
        connector: &Connector,
        address: &Address,
        logins: impl IntoIterator<Item = &'a Credentials>,
    ) -> io::Result<Self> {
        let mut connection = Self {
            exchange: in_time(connector.connect(address)).await?,
        };
        let mut outcome = Ok(());
        for Credentials { username, password } in logins {
            let words = [Some("AUTH"), username.as_deref(), Some(password.expose())];
            let words: Vec<&str> = words.into_iter().flatten().collect();
            let Frame::Error(refusal) = connection.call(&words).await? else {
                return Ok(connection);
            };
            // A server that does not know AUTH quotes the arguments back.
            let refusal = refusal.split(", with args").next().unwrap_or_default();
            outcome = Err(io::Error::new(io::ErrorKind::PermissionDenied, refusal));
        }
        outcome.map(|()| connection)
    }

    /// That of the certificate which the far end has shown.
    pub fn validity(&self) -> Option<Validity> {
        Validity::of(self.exchange.stream().peer_certificates())
    }

    /// An error reply is a frame like any other.
    pub async fn call(&mut self, words: &[&str]) -> io::Result<Frame> {
        in_time(async {
            self.send(words).await?;
            self.read().await
        })
        .await
    }

    /// Like `call`, but an error reply is an error.
    pub async fn query(&mut self, words: &[&str]) -> io::Result<Frame> {
        match self.call(words).await? {
            Frame::Error(error) if error.starts_with("NOAUTH") || error.starts_with("NOPERM") => {
                Err(io::Error::new(io::ErrorKind::PermissionDenied, &*error))
            }
            Frame::Error(error) => Err(io::Error::other(&*error)),
            frame => Ok(frame),
        }
    }

    pub async fn send(&mut self, words: &[&str]) -> io::Result<()> {
        self.exchange.send(&[codec::command(words)]).await
    }

    /// Waits without a deadline. Cancel safe.
    pub async fn read(&mut self) -> io::Result<Frame> {
        self.exchange.frame().await
    }
}

pub(super) async fn in_time<T>(work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let late = |_| io::Error::new(io::ErrorKind::TimedOut, format!("no answer in {TIMEOUT:?}"));
    tokio::time::timeout(TIMEOUT, work).await.map_err(late)?
}

/// The text of a string or an integer, and otherwise nothing.
pub(super) fn text(frame: &Frame) -> String {
    match frame {
        Frame::SimpleString(bytes) | Frame::BulkString(bytes) => {
            String::from_utf8_lossy(bytes).into_owned()
        }
        Frame::Integer(number) => number.to_string(),
        Frame::Error(_) | Frame::Array(_) | Frame::Null => String::new(),
    }
}

/// The items of an array, and otherwise none.
pub(super) fn items(frame: &Frame) -> &[Frame] {
    match frame {
        Frame::Array(items) => items,
        _ => &[],
    }
}

/// A flat array of keys and values.
pub(super) fn record(frame: &Frame) -> HashMap<String, String> {
    let (pairs, _) = items(frame).as_chunks();
    let entry = |[key, value]: &[Frame; 2]| (text(key), text(value));
    pairs.iter().map(entry).collect()
}
