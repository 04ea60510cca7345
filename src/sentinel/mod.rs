//! The control plane's I/O: links to nodes and peers, the state file and the Sentinel port.

mod control;

pub(crate) use control::Control;
