//! The modelled Redis nodes. `replication` joins them to each other, `control` has them answer
//! voters, and `data` has them serve the data plane's `callers`.

mod callers;
pub mod control;
pub mod data;
mod replication;

pub use callers::Caller;
pub use replication::Servers;
