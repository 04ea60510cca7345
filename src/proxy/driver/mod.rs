//! The data plane's I/O: threads, sockets and timers around each worker's multiplexers.

mod admission;
mod agenda;
mod briefing;
mod capacity;
mod client;
mod dialer;
mod dialogue;
mod event_loop;
mod exchange;
mod handle;
mod handover;
mod handshake_tasks;
mod handshaker;
mod leftovers;
mod link;
mod link_opener;
mod pace;
mod relay;
mod shipment;
mod socket;
mod sockets;
mod threads;
mod timer;
mod upstream;
mod wait_meter;
mod window;
mod worker;

pub(crate) use capacity::Capacity;
pub(super) use handle::Commons;
pub(crate) use handover::Headcount;
pub(super) use handover::{Arriving, ArrivingOrder, Leaving, LeavingOrder};
pub(super) use pace::Paces;
pub(super) use shipment::Shipment;
pub(super) use threads::{TimerThread, spawn_worker};
pub(crate) use worker::Service;
pub(super) use worker::{Errand, WorkerOrder};
