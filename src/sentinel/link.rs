//! One connection to a node or a peer, in a task of its own so that no look-up, handshake or full
//! socket delays the engine.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};

use bytes::Bytes;
use rustix::io::Errno;
use tokio::sync::mpsc;

use super::proof;
use super::shares::Shares;
use super::wire;
use crate::config::{Address, Credentials, Secret};
use crate::engine::{Command, Input, LinkId, Loss};
use crate::findings::Complaint;
use crate::net::{Connector, Exchange, Transport};
use crate::resp::codec::Frame;

pub(super) enum Outgoing {
    Command(Command),
    /// A command that the engine knows nothing of, and whose reply is dropped.
    Aside(Bytes),
}

/// Where a link goes, and as whom.
pub(super) struct Endpoint {
    pub connector: Connector,
    pub address: Address,
    /// Each is tried if the one before it is refused.
    pub logins: Vec<Credentials>,
    /// The far end gets only a login that it proves to have.
    pub needs_proof: bool,
}

impl Endpoint {
    /// Returns once the far end has answered. If it turns us away, the kind is `PermissionDenied`.
    pub async fn log_in(&self, exchange: &mut Exchange, name: &str) -> io::Result<()> {
        exchange.stream().reset_on_close()?;
        let logins = match self.needs_proof {
            true => &proof::demand(exchange, &self.address, &self.logins).await?,
            false => &self.logins,
        };
        exchange.log_in(logins, explain_refusal).await?;
        let codes = ["NOAUTH", "DENIED", "ERR max number"];
        match wire::error(&exchange.request(&["CLIENT", "SETNAME", name]).await?) {
            Some(error) if codes.iter().any(|code| error.starts_with(code)) => {
                Err(io::Error::new(ErrorKind::PermissionDenied, error))
            }
            _ => Ok(()),
        }
    }
}

fn explain_refusal(error: &str, password: &Secret) -> Option<String> {
    match wire::printable(error) {
        // A password may be rolled out to the voters before the nodes ask for it.
        error if error.contains("without any password configured") => None,
        // Some errors quote the command.
        error if error.contains(password.expose()) => Some("AUTH is refused".into()),
        error => Some(error),
    }
}

/// Reports what happens on the link, and last of all its loss. Only a link to a voter has `shares`.
pub(super) async fn run(
    link: LinkId,
    endpoint: Endpoint,
    name: String,
    commands: mpsc::Receiver<Outgoing>,
    inputs: mpsc::Sender<(LinkId, Input)>,
    shares: Option<Shares>,
) {
    let report = async |input| drop(inputs.send((link, input)).await);
    let open = async {
        let (connector, address) = (&endpoint.connector, &endpoint.address);
        let stream = connector.dial(address).await?;
        report(Input::Accepted).await;
        let mut exchange = connector.secure(address, Transport::Tcp(stream)).await?;
        endpoint.log_in(&mut exchange, &name).await?;
        Ok(exchange)
    };
    let loss = match open.await {
        Ok(exchange) => {
            let stream = exchange.stream();
            if let (Some(local), Some(remote)) = (stream.local_addr(), stream.peer_addr()) {
                let (local, remote) = (local.into(), remote.into());
                report(Input::Opened { local, remote }).await;
                converse(exchange, commands, link, &inputs, shares)
                    .await
                    .ok();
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
        ErrorKind::ConnectionAborted => Loss::Dropped,
        // The kernel's own denial comes from a firewall, and not from the far end.
        _ if error.raw_os_error().is_some() => Loss::Broken,
        _ => Complaint::of_refusal(error).map_or(Loss::Broken, Loss::Denied),
    }
}

async fn converse(
    mut exchange: Exchange,
    mut commands: mpsc::Receiver<Outgoing>,
    link: LinkId,
    inputs: &mpsc::Sender<(LinkId, Input)>,
    mut shares: Option<Shares>,
) -> io::Result<()> {
    let mut awaited = VecDeque::new();
    let (mut batch, mut frames, mut output) = (Vec::new(), Vec::new(), Vec::new());
    loop {
        tokio::select! {
            count = commands.recv_many(&mut batch, usize::MAX) => {
                if count == 0 {
                    return Ok(());
                }
                awaited.extend(batch.drain(..).map(|outgoing| encode(outgoing, &mut output)));
                exchange.send(&output).await?;
                output.clear();
            }
            Some(share) = async { shares.as_mut()?.next().await } => {
                awaited.push_back((1, None));
                exchange.send(&[share]).await?;
            }
            frame = exchange.frame() => {
                let frame = frame?;
                if !shares.as_mut().is_some_and(|it| it.handle_frame(&frame))
                    && let Some(input) = interpret(frame, &mut frames, &mut awaited)?
                {
                    inputs.send((link, input)).await.map_err(|_| ErrorKind::BrokenPipe)?;
                }
            }
        }
    }
}

/// Returns how many replies it gets, and the engine's command.
fn encode(outgoing: Outgoing, output: &mut Vec<Bytes>) -> (usize, Option<Command>) {
    match outgoing {
        Outgoing::Command(command) => (wire::encode(&command, output), Some(command)),
        Outgoing::Aside(command) => {
            output.push(command);
            (1, None)
        }
    }
}

/// Collects frames until the oldest command has all of its replies.
fn interpret(
    frame: Frame,
    frames: &mut Vec<Frame>,
    awaited: &mut VecDeque<(usize, Option<Command>)>,
) -> io::Result<Option<Input>> {
    if let Some(input) = wire::decode_message(&frame) {
        return Ok(input);
    }
    let (replies, command) = awaited.front().ok_or(ErrorKind::InvalidData)?;
    frames.push(frame);
    if frames.len() < *replies {
        return Ok(None);
    }
    let reply = command
        .as_ref()
        .map(|command| wire::decode(command, frames));
    frames.clear();
    awaited.pop_front();
    Ok(reply.map(Input::Reply))
}
