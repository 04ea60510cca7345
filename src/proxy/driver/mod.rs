//! The data plane's I/O: threads, sockets and timers around each worker's multiplexers.

mod briefing;
mod capacity;
mod client;
mod dialer;
mod dialogue;
mod exchange;
mod handle;
mod handover;
mod handshaker;
mod leftovers;
mod link;
mod pace;
mod relay;
mod shipment;
mod socket;
mod sockets;
mod timer;
mod upstream;
mod window;
mod worker;

pub(crate) use capacity::Capacity;
pub(super) use handle::Commons;
pub(crate) use handover::Headcount;
pub(super) use handover::{Arriving, ArrivingOrder, Leaving, LeavingOrder};
pub(super) use pace::Paces;
pub(super) use shipment::Shipment;
pub(crate) use worker::Service;
pub(super) use worker::{Errand, Worker, WorkerOrder};
