//! `standfast reload`: SIGHUP, with an answer.

use super::target::PortArgs;
use super::{CliError, say};

#[derive(clap::Args)]
pub(in crate::cli) struct ReloadArgs {
    #[command(flatten)]
    target: PortArgs,
}

impl ReloadArgs {
    pub async fn run(&self) -> Result<(), CliError> {
        match self.target.connect().await?.command(&["RELOAD"]).await {
            Ok(_) => say("configuration reloaded"),
            Err(CliError::Failed(cause)) => Err(CliError::Failed(format!(
                "reload refused, the old configuration stays: {cause}"
            ))),
            Err(failure) => Err(failure),
        }
    }
}
