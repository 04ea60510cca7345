//! A model of Redis's own Sentinel, with its timers and its rules, as a peer of the engine. It shares
//! no logic with the engine. It watches one master, and takes no commands from operators.

mod failover;
mod instance;
mod sentinel;

pub use sentinel::StockSentinel;
