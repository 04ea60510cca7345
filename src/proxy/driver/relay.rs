//! Keeps a TLS connection going for the process that has replaced this one.

use std::time::Duration;

use tokio::io::{AsyncWriteExt, copy, split};
use tokio::net::UnixStream;
use tokio::time::timeout;

use crate::net::Stream;

/// How long the far end gets to answer once the new process has closed its side.
const LAST_WORDS_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) async fn run(tls: Stream, mut successor: UnixStream) {
    let ((mut from_afar, mut to_afar), (mut from_successor, mut to_successor)) =
        (split(tls), successor.split());
    let outward = async {
        // TLS may still have bytes that it had taken before the hand-over.
        to_afar.flush().await?;
        copy(&mut from_successor, &mut to_afar).await?;
        to_afar.shutdown().await
    };
    let inward = async {
        let copied = copy(&mut from_afar, &mut to_successor).await;
        to_successor.shutdown().await?;
        copied
    };
    tokio::pin!(outward, inward);
    tokio::select! {
        _ = &mut outward => drop(timeout(LAST_WORDS_TIMEOUT, inward).await),
        _ = &mut inward => drop(outward.await),
    }
}
