//! The control plane's I/O: links to nodes and peers, the state file and the Sentinel port.

mod control;
mod port;
mod scripts;

pub(crate) use control::Control;
pub(crate) use port::EVENTS_CHANNEL;
