//! Tests of the real binary against real Redis processes, in one executable to link only once.

mod cache;
mod chaos;
mod clients;
mod connections;
mod libraries;
mod operations;
mod rig;
mod sentinel;
mod voters;
