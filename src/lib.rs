//! A Redis proxy with Sentinel built in. This crate is a program: its library exposes only the
//! entry point. `docs/architecture.md` explains how the modules fit together.

mod admin;
mod apps;
mod cli;
mod config;
mod engine;
mod experience;
mod findings;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
#[cfg(test)]
mod imports;
mod log_level;
mod metrics;
mod net;
mod proxy;
mod resp;
mod route;
mod sentinel;
#[cfg(test)]
mod simulator;
mod status;
mod threads;
mod top;

pub use cli::main;
