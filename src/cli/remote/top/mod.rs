//! `standfast top`: the commands, keys and apps that load a master.

mod screen;

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};

use self::screen::Observation;
use super::target::{PortArgs, RemotePort};
use super::{CliError, say, say_json};
use crate::config::parse_duration;
use crate::status::Status;
use crate::top::{Load, Measure, Ranking, Survey};

/// A proxy stops sampling if nobody has looked for three times as long.
const PERIOD: Duration = Duration::from_secs(1);
/// Without `--for` and without a terminal.
const DEFAULT_LENGTH: Duration = Duration::from_secs(5);
const ROWS_MAX: usize = 10;
/// Moves the cursor to the top left corner, and clears the screen.
const CLEAR: &str = "\x1b[H\x1b[2J";

#[derive(clap::Args)]
pub(in crate::cli) struct TopArgs {
    /// Watch for this long, and print once [default: refresh in a terminal, otherwise 5s]
    #[arg(long = "for", value_name = "DURATION", value_parser = parse_duration)]
    length: Option<Duration>,
    /// Only this master's
    #[arg(long, value_name = "NAME")]
    master: Option<String>,
    /// Add up every proxy of the fleet. It needs a full login on a voter.
    #[arg(long)]
    all: bool,
    /// What to rank by
    #[arg(long, value_enum, default_value = "requests")]
    by: Measure,
    /// Print {"masters": [...]}
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: PortArgs,
}

impl TopArgs {
    pub async fn run(&self) -> Result<(), CliError> {
        let mut remote = self.target.connect().await?;
        let status = remote.status_of(self.master.as_deref()).await?;
        if self.all && status.observer {
            remote = open_voter(&remote, &status).await?;
        }
        let mut watch = Watch {
            remote,
            masters: status.masters.into_iter().map(|it| it.name).collect(),
            viewer: fastrand::u32(..).to_string(),
            scope: if self.all { "FLEET" } else { "OWN" },
            looked_at: Instant::now(),
        };
        watch.look().await?;
        if self.length.is_some() || self.json || !io::stdout().is_terminal() {
            let seen = watch.observe(self.length.unwrap_or(DEFAULT_LENGTH)).await?;
            return match self.json {
                true => say_json(
                    &json!({ "masters": Vec::from_iter(seen.iter().map(|it| self.to_json(it))) }),
                ),
                false => say(screen::describe(&seen, self.by, ROWS_MAX)),
            };
        }
        loop {
            let seen = watch.observe(PERIOD).await?;
            let size = rustix::termios::tcgetwinsize(io::stdout())
                .ok()
                .filter(|it| it.ws_row > 0);
            let height = size.map_or(usize::MAX, |it| usize::from(it.ws_row) - 1);
            write!(io::stdout(), "{CLEAR}").map_err(CliError::Output)?;
            say(screen::fit(&seen, self.by, ROWS_MAX, height))?;
        }
    }

    fn to_json(&self, seen: &Observation) -> Value {
        let figures = |load: &Load| json!({ "requests": load.requests, "bytes": load.bytes, "waited_us": load.waited_us });
        let rows = |ranking: &Ranking, are_keys: bool| {
            let row = |(name, load): (&str, &Load)| {
                let mut row = figures(load);
                row["name"] = name.into();
                if are_keys {
                    row["cache"] = screen::cache_advice(load).into();
                }
                row
            };
            Vec::from_iter(ranking.leaders(self.by, ROWS_MAX).into_iter().map(row))
        };
        let Survey {
            report,
            asked,
            answered,
        } = &seen.survey;
        json!({
            "name": seen.master,
            "seconds": seen.length.as_secs_f64(),
            "proxies": answered,
            "proxies_missing": asked.saturating_sub(*answered),
            "total": figures(&report.total),
            "commands": rows(&report.commands, false),
            "keys": rows(&report.keys, true),
            "prefixes": rows(&report.prefixes, true),
            "apps": rows(&report.apps, false),
            "slowest": report.slowest,
            "largest": report.largest,
        })
    }
}

/// Only a voter knows the fleet.
async fn open_voter(observer: &RemotePort, status: &Status) -> Result<RemotePort, CliError> {
    let mut opened = Err(CliError::Failed(
        "--all needs a voter, and this observer knows of none".to_owned(),
    ));
    let peers = status.masters.iter().flat_map(|master| &master.peers);
    for voter in peers.filter(|it| it.standfast == Some(true)) {
        opened = observer.open(&voter.address).await;
        if opened.is_ok() {
            break;
        }
    }
    opened
}

struct Watch {
    remote: RemotePort,
    masters: Vec<String>,
    viewer: String,
    scope: &'static str,
    looked_at: Instant,
}

impl Watch {
    /// Each master's requests since the last look.
    async fn look(&mut self) -> Result<Vec<Survey>, CliError> {
        self.looked_at = Instant::now();
        let mut surveys = Vec::new();
        for master in &self.masters {
            surveys.push(
                self.remote
                    .fetch(&["TOP", master, &self.viewer, self.scope])
                    .await?,
            );
        }
        Ok(surveys)
    }

    /// The same for the `length` that begins with the last look.
    async fn observe(&mut self, length: Duration) -> Result<Vec<Observation>, CliError> {
        let (began_at, mut sums) = (self.looked_at, Vec::<Survey>::new());
        while sums.is_empty() && !self.masters.is_empty() || self.looked_at < began_at + length {
            sleep_until((self.looked_at + PERIOD).min(began_at + length)).await;
            let mut surveys = self.look().await?;
            for (survey, earlier) in surveys.iter_mut().zip(&sums) {
                survey.report.merge(&earlier.report);
                (survey.asked, survey.answered) = (
                    survey.asked.max(earlier.asked),
                    survey.answered.min(earlier.answered),
                );
            }
            sums = surveys;
        }
        let length = self.looked_at - began_at;
        let observation = |(master, survey)| Observation {
            master,
            length,
            survey,
        };
        Ok(self
            .masters
            .iter()
            .cloned()
            .zip(sums)
            .map(observation)
            .collect())
    }
}
