//! `standfast forget`: removes a retired voter from every other one, so that it stops counting
//! toward the majority.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::target::{PortArgs, RemotePort};
use super::{CliError, say};
use crate::config::{Address, SENTINEL_PORT};
use crate::engine::Refusal;
use crate::status::{PeerStatus, Status};

/// The status is a moment old, so it can show a voter that was just stopped as answering.
const STOP_PATIENCE: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub(in crate::cli) struct ForgetArgs {
    /// The voter's address, or its id as `standfast status` shows it
    voter: String,
    #[command(flatten)]
    target: PortArgs,
}

impl ForgetArgs {
    pub async fn run(&self) -> Result<(), CliError> {
        let mut remote = self.target.connect().await?;
        let status = self.status_after_stop(&mut remote).await?;
        let peers = status.masters.iter().flat_map(|master| &master.peers);
        let peers: BTreeMap<_, _> = peers.map(|peer| (&peer.address, peer)).collect();
        let (named, others): (Vec<_>, Vec<_>) = peers.into_values().partition(|it| self.names(it));
        let retired = self.retired(&named)?;

        let own = (!status.observer).then_some(&remote.address);
        let (mut forgot, mut missed) = (0, 0);
        for address in own.into_iter().chain(others.iter().map(|it| &it.address)) {
            match tell(&remote, address, &retired).await {
                Ok(true) => {
                    forgot += 1;
                    say(format!("{address}: forgot {retired}"))?;
                }
                Ok(false) => say(format!("{address}: did not know {retired}"))?,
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

    async fn status_after_stop(&self, remote: &mut RemotePort) -> Result<Status, CliError> {
        let deadline = Instant::now() + STOP_PATIENCE;
        loop {
            let status = remote.status().await?;
            let is_running = (status.masters.iter().flat_map(|master| &master.peers))
                .any(|peer| self.names(peer) && peer.link.is_up());
            if !is_running || Instant::now() >= deadline {
                return Ok(status);
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    fn names(&self, peer: &PeerStatus) -> bool {
        let address = Address::parse_or_port(&self.voter, SENTINEL_PORT);
        address.as_ref() == Ok(&peer.address)
            || (!self.voter.is_empty() && peer.id.starts_with(&self.voter))
    }

    /// How to name the voter to the others. They may know one that this proxy has forgotten.
    fn retired(&self, named: &[&PeerStatus]) -> Result<String, CliError> {
        let voter = &self.voter;
        match named {
            [] => Ok(voter.clone()),
            [peer] if peer.link.is_up() => Err(CliError::Failed(format!(
                "{voter} still answers, and would rejoin at once: stop it first"
            ))),
            [peer] => Ok(peer.id.clone()),
            _ => Err(CliError::Usage(format!(
                "several ids begin with {voter}: give more of it"
            ))),
        }
    }
}

/// Returns whether the voter at `address` knew the retired one.
async fn tell(remote: &RemotePort, address: &Address, retired: &str) -> Result<bool, CliError> {
    let mut voter = remote.open(address).await?;
    let cause = match voter.call(&["STANDFAST", "FORGET", retired]).await? {
        Ok(_) => return Ok(true),
        Err(refusal) if refusal == Refusal::NoSuchVoter.to_string() => return Ok(false),
        Err(refusal) if refusal.starts_with("ERR unknown command") => {
            "a stock Sentinel forgets only by SENTINEL RESET: send it that yourself".to_owned()
        }
        Err(refusal) => refusal,
    };
    Err(CliError::Failed(format!("{address}: {cause}")))
}
