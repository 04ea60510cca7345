//! `standfast switchover`: moves the master, shows each step, and waits for the end.

mod progress;

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::target::{PortArgs, RemotePort, which_master};
use super::{CliError, say};
use crate::config::{Address, REDIS_PORT};
use crate::engine::Refusal;
use crate::net;
use crate::status::{MasterStatus, Status};
use progress::Ending;

/// How long `--from` waits before it looks again at a master that someone else is moving.
const RETRY_PAUSE: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub(in crate::cli) struct SwitchoverArgs {
    /// The replica to promote [default: the one that a failover would choose]
    #[arg(long, value_name = "NODE", value_parser = node_address)]
    to: Option<Address>,
    /// Move the master only if it is this node, and succeed at once if that is a replica
    #[arg(long, value_name = "NODE", value_parser = node_address)]
    from: Option<Address>,
    /// The master's name, if there are several
    #[arg(long, value_name = "NAME")]
    master: Option<String>,
    /// Go ahead even if the master does not answer, losing what it has not replicated, or if the
    /// other nodes are too old for the new one. With --to, name that node when there is no master, whatever it lacks
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    target: PortArgs,
}

fn node_address(text: &str) -> Result<Address, String> {
    Address::parse_or_port(text, REDIS_PORT)
}

impl SwitchoverArgs {
    pub async fn run(&self) -> Result<(), CliError> {
        let mut remote = self.target.connect().await?;
        let status = remote.status_of(self.master.as_deref()).await?;
        match (&self.from, &status.masters[..]) {
            (Some(from), _) if self.to.as_ref() == Some(from) => {
                Err(CliError::Usage("--from and --to name the same node".into()))
            }
            (Some(from), masters) => {
                require_node(masters, from).await?;
                for master in masters {
                    self.vacate(&remote, &status, master, from).await?;
                }
                Ok(())
            }
            (None, [master]) => {
                let mut voter = voter(&remote, &status, master).await?;
                let before = voter.master(&master.name).await?;
                let ending = self.attempt(&mut voter, &before).await?;
                say(self.judge(&before, ending)?)
            }
            (None, _) => Err(which_master(&status)),
        }
    }

    /// Hooks on several hosts may run at once, so another's failover is waited out.
    async fn vacate(
        &self,
        remote: &RemotePort,
        status: &Status,
        master: &MasterStatus,
        from: &Address,
    ) -> Result<(), CliError> {
        if !net::is_same_node(from, &master.node.address).await {
            return say(elsewhere(master, from).await);
        }
        let mut voter = voter(remote, status, master).await?;
        let deadline = Instant::now() + Duration::from_millis(master.settings.failover_timeout_ms);
        loop {
            let before = voter.master(&master.name).await?;
            if !net::is_same_node(from, &before.node.address).await {
                return say(elsewhere(&before, from).await);
            }
            match self.attempt(&mut voter, &before).await? {
                ending if ending.has_met_another() && Instant::now() < deadline => {
                    sleep(RETRY_PAUSE).await;
                }
                ending => return say(self.judge(&before, ending)?),
            }
        }
    }

    async fn attempt(
        &self,
        voter: &mut RemotePort,
        before: &MasterStatus,
    ) -> Result<Ending, CliError> {
        let (old, link) = (&before.node.address, &before.node.link);
        let overrules = self.overrules_voters(before);
        if self.to.as_ref() == Some(old) && !overrules && link.sdown_ms.is_none() {
            return Ok(Ending::Needless);
        }
        if !self.force && !link.is_up() {
            let cause = format!("{old} does not answer, so writes could be lost: add --force");
            return Err(CliError::Failed(cause));
        }
        let events = voter.subscribe().await?;
        let to = (self.to.as_ref()).map(|to| (to.host(), to.port().to_string()));
        let mut words = Vec::new();
        words.extend((!self.force).then_some("COORDINATED"));
        words.extend(to.iter().flat_map(|(host, port)| ["TO", host, port]));
        words.extend(overrules.then_some("FORCE"));
        match self.request(voter, before, &words).await? {
            Ok(_) => progress::follow(voter, events, before, overrules).await,
            Err(refusal) if refusal == Refusal::InProgress.to_string() => Ok(Ending::InProgress),
            Err(refusal) => Err(CliError::Failed(refusal)),
        }
    }

