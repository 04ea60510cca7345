//! Apps, and the real data plane between them and the nodes.
//!
//! Each proxy has one `worker`, whose `plane` is the product's multiplexer with its sessions, pools
//! and links. Around that, `seats`, `links` and `exchanges` do the I/O of `proxy::driver`.
//! `workload` makes up requests, `traffic` sends them, and `app` checks the replies.

mod app;
mod exchanges;
mod links;
mod plane;
mod seats;
mod traffic;
mod worker;
mod workload;

pub use traffic::AppTraffic;
