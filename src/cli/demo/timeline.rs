//! Prints the events of all three proxies as they arrive, in Sentinel's names and in plain words.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Instant;

use tokio::task::JoinSet;

use super::cluster::{Cluster, DemoNode, connect, name_at};
use crate::cli::connection::Connection;
use crate::resp::codec::{items, text};

/// Stops printing when dropped.
pub(super) struct Timeline {
    printer: Arc<Printer>,
    _subscriptions: JoinSet<io::Result<()>>,
}

struct Printer {
    began: Instant,
    nodes: Vec<DemoNode>,
}

impl Timeline {
    pub async fn follow(cluster: &Cluster) -> io::Result<Self> {
        let mut connections = Vec::new();
        for proxy in &cluster.proxies {
            let mut connection = connect(&proxy.sentinel).await?;
            connection.query(&["PSUBSCRIBE", "*"]).await?;
            connections.push((proxy.name.clone(), connection));
        }
        let printer = Arc::new(Printer {
            began: Instant::now(),
            nodes: cluster.nodes.clone(),
        });
        let relay = |(proxy, connection)| Arc::clone(&printer).relay(proxy, connection);
        Ok(Self {
            _subscriptions: connections.into_iter().map(relay).collect(),
            printer,
        })
    }

    pub fn note(&self, note: &str) -> io::Result<()> {
        self.printer.print(note)
    }
}

impl Printer {
    async fn relay(self: Arc<Self>, proxy: String, mut connection: Connection) -> io::Result<()> {
        loop {
            if let [_, _, event, payload] = items(&connection.exchange().frame().await?)
                && let Some(meaning) = self.explain(&text(event), &text(payload))
            {
                self.print(&format!("  {proxy}  {:<18}  {meaning}", text(event)))?;
            }
        }
    }

    /// `None` for the small steps, which `standfast events` shows.
    fn explain(&self, event: &str, payload: &str) -> Option<String> {
        let words: Vec<&str> = payload.split(' ').collect();
        // Most payloads begin `kind name host port`, and +switch-master's ends with the new port.
        let node = |index: usize| name_at(&self.nodes, words.get(index)?);
        Some(match (event, *words.first()?) {
            ("+sdown", "master") => format!("{} does not answer", node(3)?),
            ("+odown", _) => "a quorum agrees".into(),
            ("+try-failover", _) => "asks for votes".into(),
            ("+elected-leader", _) => "has a majority, and leads".into(),
            ("+selected-slave", _) => format!("chooses {}", node(3)?),
            ("+promoted-slave", _) => format!("has promoted {}", node(3)?),
            ("+slave-reconf-done", _) => format!("{} follows the new master", node(3)?),
            ("+switch-master", _) => format!("the master is now {}", node(4)?),
            ("+convert-to-slave", _) => format!("makes {} a replica", node(3)?),
            _ => return None,
        })
    }

    fn print(&self, line: &str) -> io::Result<()> {
        writeln!(
            io::stdout(),
            "{:>6} ms  {line}",
            self.began.elapsed().as_millis()
        )
    }
}
