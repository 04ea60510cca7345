//! `standfast events`: what has happened lately, and then each event as it happens.

use super::target::PortArgs;
use super::{CliError, say, say_json};
use crate::status::Event;

#[derive(clap::Args)]
pub(in crate::cli) struct EventsArgs {
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
    /// Print the recent events and exit
    #[arg(long)]
    no_follow: bool,
    #[command(flatten)]
    target: PortArgs,
}

impl EventsArgs {
    pub async fn run(&self) -> Result<(), CliError> {
        let mut remote = self.target.connect().await?;
        // First, so that no event falls between the recent ones and the live ones.
        let mut live = remote.subscribe().await?;
        let recent: Vec<Event> = remote.fetch(&["EVENTS"]).await?;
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

    fn print(&self, event: &Event) -> Result<(), CliError> {
        if self.json {
            say_json(event)
        } else {
            say(line(event))
        }
    }
}

pub(super) fn line(event: &Event) -> String {
    let detail = event.detail.as_ref().map(|detail| format!(" ({detail})"));
    let (time, detail) = (event.timestamp(), detail.unwrap_or_default());
    format!("{time} {} {}{detail}", event.name, event.payload)
}
