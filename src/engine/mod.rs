//! The Sentinel algorithm, with no I/O, clock or randomness of its own.

mod request;

pub(crate) use request::{Answer, Password, Refusal, Request, Setting};
