//! `standfast clients`: the apps that are connected to one proxy.

use std::time::Duration;

use humantime::format_duration;

use super::target::{PortArgs, RemotePort};
use super::{CliError, say, say_json, table};
use crate::apps::{APPS_PER_REPLY, App, ConnectionKind, WaitingFor};

#[derive(clap::Args)]
pub(in crate::cli) struct ClientsArgs {
    /// Only this master's
    #[arg(long, value_name = "NAME", conflicts_with = "kill")]
    master: Option<String>,
    /// Close the client that the list shows with this address
    #[arg(long, value_name = "ADDRESS")]
    kill: Option<String>,
    /// Print {"clients": [...]}
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: PortArgs,
}

impl ClientsArgs {
    pub async fn run(&self) -> Result<(), CliError> {
        let mut remote = self.target.connect().await?;
        let apps = match &self.kill {
            Some(address) => kill(&mut remote, address).await?,
            None => self.list(&mut remote).await?,
        };
        match &self.kill {
            _ if self.json => say_json(&serde_json::json!({ "clients": apps })),
            Some(address) => say(format!("closed {address}")),
            None => say(describe(&apps)),
        }
    }

    async fn list(&self, remote: &mut RemotePort) -> Result<Vec<App>, CliError> {
        if self.master.is_some() {
            remote.status_of(self.master.as_deref()).await?;
        }
        let (mut apps, mut after) = (Vec::new(), 0);
        loop {
            let page: Vec<App> = remote.fetch(&["CLIENTS", &after.to_string()]).await?;
            // Where clients come and go, there is always one more.
            let is_last = page.len() < APPS_PER_REPLY;
            after = page.last().map_or(after, |app| app.id);
            let is_wanted = |app: &App| self.master.as_ref().is_none_or(|name| *name == app.master);
            apps.extend(page.into_iter().filter(is_wanted));
            if is_last {
                return Ok(apps);
            }
        }
    }
}

async fn kill(remote: &mut RemotePort, address: &str) -> Result<Vec<App>, CliError> {
    let closed: Vec<App> = remote.fetch(&["KILL", address]).await?;
    match closed[..] {
        [] => Err(CliError::Failed(format!(
            "no client of this proxy has the address {address}"
        ))),
        _ => Ok(closed),
    }
}

fn describe(apps: &[App]) -> String {
    let header = [
        "ADDRESS",
        "MASTER",
        "NAME",
        "LIBRARY",
        "USER",
        "DB",
        "CONNECTION",
        "AGE",
        "IDLE",
        "REQUESTS",
        "LAST COMMAND",
        "WAITING FOR",
    ];
    table(header, apps.iter().map(row))
}

fn row(app: &App) -> [String; 12] {
    let seconds = |count| {
        format_duration(Duration::from_secs(count))
            .to_string()
            .replace(' ', "")
    };
    let library = format!("{} {}", app.library, app.library_version);
    let connection = match app.connection {
        ConnectionKind::Shared => "shared",
        ConnectionKind::Leased => "leased",
        ConnectionKind::Pinned => "pinned",
    };
    let cells: [&str; 12] = [
        &app.address,
        &app.master,
        &app.name,
        library.trim(),
        &app.user,
        &app.database.to_string(),
        connection,
        &seconds(app.age_seconds),
        &seconds(app.idle_seconds),
        &app.requests.to_string(),
        app.last_command.as_deref().unwrap_or_default(),
        app.waiting_for.map_or("", wait),
    ];
    cells.map(|cell| if cell.is_empty() { "-" } else { cell }.to_owned())
}

fn wait(wait: WaitingFor) -> &'static str {
    match wait {
        WaitingFor::Master => "a master",
        WaitingFor::Connection => "a connection to Redis",
        WaitingFor::Reply => "a reply",
        WaitingFor::BlockingCommand => "a blocking command",
        WaitingFor::Replicas => "replicas to confirm",
        WaitingFor::SlowReader => "itself to read",
        WaitingFor::Exec => "its transaction's EXEC",
        WaitingFor::Messages => "messages",
    }
}
