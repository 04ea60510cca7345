//! Keeps the process id that was started valid through upgrades.
//!
//! A container ends with its first process, and a shell or a supervisor watches only the one that it has
//! started. So after an upgrade that process stays, with no client, as the *keeper*. It passes signals
//! to whichever process serves, and ends as that one does. A socket joins the two, and each sees the
//! other's death as its end.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::process::ExitCode;

use rustix::process::{WaitOptions, wait};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinHandle;

use super::signals::{Signals, Wish};

/// The serving process's end.
pub(super) struct Lifeline(UnixStream);

/// The keeper's end.
pub(super) struct Keeper(UnixStream);

impl Lifeline {
    pub fn new() -> io::Result<(Self, Keeper)> {
        let (serving, keeping) = UnixStream::pair()?;
        Ok((Self(serving), Keeper(keeping)))
    }

    pub fn taken_over(socket: OwnedFd) -> io::Result<Self> {
        UnixStream::from_std(socket.into()).map(Self)
    }

    pub fn socket(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }

    /// The keeper's next signal. If it is killed, this process must not outlive it. Cancel safe.
    pub async fn next(&mut self) -> Wish {
        let code = self.0.read_u8().await.ok();
        let known = [Wish::Reload, Wish::Stop]
            .into_iter()
            .find(|it| Some(*it as u8) == code);
        known.unwrap_or(Wish::StopAtOnce)
    }

    pub async fn report_exit(mut self, status: u8) {
        // A keeper that is gone has no use for it.
        self.0.write_u8(status).await.ok();
    }
}

impl Keeper {
    /// Returns when no process serves any more. `scripts` ends with the last that this process runs.
    pub async fn keep(
        mut self,
        signals: &mut Signals,
        mut scripts: JoinHandle<()>,
    ) -> io::Result<ExitCode> {
        let (mut deaths, mut runs_scripts) = (signal(SignalKind::child())?, true);
        loop {
            // As a container's first process, it inherits every process that ends there. A script's
            // status is left to the task that waits for it.
            while !runs_scripts && matches!(wait(WaitOptions::NOHANG), Ok(Some(_))) {}
            tokio::select! {
                _ = &mut scripts, if runs_scripts => runs_scripts = false,
                _ = deaths.recv() => {}
                wish = signals.next() => drop(self.0.write_u8(wish as u8).await),
                status = self.0.read_u8() => {
                    let died = |_| io::Error::other("the process that took over has died");
                    return status.map(ExitCode::from).map_err(died);
                }
            }
        }
    }
}
