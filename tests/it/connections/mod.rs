//! The proxy's own connections: how many it opens at once, keeps in reserve, and gives up on.

mod crowds;
mod descriptors;
mod silence;
