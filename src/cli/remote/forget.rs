//! `standfast forget`: has every voter drop a retired voter or node. The observers follow the voters.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::target::{PortArgs, RemotePort};
use super::{CliError, say};
use crate::config::{Address, REDIS_PORT, SENTINEL_PORT};
use crate::engine::Refusal;
use crate::net;
use crate::status::{MasterStatus, PeerStatus, Status};

/// What has only just been stopped can still seem to answer.
const STOP_PATIENCE: Duration = Duration::from_secs(3);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub(in crate::cli) struct ForgetArgs {
    /// The address of the node or the voter, or the voter's id as `standfast status` shows it
    #[arg(value_name = "NODE|VOTER")]
    name: String,
    #[command(flatten)]
    target: PortArgs,
}

impl ForgetArgs {
    pub async fn run(&self) -> Result<(), CliError> {
        let mut remote = self.target.connect().await?;
        let status = remote.status().await?;
        let peers = status.masters.iter().flat_map(|master| &master.peers);
        let peers: BTreeMap<_, _> = peers.map(|peer| (&peer.address, peer)).collect();
        let (named, others): (Vec<_>, Vec<_>) = peers.into_values().partition(|it| self.names(it));
        let retired = self.retired(&named, &status).await?;

        let own = (!status.observer).then_some(&remote.address);
        let deadline = Instant::now() + STOP_PATIENCE;
        let (mut forgot, mut missed) = (0, 0);
        for address in own.into_iter().chain(others.iter().map(|it| &it.address)) {
            match tell(&remote, address, &retired, deadline).await {
                Ok(Answer::Forgot) => {
                    forgot += 1;
                    say(format!("{address}: forgot {retired}"))?;
                }
                Ok(Answer::Unknown) => say(format!("{address}: does not know {retired}"))?,
                Ok(Answer::Objection(objection)) if forgot == 0 => {
                    return Err(CliError::Failed(format!("{}: {objection}", self.name)));
                }
                Ok(Answer::Objection(objection)) => {
                    missed += 1;
                    eprintln!("standfast: {address}: {objection}");
                }
                Err(failure) => {
                    missed += 1;
                    eprintln!("standfast: {failure}");
                }
            }
        }
        match (forgot, missed) {
            (0, 0) => Err(CliError::Failed(format!("no voter knows {retired}"))),
            (_, 0) => Ok(()),
            _ => Err(CliError::Failed(format!(
                "{missed} of the voters may still count {retired}"
            ))),
        }
    }

    fn names(&self, peer: &PeerStatus) -> bool {
        let address = Address::parse_or_port(&self.name, SENTINEL_PORT);
        address.as_ref() == Ok(&peer.address)
            || (!self.name.is_empty() && peer.id.starts_with(&self.name))
    }

    /// How to name it to the voters. They may know one that this proxy has forgotten.
    async fn retired(&self, voters: &[&PeerStatus], status: &Status) -> Result<String, CliError> {
        let mut names = BTreeSet::from_iter(voters.iter().map(|voter| voter.id.clone()));
        if let Ok(given) = Address::parse_or_port(&self.name, REDIS_PORT) {
            for node in status.masters.iter().flat_map(MasterStatus::nodes) {
                if net::is_same_node(&given, &node.address).await {
                    names.insert(node.address.to_string());
                }
            }
        }
        match names.len() {
            0 | 1 => Ok(names.pop_first().unwrap_or(self.name.clone())),
            _ => Err(CliError::Usage(format!(
                "{} could mean {}: give the port, or more of the id",
                self.name,
                Vec::from_iter(names).join(" or ")
            ))),
        }
    }
}

enum Answer {
    Forgot,
    Unknown,
    Objection(String),
}

/// Asks again until `deadline`, for as long as the voter objects.
async fn tell(
    remote: &RemotePort,
    address: &Address,
    retired: &str,
    deadline: Instant,
) -> Result<Answer, CliError> {
    let mut voter = remote.open(address).await?;
    loop {
        match voter.call(&["STANDFAST", "FORGET", retired]).await? {
            Ok(_) => return Ok(Answer::Forgot),
            Err(refusal) if refusal == Refusal::NothingToForget.to_string() => {
                return Ok(Answer::Unknown);
            }
            Err(refusal) if refusal.starts_with("ERR unknown command") => {
                let cause =
                    "a stock Sentinel forgets only by SENTINEL RESET: send it that yourself";
                return Err(CliError::Failed(format!("{address}: {cause}")));
            }
            Err(refusal) if Instant::now() >= deadline => {
                return Ok(Answer::Objection(
                    refusal.trim_start_matches("ERR ").to_owned(),
                ));
            }
            Err(_) => sleep(POLL_INTERVAL).await,
        }
    }
}
