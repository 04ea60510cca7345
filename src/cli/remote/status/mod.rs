//! `standfast status`: each master's nodes and voters, as one proxy sees them.

mod tables;
mod wait;

use std::time::Duration;

use super::target::PortArgs;
use super::{CliError, say, say_json};
use crate::config::parse_duration;
use crate::status::{Fleet, first_problem};

#[derive(clap::Args)]
pub(in crate::cli) struct StatusArgs {
    /// Only this master
    #[arg(long, value_name = "NAME")]
    master: Option<String>,
    /// Return as soon as all is well, and at the latest after this long
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    wait: Option<Duration>,
    /// List every proxy, however many are alike
    #[arg(long)]
    all: bool,
    /// Print the same JSON as /status
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: PortArgs,
}

impl StatusArgs {
    pub async fn run(&self) -> Result<(), CliError> {
        let (target, master) = (&self.target, self.master.as_deref());
        let asked = target.address()?;
        let (mut status, awaited) = match self.wait {
            Some(limit) => wait::until_well(target, master, limit).await?,
            None => (target.connect().await?.status_of(master).await?, None),
        };
        if self.all {
            let mut remote = target.connect().await?;
            for master in &mut status.masters {
                let proxies = remote.fetch(&["PROXIES", &master.name]).await?;
                master.fleet = Fleet {
                    proxies,
                    ..Fleet::default()
                };
            }
        }
        if self.json {
            say_json(&status)?;
        } else if status.masters.is_empty() {
            say("No master is watched.")?;
        } else {
            let describe = |master| tables::describe(&status, master, &asked);
            say(Vec::from_iter(status.masters.iter().map(describe)).join("\n\n"))?;
        }
        let masters = status.masters.iter();
        let troubled = masters.filter(|it| first_problem(it).is_some());
        let names: Vec<&str> = troubled.map(|master| master.name.as_str()).collect();
        let cause = match names[..] {
            [] => awaited,
            _ => Some(format!("{} needs attention", names.join(", "))),
        };
        cause.map_or(Ok(()), |cause| Err(CliError::Failed(cause)))
    }
}
