//! An upgrade, in the process that is replaced. Every call blocks.

use std::io::{self, ErrorKind};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{env, thread};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::protocol::{Answer, Bequest, FORMAT, Offer, TAKE_OVER_FLAG};
use super::server::Server;
use crate::net::Channel;
use crate::proxy::{Headcount, Standstill};
use crate::sentinel::{StoppedEngine, Upgraded};
use crate::threads::lock;

/// How long the new process may be silent before it has said that it could take over.
const START_PATIENCE: Duration = Duration::from_secs(10);
/// The same while the clients wait. It must be short of the timeouts that apps have.
const STANDSTILL_PATIENCE: Duration = Duration::from_secs(2);
/// How long to keep trying for a moment at which nothing is under way. That outlasts a failover.
const QUIET_PATIENCE: Duration = Duration::from_secs(30);
/// Each attempt holds the clients up for a moment, so the pause between two doubles.
const RETRY_PAUSE_MIN: Duration = Duration::from_millis(100);
const RETRY_PAUSE_MAX: Duration = Duration::from_secs(2);

pub(super) enum UpgradeError {
    /// This process goes on with every client.
    CalledOff(String),
    /// This process cannot go on either, and must end.
    Fatal(io::Error),
}

/// `is_stopping` ends the wait for a quiet moment.
pub(super) fn hand_over(
    server: &Server,
    lifeline: BorrowedFd,
    is_stopping: impl Fn() -> bool,
) -> Result<Upgraded, UpgradeError> {
    let mut successor = Successor::start().map_err(UpgradeError::CalledOff)?;
    let version = match offer(server, lifeline, &mut successor) {
        Ok(version) => version,
        Err(error) => return Err(UpgradeError::CalledOff(successor.end(&error))),
    };
    let (standstill, engine) = match stand_still(server, is_stopping) {
        Ok(stopped) => stopped,
        Err(error) => return Err(UpgradeError::CalledOff(successor.end(&error))),
    };
    let bequest = Bequest {
        legacy: engine.legacy(server.config.sentinel.role, &server.routes),
        lessons: server.proxy.lessons(),
    };
    match transfer(&bequest, &standstill, &mut successor) {
        Ok(Headcount {
            clients,
            tls_clients,
        }) => {
            server.listeners.all().for_each(|it| it.set_serving(false));
            // Closing ten thousand sockets would take time from the process that has yet to serve them.
            let is_serving = successor.receive::<()>();
            if is_serving.is_err_and(|error| error.kind() != ErrorKind::WouldBlock) {
                let cause = "the new process ended just after it had been given the clients";
                return Err(UpgradeError::Fatal(io::Error::other(cause)));
            }
            standstill.let_go(server.config.shutdown_timeout);
            Ok(Upgraded {
                version,
                clients_kept: clients - tls_clients,
                tls_clients_closed: tls_clients,
            })
        }
        Err(error) => {
            let cause = successor.end(&error);
            server.control.resume(engine).map_err(UpgradeError::Fatal)?;
            Err(UpgradeError::CalledOff(cause))
        }
    }
}

/// Returns the successor's version.
fn offer(server: &Server, lifeline: BorrowedFd, successor: &mut Successor) -> io::Result<String> {
    let offer = Offer {
        format: FORMAT,
        masters: server
            .config
            .masters
            .iter()
            .map(|it| it.name.clone())
            .collect(),
        listeners: server.listeners.all().map(|it| it.owner()).collect(),
        sockets: server.proxy.sockets(),
    };
    let listeners = server.listeners.all().map(|it| it.socket());
    successor.send(
        &offer,
        &Vec::from_iter([lifeline].into_iter().chain(listeners)),
    )?;
    successor.receive::<Answer>()?.map_err(io::Error::other)
}

fn stand_still(
    server: &Server,
    is_stopping: impl Fn() -> bool,
) -> io::Result<(Standstill, StoppedEngine)> {
    let (deadline, mut pause) = (Instant::now() + QUIET_PATIENCE, RETRY_PAUSE_MIN);
    loop {
        let obstacle = match server.proxy.stand_still() {
            Ok(standstill) => match server.control.suspend() {
                Some(engine) => return Ok((standstill, engine)),
                None => "this voter is leading a failover, or writing its state file".to_owned(),
            },
            Err(obstacle) => obstacle.to_string(),
        };
        thread::sleep(pause);
        pause = RETRY_PAUSE_MAX.min(2 * pause);
        if is_stopping() {
            return Err(io::Error::other(format!("a signal came while {obstacle}")));
        } else if Instant::now() >= deadline {
            return Err(io::Error::other(format!(
                "there was no quiet moment in {QUIET_PATIENCE:?}: {obstacle}"
            )));
        }
    }
}

fn transfer(
    bequest: &Bequest,
    standstill: &Standstill,
    successor: &mut Successor,
) -> io::Result<Headcount> {
    lock(&successor.channel).set_patience(STANDSTILL_PATIENCE)?;
    let shipped = successor
        .send(bequest, &[])
        .and_then(|()| standstill.ship(&successor.channel));
    // A successor that gives up says why before it ends, which is what has broken the channel.
    let has_left = |it: &io::Error| {
        matches!(
            it.kind(),
            ErrorKind::BrokenPipe | ErrorKind::ConnectionReset
        )
    };
    if shipped.as_ref().err().is_none_or(has_left) {
        successor.receive::<Answer>()?.map_err(io::Error::other)?;
    }
    let headcount = shipped?;
    successor.send(&(), &[])?;
    Ok(headcount)
}

struct Successor {
    process: Child,
    channel: Arc<Mutex<Channel>>,
}

impl Successor {
    /// Runs this process's own command line again, so that the name leads to what is installed now.
    fn start() -> Result<Self, String> {
        let mut words = env::args_os().filter(|word| word != TAKE_OVER_FLAG);
        let program = words.next().unwrap_or_default();
        let start = || {
            let (own, other) = UnixStream::pair()?;
            let mut channel = Channel::from(OwnedFd::from(own));
            channel.set_patience(START_PATIENCE)?;
            let process = Command::new(&program)
                .args(words)
                .arg(TAKE_OVER_FLAG)
                .stdin(OwnedFd::from(other))
                .spawn()?;
            io::Result::Ok(Self {
                process,
                channel: Arc::new(channel.into()),
            })
        };
        start().map_err(|error| format!("cannot start {}: {error}", program.display()))
    }

    fn send(&mut self, message: &impl Serialize, descriptors: &[BorrowedFd]) -> io::Result<()> {
        lock(&self.channel).send(message, descriptors)
    }

    fn receive<Message: DeserializeOwned>(&mut self) -> io::Result<Message> {
        Ok(lock(&self.channel).receive()?.0)
    }

    /// Kills it, and says in words why it has not taken over.
    fn end(mut self, error: &io::Error) -> String {
        // A process that has already ended keeps its own status.
        let status = self.process.kill().and_then(|()| self.process.wait());
        match (error.kind(), status) {
            (ErrorKind::WouldBlock | ErrorKind::TimedOut, _) => {
                "the new process did not answer in time".into()
            }
            (
                ErrorKind::UnexpectedEof | ErrorKind::BrokenPipe | ErrorKind::ConnectionReset,
                Ok(status),
            ) => {
                format!("the new process ended before it had taken over ({status})")
            }
            _ => error.to_string(),
        }
    }
}
