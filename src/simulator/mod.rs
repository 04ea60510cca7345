//! A deterministic world around the real engine and data plane. Everything in it follows from one
//! seed. `docs/simulator.md` says what is modelled and checked.
//!
//! Each module imports only those below it:
//!
//! - `campaign` runs random seeds, and `scenarios` has one test for each rule of the engine;
//! - `world` holds the parts, and hands each happening and each `fault` to the part that it is for;
//! - `driver` runs a proxy's engine, and `apps` runs its data plane and its apps;
//! - `servers` models the Redis nodes, and `stock` models Redis Sentinel;
//! - `env` is what lies between the processes: the `clock`, the `network` and its connections;
//! - `checks` has the invariants;
//! - `node` and `process` are the state of one Redis and of one proxy.

mod apps;
mod campaign;
mod checks;
mod clock;
mod command;
mod disk;
mod driver;
mod env;
mod fault;
mod fingerprint;
mod layout;
mod network;
mod node;
mod process;
mod scenarios;
mod servers;
mod sockets;
mod stock;
mod wires;
mod world;
