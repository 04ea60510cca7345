//! `standfast events`: what has happened lately, and then each event as it happens.

use std::process::ExitCode;
use std::time::{Duration, UNIX_EPOCH};

use super::target::Target;
use super::{Failure, execute, say, say_json};
use crate::status::Event;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
    /// Print the recent events and exit
    #[arg(long)]
    no_follow: bool,
    #[command(flatten)]
    target: Target,
}

impl Args {
    pub fn run(self) -> ExitCode {
        execute(self.stream())
    }

    async fn stream(&self) -> Result<(), Failure> {
        let mut remote = self.target.connect().await?;
        // First, so that no event falls between the recent ones and the live ones.
        let mut live = remote.subscribe().await?;
        let recent = remote.recent_events().await?;
        recent.iter().try_for_each(|event| self.print(event))?;
        if self.no_follow {
            return Ok(());
        }
        let printed = recent.last().map_or(0, |event| event.sequence);
        loop {
            let event = live.next().await?;
            if event.sequence > printed {
                self.print(&event)?;
            }
        }
    }

    fn print(&self, event: &Event) -> Result<(), Failure> {
        if self.json {
            say_json(event)
        } else {
            say(line(event))
        }
    }
}

pub(super) fn line(event: &Event) -> String {
    let time = UNIX_EPOCH + Duration::from_millis(event.unix_ms);
    let time = humantime::format_rfc3339_millis(time);
    let detail = event.detail.as_ref().map(|detail| format!(" ({detail})"));
    format!(
        "{time} {} {}{}",
        event.name,
        event.payload,
        detail.unwrap_or_default()
    )
}
