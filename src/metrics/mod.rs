//! Prometheus series. Each plane registers its own in the registry that it is given.

pub(crate) mod commands;
pub(crate) mod control;
mod family;
mod gauges;
pub(crate) mod port;
pub(crate) mod process;
pub(crate) mod proxy;
