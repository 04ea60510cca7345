//! `standfast upgrade`: has the running proxy hand its clients to a new process.

use std::time::Duration;

use super::say;
use super::target::PortArgs;
use crate::cli::error::CliError;
use crate::sentinel::Upgraded;

/// Longer than the proxy waits for the new process and for a quiet moment together.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub(in crate::cli) struct UpgradeArgs {
    #[command(flatten)]
    target: PortArgs,
}

impl UpgradeArgs {
    pub async fn run(&self) -> Result<(), CliError> {
        let mut remote = self.target.connect().await?;
        remote.set_patience(PATIENCE);
        let upgraded: Upgraded =
            remote
                .fetch(&["UPGRADE"])
                .await
                .map_err(|failure| match failure {
                    CliError::Failed(cause) => CliError::Failed(format!(
                        "upgrade called off, the old process goes on: {cause}"
                    )),
                    other => other,
                })?;
        let Upgraded {
            version,
            clients_kept,
            tls_clients_closed,
        } = upgraded;
        say(format!(
            "standfast {version} serves. Clients kept: {clients_kept}. TLS clients closed: {tls_clients_closed}."
        ))
    }
}
