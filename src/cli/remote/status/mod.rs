//! `standfast status`: each master's nodes and voters, as one proxy sees them.

mod look;
mod tables;
mod wait;

use std::process::ExitCode;
use std::time::Duration;

use super::target::Target;
use super::{Failure, execute, say, say_json};
use crate::config::parse_duration;
use look::{Look, first_problem};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Only this master
    #[arg(long, value_name = "NAME")]
    master: Option<String>,
    /// Return as soon as all is well, and at the latest after this long
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    wait: Option<Duration>,
    /// Print the same JSON as /status
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

impl Args {
    pub fn run(self) -> ExitCode {
        execute(self.report())
    }

    async fn report(&self) -> Result<(), Failure> {
        let (target, master) = (&self.target, self.master.as_deref());
        let (look, awaited) = match self.wait {
            Some(limit) => wait::until_well(target, master, limit).await?,
            None => (
                Look::take(&mut target.connect().await?, master).await?,
                None,
            ),
        };
        self.print(&look)?;
        let masters = look.status.masters.iter();
        let troubled = masters.filter(|it| first_problem(it).is_some());
        let names: Vec<&str> = troubled.map(|master| master.name.as_str()).collect();
        let cause = match names[..] {
            [] => awaited,
            _ => Some(format!("{} needs attention", names.join(", "))),
        };
        cause.map_or(Ok(()), |cause| Err(Failure::Failed(cause)))
    }

    fn print(&self, Look { asked, status }: &Look) -> Result<(), Failure> {
        if self.json {
            return say_json(status);
        }
        let describe = |master| tables::describe(status, master, asked);
        let masters: Vec<String> = status.masters.iter().map(describe).collect();
        say(masters.join("\n\n"))
    }
}
