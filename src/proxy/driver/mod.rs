//! The data plane's I/O: threads, sockets and timers around each worker's multiplexers.

mod briefing;
mod capacity;
mod client;
mod dialer;
mod dialogue;
mod exchange;
mod handle;
mod handshaker;
mod leftovers;
mod link;
mod pace;
mod socket;
mod timer;
mod upstream;
mod window;
mod worker;

pub(crate) use capacity::Capacity;
pub(super) use handle::Commons;
pub(super) use pace::Paces;
pub(crate) use worker::Service;
pub(super) use worker::{Worker, WorkerOrder};
