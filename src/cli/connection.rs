//! A command-line tool's connection to a node, a proxy or a Sentinel port.

use std::io;
use std::time::Duration;

use crate::config::{Address, Credentials};
use crate::net::{Connector, Exchange};
use crate::resp::codec::Frame;

/// How long connecting, logging in, or one command may take.
const TIMEOUT: Duration = Duration::from_secs(5);

/// An exchange with a login and time limits.
pub(super) struct Connection {
    exchange: Exchange,
    patience: Duration,
}

impl Connection {
    /// Each login is tried until one works. If none does, that is a `PermissionDenied` error.
    pub async fn open(
        connector: &Connector,
        address: &Address,
        logins: &[Credentials],
    ) -> io::Result<Self> {
        let mut exchange = in_time(connector.connect(address)).await?;
        // A server that does not know AUTH quotes the arguments back.
        let explain = |error: &str, _: &_| error.split(", with args").next().map(str::to_owned);
        in_time(exchange.log_in(logins, explain)).await?;
        Ok(Self {
            exchange,
            patience: TIMEOUT,
        })
    }

    pub fn set_patience(&mut self, patience: Duration) {
        self.patience = patience;
    }

    /// For what has a time limit of its own, or none.
    pub fn exchange(&mut self) -> &mut Exchange {
        &mut self.exchange
    }

    /// An error reply is a frame like any other.
    pub async fn call(&mut self, words: &[&str]) -> io::Result<Frame> {
        within(self.patience, self.exchange.request(words)).await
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
}

pub(super) async fn in_time<T>(work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    within(TIMEOUT, work).await
}

async fn within<T>(limit: Duration, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let late = |_| io::Error::new(io::ErrorKind::TimedOut, format!("no answer in {limit:?}"));
    tokio::time::timeout(limit, work).await.map_err(late)?
}
