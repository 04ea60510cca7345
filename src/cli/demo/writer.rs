//! The demo's client. It appends 0, 1, 2… to a list, then reads the list back to see what survived.

use std::collections::HashSet;
use std::io;
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::task::JoinHandle;

use super::cluster::connect;
use crate::cli::connection::Connection;
use crate::config::Address;
use crate::resp::codec::{Frame, items, text};

const KEY: &str = "demo:writes";

pub(super) struct Writer {
    /// Changes with each acknowledged write. Dropping it stops the task.
    progress: watch::Receiver<()>,
    task: JoinHandle<io::Result<Tally>>,
}

#[derive(Default)]
pub(super) struct Tally {
    /// The longest time between two acknowledged writes.
    pub longest_pause: Duration,
    pub acknowledged: usize,
    pub lost: usize,
    pub doubled: usize,
    pub errors: Vec<String>,
}

impl Writer {
    pub async fn start(proxy: &Address) -> io::Result<Self> {
        let mut connection = connect(proxy).await?;
        // Answered once the proxy has confirmed its master, which is no part of the pause.
        connection.query(&["DEL", KEY]).await?;
        let (sender, progress) = watch::channel(());
        let task = tokio::spawn(write(connection, sender));
        Ok(Self { progress, task })
    }

    pub async fn wait_for_progress(&self) -> io::Result<()> {
        let mut progress = self.progress.clone();
        progress.mark_unchanged();
        let changed = progress.changed().await;
        changed.map_err(|_| io::Error::other("the client lost its connection"))
    }

    pub async fn finish(self) -> io::Result<Tally> {
        drop(self.progress);
        self.task.await?
    }
}

async fn write(mut connection: Connection, progress: watch::Sender<()>) -> io::Result<Tally> {
    let mut report = Tally::default();
    let mut acknowledged = Vec::new();
    let mut last_acknowledged = Instant::now();
    for number in (0_u64..).take_while(|_| !progress.is_closed()) {
        let number = number.to_string();
        let write = ["RPUSH", KEY, &number];
        if let Frame::Error(error) = connection.exchange().request(&write).await? {
            report.errors.push(error.to_string());
            continue;
        }
        report.longest_pause = report.longest_pause.max(last_acknowledged.elapsed());
        last_acknowledged = Instant::now();
        acknowledged.push(number);
        progress.send_replace(());
        // Keeps the list small enough to read back in one reply.
        tokio::time::sleep(Duration::from_micros(100)).await;
    }
    let stored = connection.query(&["LRANGE", KEY, "0", "-1"]).await?;
    let distinct: HashSet<String> = items(&stored).iter().map(text).collect();
    report.acknowledged = acknowledged.len();
    report.lost = acknowledged
        .iter()
        .filter(|number| !distinct.contains(*number))
        .count();
    report.doubled = items(&stored).len() - distinct.len();
    Ok(report)
}
