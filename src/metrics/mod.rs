//! Prometheus series. Each plane registers its own in the registry that it is given.

pub(crate) mod control;
pub(crate) mod process;
pub(crate) mod proxy;