    /// With `--from`, the voter itself checks that the master has not moved since we looked.
    async fn request(
        &self,
        voter: &mut RemotePort,
        before: &MasterStatus,
        options: &[&str],
    ) -> Result<Result<(), String>, CliError> {
        let (command, old) = (["SENTINEL", "FAILOVER", &before.name], &before.node.address);
        let from = ["FROM", old.host(), &old.port().to_string()];
        let from = if self.from.is_some() { &from[..] } else { &[] };
        let answer = voter.call(&[&command, from, options].concat()).await?;
        Ok(answer.map(drop))
    }

    /// What to say of a switchover that has succeeded.
    fn judge(&self, before: &MasterStatus, ending: Ending) -> Result<String, CliError> {
        let (name, old) = (&before.name, &before.node.address);
        let cause = match ending {
            Ending::Needless => return Ok(format!("{name}: {old} is the master already")),
            Ending::InProgress => Refusal::InProgress.to_string(),
            Ending::Overdue => "the switchover has not ended: see `standfast status`".to_owned(),
            Ending::Ended { after, verdict } => {
                let new = &after.node.address;
                let is_wanted = self.to.as_ref().is_none_or(|to| to == new);
                let stays =
                    self.overrules_voters(before) && after.config_epoch > before.config_epoch;
                if is_wanted && new == old && stays {
                    return Ok(format!("{name}: {old} is the master again"));
                } else if !is_wanted || new == old {
                    format!("the switchover failed, and the master is {new}")
                } else if let Some(flaw) = verdict.flaw() {
                    format!("the master moved from {old} to {new}, but {flaw}")
                } else {
                    return Ok(format!("{name}: the master moved from {old} to {new}"));
                }
            }
        };
        Err(CliError::Failed(cause))
    }

    /// Whether the named node is to be promoted whatever the voters hold against it.
    fn overrules_voters(&self, master: &MasterStatus) -> bool {
        let Some(to) = self.to.as_ref().filter(|_| self.force) else {
            return false;
        };
        let mut replicas = master.replicas.iter();
        master.outage.is_some() || replicas.any(|it| it.address == *to && it.holds_only_copy)
    }
}

/// An observer cannot lead, so one of its voters is asked in its place.
async fn voter(
    remote: &RemotePort,
    status: &Status,
    master: &MasterStatus,
) -> Result<RemotePort, CliError> {
    if !status.observer {
        return remote.open(&remote.address).await;
    }
    let mut voters = master.peers.iter();
    match voters.find(|voter| voter.link.connected && voter.standfast == Some(true)) {
        Some(voter) => remote.open(&voter.address).await,
        None => Err(CliError::Failed(
            "this observer reaches no standfast voter".to_owned(),
        )),
    }
}

/// A script goes on to stop the node that it meant, which may be the master. So a misspelt one must fail.
async fn require_node(masters: &[MasterStatus], from: &Address) -> Result<(), CliError> {
    let mut known = Vec::new();
    for node in masters.iter().flat_map(MasterStatus::nodes) {
        if net::is_same_node(from, &node.address).await {
            return Ok(());
        }
        known.push(node.address.to_string());
    }
    Err(CliError::Failed(format!(
        "{from} is none of the nodes, which are {}",
        known.join(", ")
    )))
}

/// Says why there is nothing to do.
async fn elsewhere(master: &MasterStatus, from: &Address) -> String {
    let mut role = "is not one of its nodes";
    for replica in &master.replicas {
        if net::is_same_node(from, &replica.address).await {
            role = "is a replica";
        }
    }
    let (name, address) = (&master.name, &master.node.address);
    format!("{name}: nothing to do, since the master is {address} and {from} {role}")
}
