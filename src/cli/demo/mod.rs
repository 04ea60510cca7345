//! `standfast demo`: a real failover of real processes, told as it happens.

mod cluster;
mod timeline;
mod writer;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::Args;
use tokio::signal::unix::{SignalKind, signal};

use super::error::CliError;
use super::run::StopSignals;
use crate::threads::runtime;
use cluster::Cluster;
use timeline::Timeline;
use writer::{Tally, Writer};

/// How long the client writes before the kill, and again after the recovery.
const STEADY_LOAD: Duration = Duration::from_secs(1);
/// What a shell reports for a program that SIGINT ended.
const INTERRUPTED: u8 = 130;

/// Unlike `println!`, fails instead of panicking if nobody reads, so that the children are stopped.
macro_rules! say {
    ($($format:tt)*) => { writeln!(io::stdout(), $($format)*) };
}

#[derive(Args)]
pub(super) struct DemoArgs {
    /// Stay up afterwards, until Ctrl-C
    #[arg(long)]
    keep: bool,
    /// The Redis or Valkey server to run [default: redis-server or valkey-server on the PATH]
    #[arg(long, env = "STANDFAST_SERVER", value_name = "BINARY")]
    server: Option<PathBuf>,
}

impl DemoArgs {
    pub fn run(self) -> Result<ExitCode, CliError> {
        Ok(runtime()?.block_on(self.until_signal())?)
    }

    async fn until_signal(self) -> io::Result<ExitCode> {
        let mut stops = StopSignals::install()?;
        let mut hangups = signal(SignalKind::hangup())?;
        // Dropping the show drops its cluster, which kills every process.
        tokio::select! {
            biased;
            () = stops.next() => Ok(ExitCode::from(INTERRUPTED)),
            _ = hangups.recv() => Ok(ExitCode::from(INTERRUPTED)),
            shown = self.show() => shown.map(|()| ExitCode::SUCCESS),
        }
    }

    async fn show(self) -> io::Result<()> {
        let server = self.server.map_or_else(cluster::find_server, Ok)?;
        say!(
            "Starting three {} nodes and three proxies on loopback.",
            server.display()
        )?;
        let mut cluster = Cluster::start(server).await?;
        describe(&cluster)?;
        let report = fail_over(&mut cluster).await?;
        summarise(&report)?;
        if self.keep {
            invite(&cluster)?;
            std::future::pending::<()>().await;
        }
        Ok(())
    }
}

fn describe(cluster: &Cluster) -> io::Result<()> {
    say!()?;
    for (node, role) in cluster.nodes.iter().zip(["master", "replica", "replica"]) {
        say!("  {}  {}  {role}", node.name, node.address)?;
    }
    for proxy in &cluster.proxies {
        say!("  {}  {}  voter", proxy.name, proxy.app)?;
    }
    say!("\nApart from these addresses, every setting has its default.")?;
    say!("A client writes through proxy 1, over one connection, and never reconnects or retries.\n")
}

async fn fail_over(cluster: &mut Cluster) -> io::Result<Tally> {
    let writer = Writer::start(&cluster.proxies[0].app).await?;
    tokio::time::sleep(STEADY_LOAD).await;
    let timeline = Timeline::follow(cluster).await?;
    timeline.note("Killing the master, redis A, with SIGKILL.")?;
    cluster.kill_first_node()?;
    let master = cluster.wait_for_new_master().await?;
    writer.wait_for_progress().await?;
    timeline.note(&format!(
        "The client is writing to {master}, on the same connection."
    ))?;
    tokio::time::sleep(STEADY_LOAD).await;
    timeline.note("Starting redis A again. It believes that it is a master.")?;
    cluster.restart_first_node().await?;
    timeline.note(&format!("redis A has synced from {master}."))?;
    writer.finish().await
}

fn summarise(report: &Tally) -> io::Result<()> {
    say!("\nWhat the client saw:\n")?;
    say!(
        "  longest pause        {} ms",
        report.longest_pause.as_millis()
    )?;
    say!("  acknowledged writes  {}", report.acknowledged)?;
    say!("  lost writes          {}", report.lost)?;
    say!("  doubled writes       {}", report.doubled)?;
    say!("  errors               {}", report.errors.len())?;
    report
        .errors
        .iter()
        .try_for_each(|error| say!("    {error}"))
}

fn invite(cluster: &Cluster) -> io::Result<()> {
    say!("\nEverything stays up until Ctrl-C.")?;
    for proxy in &cluster.proxies {
        say!("\n{}", proxy.name)?;
        say!("  redis-cli -p {}", proxy.app.port())?;
        say!("  standfast status --config {}", proxy.config.display())?;
        say!("  http://{0}/  http://{0}/metrics", proxy.admin)?;
    }
    Ok(())
}
