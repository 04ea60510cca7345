//! `standfast check`: tries now, without changing anything, what a failover will need later.
//!
//! It reads and judges replies with the engine's types, but runs no engine. An engine is slow to
//! complain, and says nothing of replication until voters have confirmed its master. A check must
//! answer at once, also before the first voter has been started.

mod checklist;
mod host;
mod nodes;
mod replication;
mod rights;
mod voters;

use std::process::ExitCode;

use clap::Args;

use super::error::CliError;
use crate::config::{Config, Flags};
use crate::threads::runtime;
use checklist::Checklist;

#[derive(Args)]
#[command(
    after_help = "Exits with 0 if there is no error, 1 if there is, and 2 if the configuration is invalid."
)]
pub(super) struct CheckArgs {
    /// Check only the configuration and the files that it names
    #[arg(long)]
    offline: bool,
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    flags: Flags,
}

impl CheckArgs {
    pub fn run(self) -> Result<ExitCode, CliError> {
        let mut report = Checklist::default();
        let code = match self.flags.load() {
            Ok((config, warnings)) => {
                host::check_files(&config, &warnings, &mut report);
                if !self.offline {
                    runtime()?.block_on(check_network(&config, &mut report));
                }
                ExitCode::from(u8::from(report.has_error()))
            }
            Err(error) => {
                report.error("config", &error, "Correct it, and check again.");
                CliError::from(error).exit_code()
            }
        };
        report.print(self.json)?;
        Ok(code)
    }
}

async fn check_network(config: &Config, report: &mut Checklist) {
    let running = voters::is_running(&config.sentinel).await;
    if !running {
        host::check_listeners(config, report);
    }
    for master in &config.masters {
        let node = nodes::check(master, config.sentinel.role, report).await;
        voters::check(&config.sentinel, master, running, node, report).await;
        if running {
            let known = voters::known_findings(&config.sentinel, &master.name).await;
            (known.into_iter().flatten()).for_each(|it| report.finding(&master.name, it));
        }
    }
}
