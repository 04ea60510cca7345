//! An upgrade, in the process that comes.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use rustix::io::fcntl_dupfd_cloexec;
use tokio::time::{Instant, timeout_at};

use super::protocol::{Answer, Bequest, FORMAT, Offer};
use super::server::{PreparedServer, Server};
use crate::cli::error::CliError;
use crate::config::{Config, LoadError};
use crate::net::{Channel, Listener};
use crate::proxy::Standby;
use crate::route::{HoldReason, Target};

/// Without a verdict the clients would be held anyway, as when a failover has just begun.
const VERDICT_PATIENCE: Duration = Duration::from_millis(500);

/// Returns the server once it serves, and the lifeline. `version` is this program's.
pub(super) async fn take_over(
    config: Result<Config, LoadError>,
    version: &str,
) -> Result<(Server, OwnedFd), CliError> {
    let mut channel = Channel::from(io::stdin().as_fd().try_clone_to_owned()?);
    let (offer, mut descriptors) = channel.receive::<Offer>()?;
    let listeners = descriptors.split_off(descriptors.len().min(1));
    let lifeline = descriptors
        .pop()
        .ok_or_else(|| io::Error::other("no process hands over"))?;

    let prepared = prepare(config, &offer, listeners);
    let (prepared, standby) = answer(prepared, version, &mut channel)?;
    let started = start(prepared, &standby, &mut channel)
        .await
        .map_err(CliError::from);
    let server = answer(started, version, &mut channel)?;
    channel.receive::<()>()?;

    server.listeners.all().for_each(|it| it.set_serving(true));
    standby.serve();
    // The old process has given everything up, so this one serves even if that is gone.
    channel.send(&(), &[]).ok();
    Ok((server, lifeline))
}

fn prepare(
    config: Result<Config, LoadError>,
    offer: &Offer,
    listeners: Vec<OwnedFd>,
) -> Result<(PreparedServer, Standby), CliError> {
    let config = config?;
    let is_missing = |name: &&String| config.masters.iter().all(|it| it.name != **name);
    if offer.format != FORMAT {
        return Err(CliError::Failed(
            "this release cannot take over from the one that runs: restart it".into(),
        ));
    } else if let Some(name) = offer.masters.iter().find(is_missing) {
        return Err(CliError::Failed(format!(
            "the configuration no longer has {name}: remove it with `standfast reload` before any other change, which closes its clients in good order"
        )));
    }
    // The kernel stalls a process with threads whenever its table of descriptors grows. So that is done
    // at once, before any client waits. If the limit forbids it, the sockets will say so.
    let highest = offer
        .sockets
        .saturating_mul(2)
        .try_into()
        .unwrap_or_default();
    fcntl_dupfd_cloexec(io::stdin(), highest).ok();

    let adopt = |(socket, owner): (_, &_)| Listener::taken_over(socket, *owner);
    let listeners = listeners.into_iter().zip(&offer.listeners).map(adopt);
    let (mut prepared, services) =
        PreparedServer::new(config, listeners.collect::<io::Result<_>>()?)?;
    let standby = prepared.proxy.stand_by(services)?;
    Ok((prepared, standby))
}

/// The engine starts first, and finds the master while the clients arrive. If it cannot log in where
/// its predecessor could, the clients are better off with that.
async fn start(
    prepared: PreparedServer,
    standby: &Standby,
    channel: &mut Channel,
) -> io::Result<Server> {
    let (bequest, _) = channel.receive::<Bequest>()?;
    prepared.proxy.take_in(bequest.lessons);
    let served = Vec::from_iter(bequest.legacy.served.keys().cloned());
    let server = prepared.start(Some(bequest.legacy))?;
    standby.take_in(channel)?;
    let deadline = Instant::now() + VERDICT_PATIENCE;
    for master in served {
        let verdict = timeout_at(deadline, server.routes.first_verdict(&master)).await;
        if let Ok(Target::Hold(reason @ HoldReason::Refused)) = verdict {
            return Err(io::Error::other(format!("{master}: {reason}")));
        }
    }
    Ok(server)
}

/// Tells the old process how a step has ended.
fn answer<T>(
    outcome: Result<T, CliError>,
    version: &str,
    channel: &mut Channel,
) -> Result<T, CliError> {
    let answer: Answer = outcome
        .as_ref()
        .map(|_| version.to_owned())
        .map_err(ToString::to_string);
    let sent = channel.send(&answer, &[]);
    outcome.and_then(|outcome| Ok(sent.map(|()| outcome)?))
}
