//! `standfast status --wait`: the step between two restarts of a rolling upgrade.
//!
//! It asks for more than that no problem is listed. A node that has only just gone down is not a
//! problem yet, and the next restart must not begin then.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};

use crate::cli::remote::CliError;
use crate::cli::remote::target::{PortArgs, RemotePort, unreachable};
use crate::status::{MasterStatus, NodeRole, NodeStatus, PeerStatus, Status, first_problem};

const PAUSE: Duration = Duration::from_millis(50);
/// However short the limit, one look at a proxy that is well must fit in.
const LIMIT_MIN: Duration = Duration::from_millis(500);

/// Returns the last status, and what was still awaited then. A proxy that cannot be reached may be
/// restarting, so that fails only at the limit.
pub(super) async fn until_well(
    target: &PortArgs,
    master: Option<&str>,
    limit: Duration,
) -> Result<(Status, Option<String>), CliError> {
    let deadline = Instant::now() + limit.max(LIMIT_MIN);
    let (mut remote, mut goals) = (None, Goals::default());
    let mut last = Err(unreachable(&target.address()?, &ErrorKind::TimedOut.into()));
    while let Ok(outcome) = timeout_at(deadline, fresh_status(target, master, &mut remote)).await {
        last = match outcome {
            Ok(status) => match goals.awaited(&status) {
                None => return Ok((status, None)),
                awaited => Ok((status, awaited)),
            },
            Err(failure @ CliError::Unreachable { .. }) => Err(failure),
            Err(failure) => return Err(failure),
        };
        if timeout_at(deadline, sleep(PAUSE)).await.is_err() {
            break;
        }
    }
    last
}

/// Has the proxy probe everything first. Leaves the connection in `kept` only if it has worked.
async fn fresh_status(
    target: &PortArgs,
    master: Option<&str>,
    kept: &mut Option<RemotePort>,
) -> Result<Status, CliError> {
    let mut remote = match kept.take() {
        Some(remote) => remote,
        None => target.connect().await?,
    };
    // Whatever refuses this also refuses the next request, which gives the better message.
    remote.call(&["STANDFAST", "PROBE"]).await?.ok();
    let status = remote.status_of(master).await?;
    *kept = Some(remote);
    Ok(status)
}

#[derive(Default)]
struct Goals {
    /// Answers from before this moment on the proxy's clock may predate the restart.
    since_unix_ms: Option<u64>,
    /// By the master's run id, the offset that its replicas must reach. Under load they would
    /// never reach the latest.
    offsets: HashMap<String, u64>,
}

impl Goals {
    fn awaited(&mut self, status: &Status) -> Option<String> {
        let since = *self.since_unix_ms.get_or_insert(status.unix_ms);
        let age_max = status.unix_ms.saturating_sub(since);
        status.masters.iter().find_map(|master| {
            let node = &master.node;
            let goal = self.offsets.entry(node.run_id.clone());
            let awaited = awaited_of(master, *goal.or_insert(node.offset), age_max)?;
            Some(format!("{} is not well yet: {awaited}", master.name))
        })
    }
}

fn awaited_of(master: &MasterStatus, offset: u64, age_max: u64) -> Option<String> {
    let is_silent = |node: &NodeStatus| {
        !node.link.connected || node.info_refresh_ms.is_none_or(|age| age >= age_max)
    };
    let replica = |node: &NodeStatus| {
        let is_linked = node.role_reported == NodeRole::Replica && node.master_link_up;
        let is_in_place = is_linked && node.offset >= offset && !is_silent(node);
        (!is_in_place).then(|| format!("{} has not caught up", node.address))
    };
    let voter = |peer: &PeerStatus| {
        let has_answered = peer.link.connected && peer.link.last_ok_ping_reply_ms < age_max;
        (!has_answered || !peer.confirms)
            .then(|| format!("voter {} has not confirmed the master", peer.address))
    };
    if let Some(problem) = first_problem(master) {
        Some(problem.message)
    } else if master.failover.is_some() {
        Some("a failover is under way".to_owned())
    } else if is_silent(&master.node) {
        Some(format!("{} has not answered", master.node.address))
    } else if master.voters_usable < master.voters {
        Some("a voter cannot vote yet".to_owned())
    } else {
        let replica = master.replicas.iter().find_map(replica);
        replica.or_else(|| master.peers.iter().find_map(voter))
    }
}
