//! `standfast pause` and `resume`: tell every voter, and say which of them obey.

use std::time::Duration;

use serde::Serialize;

use super::target::{PortArgs, RemotePort};
use super::{CliError, say, say_json};
use crate::config::{Address, parse_duration};
use crate::status::MasterStatus;

#[derive(clap::Args)]
pub(in crate::cli) struct PauseArgs {
    /// When the pause ends by itself, up to 24h
    #[arg(long = "for", value_name = "DURATION", default_value = "10m", value_parser = length)]
    length: Duration,
    #[command(flatten)]
    scope: ResumeArgs,
}

#[derive(clap::Args)]
pub(in crate::cli) struct ResumeArgs {
    /// Only this master
    #[arg(long, value_name = "NAME")]
    master: Option<String>,
    /// Print {"voters": [...]}
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: PortArgs,
}

#[derive(Serialize)]
struct VoterAnswer {
    master: String,
    voter: Address,
    outcome: Obedience,
    detail: String,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Obedience {
    Obeys,
    CannotObey,
    NotTold,
}

fn length(text: &str) -> Result<Duration, String> {
    let length = Some(parse_duration(text)?).filter(|length| length.as_millis() > 0);
    length.ok_or_else(|| "to end a pause, use `standfast resume`".to_owned())
}

impl PauseArgs {
    pub async fn run(&self) -> Result<(), CliError> {
        self.scope.tell_all(Some(self.length)).await
    }
}

impl ResumeArgs {
    pub async fn run(&self) -> Result<(), CliError> {
        self.tell_all(None).await
    }

    /// `pause` is `None` to resume.
    async fn tell_all(&self, pause: Option<Duration>) -> Result<(), CliError> {
        let mut remote = self.target.connect().await?;
        let status = remote.status_of(self.master.as_deref()).await?;
        let own = (!status.observer).then_some(&remote.address);
        let (mut all, mut shortfall) = (Vec::new(), None);
        for master in &status.masters {
            let mut told = Vec::new();
            let peers = master.peers.iter().map(|peer| &peer.address);
            for voter in own.into_iter().chain(peers) {
                told.push(tell(&remote, voter, &master.name, pause).await);
            }
            shortfall = shortfall.or(judge(master, &told, pause.is_some()));
            all.extend(told);
        }
        if self.json {
            say_json(&serde_json::json!({ "voters": all }))?;
        } else {
            for it in all {
                say(format!("{}: {}: {}", it.master, it.voter, it.detail))?;
            }
        }
        shortfall.map_or(Ok(()), |cause| Err(CliError::Failed(cause)))
    }
}

async fn tell(
    remote: &RemotePort,
    voter: &Address,
    master: &str,
    pause: Option<Duration>,
) -> VoterAnswer {
    let milliseconds = pause.map(|length| length.as_millis().to_string());
    let words = match &milliseconds {
        Some(milliseconds) => vec!["STANDFAST", "PAUSE", master, milliseconds],
        None => vec!["STANDFAST", "RESUME", master],
    };
    let reply = async { remote.open(voter).await?.call(&words).await };
    let (outcome, detail) = match (reply.await, pause) {
        (Ok(Ok(_)), Some(length)) => (
            Obedience::Obeys,
            format!("paused for {}", humantime::format_duration(length)),
        ),
        (Ok(Ok(_)), None) => (Obedience::Obeys, "resumed".to_owned()),
        (Ok(Err(refusal)), _) if refusal.starts_with("ERR unknown command") => (
            Obedience::CannotObey,
            "a stock Sentinel knows of no pause, and cannot obey one".to_owned(),
        ),
        (Ok(Err(refusal)), _) => (Obedience::NotTold, refusal),
        (Err(failure), _) => (
            Obedience::NotTold,
            format!("{failure}; it learns of this from any voter that it reaches"),
        ),
    };
    VoterAnswer {
        master: master.to_owned(),
        voter: voter.clone(),
        outcome,
        detail,
    }
}

/// Why the command cannot be relied on. Voters that were not told matter only if they could act
/// without hearing from one that was.
fn judge(master: &MasterStatus, told: &[VoterAnswer], is_pause: bool) -> Option<String> {
    let count = |outcome| told.iter().filter(|it| it.outcome == outcome).count();
    let (name, obeying) = (&master.name, count(Obedience::Obeys));
    if is_pause && count(Obedience::CannotObey) > 0 {
        Some(format!(
            "{name} is only partly paused: a voter that cannot obey still repairs roles, and may fail over"
        ))
    } else if count(Obedience::NotTold) > 0
        && (obeying == 0 || master.voters - obeying.min(master.voters) >= master.votes_needed)
    {
        Some(format!(
            "only {obeying} of the {} voters of {name} were told",
            master.voters
        ))
    } else {
        None
    }
}
