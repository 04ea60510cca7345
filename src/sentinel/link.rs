//! One connection to a node or a peer, in a task of its own so that no look-up, handshake or full
//! socket delays the engine.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};

use rustix::io::Errno;
use tokio::sync::mpsc;

use super::proof;
use super::wire::{self, Message};
use crate::config::{Address, Credentials};
use crate::engine::{Command, Input, LinkId, Loss};
use crate::findings::{Complaint, Validity};
use crate::net::{Connector, Exchange};
use crate::resp::codec::{self, Frame};

/// Where a link goes, and as whom.
pub(super) struct Endpoint {
    pub connector: Connector,
    pub address: Address,
    /// Each is tried if the one before it is refused.
    pub logins: Vec<Credentials>,
    /// The far end gets only a login that it proves to have.
    pub needs_proof: bool,
}

pub(super) struct Connection {
    exchange: Exchange,
}

/// Reports what happens on the link, and last of all its loss.
pub(super) async fn run(
    link: LinkId,
    endpoint: Endpoint,
    name: String,
    commands: mpsc::Receiver<Command>,
    inputs: mpsc::Sender<(LinkId, Input)>,
) {
    let report = async |input| drop(inputs.send((link, input)).await);
    let open = async {
        let (connector, address) = (&endpoint.connector, &endpoint.address);
        let stream = connector.dial(address).await?;
        report(Input::Accepted).await;
        Connection::log_in(connector.secure(address, stream).await?, &endpoint, &name).await
    };
    let loss = match open.await {
        Ok(connection) => {
            if let Some((local, remote)) = connection.addresses() {
                report(Input::Opened { local, remote }).await;
                connection.converse(commands, link, &inputs).await.ok();
            }
            Loss::Broken
        }
        Err(error) => classify(&error),
    };
    report(Input::Closed(loss)).await;
}

pub(super) fn classify(error: &io::Error) -> Loss {
    const EXHAUSTED: [Errno; 4] = [Errno::MFILE, Errno::NFILE, Errno::NOBUFS, Errno::NOMEM];
    if Errno::from_io_error(error).is_some_and(|errno| EXHAUSTED.contains(&errno)) {
        return Loss::Local(format!("this process cannot open a socket: {error}").into());
    }
    match error.kind() {
        ErrorKind::ConnectionRefused => Loss::Refused,
        ErrorKind::PermissionDenied | ErrorKind::InvalidData if error.raw_os_error().is_none() => {
            Loss::Denied(Complaint::of(error))
        }
        ErrorKind::ConnectionAborted => Loss::Dropped,
        _ => Loss::Broken,
    }
}

impl Connection {
    /// Returns once the far end has answered. If it turns us away, the kind is `PermissionDenied`.
    pub async fn open(endpoint: &Endpoint, name: &str) -> io::Result<Self> {
        let exchange = endpoint.connector.connect(&endpoint.address).await?;
        Self::log_in(exchange, endpoint, name).await
    }

    /// That of the certificate which the far end has shown.
    pub fn validity(&self) -> Option<Validity> {
        Validity::of(self.exchange.stream().peer_certificates())
    }

    async fn log_in(mut exchange: Exchange, endpoint: &Endpoint, name: &str) -> io::Result<Self> {
        exchange.stream().reset_on_close()?;
        let logins = match endpoint.needs_proof {
            true => &proof::demand(&mut exchange, &endpoint.address, &endpoint.logins).await?,
            false => &endpoint.logins,
        };
        let mut connection = Self { exchange };
        let denied = |reason: String| io::Error::new(ErrorKind::PermissionDenied, reason);
        let mut refusal = None;
        for login in logins {
            refusal = connection.authenticate(login).await?;
            if refusal.is_none() {
                break;
            }
        }
        if let Some(refusal) = refusal {
            return Err(denied(refusal));
        }
        let turns_away = |error: &String| {
            ["NOAUTH", "DENIED", "ERR max number"]
                .iter()
                .any(|code| error.starts_with(code))
        };
        match connection
            .call(&["CLIENT", "SETNAME", name])
            .await?
            .filter(turns_away)
        {
            Some(error) => Err(denied(error)),
            None => Ok(connection),
        }
    }

    /// Returns why the login is refused, if it is.
    async fn authenticate(&mut self, login: &Credentials) -> io::Result<Option<String>> {
        let password = login.password.expose();
        let words = [Some("AUTH"), login.username.as_deref(), Some(password)];
        let words: Vec<&str> = words.into_iter().flatten().collect();
        Ok(match self.call(&words).await? {
            // A password may be rolled out to the voters before the nodes ask for it.
            Some(error) if error.contains("without any password configured") => None,
            // Some errors quote the command.
            Some(error) if error.contains(password) => Some("AUTH is refused".into()),
            refusal => refusal,
        })
    }

    /// Sends one command, and returns its error, if any.
    pub async fn call(&mut self, words: &[&str]) -> io::Result<Option<String>> {
        Ok(wire::error(&self.ask(words).await?))
    }

    pub async fn ask(&mut self, words: &[&str]) -> io::Result<Frame> {
        self.exchange.send(&[codec::command(words)]).await?;
        self.exchange.frame().await
    }

    fn addresses(&self) -> Option<(Address, Address)> {
        Some((
            self.exchange.stream().local_addr()?.into(),
            self.exchange.stream().peer_addr()?.into(),
        ))
    }

    async fn converse(
        mut self,
        mut commands: mpsc::Receiver<Command>,
        link: LinkId,
        inputs: &mpsc::Sender<(LinkId, Input)>,
    ) -> io::Result<()> {
        let mut awaited = VecDeque::new();
        let (mut batch, mut frames, mut output) = (Vec::new(), Vec::new(), Vec::new());
        loop {
            tokio::select! {
                count = commands.recv_many(&mut batch, usize::MAX) => {
                    if count == 0 {
                        return Ok(());
                    }
                    awaited.extend(batch.drain(..).map(|command| (wire::encode(&command, &mut output), command)));
                    self.exchange.send(&output).await?;
                    output.clear();
                }
                frame = self.exchange.frame() => {
                    if let Some(input) = interpret(frame?, &mut frames, &mut awaited)? {
                        inputs.send((link, input)).await.map_err(|_| ErrorKind::BrokenPipe)?;
                    }
                }
            }
        }
    }
}

/// Collects frames until the oldest command has all of its replies.
fn interpret(
    frame: Frame,
    frames: &mut Vec<Frame>,
    awaited: &mut VecDeque<(usize, Command)>,
) -> io::Result<Option<Input>> {
    if let Some(message) = Message::from_frame(&frame) {
        return Ok(message.into_input());
    }
    let (replies, command) = awaited.front().ok_or(ErrorKind::InvalidData)?;
    frames.push(frame);
    if frames.len() < *replies {
        return Ok(None);
    }
    let reply = wire::decode(command, frames);
    frames.clear();
    awaited.pop_front();
    Ok(Some(Input::Reply(reply)))
}
